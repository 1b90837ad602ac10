"""Path types, content digests, atomic writes and versioned JSON files."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import CorruptDataError, FormatVersionError

PACKAGE_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
# Every directory that sketchpair writes holds this file, so that a search for photos skips it.
MARKER_FILENAME = ".sketchpair"
TEMPORARY_SUFFIX = ".partial"
_DIGEST_LENGTH = 20  # hexadecimal digits

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence[PathLike] | None


def to_path_list(paths: Paths) -> list[PathLike]:
    """Return None, one path or a sequence of paths as a list."""
    if paths is None:
        return []
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def compute_digest(*values: object) -> str:
    """Return a short hexadecimal digest of `values` as JSON, with `str` for other types.

    Runs store these digests, so the result must stay the same in every release.
    """
    serialized = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(serialized.encode()).hexdigest()[:_DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_to_fraction(content: bytes) -> float:
    """Return a uniformly distributed number in [0, 1) that depends only on `content`."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest()) / 2**48


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file or a directory so that it appears complete or not at all.

    Args:
        path: The destination. Its parent directories are created.

    Yields:
        A temporary path to write to. It is renamed to `path` if the block succeeds, and deleted otherwise. Its name
        starts with a dot, so Parquet readers and the search for photos ignore it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_file(path, json.dumps(content, indent=2) + "\n")


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Read a JSON object that has the key `format_version`.

    Args:
        path: The file.
        max_version: The newest version that this release reads.

    Raises:
        CorruptDataError: The file is not such an object.
        FormatVersionError: Its version is over `max_version`.
    """
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content["format_version"], max_version)
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptDataError(f"{path} is damaged, or was not written by sketchpair.") from error
    return content


def check_format_version(path: Path, version: int, max_version: int) -> None:
    """Raise FormatVersionError if `version`, which was read from `path`, is over `max_version`."""
    if version > max_version:
        raise FormatVersionError(
            f"{path} comes from a newer sketchpair: its format version is {version}, and this release reads up to "
            f"{max_version}. Upgrade to open it."
        )
