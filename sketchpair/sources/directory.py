"""Photos that are files: a directory tree, or a single file."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import override

from ..errors import InvalidInputError
from ..images.decode import Photo, load_photo
from ..images.discovery import find_photos
from ..io.storage import compute_file_digest
from ..io.walking import escape_filename, unescape_filename
from .source import FileFingerprint, Source, convert_read_errors


@dataclass(frozen=True, slots=True)
class FilePhoto:
    """A `SourcePhoto` that is a file.

    Attributes:
        name: The photo's name in its source.
        path: The file's path.
        caption: The photo's caption, if it has one.
    """

    name: str
    path: str
    caption: str | None = None

    def decode(self, max_size: int | None) -> Photo:
        """Decode the file, to at most `max_size` pixels in width and height."""
        return load_photo(Path(self.path), max_size)

    def compute_fingerprint(self) -> FileFingerprint:
        """Hash the file."""
        path = Path(self.path)
        with convert_read_errors():
            status = path.stat()
            return FileFingerprint(compute_file_digest(path), status.st_size, status.st_mtime_ns)

    def has_changed(self, fingerprint: FileFingerprint) -> bool:
        """Return whether the file's bytes differ. It is hashed only if its size is the same and its mtime is not."""
        path = Path(self.path)
        with convert_read_errors(), path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size != fingerprint.size:
                return True
            return status.st_mtime_ns != fingerprint.mtime and compute_file_digest(path) != fingerprint.sha256


class DirectorySource(Source):
    """The photos at any depth below a directory, named by their relative POSIX paths.

    Args:
        location: The directory, or a single photo.
        captions: Captions by photo name.
    """

    def __init__(self, location: Path, captions: Mapping[str, str] | None = None) -> None:
        self._location = location
        self._is_single_file = location.is_file()
        self._captions = captions or {}

    @property
    @override
    def location(self) -> Path:
        return self._location

    @override
    def list_names(self) -> list[str]:
        return list(find_photos(self.location))

    @override
    def get_photo(self, name: str) -> FilePhoto:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InvalidInputError(f"{name} is outside the photo directory {self.location}.")
        path = self.location if self._is_single_file else self.location / name
        if "\\x" in name and not self._is_single_file and not path.exists():  # a filename that is not UTF-8
            path = self.location / unescape_filename(name)
        return FilePhoto(name, str(path.absolute()), self._captions.get(name))

    @override
    def find_inaccessible_photos(self, missing_names: Collection[str]) -> dict[str, str]:
        if self._is_single_file:
            return {}
        names_by_directory: dict[Path, list[str]] = defaultdict(list)
        for name in missing_names:
            names_by_directory[Path(self.get_photo(name).path).parent].append(name)
        inaccessible = {}
        for directory, names in names_by_directory.items():
            try:
                filenames = {escape_filename(path.name) for path in directory.iterdir()}
            except OSError:
                filenames = None
            # A directory that had several photos and is now empty looks like the mount point of an unplugged drive.
            may_be_unmounted = not filenames and len(names) > 1
            for name in names:
                parent, _, filename = name.rpartition("/")
                # A photo counts as deleted only if its directory can be listed and does not contain it.
                if filenames is None or filename in filenames or may_be_unmounted:
                    inaccessible[name] = f"{parent or '.'}/"
        return inaccessible
