"""A CSV file with a row for each object."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from ...errors import InvalidInputError
from ...geometry import Box
from ..annotation import Annotation, ImageSize
from ..photo_names import PhotoNameIndex
from ..tables import BOX_ADVICE, CATEGORY_HEADINGS, PHOTO_HEADINGS, Table, find_box_columns, read_table
from .parsing import ImageAnnotations, ParsedAnnotations, parse_image_size, parse_score

_SIZE_TOLERANCE_PIXELS = 1


def read_csv(path: Path, photo_names: Collection[str]) -> ParsedAnnotations:
    """Read a CSV file with columns for the photo and the box, and optionally the class, score and image size.

    Args:
        path: The file.
        photo_names: The photos' POSIX paths, which help to detect the heading row.

    Raises:
        InvalidInputError: If the file has no boxes, or a row is malformed.
    """
    table = read_table(path, PHOTO_HEADINGS, CATEGORY_HEADINGS, PhotoNameIndex(photo_names))
    photo_column, class_column = table.find_main_columns(PHOTO_HEADINGS, CATEGORY_HEADINGS)
    box_columns = find_box_columns(table)
    if box_columns is None:
        raise InvalidInputError(f"{path} has no boxes. {BOX_ADVICE} For categories alone, use `labels`.")
    # Detectors write a class's index under `class`, and its name under `name`.
    lacks_class_names = class_column is None or all(row[class_column].isdigit() for row in table.rows)
    if lacks_class_names and table.find_column("name") not in (None, photo_column):
        class_column = table.find_column("name")
    score_column = table.find_column("score confidence conf")
    width_column, height_column = _find_image_size_columns(table)

    annotations_by_name: dict[str, list[Annotation]] = defaultdict(list)
    for row in table.rows:
        if table.has_extra_cells(row):
            raise InvalidInputError(
                f"{row.location} has more cells than there are headings. Quote a value that has a comma."
            )
        annotations = annotations_by_name[row[photo_column]]  # a row with no box still lists its photo
        box = box_columns.parse_box(row)
        try:
            frame = parse_image_size(row[width_column], row[height_column])
            score = parse_score(row[score_column].replace(",", ".")) if row[score_column] else None
        except ValueError as error:
            raise InvalidInputError(f"{row.location}: invalid size or score: {error}.") from error
        if box:
            if frame and _is_size_of_box(frame, box):  # the columns are the box's size, and not the image's
                frame = None
            annotations.append(Annotation(box=box, frame=frame, label=row[class_column] or None, confidence=score))
        elif row[class_column]:
            raise InvalidInputError(f"{row.location}: {row[class_column]} has no box. {BOX_ADVICE}")
    return ParsedAnnotations(
        [ImageAnnotations(f"{path}, {name}", [name], objects.copy) for name, objects in annotations_by_name.items()]
    )


def _find_image_size_columns(table: Table) -> tuple[int | None, int | None]:
    """Plain `width` and `height` count only in a table whose boxes are given by their corners."""
    width_column = table.find_column("imagewidth imgwidth photowidth")
    height_column = table.find_column("imageheight imgheight photoheight")
    if None in (width_column, height_column) and table.find_column("xmax x2 right xbr") is not None:
        return table.find_column("width"), table.find_column("height")
    return width_column, height_column


def _is_size_of_box(size: ImageSize, box: Box) -> bool:
    x0, y0, x1, y1 = box
    return max(abs(size[0] - x1 + x0), abs(size[1] - y1 + y0)) <= _SIZE_TOLERANCE_PIXELS
