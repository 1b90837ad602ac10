"""Photos in WebDataset shards: tar files in which the members of a sample share their name up to the first dot."""

import glob
import gzip
import json
import os
import re
import tarfile
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from ..errors import InputWarning, InvalidArgumentError, InvalidInputError, format_truncated_list
from ..images.discovery import is_image_file
from ..io.directory_layout import find_split_in_path, parse_split_name
from ..io.storage import PathLike
from ..io.walking import escape_filename, walk_files
from .captions import is_caption
from .records import ByteRange, ColumnNames, DatasetRecord, parse_caption, parse_label
from .tar_members import TarSample, UnusedMembers, group_samples, is_tar_header, list_members

_TAR_SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
_MAX_TEXT_BYTES = 10_000_000  # of a label, a caption or a `json` member
_MAX_IMAGE_BYTES = 2**31
_EXPORT_PREVIEW_FILENAME = "preview.png"  # the image on an exported dataset's card


@dataclass(frozen=True)
class ShardSet:
    """The tar files of one dataset.

    Attributes:
        location: The directory that the names of photos are relative to.
        files: The absolute paths of the tar files.
    """

    location: Path
    files: list[Path]

    @property
    def is_uncompressed(self) -> bool:
        """Whether no shard is compressed, so that photos can be read in place by their offsets."""
        for path in self.files:
            with path.open("rb") as file:
                if not is_tar_header(file.read(tarfile.BLOCKSIZE)):
                    return False
        return True

    def read_records(self, columns: ColumnNames, in_place: bool) -> Iterator[DatasetRecord]:
        """Read every shard, and then warn of the members that were not used.

        Args:
            columns: The extensions, or keys of the `json` member, that hold the image, the label and the caption.
            in_place: Whether a record's content is a `ByteRange` of its shard instead of bytes.

        Yields:
            One record for each photo, named SHARD/MEMBER. A shard such as `test-0001.tar` prepends its split.

        Raises:
            InvalidArgumentError: If a chosen column does not exist, or the image column is ambiguous.
            InvalidInputError: If a shard is damaged or malformed.
        """
        available_columns: dict[str, None] = {}  # an ordered set
        unused: UnusedMembers = defaultdict(list)
        for path in self.files:
            shard_name = escape_filename(path.relative_to(self.location).as_posix())
            try:
                with tarfile.open(path) as archive:
                    reader = _ShardReader(archive, shard_name, columns)
                    yield from reader.read_records(_get_name_prefix(shard_name, path.name), in_place)
            except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InvalidInputError(f"{path} is truncated, or is not a tar file.") from error
            available_columns |= reader.available_columns
            for reason, names in reader.unused.items():
                unused[reason] += [f"{shard_name}: {escape_filename(name)}" for name in names]
        columns.check_exist(available_columns)
        for reason, names in unused.items():
            message = f"Ignored tar members that {reason}: {len(names):,} ({format_truncated_list(names, 3)})."
            warnings.warn(message, InputWarning, stacklevel=2)


def find_shards(paths: Sequence[PathLike]) -> ShardSet | None:
    """Return the shards that `paths` refer to, or None if they are another kind of input.

    Args:
        paths: Tar files, patterns such as `x-{000..009}.tar` or `*.tar`, or one directory with tar files and no photo.

    Raises:
        InvalidArgumentError: If a path is a URL or a pipe.
        InvalidInputError: If a path or a pattern matches no file.
    """
    patterns = [os.path.expanduser(path) for path in paths]  # noqa: PTH111
    if len(patterns) == 1 and Path(patterns[0]).is_dir():
        return _find_shards_in_directory(Path(patterns[0]).absolute())
    if not (patterns and all(map(_TAR_SUFFIX.search, patterns))):
        return None
    files = {Path(file).absolute() for pattern in patterns for file in _expand_pattern(pattern)}
    location = os.path.commonpath([_get_base_directory(pattern) for pattern in patterns])
    return ShardSet(Path(location), sorted(files))


def _find_shards_in_directory(directory: Path) -> ShardSet | None:
    files = []
    for name, path in walk_files(directory):
        if _TAR_SUFFIX.search(name):
            files.append(path)
        elif is_image_file(path) and name != _EXPORT_PREVIEW_FILENAME:
            return None
    return ShardSet(directory, files) if files else None


def _expand_pattern(pattern: str) -> Iterator[str]:
    """Expand braces and then wildcards, except in the name of an existing file."""
    for expanded in [pattern] if Path(pattern).exists() else braceexpand(pattern):
        if "://" in expanded or expanded.startswith("pipe:"):
            raise InvalidArgumentError("Shards must be local files, not URLs or pipes. Download them first.")
        files = [expanded] if Path(expanded).exists() else glob.glob(expanded, recursive=True)  # noqa: PTH207
        if not files:
            raise InvalidInputError(f"{expanded} does not exist.")
        yield from files


def _get_base_directory(pattern: str) -> Path:
    """Return the directory above every wildcard, which stays the same when more shards match."""
    if not Path(pattern).exists():
        pattern = re.split(r"[{*?[]", pattern)[0] + "x"  # a placeholder filename, in case the prefix ends in a slash
    return Path(pattern).absolute().parent


