"""The counts of a run, and the sentences that report them."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import format_truncated_list
from .manifest import RunManifest
from .quality import DEFAULT_MIN_QUALITY, meets_min_quality
from .schema import select_best_rows

SUMMARY_COLUMNS = ("photo", "object", "confident", "quality", "category", "borrowed", "sketch_id", "source", "split")
MAX_MEAN_SKETCH_USES = 5  # a category whose sketches are used more often than this needs more sketches
MAX_LISTED_OVERUSED_CATEGORIES = 5
MAX_LISTED_UNDRAWN_CLASSES = 30


@dataclass(frozen=True)
class RunSummary:
    """The counts of a run as reviewed. Only `rejected_pair_count` counts rejected rows.

    Attributes:
        photo_count: The number of photos that have pairs.
        photos_by_split: The same number for each split.
        object_count: The number of objects that have pairs.
        unsure_count: The number of those that are not confident.
        unsure_categories: Their categories with counts, the commonest first. Borrowed objects have none.
        good_count: The number of objects that are not unsure and have a pair that meets DEFAULT_MIN_QUALITY, or None if
            the run has no qualities.
        borrowed_count: The number of objects whose sketches are borrowed from other categories.
        skipped_count: The number of files in skipped.csv.
        pair_count: The number of rows.
        rejected_pair_count: The number of rows that the review has rejected.
        sketch_count: The number of distinct sketches.
        max_sketch_uses: The largest number of rows that have the same sketch.
        overused_categories: The categories over MAX_MEAN_SKETCH_USES, those with the most pairs first.
        sources: The values of the column `source`.
        has_custom_gallery: Whether the user supplied the sketches.
        skipped_sketches: The names in skipped-sketches.csv.
        missing_counts: As in `RunManifest`.
        undrawn_counts: As in `RunManifest`.
        nearest_categories: As in `RunManifest`.
        retained_copy_count: As in `RunManifest`.
    """

    photo_count: int
    photos_by_split: dict[str, int]
    object_count: int
    unsure_count: int
    unsure_categories: list[tuple[str, int]]
    good_count: int | None
    borrowed_count: int
    skipped_count: int
    pair_count: int
    rejected_pair_count: int
    sketch_count: int
    max_sketch_uses: int
    overused_categories: list[str]
    sources: set[str]
    has_custom_gallery: bool
    skipped_sketches: list[str]
    missing_counts: dict[str, int]
    undrawn_counts: dict[str, int]
    nearest_categories: dict[str, str]
    retained_copy_count: int

    @classmethod
    def from_tables(
        cls, tables: Iterable[pa.Table], manifest: RunManifest, skipped_count: int, skipped_sketches: list[str]
    ) -> RunSummary:
        """Count the rows of `tables`, which have SUMMARY_COLUMNS and the review's flags."""
        sketch_uses: Counter[tuple[str, str]] = Counter()  # by category and sketch id
        unsure_counts: Counter[str | None] = Counter()  # by category
        photos_by_split = Counter(dict.fromkeys(manifest.settings.splits, 0))
        object_count = rejected_pair_count = good_count = borrowed_count = 0
        has_qualities = False
        sources = set()
        for flagged_table in tables:
            table = flagged_table.filter(~pc.field("rejected"))
            best_rows = select_best_rows(table)
            splits_by_photo = dict(zip(best_rows["photo"].to_pylist(), best_rows["split"].to_pylist()))
            photos_by_split.update(splits_by_photo.values())
            object_count += len(best_rows)
            rejected_pair_count += len(flagged_table) - len(table)
            unsure_rows = best_rows.filter(~pc.field("confident"))
            unsure_counts.update(pc.if_else(unsure_rows["borrowed"], None, unsure_rows["category"]).to_pylist())
            has_qualities |= table["quality"].null_count < len(table)
            good_count += _count_good_objects(table)
            borrowed_count += len(best_rows.filter(pc.field("borrowed")))
            sketch_uses.update(zip(table["category"].fill_null("").to_pylist(), table["sketch_id"].to_pylist()))
            sources.update(table["source"].unique().to_pylist())
        return cls(
            photo_count=photos_by_split.total(),
            photos_by_split=dict(photos_by_split),
            object_count=object_count,
            unsure_count=unsure_counts.total(),
            unsure_categories=[(category, count) for category, count in unsure_counts.most_common() if category],
            good_count=good_count if has_qualities else None,
            borrowed_count=borrowed_count,
            skipped_count=skipped_count,
            pair_count=sketch_uses.total(),
            rejected_pair_count=rejected_pair_count,
            sketch_count=len(sketch_uses),
            max_sketch_uses=max(sketch_uses.values(), default=0),
            overused_categories=_find_overused_categories(sketch_uses),
            sources=sources,
            has_custom_gallery=manifest.sketches_path is not None,
            skipped_sketches=skipped_sketches,
            missing_counts=manifest.missing_counts,
            undrawn_counts=manifest.undrawn_counts,
            nearest_categories=manifest.nearest_categories,
            retained_copy_count=manifest.retained_copy_count,
        )

    def lines(self) -> list[str]:
        """Return the summary as the command prints it and the report shows it. Its advice names the command's flags."""
        objects = f"{self.object_count:,} objects in " if self.object_count > self.photo_count else ""
        lines = [f"Paired {objects}{self.photo_count:,} photos with sketches: {self.pair_count:,} pairs."]
        if self.pair_count:
            split_counts = ", ".join(f"{split} {count:,}" for split, count in self.photos_by_split.items())
            lines.append(f"Photos by split: {split_counts}.")
            if self.good_count is not None:
                lines.append(
                    f"{self.good_count:,} of {self.object_count:,} objects have a pair that is exported by default, "
                    f"with a quality of {DEFAULT_MIN_QUALITY:g} or more."
                )
            if self.borrowed_count:
                lines.append(
                    f"Objects with no category, which borrow other categories' sketches: {self.borrowed_count:,}."
                )
            lines.append(
                f"{self.sketch_count:,} distinct sketches, each used {self.pair_count / self.sketch_count:.1f} times "
                f"on average and {self.max_sketch_uses:,} at most."
            )
        if self.overused_categories:
            # The sketches of a gallery with no categories are counted under "".
            categories = ", ".join(self.overused_categories[:MAX_LISTED_OVERUSED_CATEGORIES]) or "this run"
            advice = "Add sketches to the gallery" if self.has_custom_gallery else "Raise --per-category"
            lines.append(f"Sketches repeat often in {categories}. {advice} for more variety.")
        if self.rejected_pair_count:
            lines.append(f"The review has rejected {self.rejected_pair_count:,} more pairs.")
        lines += self.list_omissions(as_flags=True)
        if self.unsure_categories:
            categories = format_truncated_list(f"{category} {count:,}" for category, count in self.unsure_categories)
            advice = _format_label_map_advice("THING", self.unsure_categories[0][0], as_flags=True)
            lines.append(f"Unsure objects' nearest categories are {categories}. {advice}")
        if "practice" in self.sources:
            lines.append("These are practice sketches that sketchpair generated. They are not human sketches.")
        return lines

    def list_omissions(self, as_flags: bool = False) -> list[str]:
        """Return a sentence for each part of the input that has no pairs, or none that are exported by default.

        Args:
            as_flags: Whether the advice names the command's flags rather than Python parameters.
        """
        lines = []
        empty_splits = [split for split, count in self.photos_by_split.items() if not count]
        if self.photo_count and empty_splits:
            lines.append(f"No photo is in {format_truncated_list(empty_splits)}.")
        if self.unsure_count:
            lines.append(
                f"Unsure of the category, box or sketch: {self.unsure_count:,}. Accept them in `sketchpair review`, "
                f"or export with {_format_option('include_unsure', True, as_flags)}."
            )
        if self.good_count is not None and (low_count := self.object_count - self.unsure_count - self.good_count):
            lines.append(
                f"Confident, but with no pair of quality {DEFAULT_MIN_QUALITY:g}: {low_count:,}. Accept them in "
                f"`sketchpair review`, or export with {_format_option('traced', 'fill', as_flags)} or a lower "
                f"{'--min-quality' if as_flags else '`min_quality`'}."
            )
        if self.undrawn_counts:
            lines.append(self._describe_undrawn_classes(as_flags))
        if self.skipped_count:
            lines.append(f"Skipped files: {self.skipped_count:,}. The reasons are in skipped.csv.")
        if self.skipped_sketches:
            names = format_truncated_list(self.skipped_sketches)
            lines.append(f"Skipped sketches: {names}. The reasons are in skipped-sketches.csv.")
        drop_missing = _format_option("drop_missing", True, as_flags)
        if self.missing_counts:
            lines.append(
                f"Missing or unreadable: {format_truncated_list(self.missing_counts)}. The pairs of "
                f"{sum(self.missing_counts.values()):,} photos there are kept. If those were deleted, pair again "
                f"with {drop_missing}."
            )
        if self.retained_copy_count:
            lines.append(
                f"The run still stores {self.retained_copy_count:,} photos that the dataset no longer has. "
                f"{drop_missing} deletes them."
            )
        return lines

    def _describe_undrawn_classes(self, as_flags: bool) -> str:
        class_counts = Counter(self.undrawn_counts).most_common()
        hints = {name: f" (nearest: {category})" for name, category in self.nearest_categories.items()}
        descriptions = (f"{name} {count:,}{hints.get(name, '')}" for name, count in class_counts)
        commonest_class = class_counts[0][0]
        advice = _format_label_map_advice(
            commonest_class, self.nearest_categories.get(commonest_class, "CATEGORY"), as_flags
        )
        return (
            f"Left out {sum(self.undrawn_counts.values()):,} objects of classes with no sketches: "
            f"{format_truncated_list(descriptions, MAX_LISTED_UNDRAWN_CLASSES)}. {advice}"
        )


