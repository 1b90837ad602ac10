"""Reading sketches from files and directories.

To add a format, write a module with a function `parse_file(file: SketchFile)` that yields `Sketch` and `SkippedSketch`
items and raises ValueError if the rest of the file is unreadable. Then list the module in `READERS`.
"""

import csv
import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from tokenize import TokenError

from ...categories import get_quickdraw_vocabulary
from ...errors import InputWarning, InvalidInputError, SketchpairError, format_truncated_list
from ...images.discovery import is_image_file
from ...io.cache import get_data_directory
from ...io.directory_layout import find_category_directories, parse_split_name
from ...io.storage import PathLike
from ...io.walking import walk_files
from ..sketch import Sketch
from ..tracing import NotASketchError
from .sketch_file import WEB_PAGE_REASON, SketchFile, SkippedSketch

# Increment when any file would give other strokes, metadata or skip reasons: after a change to this package, to
# `tracing`, `infer_source`, `Vocabulary`, `read_csv_rows`, `Sketch.simplified` or `Sketch.subdivide_segments`.
# Galleries cache the sketches that they read.
READER_VERSION = 1

# The module for each suffix. Modules are imported on first use. Images are recognized by `is_image_file`.
READERS = {
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".csv": "kaggle",
    ".bin": "binary",
    ".npy": "bitmaps",
    ".npz": "sketch_rnn",
    ".parquet": "parquet",
    ".svg": "svg",
}
_IMAGE_READER = "image"
_SINGLE_SKETCH_READERS = ("svg", _IMAGE_READER)

# What the underlying parsers raise for a corrupt file. zipfile reports a flipped flag bit as a RuntimeError.
_PARSE_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    OverflowError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
    csv.Error,
    TokenError,
    SketchpairError,
)
# Reading stops early once there are this many photos, and this many times more photos than sketches.
_EARLY_STOP_PHOTO_COUNT = 50
_EARLY_STOP_PHOTOS_PER_SKETCH = 4
_MAX_REASONS_IN_ERROR = 3
_MAX_REASONS_IN_WARNING = 20
_HTML_PATTERN = re.compile(rb"\W*<(!doctype html|html)", re.IGNORECASE)
_HTML_PROBE_BYTES = 256
# The prefixes and suffixes that Google's console and browsers add to a category's filename.
_FILENAME_AFFIX_PATTERN = re.compile(r"^(full_(simplified|raw|binary|numpy_bitmap)|sketchrnn)_|( \(\d+\))?\..*$")


def read_sketches(path: PathLike, only_recognised: bool = False) -> Iterator[Sketch]:
    """Read every sketch in a file, or in a directory and its subdirectories.

    Sketches that cannot be read are skipped, and listed in an `InputWarning` at the end.

    Args:
        path: A file or a directory.
        only_recognised: Skip the Quick, Draw! sketches that the game did not recognize.

    Yields:
        The sketches.

    Raises:
        InvalidInputError: No sketch can be read, or most of the files are photos.
    """
    root = Path(path)
    skip_reasons: dict[str, str] = {}
    yield from read_files(find_sketch_files(root, only_recognised), root, skip_reasons)
    warn_skipped_sketches(skip_reasons)


