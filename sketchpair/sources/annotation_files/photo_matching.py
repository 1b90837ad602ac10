"""Matching an annotation file's entries to photos. Tools write paths as they saw them, and some rename the files.

An entry matches a photo by the end of its path, unless the directories before that end show that another photo is
meant: `val/1.txt` is not for `train/1.jpg`, and `cam1/2.jpg` is not `cam2/2.jpg`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from ...categories import normalize_label
from ...errors import InvalidInputError, format_truncated_list
from ...io.directory_layout import parse_split_name
from ..photo_names import PhotoNameIndex, select_unique_photo
from .parsing import ImageAnnotations

# Directories that do not distinguish one photo from another.
_GENERIC_DIRECTORIES = {"images", "labels", "annotations", "jpegimages", "..", ".", ""}
# Words that give a directory's file type, and so differ between a photo's path and its annotation's.
_FILE_TYPE_WORD = re.compile(
    r"(jpe?g|png|(jpeg)?image|img|photo|pic|picture|frame|label|lbl|ann|anno|annot|annotation|yolo|voc|coco|xml|txt"
    r"|data|dataset|obj|default|gt|box|boxe|prediction|export)s?|\.*"
)
_LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_LABEL_STUDIO_DIRECTORY = re.compile(r"^(.*/)?upload/(\d+/)?(?=[^/]*$)")
_DARKNET_DIRECTORY = re.compile(r"^obj_(\w+)_data$")
_CONTEXT_DEPTH = 2  # how many directories above a relative path are considered
_FALLBACK_NAME_PENALTY = 100  # ranks any match of an entry's first name above any match of its second


@dataclass(frozen=True, slots=True)
class _PathContext:
    """What the directories of a photo or an entry say about it.

    Attributes:
        directory_keys: From `_get_directory_key`, innermost first.
        stated_count: How many of them come from its relative path. The rest come from the directories above that.
        split: The split that it belongs to, if any is stated.
    """

    directory_keys: tuple[str, ...]
    stated_count: int
    split: str | None


@dataclass(frozen=True, slots=True)
class _Match:
    """An entry and its photo. `rank` is higher if more of the path matched."""

    entry: ImageAnnotations
    photo_name: str
    rank: int


def match_entries_to_photos(
    entries: Iterable[ImageAnnotations],
    images: Path,
    photo_names: Collection[str],
    annotations_path: Path,
    report_unused: Callable[[str], None],
) -> dict[str, ImageAnnotations]:
    """Match entries to photos. Of several entries for one photo, the one that matches more of its path is used.

    Args:
        entries: What `annotations_path` has for each image.
        images: The directory that `photo_names` are relative to, or a single photo.
        photo_names: The photos' POSIX paths.
        annotations_path: The annotation file, or the directory that the entries' names are relative to.
        report_unused: Called with a message for each kind of entry that is not used.

    Returns:
        The entry of each photo that has one, by name.

    Raises:
        InvalidInputError: If no entry matches, or a match is ambiguous.
    """
    entries = list(entries)
    matcher = _EntryMatcher(entries, images, photo_names, annotations_path)
    matches_by_photo: dict[str, list[_Match]] = defaultdict(list)
    unmatched_names = []
    for entry in entries:
        if match := matcher.match_entry(entry):
            matches_by_photo[match.photo_name].append(match)
        else:
            unmatched_names.append(entry.names[0])
    if not matches_by_photo:
        sentences = [f"{annotations_path} annotates none of the photos in {images}."]
        if unmatched_names:
            sentences.append(f"It lists {format_truncated_list(map(repr, unmatched_names), 3)}.")
        if matcher.first_conflict:
            sentences.append(matcher.first_conflict)
        raise InvalidInputError(" ".join(sentences))
    if unmatched_names:
        report_unused(
            f"{annotations_path}: annotated photos that are not in the input: {len(unmatched_names):,} "
            f"({format_truncated_list(unmatched_names)})."
        )
    best_entries = {name: _select_best_entry(matches) for name, matches in matches_by_photo.items()}
    unused_locations = [
        match.entry.location
        for name, matches in matches_by_photo.items()
        for match in matches
        if match.entry is not best_entries[name]
    ]
    if unused_locations:
        report_unused(
            f"{annotations_path}: ignored entries whose photo matches another entry more closely: "
            f"{len(unused_locations):,} ({format_truncated_list(unused_locations, 3)})."
        )
    return best_entries


def _select_best_entry(matches: Sequence[_Match]) -> ImageAnnotations:
    best, *others = sorted(matches, key=lambda match: -match.rank)
    if others and others[0].rank == best.rank:
        raise InvalidInputError(
            f"{best.entry.location} and {others[0].entry.location} both annotate {best.photo_name}. Keep one."
        )
    return best.entry


class _EntryMatcher:
    """Finds the photo of each entry. The arguments are those of `match_entries_to_photos`.

    Attributes:
        first_conflict: Explains the first match of a filename that its directories ruled out.
    """

    def __init__(
        self, entries: Sequence[ImageAnnotations], images: Path, photo_names: Collection[str], annotations_path: Path
    ) -> None:
        photo_root = _get_directory_parts(images)
        entry_root = _get_directory_parts(annotations_path)
        photo_parents = photo_root[-_CONTEXT_DEPTH:]
        self._names_by_path = {"/".join(_split_path("/".join([*photo_parents, name]))): name for name in photo_names}
        if len(self._names_by_path) < len(photo_names):  # some photos differ only by generic directories
            self._names_by_path = {name: name for name in photo_names}
        self._path_index = PhotoNameIndex(self._names_by_path)

        # Directories above both inputs, such as a project named `test`, do not distinguish their photos.
        shared_count = _count_shared_parts(photo_root, entry_root)
        self._entry_parents = entry_root[shared_count:][-_CONTEXT_DEPTH:]
        self._default_entry_split = _find_filename_split(annotations_path) or _find_split(self._entry_parents)
        entry_contexts = {self._get_entry_context(entry) for entry in entries}
        entry_splits = {context.split for context in entry_contexts}
        root_split = _find_split(photo_root[shared_count:][-_CONTEXT_DEPTH:])
        if root_split is None and _find_split(photo_parents) in entry_splits:
            root_split = _find_split(photo_parents)
        self._photo_contexts = {
            path: _get_path_context(name.rpartition("/")[0], photo_parents, root_split, None)
            for path, name in self._names_by_path.items()
        }

        self._entry_directories = _collect_stated_directories(entry_contexts)
        self._photo_directories = _collect_stated_directories(self._photo_contexts.values())
        # CVAT exports a task that is in no subset as `train`.
        self._ignores_splits = (
            entry_splits == {"train"}
            and all(context.split != "train" for context in self._photo_contexts.values())
            and _is_cvat_export(annotations_path, entries[0])
        )
        self.first_conflict: str | None = None

    def match_entry(self, entry: ImageAnnotations) -> _Match | None:
        entry_context = self._get_entry_context(entry)
        for rank, query in _generate_queries(entry):
            candidate_paths = self._path_index.find_photos(query)
            compatible_names = [
                self._names_by_path[path]
                for path in candidate_paths
                if self._is_compatible(entry_context, self._photo_contexts[path])
            ]
            if photo_name := select_unique_photo(compatible_names, query, entry.location):
                return _Match(entry, photo_name, rank)
            if candidate_paths and not self.first_conflict:
                self.first_conflict = (
                    f"{entry.location} is for another split or directory than "
                    f"{self._names_by_path[candidate_paths[0]]}. If it is the same photo, make the two paths agree."
                )
        return None

    def _get_entry_context(self, entry: ImageAnnotations) -> _PathContext:
        path = _LABEL_STUDIO_DIRECTORY.sub("", _decode_url(entry.names[0]).replace("\\", "/"))
        return _get_path_context(path.rpartition("/")[0], self._entry_parents, None, self._default_entry_split)

    def _is_compatible(self, entry: _PathContext, photo: _PathContext) -> bool:
        if entry.split and photo.split and entry.split != photo.split and not self._ignores_splits:
            return False
        # cam1/2.jpg is not 2.jpg if cam1 is one of the photos' directories.
        is_in_photo_directory = entry.stated_count > 0 and entry.directory_keys[0] in self._photo_directories
        if is_in_photo_directory and entry.directory_keys[:1] != photo.directory_keys[:1]:
            return False
        for depth, (entry_key, photo_key) in enumerate(zip(entry.directory_keys, photo.directory_keys)):
            if entry_key == photo_key:
                continue
            # A directory above a relative path may be renamed or unrelated, so a difference there needs more evidence.
            is_stated_by_photo = depth < photo.stated_count
            differs_by_number = re.sub(r"\d+", "", entry_key) == re.sub(r"\d+", "", photo_key)
            if depth < entry.stated_count:
                return not (is_stated_by_photo or differs_by_number or photo_key in self._entry_directories)
            return not (is_stated_by_photo and (differs_by_number or entry_key in self._photo_directories))
        return True


def _generate_queries(entry: ImageAnnotations) -> Iterator[tuple[int, str]]:
    """Yield ever shorter trailing subpaths of each of the entry's names, each after its rank."""
    for name_index, name in enumerate(entry.names):
        literal_parts = _split_path(name)
        decoded_parts = _split_path(_decode_url(name))
        decoded_parts[-1] = _LABEL_STUDIO_PREFIX.sub("", decoded_parts[-1])
        for parts in [literal_parts] if decoded_parts == literal_parts else [literal_parts, decoded_parts]:
            for start in range(len(parts)):
                yield len(parts) - start - _FALLBACK_NAME_PENALTY * name_index, "/".join(parts[start:])


