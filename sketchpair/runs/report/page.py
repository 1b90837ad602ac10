"""The data that the page is rendered with, and report.html, which shows the reviewed run offline.

report.html embeds the previews of its first photos, and loads the others from the run's previews directory.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, PackageLoader, Template
from markupsafe import Markup

from ...categories import PERSON, load_category_names
from ...io.storage import compute_digest, write_file
from ..directory import PREVIEWS_DIRECTORY
from ..previews import format_preview_line, read_previews
from ..quality import DEFAULT_MIN_QUALITY, get_best_quality
from ..review import PhotoReview
from ..run import Run
from ..schema import PAIRED_OBJECT_COLUMNS, list_paired_objects
from .preview import join_preview, split_preview

MAX_EMBEDDED_PREVIEWS = 120
MAX_LISTED_PHOTOS = 100_000
MAX_LISTED_SKIP_REASONS = 200
SCORE_DECIMALS = 3  # SCORE_SCALE in photo_list.js depends on it
LIST_COLUMNS = ["photo", "object", "category", "confident", "score", "sketch_id", "quality", "name", "borrowed"]
# Inside the previews directory. It holds the previews of the photos whose rows the review changes.
_REVIEWED_DIRECTORY = "reviewed"


# These two are named tuples so that they serialize as JSON arrays, which keeps a long list small.
# decisions.js unpacks their fields by position.
class ObjectListItem(NamedTuple):
    """What the page needs to filter and sort one object.

    Attributes:
        number: The object's number in its photo.
        category: Its category, or None in a run that matches edges.
        is_confident: None if the run does not estimate confidence.
        score: The score of its best pair.
        sketch_ids: The ids of its sketches, by rank.
        quality: The highest quality of its pairs, or None if they have none.
        is_borrowed: Whether its sketches are borrowed from other categories.
        name: Its name, or None if that is the same as `category`.
        is_approved: Whether a review that is already applied to the list accepted or corrected it.
    """

    number: int
    category: str | None
    is_confident: bool | None
    score: float
    sketch_ids: list[str]
    quality: float | None
    is_borrowed: bool
    name: str | None
    is_approved: bool = False


class PhotoListItem(NamedTuple):
    """One photo in the page's list.

    Attributes:
        name: The photo's name in the run.
        preview_stem: The script that has its preview, relative to the previews directory and without ".js".
        objects: Its objects, by number.
    """

    name: str
    preview_stem: str
    objects: list[ObjectListItem]


def list_photos(table: pa.Table, preview_stem: str) -> Iterator[PhotoListItem]:
    """List the photos of a shard.

    Args:
        table: The shard's rows, with at least LIST_COLUMNS.
        preview_stem: The stem of the script that has their previews.

    Yields:
        An item for each photo, in the order of `table`.
    """
    rows = zip(*table.select(LIST_COLUMNS).to_pydict().values())  # tuples in the order of LIST_COLUMNS
    for name, photo_rows in groupby(rows, itemgetter(0)):
        objects = [_create_object_item(list(object_rows)) for _, object_rows in groupby(photo_rows, itemgetter(1))]
        yield PhotoListItem(name, preview_stem, objects)


def read_reviews_by_name(run: Run) -> dict[str, PhotoReview]:
    """Return the reviews of the photos that `run` has now, by photo name. Their `objects` are keyed by number."""
    reviews_by_id = run.read_reviews()
    if not reviews_by_id:
        return {}
    reviews_by_name = {}
    for _, table in run.read_raw_tables(PAIRED_OBJECT_COLUMNS):
        for (name, photo_id), objects in groupby(list_paired_objects(table), attrgetter("photo", "photo_id")):
            if review := reviews_by_id.get(photo_id):
                reviews_by_name[name] = review.resolve_for_objects(list(objects))
    return reviews_by_name


def load_template(filename: str) -> Template:
    """Return the template report.html or review.html, with autoescaping and compact JSON."""
    environment = Environment(loader=PackageLoader(__package__), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(filename)


def get_page_context(run: Run, photos: Sequence[PhotoListItem], rejected_names: Iterable[str] = ()) -> dict[str, Any]:
    """Return the template variables that report.html and review.html share.

    Args:
        run: The run to show.
        photos: The photos to list, sorted by name.
        rejected_names: The photos that are not in `photos` because they are rejected. A loaded exclude.csv may name
            them, or a skipped photo, without causing an error.
    """
    skip_reasons = run.skipped
    return {
        "photos": [(name, stem, list(map(_trim_object_item, objects))) for name, stem, objects in photos],
        "min_quality": DEFAULT_MIN_QUALITY,
        "can_correct": run.manifest.settings.match != "edges",
        "skip_reasons": list(skip_reasons.items())[:MAX_LISTED_SKIP_REASONS],
        "omitted_photos": [*rejected_names, *skip_reasons][:MAX_LISTED_PHOTOS],
    }


def write_report(run: Run) -> Path:
    """Write report.html for `run` as it is reviewed now, with the previews of the photos that the review changes.

    Returns:
        The path of report.html.
    """
    run = run.snapshot_reviews()
    manifest, summary = run.manifest, run.summary
    reviews = {name: review for name, review in read_reviews_by_name(run).items() if review.changes_rows}
    photos = _prepare_photo_list(run, reviews)
    rejected_names = sorted(reviews.keys() - {photo.name for photo in photos})
    embedded_photos = photos[:MAX_EMBEDDED_PREVIEWS]
    # The run does not record the categories of a custom gallery.
    categories = [] if summary.has_custom_gallery else [*load_category_names(), PERSON, *manifest.settings.label_map]
    html = load_template("report.html").render(
        get_page_context(run, photos, rejected_names),
        summary_lines=summary.lines(),
        unlisted_count=summary.photo_count - len(photos),
        embedded_count=len(embedded_photos),
        embedded_previews=_format_embedded_previews(run, embedded_photos),
        gallery_categories=categories,
        # The key of the decisions in the browser's localStorage. If it changes, they are lost.
        run_digest=compute_digest(run.folder.resolve(), manifest.images, manifest.settings.to_json()),
        attribution=" ".join(manifest.attribution.format_statements(summary.sources - {"practice"})),
    )
    write_file(run.report, html)
    return run.report


def _create_object_item(rows: Sequence[tuple[Any, ...]]) -> ObjectListItem:
    _, number, category, is_confident, score, _, _, name, is_borrowed = rows[0]
    *_, sketch_ids, qualities, _, _ = zip(*rows)
    return ObjectListItem(
        number,
        category,
        is_confident,
        round(score, SCORE_DECIMALS),
        list(sketch_ids),
        get_best_quality(qualities),
        is_borrowed,
        None if name == category else name,
    )


def _trim_object_item(item: ObjectListItem) -> list[Any]:
    """Return the fields of `item` without the trailing None and False, which most objects of a long list end in."""
    values = list(item)
    while values[-1] is None or values[-1] is False:
        values.pop()
    return values


def _mark_approved_objects(photo: PhotoListItem, review: PhotoReview) -> PhotoListItem:
    approved_numbers = {number for number, object_review in review.objects.items() if object_review.is_approved}
    return photo._replace(
        objects=[item._replace(is_approved=item.number in approved_numbers) for item in photo.objects]
    )


def _prepare_photo_list(run: Run, reviews: Mapping[str, PhotoReview]) -> list[PhotoListItem]:
    """List the reviewed run's photos by name, and write new preview scripts for those in `reviews`."""
    previews_directory = run.folder / PREVIEWS_DIRECTORY
    shutil.rmtree(previews_directory / _REVIEWED_DIRECTORY, ignore_errors=True)
    photos: list[PhotoListItem] = []
    for shard_path, table in run.tables(LIST_COLUMNS):
        shard_photos = list(list_photos(table, shard_path.stem))[: MAX_LISTED_PHOTOS - len(photos)]
        reviewed_names = {photo.name for photo in shard_photos} & reviews.keys()
        reviewed_stem = f"{_REVIEWED_DIRECTORY}/{shard_path.stem}"
        if reviewed_names:
            lines = []
            for name, preview in read_previews(run.get_previews_path(shard_path), reviewed_names).items():
                reviewed_rows = table.filter(pc.equal(table["photo"], name))
                lines.append(format_preview_line(name, _apply_review(preview, reviews[name], reviewed_rows)))
            write_file(previews_directory / f"{reviewed_stem}.js", "".join(lines))
        for photo in shard_photos:
            if photo.name in reviewed_names:
                photo = _mark_approved_objects(photo._replace(preview_stem=reviewed_stem), reviews[photo.name])
            photos.append(photo)
        if len(photos) == MAX_LISTED_PHOTOS:
            break
    return sorted(photos)


