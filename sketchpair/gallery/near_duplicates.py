"""Finding near-duplicate sketches: copies that were translated, scaled, traced or re-encoded.

A low-frequency DCT signature shortlists candidates, so that few pairs are compared pixel by pixel.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ..io.cache import get_or_build_entry
from ..io.storage import compute_digest
from ..metrics import l2_normalize
from ..sketches.raster import INK_THRESHOLD, RASTER_VERSION, render
from ..sketches.sketch import Sketch
from .index import INDEX_VERSION, VectorIndex, compute_array_digest
from .sketch_set import SketchSet

# Increment when `load_original_rows` returns other rows for the same rasterizer and index.
NEAR_DUPLICATE_VERSION = 1

AMBIGUOUS_ROW = -1

_RASTER_SIZE = 64
_SIGNATURE_LINE_WIDTH = 1.5
_COMPARISON_LINE_WIDTH = 1.0
_FREQUENCY_COUNT = 8  # on each axis of a signature
_MIN_SIGNATURE_SIMILARITY = 0.98
_MAX_COMPARISONS = 6  # for each sketch
_MIN_SHARED_INK_FRACTION = 0.99

# A search is widened while most of its results are almost identical to the query.
_INITIAL_NEIGHBOR_COUNT = 32
_MAX_NEIGHBOR_COUNT = 2048
_NEIGHBOR_COUNT_FACTOR = 8
_MIN_IDENTICAL_SIMILARITY = (1 + _MIN_SIGNATURE_SIMILARITY) / 2
_MAX_IDENTICAL_FRACTION = 0.5


def load_original_rows(sketches: SketchSet) -> np.ndarray:
    """Load the row of each sketch's original. They are computed on first use.

    Appending sketches to the set does not change the result for earlier rows.

    Args:
        sketches: N sketches.

    Returns:
        int64 [N]: the first row that each sketch is a near-duplicate of, which is its own row if there is none. It is
        `AMBIGUOUS_ROW` for a near-duplicate of two sketches that have different originals.
    """

    def write_original_rows(output_path: Path) -> None:
        output_path.write_bytes(_find_original_rows(sketches).tobytes())

    cache_key = compute_digest(NEAR_DUPLICATE_VERSION, RASTER_VERSION, INDEX_VERSION, sketches.cache_key)
    return np.fromfile(get_or_build_entry(f"copies/{cache_key}.i64", write_original_rows), np.int64)


class SketchDuplicateIndex:
    """Finds the near-duplicate groups of selected sketches, without grouping all the others.

    Args:
        sketches: All sketches. A sketch's index in this sequence is its row.
    """

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self._sketches = sketches
        self._signatures = _compute_signatures(sketches)
        self._is_grouped = np.zeros(len(sketches), bool)

    def iterate_groups(self, rows: Iterable[int]) -> Iterator[list[int]]:
        """Yield each of `rows` with its transitive near-duplicates. No row is yielded twice, even by a later call."""
        for row in rows:
            if not self._is_grouped[row]:
                self._is_grouped[row] = True
                group = [row]
                for member in group:  # breadth first: the list grows during the loop
                    group.extend(self._claim_duplicates(member))
                yield group

    def _claim_duplicates(self, row: int) -> Iterator[int]:
        """Yield the ungrouped near-duplicates of `row`, and mark them as grouped."""
        similarities = self._signatures @ self._signatures[row]
        candidates = np.flatnonzero((similarities > _MIN_SIGNATURE_SIMILARITY) & ~self._is_grouped)
        mismatch_count = 0
        for candidate in candidates[np.argsort(-similarities[candidates], kind="stable")].tolist():
            if _are_near_duplicates(self._sketches[row], self._sketches[candidate]):
                self._is_grouped[candidate] = True
                yield candidate
            else:
                mismatch_count += 1
                if mismatch_count == _MAX_COMPARISONS:
                    return


def _find_original_rows(sketches: SketchSet) -> np.ndarray:
    signatures = _compute_signatures(sketches)
    index = VectorIndex(signatures, np.arange(len(signatures)), compute_array_digest(signatures))
    original_rows = np.arange(len(sketches), dtype=np.int64)
    for row, signature in enumerate(signatures):
        candidates = [
            candidate
            for candidate in _find_similar_rows(index, signature)
            if candidate < row and original_rows[candidate] != AMBIGUOUS_ROW
        ]
        originals = {
            original_rows[candidate]
            for candidate in candidates[:_MAX_COMPARISONS]
            if _are_near_duplicates(sketches[row], sketches[candidate])
        }
        if originals:
            original_rows[row] = originals.pop() if len(originals) == 1 else AMBIGUOUS_ROW
    return original_rows


def _find_similar_rows(index: VectorIndex, signature: np.ndarray) -> list[int]:
    """Return the rows whose similarity to `signature` exceeds `_MIN_SIGNATURE_SIMILARITY`, nearest first."""
    neighbor_count = _INITIAL_NEIGHBOR_COUNT
    rows, similarities = index.search(signature, neighbor_count)
    # Many copies of one sketch fill a short result, and would hide the other sketches that it resembles.
    while (
        len(rows) == neighbor_count < _MAX_NEIGHBOR_COUNT
        and similarities[-1] > _MIN_SIGNATURE_SIMILARITY
        and (similarities > _MIN_IDENTICAL_SIMILARITY).mean() > _MAX_IDENTICAL_FRACTION
    ):
        neighbor_count *= _NEIGHBOR_COUNT_FACTOR
        rows, similarities = index.search(signature, neighbor_count)
    return rows[similarities > _MIN_SIGNATURE_SIMILARITY].tolist()


def _compute_signatures(sketches: Iterable[Sketch]) -> np.ndarray:
    """Return float32 [N, 64] unit vectors: the lowest frequencies of each rendered sketch, without its mean."""
    signatures = []
    for sketch in sketches:
        image = render(sketch, _RASTER_SIZE, _SIGNATURE_LINE_WIDTH).astype(np.float32)
        coefficients = cv2.dct(image)[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT].flatten()
        coefficients[0] = 0
        signatures.append(l2_normalize(coefficients))
    return np.stack(signatures)


def _are_near_duplicates(first: Sketch, second: Sketch) -> bool:
    """Return whether nearly all the ink of each sketch lies within one pixel of the other's."""
    first_ink, second_ink = (
        (render(sketch, _RASTER_SIZE, _COMPARISON_LINE_WIDTH) > INK_THRESHOLD).view(np.uint8)
        for sketch in (first, second)
    )
    return _is_covered(first_ink, second_ink) and _is_covered(second_ink, first_ink)


def _is_covered(ink: np.ndarray, covering_ink: np.ndarray) -> bool:
    return bool((cv2.dilate(covering_ink, None) & ink).sum() >= _MIN_SHARED_INK_FRACTION * ink.sum())