def _get_name_prefix(shard_name: str, filename: str) -> str:
    """Return `shard_name` without its suffix, after the split in `filename` unless a directory already states one."""
    stem = _TAR_SUFFIX.sub("", shard_name)
    split = next(filter(None, map(parse_split_name, re.split(r"[-_. ]", filename))), None)
    return f"{split}/{stem}" if split and not find_split_in_path(f"{stem}/") else stem


class _ShardReader:
    """Reads headers, then texts, then images, each in offset order: seeking back restarts a compressed stream.

    Attributes:
        available_columns: The columns seen so far, as an ordered set.
        unused: The members that were not used so far.
    """

    def __init__(self, archive: tarfile.TarFile, shard_name: str, columns: ColumnNames) -> None:
        self._archive = archive
        self._shard_name = shard_name
        self._columns = columns
        self.available_columns: dict[str, None] = {}
        self.unused: UnusedMembers = defaultdict(list)
        self._members = list_members(archive, self.unused)

    def read_records(self, name_prefix: str, in_place: bool) -> Iterator[DatasetRecord]:
        samples = self._select_samples()
        texts = self._read_texts({name for sample in samples.values() for name in self._list_text_members(sample)})
        # Links to one member are adjacent in offset order, so its bytes are read once.
        for member, names in groupby(sorted(samples, key=self._get_offset), key=self._members.__getitem__):
            if in_place:
                content: ByteRange | bytes = ByteRange(self._shard_name, member.offset_data, member.size)
            else:
                content = self._read_member(member)
            for name in names:
                photo_name = escape_filename(f"{name_prefix}/{name}")
                label, caption = self._parse_label_and_caption(photo_name, samples[name], texts)
                yield DatasetRecord(photo_name, content, label, caption)

    def _select_samples(self) -> dict[str, TarSample]:
        """Map the member name of each photo to its sample."""
        samples = {}
        unused_names: set[str] = set()
        for sample in group_samples(self._members, self.unused):
            self.available_columns |= dict.fromkeys([*sample.images, *sample.non_images])
            unused_names.update(sample.images.values(), sample.non_images.values())
            if image_name := self._select_image(sample):
                samples[image_name] = sample
        for image_name, sample in list(samples.items()):
            unused_names -= {image_name, *self._list_text_members(sample)}
            if self._members[image_name].size > _MAX_IMAGE_BYTES:
                self.unused[f"are images of over {_MAX_IMAGE_BYTES:,} bytes"].append(image_name)
                del samples[image_name]
        if unused_names:
            self.unused["are not the image, label or caption of a photo"] += sorted(unused_names)
        return samples

    def _select_image(self, sample: TarSample) -> str | None:
        """Return the member name of the sample's photo. Beside a JPEG, another image is a mask or a sketch."""
        if self._columns.image:
            return sample.images.get(self._columns.image)
        candidate_columns = (
            [column for column in sample.images if column.lower() in ("jpg", "jpeg")]
            or [column for column in sample.images if "." not in column]
            or list(sample.images)
        )
        image_name = sample.images[candidate_columns[0]]
        if len(candidate_columns) > 1:
            raise InvalidArgumentError(
                f"{self._shard_name}: the sample of {image_name} has several images. "
                f"Set `image_column` to one of: {format_truncated_list(sample.images)}."
            )
        return image_name

    def _list_text_members(self, sample: TarSample) -> list[str]:
        """Return the names of the members that may hold the sample's label or caption."""
        return [
            name
            for column, name in sample.non_images.items()
            if column in ("json", self._columns.label) or self._columns.select_caption_column([column]) == column
        ]

    def _read_texts(self, names: Iterable[str]) -> dict[str, str]:
        texts = {}
        for name in sorted(names, key=lambda name: (self._get_offset(name), name)):
            if self._members[name].size > _MAX_TEXT_BYTES:
                self.unused[f"are texts of over {_MAX_TEXT_BYTES:,} bytes"].append(name)
                continue
            try:
                texts[name] = self._read_member(self._members[name]).decode("utf-8-sig")
            except UnicodeDecodeError:
                self.unused["are not UTF-8 text"].append(name)
        return texts

    def _parse_label_and_caption(
        self, photo_name: str, sample: TarSample, texts: Mapping[str, str]
    ) -> tuple[str | None, str | None]:
        cells: dict[Any, Any] = {column: texts[name] for column, name in sample.non_images.items() if texts.get(name)}
        try:
            metadata = json.loads(cells.get("json", "{}"))
        except ValueError, RecursionError:
            raise InvalidInputError(f"{self._shard_name}: {sample.non_images['json']} is not JSON.") from None
        if "txt" in cells and not is_caption(cells["txt"]) and "txt" not in astuple(self._columns):
            self.unused["are numbers or paths, and not captions"].append(sample.non_images["txt"])
            del cells["txt"]
        if isinstance(metadata, dict):
            cells = metadata | cells
        self.available_columns |= dict.fromkeys(cells)
        text_columns = [column for column, value in cells.items() if parse_caption(value)]
        caption_column = self._columns.select_caption_column(text_columns)
        return parse_label(cells.get(self._columns.label), photo_name), parse_caption(cells.get(caption_column))

    def _get_offset(self, name: str) -> int:
        return self._members[name].offset_data

    def _read_member(self, member: tarfile.TarInfo) -> bytes:
        return self._archive.extractfile(member).read()  # type: ignore[union-attr]
