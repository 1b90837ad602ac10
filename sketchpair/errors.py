"""The exceptions and warnings that users are meant to read, and functions that build their messages."""

import errno
import importlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What `flock` reports on a file system that does not implement it.
LOCK_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_ACCESS_DENIED_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)


class SketchpairError(Exception):
    """The base class of errors that the user can fix. The message names the cause. Only subclasses are raised."""


class InvalidArgumentError(SketchpairError):
    """A parameter's value, or a combination of parameters, is invalid."""


class InvalidInputError(SketchpairError):
    """A user's file or directory is missing, malformed, ambiguous or over a limit."""


class UnreadableImageError(InvalidInputError):
    """One image cannot be used. The message is the skip reason, without the filename."""


class DownloadError(SketchpairError):
    """A download failed.

    Args:
        problem: The URL and the cause.
        advice: How to work without the download.

    Attributes:
        problem: The message without `advice`, for a caller that has a fallback.
    """

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


class MissingDependencyError(SketchpairError):
    """An optional package is not installed."""


class DeviceError(SketchpairError):
    """The requested device is absent or unusable."""


class FileSystemError(SketchpairError):
    """The operating system refused a file operation, as when the disk is full or access is denied."""


class OutputExistsError(SketchpairError):
    """Writing an output would overwrite an input, or a file that sketchpair did not write."""


class FormatVersionError(SketchpairError):
    """A stored file has a format version that this release cannot read."""


class CorruptDataError(SketchpairError):
    """A file that sketchpair stored is damaged."""


class RunMismatchError(SketchpairError):
    """The call conflicts with the settings, inputs or state of an existing run."""


class RunLockedError(SketchpairError):
    """Another process or thread holds the lock of a run or of another output directory."""


class WorkerError(SketchpairError):
    """A worker process crashed or could not start."""


class TrainingError(SketchpairError):
    """Training failed, or cannot continue."""


class PublishError(SketchpairError):
    """An upload to the Hugging Face Hub was refused or failed."""


class InputWarning(UserWarning):
    """Part of the input was ignored, or a fallback was used."""


class RunSummaryWarning(UserWarning):
    """Part of a run's input has no pairs, or none that are exported by default."""


def convert_os_error(error: OSError) -> FileSystemError:
    """Return an error whose one-line message gives the cause of `error`, its path and, if one is known, a fix."""
    path = error.filename
    if path and Path(str(path)).suffix == ".partial":  # the temporary file of an atomic write, which no longer exists
        path = Path(str(path)).parent
    location = f": {path}" if path else ""
    if error.errno in DISK_FULL_ERRNOS:
        return FileSystemError(f"The disk is full{location}. Free some space and run the same command again.")
    if error.errno in _ACCESS_DENIED_ERRNOS:
        return FileSystemError(f"{error.strerror}{location}. Allow access, or choose another directory.")
    if error.errno == errno.ENOLCK:
        return FileSystemError(f"The file system does not support locks{location}. Use a directory on a local disk.")
    return FileSystemError(f"{error.strerror or error}{location}")


def import_optional(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs.

    Args:
        module: The module's absolute name.
        extra: The extra of sketchpair that installs it, for the error message.

    Raises:
        MissingDependencyError: The module, or one that it imports, is not installed.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"{error.name} is not installed. Install sketchpair with its [{extra}] extra."
        ) from error


def format_truncated_list(items: Iterable[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` for a message, and count the rest: "a, b and 3 more"."""
    items = list(items)
    text = ", ".join(items[:max_count])
    return f"{text} and {len(items) - max_count:,} more" if len(items) > max_count else text
