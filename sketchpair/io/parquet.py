"""Parquet files that are written atomically and durably, optionally with a format version."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import CorruptDataError
from .storage import check_format_version, write_atomically

_VERSION_KEY = b"format_version"


def write_table(path: Path, table: pa.Table) -> None:
    """Write `table` atomically, and flush it to the disk first so that a power failure cannot truncate it."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        pq.write_table(table, file, compression="zstd")
        file.flush()
        os.fsync(file.fileno())


def write_versioned_table(path: Path, table: pa.Table, version: int) -> None:
    """Write `table` with `version` as the `format_version` of its schema's metadata."""
    metadata = (table.schema.metadata or {}) | {_VERSION_KEY: str(version)}
    write_table(path, table.replace_schema_metadata(metadata))


def read_versioned_table(path: Path, version: int, advice: str) -> pa.Table:
    """Read a file that `write_versioned_table` wrote.

    Args:
        path: The file.
        version: The expected format version.
        advice: How to recover from a damaged file, for the error message.

    Raises:
        CorruptDataError: The file is not valid Parquet, or its version is absent or below `version`.
        FormatVersionError: Its version is over `version`.
    """
    try:
        table = pq.read_table(pa.BufferReader(path.read_bytes()))
        stored_version = int((table.schema.metadata or {}).get(_VERSION_KEY, 0))
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # Arrow reports corruption as an OSError without an errno
            raise
        stored_version = 0
    check_format_version(path, stored_version, version)
    if stored_version < version:
        raise CorruptDataError(f"{path} is damaged. {advice}")
    return table
