"""Listing the files under a directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import InvalidInputError
from .storage import MARKER_FILENAME

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),  # Windows
    *("__macosx", "icon\r", "network trash folder", "temporary items"),  # macOS and AFP shares
    *("@eadir", "#recycle", "#snapshot", "@sharesnap", "@tmp"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb"),  # QNAP
    *("~snapshot", "~snapshots", "lost+found"),  # NetApp and Qumulo shares; Linux
}
_SMB_SNAPSHOT_PREFIX = "@gmt-"


def is_system_name(name: str) -> bool:
    """Return whether a file or directory is hidden, or is a recycle bin, a snapshot or a thumbnail cache."""
    # In lower case, `recycler` may be a directory of the user's.
    return name.lower().startswith((".", _SMB_SNAPSHOT_PREFIX)) or name.lower() in _SYSTEM_NAMES or name == "RECYCLER"


def walk_files(root: Path) -> Iterator[tuple[str, Path]]:
    """List a user's files in a deterministic order, without system files and sketchpair's output directories.

    Symbolic links are followed after all real directories. Each directory is entered once, so one that lies under
    `root` is listed by its real name.

    Args:
        root: A directory, or a single file.

    Yields:
        Each file's name relative to `root`, with forward slashes and escaped by `escape_filename`, and its path.
        A broken link or a subdirectory that cannot be listed is yielded too, so that opening it reports the cause.

    Raises:
        InvalidInputError: `root` does not exist.
    """
    if root.is_file():
        yield escape_filename(root.name), root
        return
    if not root.is_dir():
        raise InvalidInputError(f"{root} does not exist.")
    visited_paths = {str(parent) for parent in root.resolve().parents}  # a link to an ancestor is not followed
    directory_stack = [("", root)]
    link_queue: list[tuple[str, Path]] = []
    while directory_stack or link_queue:
        prefix, directory = directory_stack.pop() if directory_stack else link_queue.pop(0)
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            continue
        visited_paths.add(real_path)
        is_root = not prefix
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError:
            if is_root:
                raise
            yield prefix, directory
            continue
        if not is_root and any(entry.name == MARKER_FILENAME for entry in entries):
            continue
        subdirectories: list[tuple[str, Path]] = []
        for entry in entries:
            if is_system_name(entry.name):
                continue
            path, name = Path(entry.path), prefix + escape_filename(entry.name)
            if path.is_dir():
                pending = link_queue if entry.is_symlink() else subdirectories
                pending.append((name + "/", path))
            elif path.is_file() or not path.exists():
                yield name, path
        directory_stack += reversed(subdirectories)


def list_relative_paths(directory: Path) -> Iterator[str]:
    """Yield the relative POSIX path of every file under `directory`, hidden ones included, in arbitrary order."""
    for parent, _, filenames in os.walk(directory):
        prefix = Path(parent).relative_to(directory).as_posix()
        for filename in filenames:
            yield f"{prefix}/{filename}".removeprefix("./")


def escape_filename(name: str) -> str:
    """Return `name` as text that Parquet and JSON can hold. Bytes that are not UTF-8 become hexadecimal escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def unescape_filename(name: str) -> str:
    """Invert `escape_filename`."""
    return os.fsdecode(re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes([int(match[1], 16)]), name.encode()))
