"""The interface through which the pipeline reads a collection of photos."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..errors import UnreadableImageError
from ..images.decode import Photo
from ..images.pixels import is_blank


@dataclass(frozen=True)
class FileFingerprint:
    """Identifies a photo's content. The field names are stored in runs.

    Attributes:
        sha256: The hex digest of the encoded photo.
        size: Its length in bytes.
        mtime: Its file's modification time in nanoseconds, which avoids hashing an unchanged file again. None for a
            photo in memory.
    """

    sha256: str
    size: int
    mtime: int | None


class SourcePhoto(Protocol):
    """A reference to a photo that is not decoded yet. It is sent to workers, so it must be small and picklable."""

    @property
    def name(self) -> str:
        """The photo's unique name in its source."""

    @property
    def caption(self) -> str | None:
        """The caption that the source has for the photo."""

    def decode(self, max_size: int | None) -> Photo:
        """Decode the photo.

        Args:
            max_size: The maximum width and height in pixels, or None for the full resolution.

        Raises:
            UnreadableImageError: If it cannot be read or decoded.
        """

    def compute_fingerprint(self) -> FileFingerprint:
        """Hash the photo's bytes.

        Raises:
            UnreadableImageError: If they cannot be read.
        """

    def has_changed(self, fingerprint: FileFingerprint) -> bool:
        """Return whether the photo's bytes differ from `fingerprint`. A new modification time alone is no change.

        Raises:
            UnreadableImageError: If they cannot be read.
        """


class Source(Protocol):
    """A collection of photos with unique names, in which slashes separate directories."""

    @property
    def location(self) -> Path:
        """The path at which a run looks for these photos again."""

    def list_names(self) -> list[str]:
        """Return the name of every photo that is present, in a stable order."""

    def get_photo(self, name: str) -> SourcePhoto:
        """Return a reference to the photo `name`, without reading it.

        Raises:
            InvalidInputError: If the source cannot have a photo of this name.
        """

    def find_inaccessible_photos(self, missing_names: Collection[str]) -> dict[str, str]:
        """Distinguish photos that may still exist, on an unmounted drive for example, from deleted ones.

        Args:
            missing_names: Photos that `list_names` no longer returns.

        Returns:
            For each photo that is not known to be deleted, the directory or shard that is inaccessible.
        """


def decode_non_blank(photo: SourcePhoto, max_size: int) -> Photo:
    """Decode `photo` to at most `max_size` pixels in width and height.

    Raises:
        UnreadableImageError: If it cannot be decoded, or has a single color.
    """
    decoded = photo.decode(max_size)
    if is_blank(decoded.pixels):
        raise UnreadableImageError("blank: all one colour")
    return decoded


@contextmanager
def convert_read_errors() -> Iterator[None]:
    """Raise an OSError as UnreadableImageError, so that the photo is skipped and the run continues."""
    try:
        yield
    except OSError as error:
        raise UnreadableImageError(f"cannot be read: {error.strerror}") from error
