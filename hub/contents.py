"""The files and the card of each kind of publication. Only the files that are listed here are ever uploaded."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from sketchpair.errors import CorruptDataError, InvalidArgumentError, InvalidInputError
from sketchpair.export.card import CARD_FILENAME, PREVIEW_FILENAME, escape_markdown, render_card, render_export_card
from sketchpair.export.manifest import MANIFEST_FILENAME, read_manifest
from sketchpair.gallery.gallery import HUB_FILENAME, CustomGallery
from sketchpair.images.pixels import encode_image
from sketchpair.io.outputs import read_written_digests
from sketchpair.io.storage import MARKER_FILENAME, compute_file_digest, write_json
from sketchpair.metrics import get_top_k_indices
from sketchpair.models.encoders.encoder import (
    CONFIG_FILENAME,
    ENCODER_FORMAT_VERSION,
    SHIPPED_ENCODERS,
    WEIGHTS_FILENAME,
    Encoder,
)
from sketchpair.runs.directory import has_manifest
from sketchpair.sketches.provenance import Attribution
from sketchpair.sketches.raster import render_contact_sheet
from sketchpair.sketches.readers import warn_skipped_sketches
from sketchpair.sketches.readers.parquet import write_gallery_file
from sketchpair.sketches.sketch import Sketch
from sketchpair.sketches.synthetic import generate_synthetic_sketches

# The grid of sketches in a card's preview image.
PREVIEW_ROW_COUNT = 5
PREVIEW_COLUMN_COUNT = 8

type PublicationKind = Literal["export", "encoder", "gallery"]


@dataclass(frozen=True)
class Publication:
    """The contents of one Hub repository.

    Attributes:
        repo_type: The Hub's repository type.
        card: The text of README.md.
        directory: The local directory that has the other files. It may have more, which are not published.
        filenames: The POSIX paths of those files, relative to `directory`.
        replaced_directories: The repository's directories, each with a trailing slash, from which any file that is
            not in `filenames` is deleted.
    """

    repo_type: Literal["model", "dataset"]
    card: str
    directory: Path
    filenames: list[str]
    replaced_directories: tuple[str, ...] = ()


def detect_publication_kind(path: Path) -> PublicationKind:
    """Return what `path` holds. It may also be the name of a shipped encoder.

    Raises:
        InvalidInputError: `path` is missing, is a run, or is another unfinished or unpublishable output.
    """
    if (path / MANIFEST_FILENAME).is_file():
        return "export"
    if (path / CONFIG_FILENAME).is_file() or (str(path) in SHIPPED_ENCODERS and not path.exists()):
        return "encoder"
    if (path / MARKER_FILENAME).is_file():
        if has_manifest(path):
            raise InvalidInputError(f"{path} is a run. Export it with `sketchpair export`, and publish the export.")
        raise InvalidInputError(f"{path} is unfinished, or is not an encoder, a gallery or an export.")
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist.")
    return "gallery"


def create_publication(
    path: Path, kind: PublicationKind, repo: str, attribution: Attribution, temporary_directory: Path
) -> Publication:
    """List the files to publish, and generate those that do not exist yet.

    Args:
        path: An export, an encoder or a gallery.
        kind: The result of `detect_publication_kind(path)`.
        repo: USER/NAME, for the card.
        attribution: The credit and the license of custom sketches.
        temporary_directory: An empty directory for the generated files. It must outlive the result.

    Raises:
        InvalidArgumentError: `attribution` does not apply to `path`.
        CorruptDataError: An export has lost a file.
    """
    match kind:
        case "export":
            return _create_export_publication(path, repo, attribution)
        case "encoder":
            return _create_encoder_publication(path, repo, attribution, temporary_directory)
        case "gallery":
            return _create_gallery_publication(path, repo, attribution, temporary_directory)


def _create_export_publication(directory: Path, repo: str, attribution: Attribution) -> Publication:
    if attribution != Attribution():
        raise InvalidArgumentError(
            "`credit` and `licence` do not apply to an export, which already has its card. "
            "Pass them to `sketchpair export` instead."
        )
    written_digests = read_written_digests(directory)
    filenames = [name for name in written_digests if name not in (MANIFEST_FILENAME, CARD_FILENAME)]
    for name in filenames:
        if not (directory / name).is_file() or ".." in Path(name).parts:
            raise CorruptDataError(f"The export in {directory} is missing {name}. Export it again.")
    card = render_export_card(read_manifest(directory), repo)
    card_path = directory / CARD_FILENAME
    if card_path.is_file() and compute_file_digest(card_path) != written_digests[CARD_FILENAME]:
        card = card_path.read_text("utf-8")  # the user has edited it
    subdirectories = sorted({name.partition("/")[0] + "/" for name in filenames if "/" in name})
    return Publication("dataset", card, directory, filenames, tuple(subdirectories))


def _create_encoder_publication(path: Path, repo: str, attribution: Attribution, output_directory: Path) -> Publication:
    encoder = Encoder.load(path if path.exists() else str(path), "cpu", "fp32")
    assert encoder.weights_path is not None
    attribution.validate_sources(encoder.training["sources"])
    config = {
        "format_version": ENCODER_FORMAT_VERSION,
        "architecture": asdict(encoder.architecture),
        "training": encoder.training,
    }
    write_json(output_directory / CONFIG_FILENAME, config)
    shutil.copyfile(encoder.weights_path, output_directory / WEIGHTS_FILENAME)

    # Each row of the preview is a synthetic sketch, followed by its nearest neighbors.
    sketches = generate_synthetic_sketches()
    embeddings = encoder.embed(sketches)
    query_embeddings = embeddings[:: len(sketches) // PREVIEW_ROW_COUNT]
    neighbor_indices = get_top_k_indices(query_embeddings @ embeddings.T, PREVIEW_COLUMN_COUNT)
    _write_preview_image([[sketches[index] for index in row] for row in neighbor_indices], output_directory)

    metadata = {
        "license": "other",
        "library_name": "sketchpair",
        "pipeline_tag": "image-feature-extraction",
        "tags": ["sketch"],
    }
    card = render_card(
        __package__,
        "encoder.md",
        metadata,
        repository=repo,
        architecture=encoder.architecture,
        embedding_dim=embeddings.shape[1],
        training=encoder.training,
        is_imagenet_pretrained=encoder.is_imagenet_pretrained,
        license_statements=attribution.format_statements(encoder.training["sources"], escape_markdown),
    )
    return Publication("model", card, output_directory, [CONFIG_FILENAME, PREVIEW_FILENAME, WEIGHTS_FILENAME])


def _create_gallery_publication(path: Path, repo: str, attribution: Attribution, output_directory: Path) -> Publication:
    gallery = CustomGallery(path)
    sketches = gallery.load_all()
    warn_skipped_sketches(gallery.skipped)
    attribution.validate_sources(gallery.sources)
    attribution = attribution.with_defaults(gallery.attribution)
    write_gallery_file(sketches, output_directory / HUB_FILENAME, attribution)

    # Each row of the preview is a category. A gallery without categories has one row.
    row_sets = [gallery.load_category(category) for category in gallery.categories[:PREVIEW_ROW_COUNT]] or [sketches]
    _write_preview_image([list(islice(row_set, PREVIEW_COLUMN_COUNT)) for row_set in row_sets], output_directory)

    metadata = {
        "license": "other",
        "tags": ["sketchpair", "sketch"],
        "configs": [{"config_name": "default", "data_files": HUB_FILENAME}],
    }
    card = render_card(
        __package__,
        "gallery.md",
        metadata,
        repository=repo,
        sketch_count=len(sketches),
        categories=gallery.categories,
        license_statements=attribution.format_statements(gallery.sources, escape_markdown),
    )
    return Publication("dataset", card, output_directory, [HUB_FILENAME, PREVIEW_FILENAME])


def _write_preview_image(rows: Sequence[Sequence[Sketch]], output_directory: Path) -> None:
    """Write a grid of sketches, black on white."""
    (output_directory / PREVIEW_FILENAME).write_bytes(encode_image(~render_contact_sheet(rows), ".png"))
