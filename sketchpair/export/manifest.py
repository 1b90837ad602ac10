"""The manifest of an export, from which its dataset card is rendered."""

from pathlib import Path
from typing import Any

import msgspec

from ..errors import CorruptDataError
from ..io.outputs import read_written_digests
from ..io.storage import compute_digest, read_versioned_json, write_json
from ..models.encoders.encoder import BUILT_IN_ENCODERS, Encoder
from ..sketches.provenance import Attribution
from .model_terms import ModelUsage

FORMAT_VERSION = 3  # format 2 is the same, without `kind_counts`, `traced`, `quality` and `features`
MANIFEST_FILENAME = ".export.json"  # hidden, so that `datasets` does not load it as data


class ManifestSettings(msgspec.Struct, frozen=True):
    """The fields of the run's `PairingSettings` that the card shows."""

    k: int
    match: str
    edges: str


class ManifestStyle(msgspec.Struct, frozen=True):
    """The fields of `ExportStyle` that the card shows. The earliest manifests lack the two with defaults."""

    size: int
    placed: bool
    ink: str
    square: str | None = None
    scenes: bool = False


class ManifestQuality(msgspec.Struct, frozen=True):
    """The threshold on `quality`, and the numbers of pairs and of scenes that it omitted."""

    min_quality: float
    omitted_pair_count: int
    omitted_scene_count: int


class ExportManifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of MANIFEST_FILENAME.

    Attributes:
        format_version: The version of this record's layout.
        format: A key of `formats.FORMATS`.
        pair_counts: The number of pairs in each split.
        photo_count: The number of photos in all splits.
        sources: The distinct `source` values of the sketches.
        kind_counts: The number of pairs of each kind, by the keys of `card.KIND_TITLES`. Empty before format 3.
        traced: The `traced` argument.
        quality: The filter by quality, or None if the run has no qualities.
        settings: How the run was paired.
        encoder_name: The run's sketch encoder.
        style: How the pairs were rendered.
        data_files: For each split, the glob by which `datasets` finds it, or None if it cannot load the format.
        features: The writer's `features`.
        attribution: The credit and license of the user's sketches.
        model_usage: Which models' license terms apply.
        shared_sketch_count: The number of sketches that are in several splits.
        usage_example: The writer's `usage_example`.
        content_digest: A digest of the data files.
    """

    format_version: int = FORMAT_VERSION
    format: str
    pair_counts: dict[str, int] = msgspec.field(name="pairs")
    photo_count: int = msgspec.field(name="photos")
    sources: list[str]
    kind_counts: dict[str, int] = msgspec.field(default_factory=dict)
    traced: str = "none"
    quality: ManifestQuality | None = None
    settings: ManifestSettings
    encoder_name: str = msgspec.field(name="encoder")
    style: ManifestStyle
    data_files: dict[str, str | None]
    features: list[dict[str, Any]] | None = None
    attribution: Attribution = msgspec.field(name="terms", default=Attribution())
    model_usage: ModelUsage
    shared_sketch_count: int = 0
    usage_example: str = msgspec.field(name="usage")
    content_digest: str = msgspec.field(name="digest")


def write_manifest(directory: Path, manifest: ExportManifest) -> None:
    """Write `manifest` into the export's `directory`."""
    write_json(directory / MANIFEST_FILENAME, msgspec.to_builtins(manifest))


def read_manifest(directory: Path) -> ExportManifest:
    """Return the manifest of the export in `directory`, migrated to the current format.

    Raises:
        CorruptDataError: If the manifest is damaged.
        FormatVersionError: If it comes from a newer release.
    """
    path = directory / MANIFEST_FILENAME
    fields = read_versioned_json(path, FORMAT_VERSION)
    try:
        if fields["format_version"] == 1:
            fields = _migrate_format_1(fields, directory)
        return msgspec.convert(fields, ExportManifest, strict=False)
    except (KeyError, msgspec.ValidationError) as error:
        raise CorruptDataError(f"{path} is damaged ({error}). Export the run again.") from error


def _migrate_format_1(fields: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Add `model_usage`, although format 1 names no photo model, and the `digest` that its earliest manifests lack."""
    settings, encoder_name = fields["settings"], fields["encoder"]
    encoder = Encoder.load(encoder_name, "cpu") if encoder_name in BUILT_IN_ENCODERS else None
    uses_mask_heads = False if settings["match"] == "edges" else None
    return {
        "digest": compute_digest(read_written_digests(directory)),
        **fields,
        "format_version": FORMAT_VERSION,
        "model_usage": ModelUsage.from_models(settings["edges"], uses_mask_heads, encoder),
    }