def _split_path(path: str) -> list[str]:
    """Return the parts of `path` without its generic directories, and with `train` for Darknet's `obj_train_data`."""
    *directories, filename = path.replace("\\", "/").split("/")
    specific_directories = (name for name in directories if name.lower() not in _GENERIC_DIRECTORIES)
    return [*(_DARKNET_DIRECTORY.sub(r"\1", name) for name in specific_directories), filename]


def _decode_url(name: str) -> str:
    """Label Studio refers to a local file as `/data/local-files/?d=PATH`."""
    return unquote(name.rpartition("?d=")[2])


def _get_directory_parts(path: Path) -> tuple[str, ...]:
    """Return the names from the file system's root down to `path` or, for a file, to its directory."""
    absolute_path = Path(os.path.normpath(path.absolute()))
    return (absolute_path.parent if path.is_file() else absolute_path).parts[1:]


def _count_shared_parts(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the common prefix of two paths' parts."""
    return len(list(takewhile(lambda names: names[0] == names[1], zip(first, second))))


@lru_cache(maxsize=4096)
def _get_path_context(
    directory: str, parents: tuple[str, ...], overriding_split: str | None, default_split: str | None
) -> _PathContext:
    """Describe the relative `directory`, below `parents`. Its own split ranks between the two that are given."""
    parts = directory.split("/")
    stated_keys = tuple(filter(None, map(_get_directory_key, reversed(parts))))
    parent_keys = tuple(filter(None, map(_get_directory_key, reversed(parents))))
    split = overriding_split or _find_split(parts) or default_split
    return _PathContext(stated_keys + parent_keys, len(stated_keys), split)


def _get_directory_key(directory: str) -> str:
    """Return what identifies the directory: `cam1` for `cam1_labels`, and an empty string for `images` or `val`."""
    if _find_split([directory]):
        return ""
    words = re.split(r"[-_ ]", directory.casefold())
    return normalize_label("".join(word for word in words if not _FILE_TYPE_WORD.fullmatch(word)))


def _collect_stated_directories(contexts: Iterable[_PathContext]) -> set[str]:
    return {key for context in contexts for key in context.directory_keys[: context.stated_count]}


def _find_split(names: Iterable[str]) -> str | None:
    """Return the split of the first of `names` that is one, with `val` for every spelling of validation."""
    for name in names:
        if split := parse_split_name(_DARKNET_DIRECTORY.sub(r"\1", name)):
            return "val" if split in ("valid", "validation") else split
    return None


def _find_filename_split(path: Path) -> str | None:
    """Return `val` for a file such as `instances_val2017.json`."""
    splits = {_find_split([word]) for word in re.split(r"[-_. ]", path.stem)} - {None}
    return splits.pop() if path.is_file() and len(splits) == 1 else None


def _is_cvat_export(annotations_path: Path, entry: ImageAnnotations) -> bool:
    return (annotations_path / "train.txt").is_file() or "obj_train_data" in f"{annotations_path}/{entry.names[0]}"
