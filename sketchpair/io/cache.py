"""The on-disk cache of downloads and computed results.

An entry's name must cover everything that determines its content: digests of its inputs, and the version constants of
the code that computes it. A hidden manifest beside each entry holds its file sizes, so that truncation is detected
without reading the entry. Where no size is known, `is_complete` detects truncation by the file format.
"""

import json
import mmap
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from platformdirs import user_cache_path

from ..errors import FileSystemError, InvalidInputError
from .locks import hold_lock
from .storage import MARKER_FILENAME, write_atomically, write_file

# Python 3.14 has `trackfd` only on Unix. Windows maps by handle, and has no low limit on those.
_MMAP_OPTIONS: dict[str, Any] = {} if sys.platform == "win32" else {"trackfd": False}


def get_cache_directory() -> Path:
    """Return SKETCHPAIR_CACHE or, if that is not set, the platform's cache directory for sketchpair."""
    return Path(os.environ.get("SKETCHPAIR_CACHE") or user_cache_path("sketchpair"))


def get_data_directory() -> Path | None:
    """Return SKETCHPAIR_DATA, the directory that is read instead of downloading, or None if that is not set.

    Raises:
        InvalidInputError: The variable does not name a directory.
    """
    value = os.environ.get("SKETCHPAIR_DATA")
    if not value:
        return None
    if not Path(value).is_dir():
        raise InvalidInputError(f"SKETCHPAIR_DATA is set to {value}, which is not a directory.")
    return Path(value)


def get_or_build_entry(name: str, build: Callable[[Path], object]) -> Path:
    """Return the path of a cache entry, and build it first if it is absent or truncated.

    Args:
        name: The entry's path relative to the cache directory.
        build: Writes a file or a directory at the given path. It runs once, however many processes request it.

    Raises:
        FileSystemError: The cache directory is not writable.
    """
    cache_directory = get_cache_directory()
    path = cache_directory / name
    if _is_intact(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (cache_directory / MARKER_FILENAME).touch()
    except OSError as error:
        raise FileSystemError(
            f"Could not use the cache {cache_directory}: {error.strerror}. Set SKETCHPAIR_CACHE to another directory."
        ) from error
    with hold_lock(path.with_name(f".{path.name}.lock")):
        if not _is_intact(path):
            with write_atomically(path) as temporary_path:
                build(temporary_path)
                shutil.rmtree(path, ignore_errors=True)  # a rename cannot replace a directory
                path.unlink(missing_ok=True)
                write_file(_get_manifest_path(path), _format_manifest(temporary_path))
    return path


def list_entries(directory: str, pattern: str) -> list[Path]:
    """Return the sorted paths of the intact entries that match the glob `pattern` in the cache's `directory`."""
    return [path for path in sorted((get_cache_directory() / directory).glob(pattern)) if _is_intact(path)]


def map_array(path: Path, dtype: DTypeLike) -> np.ndarray:
    """Memory-map the non-empty file `path` as a flat, read-only array of `dtype`, without holding a file descriptor.

    `np.memmap` keeps a descriptor open for each array, and macOS allows a process 256 by default.
    """
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **_MMAP_OPTIONS), dtype)


def _is_intact(path: Path) -> bool:
    """Return whether an entry matches its manifest.

    An entry without a manifest, as after a copy that omits hidden files, is checked by its format and gets one.
    """
    manifest_path = _get_manifest_path(path)
    try:
        manifest = _format_manifest(path)
        if manifest_path.exists():
            return manifest_path.read_bytes() == manifest
        if not is_complete(path):
            return False
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return False
    with suppress(OSError):  # a read-only cache is still usable
        write_file(manifest_path, manifest)
    return True


def _get_manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sizes")


def _format_manifest(path: Path) -> bytes:
    files = sorted(child for child in path.rglob("[!.]*") if child.is_file()) if path.is_dir() else [path]
    return json.dumps({file.relative_to(path).as_posix(): file.stat().st_size for file in files}).encode()


def is_complete(path: Path) -> bool:
    """Return whether a file, or every file in a directory, is not empty and passes its format's check, if any."""
    if path.is_dir():
        children = list(path.iterdir())
        return bool(children) and all(is_complete(child) for child in children)
    if not path.stat().st_size:
        return False
    try:
        if check_format := _FORMAT_CHECKS.get(path.suffix):
            check_format(path)
    except ImportError, MemoryError, PermissionError:
        raise
    except Exception:  # each library raises different exception classes
        return False
    return True


def _check_arrow(path: Path) -> None:
    import pyarrow as pa

    pa.ipc.open_file(path)


def _check_json(path: Path) -> None:
    json.loads(path.read_bytes())


def _check_ndjson(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":
            raise ValueError("the last line is not terminated")


def _check_npy(path: Path) -> None:
    np.load(path, mmap_mode="r")


def _check_onnx(path: Path) -> None:
    import onnx

    onnx.load(path)


def _check_parquet(path: Path) -> None:
    import pyarrow.parquet as pq

    pq.read_metadata(path)


def _check_safetensors(path: Path) -> None:
    from safetensors import safe_open

    safe_open(path, "numpy")


_FORMAT_CHECKS: dict[str, Callable[[Path], None]] = {
    ".arrow": _check_arrow,
    ".json": _check_json,
    ".ndjson": _check_ndjson,
    ".npy": _check_npy,
    ".onnx": _check_onnx,
    ".parquet": _check_parquet,
    ".safetensors": _check_safetensors,
}
