"""A shard's previews: a script with one line `preview(NAME,JSON);` per photo, which the report loads on demand."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

_PREFIX, _SUFFIX = "preview(", ");"


def format_preview_line(photo_name: str, preview: dict[str, Any]) -> str:
    """Return the photo's line, escaped so that it is safe inside a <script> element whatever the name."""
    preview_json = htmlsafe_json_dumps(preview, separators=(",", ":"))
    return f"{_PREFIX}{htmlsafe_json_dumps(photo_name)},{preview_json}{_SUFFIX}\n"


def parse_photo_name(line: str) -> str:
    """Return the name in `line`, without parsing its preview."""
    photo_name, _ = json.JSONDecoder().raw_decode(line, len(_PREFIX))
    return photo_name


def rename_preview_line(line: str, photo_name: str) -> str:
    """Return `line` with its name replaced by `photo_name`."""
    _, name_end = json.JSONDecoder().raw_decode(line, len(_PREFIX))
    return f"{_PREFIX}{htmlsafe_json_dumps(photo_name)}{line[name_end:]}"


def read_previews(path: Path, names: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return the previews that the file at `path` has for the photos `names`, by name. A missing file has none."""
    if not path.exists():
        return {}
    previews = {}
    with path.open(encoding="utf-8") as file:
        for line in file:
            if parse_photo_name(line) in names:
                arguments = line.rstrip()[len(_PREFIX) : -len(_SUFFIX)]
                name, preview = json.loads(f"[{arguments}]")
                previews[name] = preview
    return previews
