"""Parsing split fractions, and choosing a split from a hash."""

import math
import re
from collections.abc import Collection, Mapping

from ..errors import InvalidArgumentError
from ..gallery.splits import get_split_indices
from ..io.storage import hash_to_fraction
from ..sources.stated_splits import TRAIN_SPLIT

_SUM_TOLERANCE = 0.011  # admits three fractions of 0.33
_STATED_TRAIN_WEIGHT = 3  # against 1 for each other split


def parse_splits(splits: str | Mapping[str, float]) -> dict[str, float]:
    """Parse and validate split fractions.

    Args:
        splits: A string such as "train=0.9,test=0.1", or a mapping from name to fraction.

    Returns:
        Each split's fraction, sorted by name so that the order in which they were given has no effect.

    Raises:
        InvalidArgumentError: A name or a fraction is invalid, or the fractions do not add up to 1.
    """
    try:
        items = [item.split("=") for item in splits.split(",")] if isinstance(splits, str) else list(splits.items())
        fractions = {str(name).strip(): float(fraction) for name, fraction in items}
    except ValueError:
        raise InvalidArgumentError(f"`splits` must have the form train=0.9,test=0.1, got {splits!r}.") from None
    has_valid_names = all(re.fullmatch(r"[a-z0-9_]+", name) and name != "all" for name in fractions)
    if len(fractions) < len(items) or not has_valid_names:
        raise InvalidArgumentError(
            f"The names in `splits` must be distinct, use only a-z, 0-9 and _, and not be 'all', got {splits!r}."
        )
    are_positive = all(fraction > 0 for fraction in fractions.values())
    if not are_positive or not math.isclose(sum(fractions.values()), 1, abs_tol=_SUM_TOLERANCE):
        raise InvalidArgumentError(f"The fractions in `splits` must be positive and add up to 1, got {splits!r}.")
    return dict(sorted(fractions.items()))


def get_stated_split_fractions(split_names: Collection[str]) -> dict[str, float]:
    """Return the fraction of the sketches that each of the input's own splits gets.

    It ignores how many photos the splits have, since that changes as the run is updated.
    """
    weights = {name: _STATED_TRAIN_WEIGHT if name == TRAIN_SPLIT else 1 for name in split_names}
    return {name: round(weight / sum(weights.values()), 3) for name, weight in weights.items()}


def choose_split(key: str, fractions: Mapping[str, float]) -> str:
    """Return the split that the hash of `key` selects, each with the probability that `fractions` gives it."""
    return list(fractions)[int(get_split_indices(hash_to_fraction(key.encode()), fractions))]