def find_sketch_files(root: Path, only_recognized: bool = False) -> list[SketchFile]:
    """List the files that have a reader, with their default categories.

    A file of several sketches that is named after a Quick, Draw! category has that category. Any other file has the
    name of its top subdirectory that is not a split.

    Args:
        root: A file or a directory.
        only_recognized: See `SketchFile`.

    Returns:
        The files, in the order of `walk_files`.

    Raises:
        InvalidInputError: There are none.
    """
    paths: dict[str, Path] = {}
    stems: dict[str, str] = {}  # only of files that can hold several sketches
    for name, path in walk_files(root):
        if reader_name := _get_reader_name(path):
            paths[name] = path
            if reader_name not in _SINGLE_SKETCH_READERS:
                stems[name] = _FILENAME_AFFIX_PATTERN.sub("", path.name)
    if not paths:
        raise InvalidInputError(f"No sketches found in {root}. The supported formats are images, {', '.join(READERS)}.")

    directory_categories = find_category_directories(paths)
    data_directory = get_data_directory()
    quickdraw_directory = data_directory and (data_directory / "quickdraw").resolve()
    # "train" is also a Quick, Draw! category. It is a split only beside a file that is named after another split.
    has_split_filenames = any(parse_split_name(stem) not in (None, "train") for stem in stems.values())
    files = []
    for name, path in paths.items():
        stem = stems.get(name, "")
        is_split_file = has_split_filenames and parse_split_name(stem)
        filename_category = None if is_split_file else get_quickdraw_vocabulary().get(stem)
        category = filename_category or directory_categories.get(name)
        is_quickdraw = name in stems and path.resolve().parent == quickdraw_directory
        files.append(SketchFile(path, name, category, only_recognized, is_quickdraw))
    return files


def read_file(file: SketchFile) -> Generator[Sketch | SkippedSketch]:
    """Yield the items of `file`. If it is corrupt, the last item is a `SkippedSketch` for the file as a whole."""
    reader = import_module(f".{_get_reader_name(file.path)}", __name__)
    try:
        yield from reader.parse_file(file)
    except UnicodeDecodeError:
        yield SkippedSketch(file.name, "the file is not UTF-8 text")
    except _PARSE_ERRORS as error:
        reason = _format_skip_reason(file.path, error)
        yield SkippedSketch(file.name, reason, is_photo=isinstance(error, NotASketchError))


def read_files(files: Iterable[SketchFile], root: Path, skip_reasons: dict[str, str]) -> Iterator[Sketch]:
    """Read several files.

    Args:
        files: The result of `find_sketch_files`.
        root: The path that was searched, for error messages.
        skip_reasons: Receives the name of each unreadable file or sketch, with the reason.

    Yields:
        The readable sketches.

    Raises:
        InvalidInputError: No sketch can be read, or there are more photos than sketches. The few photos that pass
            for sketches would be noise.
    """
    sketch_count = photo_count = 0
    for item in chain.from_iterable(map(read_file, files)):
        if isinstance(item, SkippedSketch):
            skip_reasons[item.name] = item.reason
            photo_count += item.is_photo
        else:
            sketch_count += 1
            yield item
        if photo_count >= _EARLY_STOP_PHOTO_COUNT and photo_count > _EARLY_STOP_PHOTOS_PER_SKETCH * sketch_count:
            break
    if photo_count > sketch_count:
        raise InvalidInputError(
            f"{root} contains photos, not sketches. To find sketches for them, use `sketchpair pair`. "
            "To search them with a sketch, use `sketchpair search --photos`."
        )
    if not sketch_count:
        first_reasons = islice(skip_reasons.items(), _MAX_REASONS_IN_ERROR)
        details = "".join(f" Cannot read {name}: {reason}." for name, reason in first_reasons)
        raise InvalidInputError(f"No sketches found in {root}.{details}")


def warn_skipped_sketches(skip_reasons: Mapping[str, str]) -> None:
    """Issue one `InputWarning` that lists the names and reasons in `skip_reasons`, unless it is empty."""
    if skip_reasons:
        entries = (f"{name} ({reason})" for name, reason in skip_reasons.items())
        message = f"Skipped sketches: {format_truncated_list(entries, _MAX_REASONS_IN_WARNING)}."
        warnings.warn(message, InputWarning, stacklevel=2)


def _get_reader_name(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return READERS.get(suffix) or (_IMAGE_READER if is_image_file(path) else None)


def _format_skip_reason(path: Path, error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    with suppress(OSError), path.open("rb") as file:
        if _HTML_PATTERN.match(file.read(_HTML_PROBE_BYTES)):  # a failed download often saves an error page
            return WEB_PAGE_REASON
    if isinstance(error, ValueError | SketchpairError):
        return str(error).rstrip(".")
    return "the file is truncated or corrupt"
