"""Pairs one object again with the category or name, and the box, that a review gave it."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputWarning, InvalidInputError, SketchpairError
from ..runs.jobs import PairingJob
from ..runs.manifest import ALGORITHM_VERSION
from ..runs.report.preview import split_preview
from ..runs.review import PhotoReview, apply_reviews
from ..runs.review_store import ReviewStore
from ..runs.run import Run
from ..runs.schema import OBJECT_COLUMNS, SCHEMA, Row, table_to_rows
from ..runtime.cpu import limit_blas_threads
from ..sources.annotation import Annotation
from .components import PipelineComponents
from .pipeline import NO_OBJECT_REASON


def create_row_annotation(row: Row) -> Annotation:
    """Return an annotation, with no box, that keeps the category and the name of the object of `row`.

    The `category` of a borrowed row is only its sketch's, so such an object stays without one.
    """
    category = None if row.borrowed else row.category
    return Annotation(category, label=row.label or (None if row.name == category else row.name))


def pair_corrected_object(
    components: PipelineComponents, run: Run, row: Row, annotation: Annotation, excluded_sketch_ids: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Pair an object again as `annotation` describes it.

    Args:
        components: The run's components, with `annotated` set in their settings.
        run: The run that has the object.
        row: Any row of the object.
        annotation: The correct category or name, and box. If it has no box, the object keeps its box and outline.
        excluded_sketch_ids: Sketches that the object must not get.

    Returns:
        The object's `k` rows, as dictionaries of `OBJECT_COLUMNS`, and its preview.

    Raises:
        InvalidInputError: The photo cannot be read, or too few sketches are left.
    """
    keeps_box = annotation.box is None
    if keeps_box:
        x0, y0, x1, y1 = row.box
        outline = tuple(map(tuple, row.outline)) if row.outline else None
        annotation = replace(annotation, box=(x0, y0, x1, y1), outline=outline)
    job = PairingJob(run.get_source_photo(row), (annotation,), row.split, tuple(excluded_sketch_ids))
    with limit_blas_threads():
        components.load_models([job])
        (result,) = components.pipeline.pair_batch([job])
    if result.skip_reason == NO_OBJECT_REASON:  # the annotation is an object, so only its sketches can be lacking
        raise InvalidInputError(f"{row.photo}: too few sketches are left for it.")
    if result.skip_reason:
        raise InvalidInputError(f"{row.photo}: {result.skip_reason}.")
    new_rows = [replace(new_row, located_by=row.located_by) for new_row in result.rows] if keeps_box else result.rows
    return [new_row.to_dict(OBJECT_COLUMNS) for new_row in new_rows], split_preview(result.preview)[0]


def upgrade_corrections(run: Run, components: PipelineComponents) -> None:
    """Pair each correction that another algorithm version made again, with a warning for any that fails.

    Args:
        run: A run whose lock is held and whose rows are up to date. Its review store is amended.
        components: The run's components.
    """
    store = ReviewStore(run.folder)
    outdated_reviews = {
        photo_id: review for photo_id, review in store.read_reviews().items() if _list_outdated_object_ids(review)
    }
    if not outdated_reviews:
        return
    components = replace(components, settings=copy.replace(components.settings, annotated=True, categories=()))
    for _, table in run.read_raw_tables():
        for photo_id in outdated_reviews.keys() & set(table["photo_id"].to_pylist()):
            photo_table, review = table.filter(pc.field("photo_id") == photo_id), outdated_reviews[photo_id]
            if photo_table["photo_sha256"][0].as_py() == review.sha256:
                store.amend_review(photo_id, _upgrade_review(components, run, photo_table, review))


def _list_outdated_object_ids(review: PhotoReview) -> list[int]:
    return [
        object_id
        for object_id, object_review in review.objects.items()
        if object_review.corrected_rows and object_review.corrected_rows[0]["algorithm_version"] != ALGORITHM_VERSION
    ]


def _upgrade_review(
    components: PipelineComponents, run: Run, photo_table: pa.Table, review: PhotoReview
) -> PhotoReview:
    """Return `review` with new rows for its outdated corrections. `photo_table` has the photo's unreviewed rows."""
    for object_id in _list_outdated_object_ids(review):
        object_table = photo_table.filter(pc.field("object_id") == object_id)
        if not len(object_table):  # the object is no longer detected
            continue
        object_review = review.objects[object_id]
        (stored_values,) = object_table[:1].to_pylist()
        corrected_values = stored_values | object_review.corrected_rows[0] | {"split": stored_values["split"]}
        (row,) = table_to_rows(pa.Table.from_pylist([corrected_values], SCHEMA))
        other_objects = apply_reviews(photo_table, {row.photo_id: review}).filter(pc.field("object_id") != object_id)
        excluded_sketch_ids = [*other_objects["sketch_id"].to_pylist(), *review.rejected_sketch_ids]
        annotation = create_row_annotation(row)
        try:
            rows, preview = pair_corrected_object(components, run, row, annotation, excluded_sketch_ids)
        except SketchpairError as error:
            message = f"A correction could not be paired again, so its object is unsure. {error}"
            warnings.warn(message, InputWarning, stacklevel=2)
            continue
        object_review = copy.replace(object_review, corrected_rows=rows, corrected_preview=preview)
        review = copy.replace(review, objects=review.objects | {object_id: object_review})
    return review
