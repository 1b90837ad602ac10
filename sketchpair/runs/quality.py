"""The threshold on `quality` that exports, training, the summary and the review page share.

The command imports this module for its help, so it has no heavy dependency.
"""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from ..errors import InvalidArgumentError

DEFAULT_MIN_QUALITY = 0.65
_FLOAT32_TOLERANCE = 1e-6  # a quality of 0.7 is stored as 0.69999999, and must pass a threshold of 0.7
_QUALITY_SCALE = 1000  # three decimals


def resolve_min_quality(min_quality: float | None, default: float = DEFAULT_MIN_QUALITY) -> float:
    """Return `min_quality`, or `default` if it is None.

    Raises:
        InvalidArgumentError: If it is not a number in [0, 1].
    """
    if min_quality is None:
        return default
    # The comparison is negated so that NaN fails it.
    if isinstance(min_quality, bool) or not isinstance(min_quality, Real) or not 0 <= float(min_quality) <= 1:
        raise InvalidArgumentError(f"`min_quality` must be a number in [0, 1], got {min_quality!r}.")
    return float(min_quality)


def meets_min_quality(record: Mapping[str, Any], min_quality: float) -> bool:
    """Return whether `record` is `approved` by a review, or has a `quality` that is null or at least `min_quality`."""
    return record["approved"] or record["quality"] is None or record["quality"] >= min_quality - _FLOAT32_TOLERANCE


def describe_low_quality(count_phrase: str, min_quality: float) -> str:
    """Return the message for what `min_quality` omits. `count_phrase` is such as "12 pairs"."""
    return f"Left out {count_phrase} with a quality under {min_quality:g}. A lower `min_quality` keeps them."


def get_best_quality(qualities: Iterable[float | None]) -> float | None:
    """Return the highest of `qualities`, or None if all are null. It is rounded down, so it crosses no threshold."""
    best_quality = max((quality for quality in qualities if quality is not None), default=None)
    if best_quality is None:
        return None
    return math.floor((best_quality + _FLOAT32_TOLERANCE) * _QUALITY_SCALE) / _QUALITY_SCALE
