"""The manifest of a run, which is stored as settings.json."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..errors import CorruptDataError, InvalidArgumentError
from ..io.storage import read_versioned_json, write_json
from ..sketches.provenance import Attribution
from ..sources.records import ColumnNames
from .directory import MANIFEST_FILENAME
from .settings import ResolvedSettings, convert_to_json

# Increment when a run's files or columns change, and convert the previous format in migration.py.
FORMAT_VERSION = 5
# Increment when a change to code or weights alters how objects are found, or sketches ranked or placed.
ALGORITHM_VERSION = 4


class RunManifest(msgspec.Struct, frozen=True, kw_only=True):
    """How a run was made, and its state. A field's `name` is its key in the file, where the two differ.

    Attributes:
        format_version: The version of the run's files.
        is_complete: False while `pair` is writing, and after it was interrupted.
        images: The absolute path of the photos.
        relative_images: Their path from the run, which finds them after both have moved.
        algorithm_version: The ALGORITHM_VERSION that made the rows.
        settings: What a call must share to resume the run.
        package_version: The release of sketchpair that last updated the run.
        encoder_name: The encoder's display name.
        encoder_path: The `encoder` argument, or None for the default.
        sketches_path: The `sketches` argument as `normalize_gallery_paths` gives it. None is Quick, Draw! alone.
        attribution: The credit and license of the user's sketches.
        columns: The dataset columns that the user named.
        next_shard_index: The minimum index for a new shard, so that a deleted shard's index is never reused.
        undrawn_counts: The number of annotated objects of each class that has no sketches.
        nearest_categories: The gallery category that is most similar to each of the commonest such classes.
        missing_counts: The number of paired photos under each path that could not be read.
        retained_copy_count: The number of stored copies of photos that the dataset no longer has.
        shard_row_counts: The row count of each shard, by filename. It is meaningful only if `is_complete`.
    """

    format_version: int = FORMAT_VERSION
    is_complete: bool = msgspec.field(default=False, name="complete")
    images: str = ""
    relative_images: str = msgspec.field(default="", name="images_from_run")
    algorithm_version: int = ALGORITHM_VERSION
    settings: ResolvedSettings
    package_version: str = msgspec.field(name="version")
    encoder_name: str
    encoder_path: str | None = None
    sketches_path: str | tuple[str, ...] | None = msgspec.field(default=None, name="sketches_name")
    attribution: Attribution = msgspec.field(default_factory=Attribution, name="terms")
    columns: ColumnNames = msgspec.field(default_factory=ColumnNames)
    next_shard_index: int = msgspec.field(default=0, name="next_shard")
    undrawn_counts: dict[str, int] = msgspec.field(default_factory=dict, name="undrawn")
    nearest_categories: dict[str, str] = msgspec.field(default_factory=dict, name="nearest")
    missing_counts: dict[str, int] = msgspec.field(default_factory=dict, name="missing")
    retained_copy_count: int = msgspec.field(default=0, name="retained_copies")
    shard_row_counts: dict[str, int] = msgspec.field(default_factory=dict, name="shards")

    def to_json(self) -> dict[str, Any]:
        """Return the content of settings.json."""
        return convert_to_json(self)

    def check_types(self) -> None:
        """Raise InvalidArgumentError if an option has the wrong type, with which the stored run could not be opened."""
        try:
            msgspec.convert(self.to_json(), RunManifest)
        except msgspec.ValidationError as error:
            raise InvalidArgumentError(f"An option has the wrong type: {error}.") from error


def read_format_version(directory: Path) -> int:
    """Return the format version of the run in `directory`.

    Raises:
        CorruptDataError: The manifest is not JSON with a `format_version`.
        FormatVersionError: The version is later than FORMAT_VERSION.
    """
    return read_versioned_json(directory / MANIFEST_FILENAME, FORMAT_VERSION)["format_version"]


def read_manifest(directory: Path) -> RunManifest:
    """Read the manifest of the run in `directory`, which must have the current format.

    Raises:
        CorruptDataError: The manifest is malformed.
        FormatVersionError: Its version is later than FORMAT_VERSION.
    """
    path = directory / MANIFEST_FILENAME
    return parse_manifest(read_versioned_json(path, FORMAT_VERSION), path)


def parse_manifest(values: Mapping[str, Any], path: Path) -> RunManifest:
    """Validate the JSON content of a manifest.

    Args:
        values: The content, in the current format.
        path: The file that it came from, for the error message.

    Raises:
        CorruptDataError: A key is missing, or a value has the wrong type.
    """
    advice = "Restore it from a backup, or pair the photos into another directory."
    try:
        manifest = msgspec.convert(values, RunManifest)
    except msgspec.ValidationError as error:
        raise CorruptDataError(f"{path} is damaged: {error}. {advice}") from error
    # The defaults are for new records. In a stored one they would silently replace what was lost.
    missing_keys = _list_missing_keys(values, RunManifest) + _list_missing_keys(values["settings"], ResolvedSettings)
    if "shards" in missing_keys and not manifest.is_complete:
        missing_keys.remove("shards")
    if missing_keys:
        raise CorruptDataError(f"{path} is damaged: it has no key {missing_keys[0]!r}. {advice}")
    return manifest


def write_manifest(directory: Path, manifest: RunManifest) -> None:
    """Replace the manifest of the run in `directory` atomically."""
    write_json(directory / MANIFEST_FILENAME, manifest.to_json())


def _list_missing_keys(values: Mapping[str, Any], record_type: type[msgspec.Struct]) -> list[str]:
    return [field.encode_name for field in msgspec.structs.fields(record_type) if field.encode_name not in values]
