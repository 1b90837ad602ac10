"""Searching a gallery of sketches, or photos, with a sketch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..errors import InvalidArgumentError
from ..gallery.gallery import open_gallery
from ..gallery.index import VectorIndex
from ..images.tagged_png import check_png_path, write_tagged_png
from ..io.storage import PathLike, Paths, to_path_list
from ..models.encoders.encoder import Encoder
from ..runs.run import Run
from ..sketches import DEFAULT_PER_CATEGORY
from ..sketches.raster import render_contact_sheet
from ..sketches.readers import read_sketches, warn_skipped_sketches
from ..sketches.sketch import Sketch

_DEFAULT_SKETCH_ENCODER = "retrieval"
_MAX_RENDERED_QUERIES = 50


@dataclass(frozen=True)
class Match:
    """A sketch that was retrieved for a query.

    Attributes:
        sketch: The sketch, in the gallery's coordinates.
        score: Higher is better.
    """

    sketch: Sketch
    score: float


def search(
    query: PathLike,
    k: int = 5,
    sketches: Paths = None,
    encoder: PathLike | None = None,
    per_category: int = DEFAULT_PER_CATEGORY,
    device: str = "auto",
    picture: PathLike | None = None,
    *,
    photos: PathLike | Run | None = None,
    edges: str | None = None,
) -> list[tuple[Sketch, list[Any]]]:
    """Find the nearest sketches or photos for each sketch in a file or directory.

    Args:
        query: The sketches to search with, in any format that `read_sketches` reads.
        k: The number of results for each.
        sketches: As for `Searcher`.
        encoder: As for `Searcher`.
        per_category: As for `Searcher`.
        device: As for `Searcher`.
        picture: A PNG file to write, which shows the results of the first 50 queries.
        photos: As for `Searcher`.
        edges: As for `Searcher`.

    Returns:
        Each query with its results, as a call of `Searcher` returns them.

    Raises:
        InvalidArgumentError: `k` is out of range, or `Searcher` refuses the options.
        InvalidInputError: `query`, `sketches` or `photos` cannot be read.
        OutputExistsError: `picture` exists and is not the output of an earlier search.
    """
    if k < 1:
        raise InvalidArgumentError(f"`k` must be at least 1, got {k}.")
    if picture:
        input_paths = [query, *to_path_list(sketches), None if isinstance(photos, Run) else photos]
        check_png_path(Path(picture), "picture", input_paths)
    query_sketches = list(read_sketches(query))
    searcher = Searcher(sketches, encoder, per_category, device, photos=photos, edges=edges)
    results = [(sketch, searcher(sketch, k)) for sketch in query_sketches]
    if picture:
        write_tagged_png(Path(picture), searcher.render_results(results[:_MAX_RENDERED_QUERIES]), "picture")
    return results


class Searcher:
    """Finds the gallery sketches, or the photos, nearest to a sketch. It indexes them once, so reuse it.

    Args:
        sketches: The gallery to search, or several, as for `pair`. The default is Quick, Draw!.
        encoder: An encoder's name or directory. The default is "retrieval" for sketches, and SigLIP for photos.
        per_category: The number of Quick, Draw! sketches to search in each category.
        device: "auto", "cpu" or "cuda".
        photos: A directory of photos or a run, to search instead of sketches.
        edges: The edge detector for `photos`. The default is a run's own, or else PiDiNet.

    Raises:
        InvalidArgumentError: An option has no effect, or `encoder` cannot search photos.
        InvalidInputError: `sketches` or `photos` has nothing that can be read.
    """

    def __init__(
        self,
        sketches: Paths = None,
        encoder: PathLike | None = None,
        per_category: int = DEFAULT_PER_CATEGORY,
        device: str = "auto",
        *,
        photos: PathLike | Run | None = None,
        edges: str | None = None,
    ) -> None:
        self._searcher: _CollectionSearcher
        if photos is None:
            if edges:
                raise InvalidArgumentError("`edges` has no effect without `photos`.")
            self._searcher = _SketchSearcher(sketches, encoder or _DEFAULT_SKETCH_ENCODER, per_category, device)
        else:
            if sketches is not None or per_category != DEFAULT_PER_CATEGORY:
                raise InvalidArgumentError("`sketches` and `per_category` have no effect with `photos`.")
            from .photo_search import PhotoSearcher  # a search of sketches needs none of its imports

            self._searcher = PhotoSearcher(photos, edges, device, encoder)

    def __call__(self, query: Sketch, k: int = 5) -> list[Any]:
        """Return the `k` best results for `query`, best first: `Match` records, or `PhotoMatch` records for photos.

        Raises:
            InvalidArgumentError: `k` is below 1, or above the number of sketches in the gallery.
        """
        return self._searcher.search(query, k)

    def render_results(self, results: Sequence[tuple[Sketch, Sequence[Any]]]) -> np.ndarray:
        """Return a uint8 image with a row for each of `results`: the query, black on white, and its matches."""
        return self._searcher.render_results(results)


class _CollectionSearcher(Protocol):
    def search(self, query: Sketch, k: int) -> list[Any]: ...

    def render_results(self, results: Sequence[tuple[Sketch, Sequence[Any]]]) -> np.ndarray: ...


class _SketchSearcher:
    def __init__(self, sketches: Paths, encoder: PathLike, per_category: int, device: str) -> None:
        self._encoder = Encoder.load(encoder, device)
        gallery = open_gallery(sketches, per_category)
        self._sketches = gallery.load_all()
        warn_skipped_sketches(gallery.skipped)
        self._index = VectorIndex(
            self._sketches.load_embeddings(self._encoder),
            np.arange(len(self._sketches)),
            self._sketches.get_embeddings_key(self._encoder),
            self._encoder.backend.uses_cuda,
        )

    def search(self, query: Sketch, k: int) -> list[Match]:
        if not 1 <= k <= len(self._sketches):
            raise InvalidArgumentError(
                f"`k` must be between 1 and the gallery's {len(self._sketches)} sketches, got {k}."
            )
        rows, scores = self._index.search(self._encoder.embed([query])[0], k)
        return [Match(self._sketches[row], float(score)) for row, score in zip(rows.tolist(), scores)]

    def render_results(self, results: Sequence[tuple[Sketch, Sequence[Match]]]) -> np.ndarray:
        return ~render_contact_sheet([[query, *(match.sketch for match in matches)] for query, matches in results])
