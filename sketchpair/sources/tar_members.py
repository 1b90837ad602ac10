"""Listing a tar file's members, and grouping them into one sample per photo whatever their order."""

import posixpath
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ..errors import InvalidInputError
from ..images.discovery import IMAGE_SUFFIXES
from ..io.walking import is_system_name

_MAX_LINK_DEPTH = 16
_MAGIC_FIELD = slice(257, 262)  # of a tar header
_COLUMN_WORD = re.compile(r"[^\W\d][\w-]*")
_DERIVED_IMAGE_WORD = re.compile(
    r"(mask|sketch|edge|seg|segmentation|depth|normal|label|alpha|canny|pose|cond|conditioning)(e?s)?[-_]?\d*",
    re.IGNORECASE,
)

# Member names by the reason that they are not used, which completes "Ignored tar members that ...".
type UnusedMembers = dict[str, list[str]]


@dataclass
class TarSample:
    """The members that belong to one photo. A member may be under two column names, such as `2.jpg` and `jpg`.

    Attributes:
        images: The names of the image members, by column.
        non_images: The names of the other members, by column.
    """

    images: dict[str, str]
    non_images: dict[str, str] = field(default_factory=dict)


def is_tar_header(block: bytes) -> bool:
    """Return whether `block` starts with the header of a POSIX or GNU tar member."""
    return block[_MAGIC_FIELD] == b"ustar"


def list_members(archive: tarfile.TarFile, unused: UnusedMembers) -> dict[str, tarfile.TarInfo]:
    """Map the name of each file or link to the regular member that holds its bytes.

    Args:
        archive: An open tar file.
        unused: Receives the members that are shadowed, are special files or are dangling links.

    Raises:
        EOFError: If the archive is truncated.
        InvalidInputError: If it has two images of one name, or another archive after its end.
    """
    headers: dict[str, tarfile.TarInfo] = {}
    for member in archive:
        name = posixpath.normpath(member.name)
        if member.isdir() or (member.islnk() and posixpath.normpath(member.linkname) == name):
            continue
        if name in headers and not _is_system_path(name):
            if _has_image_suffix(name):
                raise InvalidInputError(f"{archive.name!s} contains {name} twice.")
            unused["are replaced by a later member of the same name"].append(name)
        headers[name] = member
    _check_end_of_archive(archive)
    members = {}
    for name, member in headers.items():
        if _is_system_path(name):
            continue
        if target := _resolve_link(member, headers):
            members[member.name.removeprefix("./")] = target
        else:
            unused["are neither files nor links to a file in the same shard"].append(name)
    return members


def _has_image_suffix(name: str) -> bool:
    """Return whether `name`, a filename or an extension, ends in an image format's extension."""
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def _is_system_path(name: str) -> bool:
    """A hidden top-level directory is what the user archived, so it does not count."""
    top_name, *inner_names = name.split("/")
    is_hidden_top_directory = bool(inner_names) and top_name.startswith(".")
    return any(map(is_system_name, inner_names)) or (is_system_name(top_name) and not is_hidden_top_directory)


def _check_end_of_archive(archive: tarfile.TarFile) -> None:
    """Detect what `tarfile` ignores: truncation between two members, and concatenated archives."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError
    while block := archive.fileobj.read(tarfile.BLOCKSIZE):
        if is_tar_header(block):
            raise InvalidInputError(
                f"{archive.name!s} is several tar files concatenated. Extract it with `tar --ignore-zeros -xf`."
            )


def _resolve_link(member: tarfile.TarInfo, headers: Mapping[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    """Return the regular file that `member` is or links to, or None."""
    target: tarfile.TarInfo | None = member
    for _ in range(_MAX_LINK_DEPTH):
        if target is None or not (target.islnk() or target.issym()):
            break
        directory = posixpath.dirname(target.name) if target.issym() else ""
        target = headers.get(posixpath.normpath(posixpath.join(directory, target.linkname)))
    return target if target and target.isfile() else None


def group_samples(names: Collection[str], unused: UnusedMembers) -> Iterator[TarSample]:
    """Group members into samples.

    As in WebDataset, a member's key is its name up to the first dot, and the rest, its extension, names a column.
    But images of one key are separate photos unless their extension looks like a column: `x.mask.png` belongs to
    `x.jpg`, and `x.2.jpg` does not. The infix is the extension without its last suffix: `mask`, or `2`.

    Args:
        names: The member names of one shard.
        unused: Receives the members that belong to no image.

    Yields:
        One sample for each photo.
    """
    members_by_key: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        directory, slash, filename = name.rpartition("/")
        key, _, extension = filename.partition(".")
        members_by_key[directory + slash + key][extension] = name
    image_extensions = {key: list(filter(_has_image_suffix, members)) for key, members in members_by_key.items()}
    image_columns = _find_image_columns([extensions for extensions in image_extensions.values() if extensions])
    for key, members in members_by_key.items():
        samples_by_infix: dict[str, list[TarSample]] = defaultdict(list)
        if column_images := {extension: name for extension, name in members.items() if extension in image_columns}:
            samples_by_infix[""].append(TarSample(column_images))
        for extension in image_extensions[key]:
            if extension not in image_columns:
                infix, _, suffix = extension.rpartition(".")
                samples_by_infix[infix].append(TarSample(dict.fromkeys((extension, suffix), members[extension])))
        for extension, name in members.items():
            if not _has_image_suffix(extension) and not _attach_member(name, extension, samples_by_infix):
                unused["belong to no photo"].append(name)
        yield from chain.from_iterable(samples_by_infix.values())


def _find_image_columns(extensions_by_key: Sequence[Sequence[str]]) -> set[str]:
    """Return the extensions that name a column: a derived image's, and those that half of the keys have."""
    counts = Counter(chain.from_iterable(extensions_by_key))
    columns = set()
    for extension, count in counts.items():
        infix = extension.rpartition(".")[0]
        is_common = 2 * count >= len(extensions_by_key)
        is_repeated_word = count > 1 and _COLUMN_WORD.fullmatch(infix)
        if _DERIVED_IMAGE_WORD.fullmatch(infix) or (is_common and (not infix or is_repeated_word)):
            columns.add(extension)
    return columns


def _attach_member(name: str, extension: str, samples_by_infix: Mapping[str, Sequence[TarSample]]) -> bool:
    """Add a member to the samples with the longest infix that it starts with, and return whether there are any."""
    infix, _, suffix = extension.rpartition(".")
    image_infix, _, image_suffix = infix.rpartition(".")
    samples = [sample for sample in samples_by_infix.get(image_infix, ()) if image_suffix in sample.images]
    if samples:  # x.jpg.txt belongs to x.jpg
        column = suffix
    else:
        while infix and infix not in samples_by_infix:
            infix = infix.rpartition(".")[0]
        column = extension.removeprefix(f"{infix}.") if infix else extension
        samples = list(samples_by_infix.get(infix, ()))
        if not samples and "." not in extension:  # with no x.jpg, x.txt belongs to both x.0.jpg and x.1.jpg
            samples = list(chain.from_iterable(samples_by_infix.values()))
    for sample in samples:
        sample.non_images |= dict.fromkeys((column, extension), name)
    return bool(samples)
