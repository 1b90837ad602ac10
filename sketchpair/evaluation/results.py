"""The results of an evaluation: their variants after a review, their Markdown tables and their JSON file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidInputError
from ..io.outputs import check_output_file
from ..io.storage import PathLike

if TYPE_CHECKING:
    from ..runs.run import Run

# Metrics of the reviewed rows get their own names, so that rejecting errors does not raise the model's metrics.
REVIEWED_PREFIX = "reviewed_"
_REVIEWED_COLUMNS = ["photo", "object", "sketch_id", "category", "name", "confident", "box"]

_MAX_RESULTS_FILE_BYTES = 1_000_000  # a larger file is not parsed: annotation files can be gigabytes
# A result of `evaluate_run` has one of `_RUN_KEYS`. A record of the other evaluations has one of `_ENCODER_KEYS`.
_RUN_KEYS = {"objects_due", "category_precision", "outside_flagged", "box_iou", "pose_top1"}
_ENCODER_KEYS = {"paper", "recall_at_1"}


class NoGroundTruthError(InvalidInputError):
    """The ground truth applies to none of the photos."""


def is_changed_by_review(run: Run) -> bool:
    """Return whether a review has rejected, accepted or corrected any row of `run`."""
    table_pairs = zip(run.read_raw_tables(_REVIEWED_COLUMNS), run.tables(_REVIEWED_COLUMNS), strict=True)
    return any(not raw_table.equals(reviewed_table) for (_, raw_table), (_, reviewed_table) in table_pairs)


def add_reviewed_prefix[T](metrics: Mapping[str, T]) -> dict[str, T]:
    """Return `metrics` under the names that mark them as measured after the review."""
    return {REVIEWED_PREFIX + name: value for name, value in metrics.items()}


def format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, with no trailing newline."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows])


def check_results_path(path: Path, inputs: Iterable[PathLike | None]) -> None:
    """Check that results can be written to `path` as JSON without losing anything.

    Args:
        path: The output file.
        inputs: The evaluation's input paths.

    Raises:
        OutputExistsError: If `path` is one of `inputs`, or exists and does not hold an evaluation's results.
    """
    check_output_file(path, "json_path", _is_results_file, inputs)


def _is_results_file(path: Path) -> bool:
    if path.stat().st_size > _MAX_RESULTS_FILE_BYTES:
        return False
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    if isinstance(content, dict):
        return bool(_RUN_KEYS & content.keys()) and all(isinstance(value, int | float) for value in content.values())
    if isinstance(content, list) and content:
        return all(isinstance(item, dict) and "encoder" in item and _ENCODER_KEYS & item.keys() for item in content)
    return False
