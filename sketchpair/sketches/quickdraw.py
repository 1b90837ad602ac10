"""The Quick, Draw! dataset, read from SKETCHPAIR_DATA or else downloaded from Google's bucket into the cache."""

import os
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import httpx2
from streamable import stream

from .. import progress
from ..errors import DownloadError, InvalidInputError
from ..io import download
from ..io.cache import get_data_directory, get_or_build_entry, list_entries
from ..io.storage import compute_digest
from . import DEFAULT_PER_CATEGORY
from .readers import ndjson, read_file
from .readers.sketch_file import SketchFile, SkippedSketch
from .sketch import Sketch

DEFAULT_BUCKET_URL = "https://storage.googleapis.com/quickdraw_dataset/full/simplified"

# The paper's evaluation protocol, as indices into each category's recognized sketches.
PROTOCOL_SPLITS = {"train": slice(0, 1000), "validation": slice(1000, 1100), "test": slice(1100, 1200)}
type ProtocolSplit = Literal["train", "validation", "test"]

_DOWNLOAD_CONCURRENCY = 8
_OFFLINE_ADVICE = (
    "Offline, set SKETCHPAIR_DATA to a directory that contains quickdraw/CATEGORY.ndjson, set "
    "SKETCHPAIR_QUICKDRAW_URL to a mirror, pass `sketches`, or run `sketchpair fetch` while online."
)


def find_local_files() -> dict[str, Path] | None:
    """Return the file of each category in SKETCHPAIR_DATA, or None if there are none and sketches are downloaded."""
    data_directory = get_data_directory()
    if data_directory is None or not (data_directory / "quickdraw").is_dir():
        return None
    directory = (data_directory / "quickdraw").absolute()
    return _list_category_files(directory, directory.stat().st_mtime_ns)


def fetch_category_file(category: str, count: int, attempts: int = download.MAX_ATTEMPTS) -> Path:
    """Return a category's ndjson file, downloading only as much of it as is needed.

    Args:
        category: The category, as Google spells it.
        count: The number of recognized sketches that are needed.
        attempts: The maximum number of requests.

    Returns:
        A file that starts with the first `count` recognized sketches, or has all that exist.

    Raises:
        DownloadError: The download failed, or SKETCHPAIR_DATA has other categories but not this one.
    """
    local_files = find_local_files()
    if local_files is not None:
        if category not in local_files:
            raise DownloadError(
                f"SKETCHPAIR_DATA has no quickdraw/{category}.ndjson. Add that file, or unset SKETCHPAIR_DATA."
            )
        return local_files[category]

    # The entries hold Google's lines unchanged, so their names need no version.
    bucket_url = (os.environ.get("SKETCHPAIR_QUICKDRAW_URL") or DEFAULT_BUCKET_URL).rstrip("/")
    entry_directory = f"quickdraw/{compute_digest(bucket_url)}"
    for path in list_entries(entry_directory, f"*/{category}.ndjson"):
        if int(path.parent.name) >= count:
            return path

    def download_category(output_path: Path) -> None:
        save_response = partial(_save_recognized_lines, output_path=output_path, category=category, count=count)
        download.download_url(f"{bucket_url}/{quote(category)}.ndjson", save_response, _OFFLINE_ADVICE, attempts)

    return get_or_build_entry(f"{entry_directory}/{count}/{category}.ndjson", download_category)


def load_category_sketches(category: str, count: int = DEFAULT_PER_CATEGORY) -> list[Sketch]:
    """Load a category's first sketches that the game recognized.

    Args:
        category: The category, as Google spells it.
        count: The maximum number of sketches.

    Returns:
        The sketches, in file order.

    Raises:
        DownloadError: See `fetch_category_file`.
        InvalidInputError: A line is malformed. Skipping it would shift the indices of `PROTOCOL_SPLITS`.
    """
    path = fetch_category_file(category, count)
    file = SketchFile(path, f"{category}.ndjson", category, only_recognized=True, is_quickdraw=True)
    sketches = []
    with closing(read_file(file)) as items:
        for item in islice(items, count):
            if isinstance(item, SkippedSketch):
                raise InvalidInputError(f"Cannot read {path}: {item.reason}.")
            sketches.append(item)
    return sketches


def load_protocol_splits(categories: Iterable[str], *splits: ProtocolSplit) -> list[list[Sketch]]:
    """Load splits of the paper's evaluation protocol.

    Args:
        categories: The categories, as Google spells them.
        *splits: Keys of `PROTOCOL_SPLITS`.

    Returns:
        For each of `splits`, the sketches of all `categories`, grouped by category.

    Raises:
        DownloadError: See `fetch_category_file`.
        InvalidInputError: See `load_category_sketches`.
    """
    categories = list(categories)
    sketches_by_split: list[list[Sketch]] = [[] for _ in splits]
    sketch_count = max(PROTOCOL_SPLITS[split].stop for split in splits)
    # One download serves every split, whichever is requested first.
    fetch_file = partial(fetch_category_file, count=PROTOCOL_SPLITS["test"].stop)
    with progress.track_progress("Reading Quick, Draw!", len(categories)) as advance:
        downloads = stream(categories).map(fetch_file, concurrency=_DOWNLOAD_CONCURRENCY)
        for category, _ in zip(categories, downloads):
            category_sketches = load_category_sketches(category, sketch_count)
            for split, split_sketches in zip(splits, sketches_by_split):
                split_sketches.extend(category_sketches[PROTOCOL_SPLITS[split]])
            advance(1)
    return sketches_by_split


@lru_cache(1)
def _list_category_files(directory: Path, mtime_ns: int) -> dict[str, Path] | None:
    """List the files by category, preferring uncompressed ones. `mtime_ns` only invalidates the memoized result."""
    paths = sorted(path for suffix in ("", ".gz") for path in directory.glob(f"[!.]*.ndjson{suffix}"))
    return {path.name.rpartition(".ndjson")[0]: path for path in reversed(paths)} or None


def _save_recognized_lines(response: httpx2.Response, output_path: Path, category: str, count: int) -> None:
    """Write the lines of the first `count` recognized sketches, and raise ValueError for an invalid response."""
    file = SketchFile(output_path, category, only_recognized=True, is_quickdraw=True)
    lines = (line.encode() for line in response.iter_lines() if line)
    saved_count = 0
    with output_path.open("wb") as output, progress.track_progress(f"Downloading {category}", count) as advance:
        for line_number, line in enumerate(lines, 1):
            if ndjson.parse_line(line, file, line_number) is None:
                continue
            output.write(line + b"\n")
            advance(1)
            saved_count += 1
            if saved_count == count:
                return
    if not saved_count:
        raise ValueError("the response has no sketches")