def _apply_review(preview: Mapping[str, Any], review: PhotoReview, reviewed_rows: pa.Table) -> dict[str, Any]:
    """Return `preview` with the corrections of `review`, and with only the objects and pairs in `reviewed_rows`."""
    remaining_pairs = set(zip(reviewed_rows["object"].to_pylist(), reviewed_rows["sketch_id"].to_pylist()))
    object_previews = []
    for number, object_preview in enumerate(split_preview(preview, review)):
        pairs = [pair for pair in object_preview["pairs"] if (number, pair["sketch_id"]) in remaining_pairs]
        if pairs:
            object_previews.append(object_preview | {"pairs": pairs})
    return join_preview(preview, object_previews)


def _format_embedded_previews(run: Run, photos: Iterable[PhotoListItem]) -> Markup:
    """Return the script lines that define the previews of `photos`. They are safe inside a <script> element."""
    names_by_stem: dict[str, set[str]] = defaultdict(set)
    for photo in photos:
        names_by_stem[photo.preview_stem].add(photo.name)
    lines = []
    for stem, names in names_by_stem.items():
        previews = read_previews(run.folder / PREVIEWS_DIRECTORY / f"{stem}.js", names)
        lines += [format_preview_line(name, preview) for name, preview in previews.items()]
    return Markup("".join(lines))
