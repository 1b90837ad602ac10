"""Looking photos up by the inexact paths that users and annotation tools write."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath

from ..errors import InvalidInputError
from ..io.csv_files import unescape_formula


class PhotoNameIndex:
    """Finds photos by a path that may differ in case, have backslashes, more or fewer directories, or no extension.

    Args:
        photo_names: The photos' POSIX paths.
    """

    def __init__(self, photo_names: Collection[str]) -> None:
        self._photo_names = set(photo_names)
        self._photos_by_path: dict[str, list[str]] = defaultdict(list)
        self._photos_by_subpath: dict[str, list[str]] = defaultdict(list)
        for photo_name in photo_names:
            subpaths = _list_trailing_subpaths(photo_name)
            self._photos_by_path[subpaths[0]].append(photo_name)
            for subpath in subpaths:
                self._photos_by_subpath[subpath].append(photo_name)
                self._photos_by_subpath[subpath.rpartition(".")[0]].append(photo_name)

    def __contains__(self, query: str) -> bool:
        return bool(self.find_photos(query))

    def find_photo(self, query: str, location: str) -> str | None:
        """Return the name of the photo that `query` refers to, or None.

        Args:
            query: A path as the user wrote it.
            location: The file and line that it is from, for the error message.

        Raises:
            InvalidInputError: If `query` matches several photos.
        """
        return select_unique_photo(self.find_photos(query), query, location)

    def find_photos(self, query: str) -> list[str]:
        """Return the name of every photo that `query` could refer to."""
        if not query:
            return []
        for spelling in (query, unescape_formula(query), query.replace("\\", "/")):
            if spelling in self._photo_names:
                return [spelling]
        path, *subpaths = _list_trailing_subpaths(unescape_formula(query))
        if matches := self._photos_by_path.get(path) or self._photos_by_subpath.get(path):
            return matches
        # Leading directories are dropped only from an absolute or a deep path: other/x.jpg is not x.jpg.
        if PurePosixPath(path).is_absolute() or ":" in path or len(subpaths) > 1:
            for subpath in subpaths:
                if subpath in self._photos_by_path:
                    return self._photos_by_path[subpath]
        return []


def select_unique_photo(matches: list[str], query: str, location: str) -> str | None:
    """Return the only photo in `matches`, or None if there is none.

    Raises:
        InvalidInputError: If there are several. The message has `query` and its `location`.
    """
    if len(matches) > 1:
        raise InvalidInputError(f"{location}: {query!r} could be {matches[0]} or {matches[1]}. Use its full path.")
    return matches[0] if matches else None


def normalize_name(name: str) -> str:
    """Return a key for comparing filenames that ignores case and Unicode composition."""
    return unicodedata.normalize("NFC", name).casefold()


def _list_trailing_subpaths(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `A/b/./c`."""
    parts = [part for part in normalize_name(path).replace("\\", "/").split("/") if part != "."]
    return ["/".join(parts[start:]) for start in range(max(len(parts), 1))]
