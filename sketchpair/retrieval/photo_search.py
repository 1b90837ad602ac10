"""Searching a directory of photos, or a run's objects, with a sketch."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ..errors import InvalidArgumentError, UnreadableImageError
from ..io.storage import PathLike
from ..runs.directory import PAIRS_DIRECTORY, has_manifest
from ..runs.run import Run
from ..runtime.backend import Backend
from ..runtime.cpu import limit_blas_threads
from ..sketches.raster import render
from ..sketches.sketch import Sketch
from ..sources.directory import DirectorySource
from ..sources.source import Source
from .items import list_directory_items, list_run_items
from .photo_index import PhotoIndex, PhotoMatch
from .queries import QueryEncoder
from .trained_features import load_features

_DEFAULT_EDGE_DETECTOR = "pidinet"
# The rendering of results, in pixels.
_TILE_SIZE = 160
_TILE_MARGIN = 3
_QUERY_LINE_WIDTH = 2
_BOX_COLOR = (0, 184, 107)


class PhotoSearcher:
    """Indexes photos, and searches them with sketches.

    Args:
        photos: A directory of photos, or a run.
        edges: The edge detector's name. The default is a run's own, or PiDiNet for a directory.
        device: "auto", "cpu" or "cuda".
        encoder: As for `QueryEncoder`.
        validate_names: Called with each item's photo name before the slow indexing starts. It may raise.
        reviewed: Whether to apply a run's review, rather than take its objects as `pair` wrote them.

    Attributes:
        run: The run, or None for a directory.
        index: The index, or None for a run that has no photo left.

    Raises:
        InvalidArgumentError: `encoder` cannot search photos.
        InvalidInputError: `photos` has no photo that can be read.
    """

    def __init__(
        self,
        photos: PathLike | Run,
        edges: str | None,
        device: str,
        encoder: PathLike | None = None,
        validate_names: Callable[[list[str]], object] | None = None,
        reviewed: bool = True,
    ) -> None:
        self._query_encoder = QueryEncoder(encoder, device)
        location = photos.folder if isinstance(photos, Run) else Path(photos).expanduser()
        self.run: Run | None = None
        self._source: Source
        if has_manifest(location) and (location / PAIRS_DIRECTORY).is_dir():
            self.run = Run.open(photos if isinstance(photos, Run) else location)
            self._source, default_edges = self.run.source, self.run.manifest.settings.edges
            items = list_run_items(self.run, reviewed)
        else:
            self._source, default_edges = DirectorySource(location), _DEFAULT_EDGE_DETECTOR
            items = list_directory_items(location)
        if validate_names:
            validate_names([item.photo.name for item in items])
        self._load_features = partial(load_features, items, location, Backend(device), edges or default_edges)
        self.index = self.load_index(self._query_encoder) if items else None

    def load_index(self, query_encoder: QueryEncoder) -> PhotoIndex:
        """Return the index of the same photos that `query_encoder` searches."""
        return PhotoIndex(self._load_features(query_encoder.encoder))

    def search(self, query: Sketch, k: int) -> list[PhotoMatch]:
        """Return the `k` photos most similar to `query`, or all if there are fewer, best first.

        Raises:
            InvalidArgumentError: `k` is below 1.
        """
        if k < 1:
            raise InvalidArgumentError(f"`k` must be at least 1, got {k}.")
        if not self.index:
            return []
        with limit_blas_threads():
            return self.index.search(self._query_encoder.describe_sketch(query), k)

    def render_results(self, results: Sequence[tuple[Sketch, Sequence[PhotoMatch]]]) -> np.ndarray:
        """Return uint8 RGB [H, W, 3]: a row for each query, followed by its photos with the matching boxes."""
        rows = []
        for query, matches in results:
            query_tile = cv2.cvtColor(~render(query, _TILE_SIZE, _QUERY_LINE_WIDTH), cv2.COLOR_GRAY2RGB)
            rows.append(np.hstack([query_tile, *map(self._render_tile, matches)]))
        return np.vstack(rows)

    def _render_tile(self, match: PhotoMatch) -> np.ndarray:
        tile = np.full((_TILE_SIZE, _TILE_SIZE, 3), 255, np.uint8)
        try:
            photo = self._source.get_photo(match.photo).decode(_TILE_SIZE - 2 * _TILE_MARGIN)
        except UnreadableImageError:  # deleted since it was indexed
            return tile
        height, width = photo.pixels.shape[:2]
        left, top = (_TILE_SIZE - width) // 2, (_TILE_SIZE - height) // 2
        tile[top : top + height, left : left + width] = photo.pixels
        corners = np.reshape(match.box, (2, 2)) / photo.scale + (left, top)
        top_left, bottom_right = np.rint(corners).astype(int).tolist()
        cv2.rectangle(tile, top_left, bottom_right, _BOX_COLOR)
        return tile
