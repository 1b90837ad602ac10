"""The input of every reader, and its output for a sketch that it cannot read."""

import gzip
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from ..provenance import infer_source
from ..sketch import Sketch, SketchSource

WEB_PAGE_REASON = "the file is a web page, not sketches"


@dataclass(frozen=True)
class SketchFile:
    """A file of sketches, with the context that its reader needs.

    Attributes:
        path: The file's location.
        name: The path relative to the gallery, from which ids are derived.
        category: The category of sketches that do not state one.
        only_recognized: Whether to omit the Quick, Draw! sketches that the game did not recognize.
        is_quickdraw: Whether the file came from Google's bucket, even if its sketches have no keys.
    """

    path: Path
    name: str
    category: str | None = None
    only_recognized: bool = False
    is_quickdraw: bool = False

    def open_binary(self) -> IO[bytes]:
        """Open the file for reading, and decompress it if its name ends in .gz."""
        if self.path.suffix.lower() == ".gz":
            return cast(IO[bytes], gzip.open(self.path))
        return self.path.open("rb")

    def format_id(self, sketch_number: int) -> str:
        """Return the id of a sketch that has no key. `sketch_number` starts at 1."""
        return f"{self.name.removesuffix('.gz')}:{sketch_number}"

    def get_source(self, sketch_id: str = "", category: str | None = None) -> SketchSource:
        """Return the source of a sketch in this file."""
        return "quickdraw" if self.is_quickdraw else infer_source(sketch_id, category)

    def is_included(self, source: SketchSource, is_recognized: bool) -> bool:
        """Return whether a sketch passes `only_recognized`, which applies to Quick, Draw!'s sketches alone."""
        return is_recognized or not self.only_recognized or source != "quickdraw"


@dataclass(frozen=True)
class SkippedSketch:
    """An unreadable sketch or file.

    Attributes:
        name: The sketch's id, or the file's name.
        reason: The cause, as a lowercase clause.
        is_photo: Whether the cause is that the file is a photo.
    """

    name: str
    reason: str
    is_photo: bool = False


def parse_or_skip(name: str, parse: Callable[..., Sketch | None], *arguments: Any) -> Iterator[Sketch | SkippedSketch]:
    """Parse one sketch of a file, so that an error in it does not affect the others.

    Args:
        name: The name to report if the sketch is skipped.
        parse: Returns the sketch, returns None to omit it, or raises ValueError.
        *arguments: The arguments of `parse`.

    Yields:
        At most one item: the sketch, or a `SkippedSketch` with the error's message.
    """
    try:
        sketch = parse(*arguments)
    except ValueError as error:
        yield SkippedSketch(name, str(error))
    else:
        if sketch is not None:
            yield sketch
