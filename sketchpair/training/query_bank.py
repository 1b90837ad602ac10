"""Choosing the query bank: human sketches that stand for the queries which an encoder from `train sbir` will get."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputWarning, InvalidInputError, SketchpairError
from ..gallery.gallery import Gallery, includes_quickdraw, open_gallery
from ..gallery.sketch_set import SketchSet
from ..gallery.splits import assign_sketch_splits
from ..io.storage import PathLike, hash_to_fraction
from ..runs.run import Run
from ..sketches.sketch import Sketch
from ..sources.stated_splits import TRAIN_SPLIT

BANK_SIZE = 384
MAX_SAMPLE_SIZE = 6000
MIN_TRUSTED_SAMPLE_SIZE = 50
_SAMPLED_SKETCHES_PER_OBJECT = 4
_PAIRED_BANK_STRENGTH = 0.5
_MIN_PAIRED_BANK_CATEGORIES = 10


class QueryBank(NamedTuple):
    """Human sketches that stand for the queries.

    Attributes:
        sketches: Up to BANK_SIZE, which the encoder stores.
        gallery_sample: A sample of the user's own sketches, which starts with `sketches`. It is empty if those are the
            run's paired sketches instead.
    """

    sketches: list[Sketch]
    gallery_sample: Sequence[Sketch] = ()

    def get_strengths(self) -> tuple[float, float]:
        """Return the factors, from 0 to 1, of the means that centering subtracts and of the hubness.

        Paired sketches can be unlike real queries, and so can a very small gallery. They still show which photos
        resemble every category, but within a few categories their hubness makes a search worse.
        """
        if len(self.gallery_sample) >= MIN_TRUSTED_SAMPLE_SIZE:
            return 1.0, 1.0
        is_diverse = len({sketch.category for sketch in self.sketches}) >= _MIN_PAIRED_BANK_CATEGORIES
        return _PAIRED_BANK_STRENGTH, _PAIRED_BANK_STRENGTH if is_diverse else 0.0


def select_query_bank(
    run: Run, paired_sketches: Sequence[Sketch], object_count: int, gallery_path: PathLike | None = None
) -> QueryBank:
    """Choose distinct sketches, by their strokes alone.

    Pairing prefers well-drawn sketches, and real queries are not all so. The user's own gallery is therefore sampled
    whole, within the train split and the categories of `paired_sketches`. With Quick, Draw!, those are sampled instead.

    Args:
        run: The run.
        paired_sketches: The human sketches of its trainable rows.
        object_count: The number of its objects, to which the size of the gallery's sample is proportional.
        gallery_path: The user's sketches. The default is the run's gallery.

    Raises:
        InvalidInputError: `gallery_path` is unreadable, or has no sketch for the train split.

    Warns:
        InputWarning: The run's own gallery is missing or has changed, so `paired_sketches` are sampled.
    """
    if gallery := open_gallery(gallery_path) if gallery_path else _open_own_gallery(run):
        categories = set(gallery.categories).intersection(sketch.category for sketch in paired_sketches)
        sample_size = min(max(_SAMPLED_SKETCHES_PER_OBJECT * object_count, BANK_SIZE), MAX_SAMPLE_SIZE)
        if sample := _sample_gallery(gallery, sorted(categories), run, sample_size):
            return QueryBank(sample[:BANK_SIZE], sample)
    if gallery_path:
        raise InvalidInputError(f"`sketches` has no sketch for the run's train split: {gallery_path} is too small.")
    sketches_by_hash = {hash_to_fraction(sketch.points.tobytes()): sketch for sketch in paired_sketches}
    return QueryBank([sketches_by_hash[key] for key in sorted(sketches_by_hash)[:BANK_SIZE]])


def _open_own_gallery(run: Run) -> Gallery | None:
    """Return the run's gallery, unless it includes Quick, Draw! or is no longer the one that was paired."""
    if includes_quickdraw(run.manifest.sketches_path):
        return None
    try:
        gallery = open_gallery(run.manifest.sketches_path)
        if gallery.identity == run.manifest.settings.sketches:
            return gallery
        reason = "It has changed since pairing."
    except SketchpairError as error:
        reason = str(error)
    message = f"The run's gallery is not used, so the encoder may be less accurate. {reason} Pass it as `sketches`."
    warnings.warn(message, InputWarning, stacklevel=2)
    return None


def _sample_gallery(gallery: Gallery, categories: Sequence[str], run: Run, sample_size: int) -> list[Sketch]:
    """Return the distinct sketches of the train split with the lowest content hashes. No `categories` means all."""
    locations: dict[float, tuple[SketchSet, int]] = {}
    for sketches in map(gallery.load_category, categories) if categories else [gallery.load_all()]:
        splits = assign_sketch_splits(sketches, np.arange(len(sketches)), run.manifest.settings.splits, min_count=0)
        locations |= {sketches.content_hashes[row]: (sketches, row) for row in splits[TRAIN_SPLIT].tolist()}
    return [sketches[row] for sketches, row in map(locations.__getitem__, sorted(locations)[:sample_size])]
