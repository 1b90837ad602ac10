"""Rendering Hugging Face cards: an export's dataset card, and the template engine that the publisher's cards share."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..images.pixels import encode_image
from ..runs.schema import Row
from ..sketches.raster import render_contact_sheet
from ..sketches.sketch import Sketch
from .manifest import ExportManifest
from .traced_rows import TRACED_SOURCE

CARD_FILENAME = "README.md"
PREVIEW_FILENAME = "preview.png"
KIND_TITLES = {
    "human": "Human",
    "borrowed": "Human, borrowed from another category than the object's",
    "generated": "Generated for practice, not human",
    "partly_traced": "Scenes in which some objects are traced, not wholly human",
    "traced": "Traced from the photo, not human",
}
_MAX_PREVIEW_SKETCHES = 8
_MARKDOWN_SYNTAX = re.compile(r"[^\w ,.-]|_|(?<=www)\.")  # `www.` would become a link


def get_pair_kind(rows: Sequence[Row]) -> str:
    """Return the key in KIND_TITLES of a sketch image that draws `rows`: one row, or a scene's."""
    if traced_count := sum(row.source == TRACED_SOURCE for row in rows):
        return "traced" if traced_count == len(rows) else "partly_traced"
    if not all(row.human for row in rows):
        return "generated"
    return "borrowed" if any(row.borrowed for row in rows) else "human"


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with HTML entities for the characters that Markdown could interpret."""
    return _MARKDOWN_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", " ".join(str(text).split()))


def render_card(package: str, template_name: str, metadata: Mapping[str, Any], **values: Any) -> str:
    """Return a card: YAML front matter, followed by a rendered Jinja template.

    Args:
        package: The package whose `templates` directory holds the template.
        template_name: The template's filename.
        metadata: The front matter.
        **values: The template's variables. It also gets `preview_filename` and the filter `escape_markdown`.
    """
    environment = Environment(loader=PackageLoader(package), undefined=StrictUndefined, trim_blocks=True)
    environment.filters["escape_markdown"] = escape_markdown
    front_matter = yaml.safe_dump(dict(metadata), sort_keys=False)
    body = environment.get_template(template_name).render(preview_filename=PREVIEW_FILENAME, **values)
    return f"---\n{front_matter}---\n\n{body}\n"


def render_export_card(manifest: ExportManifest, repository: str | None = None) -> str:
    """Return the dataset card of an export.

    Args:
        manifest: The export's manifest.
        repository: The Hub repository that the usage example loads. By default it loads the current directory.
    """
    metadata: dict[str, Any] = {
        "license": "other",
        "task_categories": ["image-to-image"],
        "tags": ["sketchpair", "sketch"],
    }
    is_loadable = all(manifest.data_files.values())  # by `datasets`
    if is_loadable:
        data_files = [{"split": split, "path": pattern} for split, pattern in manifest.data_files.items()]
        # `datasets` keys its cache on the config and not on the files, so the config must change when they do.
        description = f"Content {manifest.content_digest}"
        metadata["configs"] = [{"config_name": "default", "data_files": data_files, "description": description}]
        if manifest.features:
            metadata["dataset_info"] = {"features": manifest.features}
    else:
        metadata["viewer"] = False
    usage_example = manifest.usage_example.format(
        path=repository if repository and is_loadable else ".", split=next(iter(manifest.pair_counts))
    )
    if repository and not is_loadable:
        download_call = f'huggingface_hub.snapshot_download("{repository}", repo_type="dataset", local_dir=".")'
        usage_example = f"import huggingface_hub\n\n{download_call}\n\n{usage_example}"
    license_statements = [
        *manifest.attribution.format_statements(manifest.sources, escape_markdown),
        *manifest.model_usage.format_statements(manifest.sources),
    ]
    return render_card(
        "sketchpair.export",
        "card.md",
        metadata,
        manifest=manifest,
        kind_titles=KIND_TITLES,
        usage_example=usage_example,
        license_statements=license_statements,
    )


def write_card(directory: Path, manifest: ExportManifest, preview_sketches: Sequence[Sketch]) -> None:
    """Write the dataset card and its preview image, which shows no photo because the photos' rights are unknown."""
    (directory / CARD_FILENAME).write_text(render_export_card(manifest), "utf-8")
    contact_sheet = render_contact_sheet([preview_sketches[:_MAX_PREVIEW_SKETCHES]])
    (directory / PREVIEW_FILENAME).write_bytes(encode_image(~contact_sheet, ".png"))
