"""The kinds of sketch that a run has of an object, and the weights with which training samples them.

- "human": A person's drawing in its own proportions, `Row.oriented_sketch`.
- "fitted": That drawing deformed onto the object, `Row.placed_strokes`.
- "traced": Strokes traced from the object's edges and mask, `Row.traced_strokes`.
"""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..errors import InputWarning, InvalidArgumentError, RunMismatchError

if TYPE_CHECKING:
    from .run import Run

SKETCH_KINDS = ("human", "fitted", "traced")
DEFAULT_MIX = "human=1,fitted=1,traced=1"


def parse_mix(mix: str | Mapping[str, float]) -> dict[str, float]:
    """Parse and normalize the weights of the kinds of sketch.

    Args:
        mix: A string such as "human=2,traced=1", in which a bare kind has weight 1, or a mapping from kind to weight.

    Returns:
        The positive weights, which sum to 1, in the order of SKETCH_KINDS.

    Raises:
        InvalidArgumentError: If `mix` is malformed, a kind is unknown or repeated, a weight is negative or not finite,
            or all weights are 0.
    """
    try:
        if isinstance(mix, str):
            items = [item.split("=") if "=" in item else [item, "1"] for item in mix.split(",")]
            weights = [(kind.strip(), float(weight)) for kind, weight in items]
        else:
            weights = [(kind, float(weight)) for kind, weight in mix.items()]
    except ValueError, TypeError, AttributeError:
        raise InvalidArgumentError(f"`mix` must have the form human=2,traced=1, got {mix!r}.") from None
    weights_by_kind = dict(weights)
    if len(weights_by_kind) < len(weights) or not weights_by_kind.keys() <= set(SKETCH_KINDS):
        raise InvalidArgumentError(
            f"The kinds in `mix` must be distinct and among {', '.join(SKETCH_KINDS)}, got {mix!r}."
        )
    total_weight = sum(weights_by_kind.values())
    if not 0 < total_weight < math.inf or min(weights_by_kind.values()) < 0:
        raise InvalidArgumentError(f"The weights in `mix` must be finite, at least 0 and not all 0, got {mix!r}.")
    return {kind: weights_by_kind[kind] / total_weight for kind in SKETCH_KINDS if weights_by_kind.get(kind)}


def resolve_mix(mix: str | Mapping[str, float], run: Run) -> dict[str, float]:
    """Return `parse_mix(mix)`. If `run` has no traces, warn and return the weights of the other kinds.

    Raises:
        RunMismatchError: If `mix` has only traces, and `run` has none.
    """
    weights = parse_mix(mix)
    if "traced" not in weights or has_traces(run):
        return weights
    del weights["traced"]
    message = f"`mix` has a traced weight, but {run.folder} has no traced sketches."
    if not weights:
        raise RunMismatchError(message)
    warnings.warn(f"{message} Using only the other kinds.", InputWarning, stacklevel=3)
    return parse_mix(weights)


def has_traces(run: Run) -> bool:
    """Return whether any row of `run` has `traced_strokes`."""
    return any(table[0].null_count < len(table) for _, table in run.read_flagged_tables(["traced_strokes"]))
