"""Output files and directories that overwrite neither an input nor a file that sketchpair did not write."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from ..errors import OutputExistsError, RunLockedError
from .locks import hold_lock
from .storage import MARKER_FILENAME, TEMPORARY_SUFFIX, PathLike, compute_digest, compute_file_digest, write_file
from .walking import list_relative_paths

_FILE_BROWSER_FILENAMES = (".DS_Store", "Thumbs.db")
_MTIME_RESOLUTION_SECONDS = 2  # the coarsest among file systems


def check_output_file(
    path: Path, parameter: str, is_previous_output: Callable[[Path], bool], inputs: Iterable[PathLike | None] = ()
) -> None:
    """Check that `path` is new, empty, or a previous output of the same kind.

    Args:
        path: The file that is about to be written.
        parameter: The name of the parameter that gave `path`, for the error message.
        is_previous_output: Recognizes a previous output by its content.
        inputs: The call's input paths. None, and names that are not paths, are ignored.

    Raises:
        OutputExistsError: Writing `path` would destroy anything else.
    """
    if not path.exists():
        return
    check_inputs_outside(path, parameter, inputs)
    if not path.is_file() or (path.stat().st_size and not is_previous_output(path)):
        raise OutputExistsError(
            f"`{parameter}` would overwrite {path}, which is not an earlier output of this command. "
            "Move it, or choose another path."
        )


def check_inputs_outside(output: Path, parameter: str, inputs: Iterable[PathLike | None]) -> None:
    """Check that no input is `output` or lies inside it, even through a link.

    Args:
        output: The file or directory that is about to be written.
        parameter: The name of the parameter that gave `output`, for the error message.
        inputs: The call's input paths. None, and names that are not paths, are ignored.

    Raises:
        OutputExistsError: Writing `output` would destroy an input.
    """
    if not output.exists():
        return
    for path in (Path(name) for name in inputs if name):
        if path.exists() and any(output.samefile(other) for other in (path, *path.resolve().parents)):
            raise OutputExistsError(f"`{parameter}` {output} would overwrite the input {path}. Choose another path.")


def prepare_output_directory(directory: Path, kind: str) -> None:
    """Create and mark a directory that is updated file by file, unless it is already marked as `kind`.

    Args:
        directory: The output directory.
        kind: What it holds, such as "run". The marker file stores this.

    Raises:
        OutputExistsError: `directory` is a file, or is not empty and not marked as `kind`.
    """
    marker_path = directory / MARKER_FILENAME
    if marker_path.is_file() and marker_path.read_text() == kind:
        return
    has_content = directory.is_dir() and any(path.suffix != TEMPORARY_SUFFIX for path in directory.iterdir())
    if directory.is_file() or has_content:
        raise OutputExistsError(f"{directory} exists and is not a sketchpair {kind} directory. Choose another `out`.")
    write_file(marker_path, kind)


class StagingDirectory:
    """The hidden directory in which an output is written. A file must not change after its digest is computed.

    Attributes:
        path: The directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file_digests: dict[str, str] = {}

    def compute_digest(self) -> str:
        """Return one digest of the names and contents of the files written so far."""
        return compute_digest(self.compute_file_digests())

    def compute_file_digests(self) -> dict[str, str]:
        """Return the SHA-256 of each file written so far, by its relative path. Each file is read only once."""
        for name in set(list_relative_paths(self.path)) - self._file_digests.keys():
            self._file_digests[name] = compute_file_digest(self.path / name)
        return self._file_digests


@contextmanager
def replace_directory_atomically(directory: Path, kind: str) -> Iterator[StagingDirectory]:
    """Write an output directory so that it appears complete or not at all.

    Args:
        directory: The destination. It must be new, empty, or an unedited previous output of `kind`.
        kind: What it holds, such as "export". The marker file stores this, and then a line for each file: its
            relative path, a tab and its SHA-256.

    Yields:
        A directory beside `directory`, which replaces it if the block succeeds.

    Raises:
        OutputExistsError: `directory` holds anything else, or is the working directory or a mount point.
        RunLockedError: Another process is writing `directory`.
    """
    directory, start_time = directory.resolve(), time.time()
    _check_replaceable(directory, kind)
    work_directory = directory.with_name(f".{directory.name}.staging")
    work_directory.mkdir(parents=True, exist_ok=True)
    staging, backup_path = StagingDirectory(work_directory / "new"), work_directory / "old"
    try:
        with hold_lock(work_directory / "lock", blocking=False):
            try:
                for stale_path in (staging.path, backup_path):  # left by a process that was killed
                    shutil.rmtree(stale_path, ignore_errors=True)
                staging.path.mkdir()
                yield staging
                lines = [f"{name}\t{sha256}" for name, sha256 in sorted(staging.compute_file_digests().items())]
                (staging.path / MARKER_FILENAME).write_text("\n".join([kind, *lines]), "utf-8")
                _check_replaceable(directory, kind, modified_after=start_time - _MTIME_RESOLUTION_SECONDS)
                if directory.exists():
                    directory.rename(backup_path)
                staging.path.rename(directory)
            finally:
                if backup_path.exists() and not directory.exists():
                    backup_path.rename(directory)
                shutil.rmtree(work_directory, ignore_errors=True)
    except Timeout:
        raise RunLockedError(f"Another process is writing {directory}.") from None


def read_written_digests(directory: Path) -> dict[str, str]:
    """Return the SHA-256 that each file had when `replace_directory_atomically` wrote it, by its relative path.

    A marker of release 0.1.0 lists names only, and is migrated here: a file that is no newer than the marker counts as
    unedited. Any other file of such a marker gets "", which matches no content.
    """
    marker_path = directory / MARKER_FILENAME
    digests = {}
    for line in marker_path.read_text("utf-8").split("\n")[1:]:
        name, _, sha256 = line.partition("\t")
        if not sha256:
            path = directory / name
            if path.is_file() and path.stat().st_mtime <= marker_path.stat().st_mtime + _MTIME_RESOLUTION_SECONDS:
                sha256 = compute_file_digest(path)
        digests[name] = sha256
    return digests


def _check_replaceable(directory: Path, kind: str, modified_after: float = -math.inf) -> None:
    """Raise OutputExistsError unless `directory` can be deleted. Only files after `modified_after` are hashed."""
    if directory == Path.cwd().resolve() or os.path.ismount(directory):
        raise OutputExistsError(
            f"{directory} is the working directory or a mount point, so it cannot be replaced. Choose a subdirectory."
        )
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    marker_path = directory / MARKER_FILENAME
    if not marker_path.is_file() or marker_path.read_text("utf-8").partition("\n")[0] != kind:
        raise OutputExistsError(f"{directory} exists and is not a sketchpair {kind}. Choose another directory.")
    written_digests = read_written_digests(directory)
    advice = "Move it, or choose another directory."
    for name in sorted(list_relative_paths(directory)):
        if name == MARKER_FILENAME or name.endswith(_FILE_BROWSER_FILENAMES):
            continue
        if name not in written_digests:
            raise OutputExistsError(f"{directory} holds {name}, which sketchpair did not write. {advice}")
        path = directory / name
        if path.stat().st_mtime > modified_after and compute_file_digest(path) != written_digests[name]:
            raise OutputExistsError(f"{path} was edited after sketchpair wrote it. {advice}")
