"""Locks between processes, including on file systems that do not implement `flock`."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ..errors import LOCK_UNSUPPORTED_ERRNOS, InputWarning, RunLockedError

SOFT_LOCK_WARNING_SECONDS = 60.0


@contextmanager
def hold_lock(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock for the duration of the block. The thread that holds it may acquire it again.

    Args:
        path: The lock file. Without `flock`, the lock is the existence of `path` with `.soft` appended.
        blocking: Whether to wait for another holder.

    Raises:
        filelock.Timeout: `blocking` is False, and another thread or process holds the lock.
    """
    lock: BaseFileLock = FileLock(path, is_singleton=True, fallback_to_soft=False)
    try:
        lock.acquire(blocking=blocking)
    except OSError as error:
        # filelock's own fallback covers only ENOSYS. NFS reports ENOLCK, and SMB reports EOPNOTSUPP.
        if error.errno not in LOCK_UNSUPPORTED_ERRNOS:
            raise
        lock = _acquire_soft_lock(f"{path}.soft", blocking)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the re-entrant lock of a run or another output directory for the duration of the block, without waiting.

    Raises:
        RunLockedError: Another thread or process holds the lock.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(directory.resolve() / ".lock", blocking=False))
        except Timeout:
            raise RunLockedError(
                f"Another process is working on {directory}. Wait for it, or choose another `out`."
            ) from None
        yield


def _acquire_soft_lock(path: str, blocking: bool) -> BaseFileLock:
    """Acquire a lock that is a file's existence, and warn if that takes long.

    filelock reclaims the lock of a dead process on this host, but cannot probe a process on another.
    """
    lock = SoftFileLock(path, is_singleton=True)
    try:
        lock.acquire(SOFT_LOCK_WARNING_SECONDS, blocking=blocking)
    except Timeout:
        if not blocking:
            raise
        message = f"Waiting for the lock {path}. Delete that file if no other sketchpair process is running."
        warnings.warn(message, InputWarning, stacklevel=2)
        lock.acquire()
    return lock