def _count_good_objects(table: pa.Table) -> int:
    rows = table.select(["photo", "object", "confident", "quality", "approved"]).to_pylist()
    good_rows = (row for row in rows if row["confident"] is not False and meets_min_quality(row, DEFAULT_MIN_QUALITY))
    return len({(row["photo"], row["object"]) for row in good_rows})


def _find_overused_categories(sketch_uses: Counter[tuple[str, str]]) -> list[str]:
    pair_counts: Counter[str] = Counter()
    for (category, _), count in sketch_uses.items():
        pair_counts[category] += count
    sketch_counts = Counter(category for category, _ in sketch_uses)
    return [name for name, count in pair_counts.most_common() if count > MAX_MEAN_SKETCH_USES * sketch_counts[name]]


def _format_label_map_advice(label: str, category: str, as_flags: bool) -> str:
    label_map = _format_option("label_map", f"{label}={category}", as_flags)
    sketches = _format_option("sketches", "DIRECTORY", as_flags)
    return (
        f"To choose an object's sketches yourself, pass {label_map}, "
        f"or put your own in a subdirectory named after it and pass {sketches}."
    )


def _format_option(parameter: str, value: str | bool, as_flag: bool) -> str:
    """Format an option as a keyword argument, or as a flag that can be pasted into a shell."""
    if not as_flag:
        return f"`{parameter}={value!r}`"
    flag = f"--{parameter.replace('_', '-')}"
    return f"{flag} {shlex.quote(value)}" if isinstance(value, str) else flag
