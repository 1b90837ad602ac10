"""The rows of a run. `Row` is the only list of the columns, and every schema derives from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, get_args, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc

from ..detection.objects import LocatedBy
from ..errors import UnreadableImageError
from ..sketches.columns import STROKES_TYPE, decode_strokes_column
from ..sketches.sketch import Sketch
from ..sources.source import FileFingerprint, SourcePhoto

# Marks a column that exports omit, because it is of no use in training or reveals too much about the user's files.
_PRIVATE = "private"
_FLOAT_LIST = pa.list_(pa.float32())
# The first algorithm version whose `turned` is any angle, so that mirroring can change a sketch's axis.
_FIRST_FREE_ROTATION_VERSION = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One sketch-photo pair, keyed by `photo`, `object` and `rank`.

    Each field is a column, annotated with its Arrow type. docs/formats.md defines them.
    """

    photo: Annotated[str, pa.string()]
    object: Annotated[int, pa.int32()]
    rank: Annotated[int, pa.int32()]
    score: Annotated[float, pa.float32()]
    sketch_id: Annotated[str, pa.string()]
    category: Annotated[str | None, pa.string()]
    name: Annotated[str | None, pa.string()]
    borrowed: Annotated[bool, pa.bool_()] = False
    confident: Annotated[bool | None, pa.bool_()]
    quality: Annotated[float | None, pa.float32()] = None
    box: Annotated[list[float], _FLOAT_LIST]
    split: Annotated[str, pa.string()]
    confidence: Annotated[float | None, pa.float32()]
    label: Annotated[str | None, pa.string(), _PRIVATE]
    width: Annotated[int, pa.int32()]
    height: Annotated[int, pa.int32()]
    source: Annotated[str, pa.string()]
    human: Annotated[bool, pa.bool_()]
    strokes: Annotated[Sketch, STROKES_TYPE]
    placed_strokes: Annotated[Sketch, STROKES_TYPE]
    traced_strokes: Annotated[Sketch | None, STROKES_TYPE, _PRIVATE] = None
    turned: Annotated[int, pa.int32()]
    mirrored: Annotated[bool, pa.bool_()]
    warp: Annotated[float, pa.float32()]
    fit: Annotated[float | None, pa.float32()]
    located_by: Annotated[LocatedBy, pa.string()]
    outline: Annotated[list[list[float]] | None, pa.list_(_FLOAT_LIST), _PRIVATE]
    undetected_area: Annotated[float | None, pa.float32(), _PRIVATE] = None
    caption: Annotated[str | None, pa.string(), _PRIVATE]
    annotations_digest: Annotated[str | None, pa.string(), _PRIVATE]
    pool: Annotated[int, pa.int32(), _PRIVATE]
    algorithm_version: Annotated[int, pa.int32(), _PRIVATE]
    photo_id: Annotated[str, pa.string(), _PRIVATE]
    object_id: Annotated[int, pa.int32(), _PRIVATE]
    photo_sha256: Annotated[str, pa.string()]
    photo_bytes: Annotated[int, pa.int64(), _PRIVATE]
    photo_mtime: Annotated[int | None, pa.int64(), _PRIVATE]

    @property
    def object_class(self) -> str | None:
        """The class of the object: `category`, or `name` if the sketch is borrowed from another category."""
        return self.name if self.borrowed else self.category

    @property
    def oriented_sketch(self) -> Sketch:
        """The sketch in its original proportions, in the object's orientation: rotated, and then mirrored."""
        sketch = self.strokes.turned(self.turned)
        is_mirrored = self.mirrored and self.algorithm_version >= _FIRST_FREE_ROTATION_VERSION
        return sketch.mirrored() if is_mirrored else sketch

    @property
    def fingerprint(self) -> FileFingerprint:
        """The fingerprint of the photo that the row was made from."""
        return FileFingerprint(self.photo_sha256, self.photo_bytes, self.photo_mtime)

    def to_dict(self, columns: Iterable[str]) -> dict[str, Any]:
        """Return `columns` as JSON values."""
        values = {name: getattr(self, name) for name in columns}
        return {name: value.as_lists() if isinstance(value, Sketch) else value for name, value in values.items()}


# By column: the Arrow type, and then _PRIVATE if it applies.
_COLUMN_METADATA = {name: get_args(hint)[1:] for name, hint in get_type_hints(Row, include_extras=True).items()}

