"""The base class of the format writers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, ClassVar

from ..rendering import ExportStyle
from ..samples import ImageEncoding, Sample

FILES_PER_DIRECTORY = 5000  # the Hub allows 10,000
MAX_SHARD_BYTES = 400_000_000


class Writer(ABC):
    """Writes samples in one format. The samples of a photo arrive consecutively.

    Args:
        directory: The empty directory to write to.
        exit_stack: Closes the files that the writer opens, also after a failure.

    Attributes:
        default_style: The style that the format's training scripts expect.
        default_splits: How a run with only a train split is divided, if those scripts need several splits.
        usage_example: Python code for the dataset card that loads the export, with fields `{path}` and `{split}`.
        supports_extra_images: Whether the format can store edge maps and masks.
        image_encoding: How the photos and sketches of its samples are encoded.
        features: The column types that the card declares to `datasets`, in its YAML layout, or None to declare none.
    """

    default_style: ClassVar[ExportStyle] = ExportStyle()
    default_splits: ClassVar[str | None] = None
    usage_example: ClassVar[str] = 'import datasets\n\npairs = datasets.load_dataset("{path}")'
    supports_extra_images: ClassVar[bool] = True
    image_encoding: ClassVar[ImageEncoding] = "jpeg"

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        self.directory = directory
        self.exit_stack = exit_stack
        self.features: list[dict[str, Any]] | None = None
        self._text_files: dict[str, IO[str]] = {}
        self._file_count = 0

    @staticmethod
    def get_data_files_pattern(split: str) -> str | None:
        """Return the glob by which `datasets` finds the files of `split`, or None if it cannot load the format."""
        return None

    @abstractmethod
    def add_sample(self, sample: Sample) -> None:
        """Write or buffer `sample`."""

    def finish(self, license_statements: Sequence[str]) -> None:  # noqa: B027 - an optional hook
        """Complete the export after its last sample. This is not called after a failure.

        Args:
            license_statements: Credits and terms, for formats that have a field for them.
        """

    def write_bytes(self, relative_path: str, content: bytes) -> str:
        """Write a file, creating its parent directories, and return `relative_path`."""
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return relative_path

    def append_line(self, relative_path: str, line: str) -> None:
        """Append `line` and a newline to a text file, which stays open until the export ends."""
        if relative_path not in self._text_files:
            path = self.directory / relative_path
            self._text_files[relative_path] = self.exit_stack.enter_context(path.open("w", encoding="utf-8"))
        self._text_files[relative_path].write(f"{line}\n")

    def allocate_subdirectory(self, file_count: int) -> str:
        """Return the name of a numbered subdirectory, from `0000`, that can take `file_count` more files."""
        self._file_count += file_count
        return f"{self._file_count // FILES_PER_DIRECTORY:04d}"


def encode_json(record: Mapping[str, Any]) -> str:
    """Return `record` as one line of JSON without spaces."""
    return json.dumps(record, separators=(",", ":"))
