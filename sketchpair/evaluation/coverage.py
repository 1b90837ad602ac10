"""How many of a run's photos have a pair that is worth training on. This needs no ground truth."""

from collections.abc import Collection, Iterator
from statistics import fmean
from typing import Any

from ..runs.quality import DEFAULT_MIN_QUALITY, meets_min_quality
from ..runs.run import Run

_COLUMNS = ["photo", "confident", "quality"]


def compute_coverage_metrics(run: Run, selected_names: Collection[str] | None, reviewed: bool) -> dict[str, float]:
    """Score a run by its own `confident` and `quality`.

    Args:
        run: The run to score.
        selected_names: The names of the photos to score, or None for all. Skipped photos count.
        reviewed: Whether to apply the review, rather than take the rows as `pair` wrote them.

    Returns:
        `usable_share`, the fraction of the photos with a pair that an export keeps by default, if there is a photo;
        and `mean_quality`, the mean over the pairs that have a `quality`, if any has.
    """
    photo_names = {*run.photo_names, *run.skipped}
    if selected_names is not None:
        photo_names.intersection_update(selected_names)
    usable_names, qualities = set(), []
    for record in _read_records(run, reviewed):
        if record["photo"] not in photo_names:
            continue
        if record["confident"] is not False and meets_min_quality(record, DEFAULT_MIN_QUALITY):
            usable_names.add(record["photo"])
        if record["quality"] is not None:
            qualities.append(record["quality"])
    metrics = {"usable_share": len(usable_names) / len(photo_names)} if photo_names else {}
    return metrics | ({"mean_quality": fmean(qualities)} if qualities else {})


def _read_records(run: Run, reviewed: bool) -> Iterator[dict[str, Any]]:
    """Yield `_COLUMNS` and `approved` for each row that is not rejected."""
    if reviewed:
        for _, table in run.read_flagged_tables(_COLUMNS):
            yield from (record for record in table.to_pylist() if not record["rejected"])
    else:
        for _, table in run.read_raw_tables(_COLUMNS):
            yield from (record | {"approved": False} for record in table.to_pylist())