SCHEMA = pa.schema({name: metadata[0] for name, metadata in _COLUMN_METADATA.items()})
EXPORTED_COLUMNS = [name for name, metadata in _COLUMN_METADATA.items() if _PRIVATE not in metadata[1:]]
FINGERPRINT_COLUMNS = ("photo_sha256", "photo_bytes", "photo_mtime")  # in the order of FileFingerprint's fields
_SKETCH_COLUMNS = [field.name for field in SCHEMA if field.type == STROKES_TYPE]
_PHOTO_COLUMNS = (
    "photo",
    "photo_id",
    "object",
    "object_id",
    "undetected_area",
    "caption",
    "annotations_digest",
    *FINGERPRINT_COLUMNS,
)
OBJECT_COLUMNS = [name for name in SCHEMA.names if name not in _PHOTO_COLUMNS]  # those that a correction replaces
# Selects one row for each photo: the best sketch of its main object.
IS_FIRST_ROW_OF_PHOTO = (pc.field("object") == 0) & (pc.field("rank") == 1)


@dataclass(frozen=True)
class ObjectRows:
    """The rows of one object, best first.

    Attributes:
        rows: The rows as records.
        table: The same rows, with EXPORTED_COLUMNS.
    """

    rows: list[Row]
    table: pa.Table

    @property
    def photo(self) -> str:
        """The photo's name."""
        return self.rows[0].photo

    @property
    def sketches(self) -> list[Sketch]:
        """The sketches as they were drawn, before placement."""
        return [row.strokes for row in self.rows]


@dataclass(frozen=True, slots=True)
class PairedObject:
    """One object as `pair` wrote it. The fields are the columns of its best row that a review depends on."""

    photo: str
    photo_id: str
    photo_sha256: str
    object: int
    object_id: int
    sketch_id: str
    category: str | None
    name: str | None
    borrowed: bool
    confident: bool | None
    box: list[float]
    width: int
    height: int
    split: str
    algorithm_version: int

    @property
    def object_class(self) -> str | None:
        """As for `Row`."""
        return self.name if self.borrowed else self.category


PAIRED_OBJECT_COLUMNS = PairedObject.__match_args__


def rows_to_table(rows: Iterable[Row]) -> pa.Table:
    """Convert records to a table with SCHEMA."""
    return pa.Table.from_pylist([row.to_dict(_COLUMN_METADATA) for row in rows], SCHEMA)


def table_to_rows(table: pa.Table) -> list[Row]:
    """Convert a table that has every column of SCHEMA to records."""
    if not len(table):
        return []
    columns = table.drop_columns(_SKETCH_COLUMNS).to_pydict()
    for name in _SKETCH_COLUMNS:
        column = table[name].combine_chunks()
        sketches = iter(decode_strokes_column(column.drop_null()) if column.null_count < len(column) else ())
        columns[name] = [next(sketches) if is_valid else None for is_valid in column.is_valid().to_pylist()]
    return [Row(**dict(zip(columns, values))) for values in zip(*columns.values())]


def select_best_rows(table: pa.Table) -> pa.Table:
    """Select each object's first row, whose rank can exceed 1 after a review.

    Args:
        table: Rows in a run's order, with at least the columns `photo` and `object`.
    """
    if not len(table):
        return table
    photos, objects = table["photo"], table["object"]
    starts_object = pc.or_(pc.not_equal(photos[1:], photos[:-1]), pc.not_equal(objects[1:], objects[:-1]))
    return table.filter(pa.chunked_array([[True], *starts_object.chunks]))


def get_object_classes(table: pa.Table) -> pa.ChunkedArray:
    """Return `Row.object_class` for each row of `table`, which has `borrowed`, `name` and `category`."""
    return pc.if_else(table["borrowed"], table["name"], table["category"])


def list_paired_objects(table: pa.Table) -> list[PairedObject]:
    """Return the objects of `table`, whose rows are in a run's order and have PAIRED_OBJECT_COLUMNS."""
    return [PairedObject(**values) for values in select_best_rows(table.select(PAIRED_OBJECT_COLUMNS)).to_pylist()]


def group_rows_by_object(table: pa.Table) -> Iterator[ObjectRows]:
    """Yield the rows of each object of `table`, whose rows are in a run's order and have every column."""
    exported_table, offset = table.select(EXPORTED_COLUMNS), 0
    for _, group in groupby(table_to_rows(table), lambda row: (row.photo, row.object)):
        rows = list(group)
        yield ObjectRows(rows, exported_table.slice(offset, len(rows)))
        offset += len(rows)


def check_photo_unchanged(photo: SourcePhoto, fingerprint: FileFingerprint) -> None:
    """Raise UnreadableImageError if `photo` is unreadable, or no longer has the `fingerprint` that its rows record."""
    if photo.has_changed(fingerprint):
        raise UnreadableImageError("has changed since it was paired")
