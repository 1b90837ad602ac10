"""A PyTorch dataset that reads a run directly and applies the paper's sketch augmentations."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..errors import InvalidArgumentError, RunMismatchError
from ..images.pixels import resize_image
from ..io.storage import PathLike, Paths
from ..runs.run import Run
from ..runs.schema import SCHEMA, Row, get_object_classes, table_to_rows
from ..runs.sketch_mix import DEFAULT_MIX, resolve_mix
from ..sketches.transforms import TRANSFORM_NAMES, SizedCrop, SketchTransforms, warp_affine
from ..sources.stated_splits import TRAIN_SPLIT
from .descriptions import NAMED_BOX_COLUMNS, PhotoDescriber
from .exporter import resolve_style
from .masks import draw_mask
from .rendering import ExportStyle, LineWidth, PhotoView, get_width_quantile
from .selection import PairSelection
from .traced_rows import TRACED_SOURCE

_MIN_INK_FRACTION = 0.3  # of a sketch's ink, that a random warp must keep in the image
_MAX_WARP_ATTEMPTS = 20
_FLIP_MATRIX = torch.diag(torch.tensor([-1.0, 1, 1]))


class PairDataset(Dataset):
    """A PyTorch dataset with one item per object of a run. It warns of the pairs that it omits.

    In the train split, every access samples one of the object's sketches and augments it. The samples follow torch's
    seed, and differ between epochs and workers. Other splits always give the best sketch, without augmentation.

    An item is a dict of:

    - `photo`: float32 [3, size, size], RGB in [0, 1].
    - `sketch`: float32 [1, size, size], with ink 1 on 0.
    - `category`: The sketch's category or, if the sketch is borrowed, the object's name. "" if there is none.
    - `name`: The photo's name.
    - `sketch_id`: The sketch's id.
    - `human`: Whether a person drew the sketch. False for a traced one.
    - `kind`: "human" for a drawing in its own proportions, "fitted" for one deformed onto the object, or "traced".
    - `text`: The caption, as in an export. A description is of the transformed photo. A user's caption is unchanged.
    - `mask`: float32 [1, size, size], 1 on the object in `photo`. Only with `with_masks`.

    Args:
        run: A complete run, or its directory.
        split: A split's name, or "all". By default the run's only split or, if it has several, "train".
        size: The side of both images in pixels. The photo is stretched to a square.
        placed: Whether the sketch lies on its object, and is stretched with the photo. Otherwise it is centered, in its
            own proportions.
        transforms: True for the paper's four transforms, or only line skip if `placed`. False for none. Or a
            `SketchTransforms`. The photo is rotated and flipped with its sketch, and cropped with it only if `placed`.
        line_width: In pixels, or a range to sample from, (2, 8) or "2-8". By default it scales with `size` and the
            sketch.
        include_unsure: Whether to keep the objects whose `confident` is False.
        exclude: One CSV or several, of `photo` and `sketch_id`, with pairs to omit. An empty id omits the photo.
        min_quality: Pairs whose `quality` is lower are omitted, unless the review accepted or corrected their object.
            From 0 to 1. The default is DEFAULT_MIN_QUALITY or, with `include_unsure`, 0.
        traced: Which objects also get their traced sketch, which is not human: "none", "fill" for those that have no
            other pair left, or "add" for all.
        mix: The weights with which the train split samples a kind, among those that the object has:
            "human=2,traced=1", the same as a mapping, or True for DEFAULT_MIX. Other splits give the first of human,
            fitted and traced that has a weight. A traced weight includes the objects that have no other pair left, and
            replaces `traced`. With `placed`, a human sketch is scaled uniformly into the object's box. Without a mix,
            drawings are "fitted" if `placed`, and otherwise "human".
        caption: A template with the fields `{a}`, `{category}` and `{stem}`.
        captions: One CSV or several, of photo and caption. These override `caption` and the run's captions.
        with_masks: Whether items have `mask`.

    Raises:
        InvalidArgumentError: If an argument is invalid, or the run has no such split.
        InvalidInputError: If a CSV is malformed or does not match the run, or on access to a photo that has changed.
        RunMismatchError: If the run is incomplete, no pair is left, or it lacks the traces that are requested.
    """

    def __init__(
        self,
        run: Run | PathLike,
        split: str | None = None,
        size: int = 224,
        placed: bool = False,
        transforms: SketchTransforms | bool = True,
        line_width: LineWidth | None = None,
        include_unsure: bool = False,
        exclude: Paths = None,
        min_quality: float | None = None,
        traced: str = "none",
        *,
        mix: str | Mapping[str, float] | bool | None = None,
        caption: str | None = None,
        captions: Paths = None,
        with_masks: bool = False,
    ) -> None:
        self.run = Run.open(run)
        self.mix = None if mix is None or mix is False else resolve_mix(DEFAULT_MIX if mix is True else mix, self.run)
        if self.mix and traced != "none":
            raise InvalidArgumentError(f"`mix` decides whether traces are used, so omit `traced={traced!r}`.")
        if self.mix and "traced" in self.mix:
            traced = "add"
        self.with_masks = with_masks
        if isinstance(transforms, bool):
            default_names = ["line_skip"] if placed else TRANSFORM_NAMES
            transforms = SketchTransforms(default_names if transforms else [], "strokes")
        self.transforms = transforms
        selection = PairSelection(self.run, include_unsure, exclude, split, min_quality=min_quality, traced=traced)
        selection.warn_omissions()
        style = ExportStyle(size=size, placed=placed, line_width=line_width, caption=caption)
        self.style = resolve_style(style, {}, captions, selection)
        # Arrow holds the rows compactly, and forked workers share it without copying.
        table = pa.concat_tables(selection.iterate_tables([name for name in SCHEMA.names if name != "traced_strokes"]))
        if self.mix and self.mix.keys() == {"traced"}:
            table = table.filter(pc.field("source") == TRACED_SOURCE)
            if not len(table):
                raise RunMismatchError(f"No selected object of {self.run.folder} has the trace that `mix` requests.")
        traces = pa.nulls(len(table), SCHEMA.field("traced_strokes").type)  # a traced row has them as `strokes`
        self._table = table.append_column("traced_strokes", traces).combine_chunks()
        photo_names, object_indices = self._table["photo"].to_numpy(), self._table["object"].to_numpy()
        is_new_photo = photo_names[1:] != photo_names[:-1]
        is_new_object = is_new_photo | (object_indices[1:] != object_indices[:-1])
        # Item i has the rows from offset i up to offset i + 1.
        self._row_offsets = np.flatnonzero(np.r_[True, is_new_object, True])
        self._photo_offsets = np.flatnonzero(np.r_[True, is_new_photo, True])  # the same for each photo

    def __len__(self) -> int:
        return len(self._row_offsets) - 1

    @cached_property
    def categories(self) -> list[str]:
        """The sorted distinct values of the items' `category`."""
        return sorted(get_object_classes(self._table).fill_null("").unique().to_pylist())

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]  # resolves a negative index, and raises IndexError
        start, stop = self._row_offsets[index : index + 2].tolist()
        is_training = self._table["split"][start].as_py() == TRAIN_SPLIT
        rng = np.random.default_rng(int(torch.randint(2**62, ())) if is_training else 0)
        row, kind = self._choose_sketch(start, stop, rng if is_training else None)

        size = self.style.size
        view = PhotoView.from_photo(resize_image(self.run.read_pixels(row, 2 * size), size, size), row)
        sketch = self.style.position_sketch(row, view, kind)
        if is_training:
            sketch = self.transforms.line_skip.on_strokes(sketch, rng)
        ink = self.style.draw_sketch(sketch, view, rng.random() if is_training else get_width_quantile(row))
        # The mask is a fourth channel of the photo, so that both get the same warp.
        pixels = np.dstack([view.pixels, draw_mask(row, view).view(np.uint8) * 255]) if self.with_masks else view.pixels
        photo_batch = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
        sketch_batch, photo_matrix = torch.from_numpy(ink)[None, None] / 255, torch.eye(3)
        if is_training:
            photo_batch, sketch_batch, photo_matrix = self._augment_pair(photo_batch, sketch_batch)
        item = {
            "photo": photo_batch[0, :3],
            "sketch": sketch_batch[0],
            "category": row.object_class or "",
            "name": row.photo,
            "sketch_id": row.sketch_id,
            "human": row.human,
            "kind": kind,
            "text": self._get_caption(row, start, view, photo_matrix),
        }
        return item | {"mask": photo_batch[0, 3:].round()} if self.with_masks else item

    def _choose_sketch(self, start: int, stop: int, rng: np.random.Generator | None) -> tuple[Row, str]:
        """Return one of an object's rows, from `start` up to `stop`, and its kind. Without `rng`, the first of both."""
        kind = None
        if self.mix:
            trace_start = stop - (self._table["source"][stop - 1].as_py() == TRACED_SOURCE)  # a trace is the last row
            ranges = {"human": (start, trace_start), "fitted": (start, trace_start), "traced": (trace_start, stop)}
            kinds = [name for name in self.mix if range(*ranges[name])]
            weights = np.array([self.mix[name] for name in kinds])
            kind = kinds[rng.choice(len(kinds), p=weights / weights.sum()) if rng else 0]
            start, stop = ranges[kind]
        (row,) = table_to_rows(self._table.slice(int(rng.integers(start, stop)) if rng else start, 1))
        return row, kind or self.style.get_sketch_kind(row)

    def _get_caption(self, row: Row, row_index: int, view: PhotoView, photo_matrix: Tensor) -> str:
        """Return a caption that is true of `view` after the warp `photo_matrix`. `row_index` is any of its photo's."""
        is_flipped = torch.equal(photo_matrix, _FLIP_MATRIX)
        photo_index = np.searchsorted(self._photo_offsets, row_index, "right") - 1
        start, stop = self._photo_offsets[photo_index : photo_index + 2].tolist()
        photo_rows = self._table.select(NAMED_BOX_COLUMNS).slice(start, stop - start).to_pylist()
        describer = PhotoDescriber(view.flip() if is_flipped else view, row, photo_rows)
        return describer.get_caption([row], self.style, is_flipped or torch.equal(photo_matrix, torch.eye(3)))

    def _augment_pair(self, photo: Tensor, sketch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Warp two batches of one, and return them with the photo's matrix [3, 3].

        A warp that loses too much ink is resampled. If all do, neither batch is warped.
        """
        sketch = self.transforms.skip_rows(sketch)
        for _ in range(_MAX_WARP_ATTEMPTS if self.transforms.warps else 0):
            sketch_matrix = photo_matrix = torch.eye(3)[None]
            for warp in self.transforms.warps:
                matrix = warp.sample_matrices(sketch)
                sketch_matrix = sketch_matrix @ matrix
                if self.style.placed or not isinstance(warp, SizedCrop):
                    photo_matrix = photo_matrix @ matrix
            warped_sketch = warp_affine(sketch, sketch_matrix)
            # The determinant undoes the zoom, so that ink is compared in pixels of the original.
            if warped_sketch.sum() * sketch_matrix.det().abs() >= _MIN_INK_FRACTION * sketch.sum():
                return warp_affine(photo, photo_matrix), warped_sketch, photo_matrix[0]
        return photo, sketch, torch.eye(3)
