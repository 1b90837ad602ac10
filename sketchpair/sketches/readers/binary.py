"""Quick, Draw!'s .bin files."""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from ..sketch import Sketch
from .sketch_file import SketchFile, SkippedSketch, parse_or_skip

_HEADER = struct.Struct("<Q2s?IH")  # key, country code, recognized flag, timestamp, stroke count


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the sketches of `file`, and raise ValueError if it ends inside one."""
    with file.open_binary() as stream:
        while first_byte := stream.read(1):
            header = first_byte + _read_exactly(stream, _HEADER.size - 1)
            key, _, is_recognized, _, stroke_count = _HEADER.unpack(header)
            strokes = [_read_stroke(stream) for _ in range(stroke_count)]
            source = file.get_source(str(key), file.category)
            if file.is_included(source, is_recognized):
                name = f"{file.name}:{key}"
                yield from parse_or_skip(name, Sketch.from_strokes, strokes, str(key), file.category, source)


def _read_stroke(stream: IO[bytes]) -> np.ndarray:
    """Read a 16-bit point count, then one byte for each x, then one byte for each y."""
    point_count = int.from_bytes(_read_exactly(stream, 2), "little")
    return np.frombuffer(_read_exactly(stream, 2 * point_count), np.uint8).reshape(2, point_count).T


def _read_exactly(stream: IO[bytes], byte_count: int) -> bytes:
    content = stream.read(byte_count)
    if len(content) < byte_count:
        raise ValueError("the file is truncated, or is not a Quick, Draw! .bin file")
    return content
