"""sketch-rnn's .npz files: pickled arrays of (dx, dy, pen lifted) rows."""

import pickle
import zipfile
from collections.abc import Iterator
from typing import IO, Any, override

import numpy as np

from ..sketch import Sketch, validate_points
from .sketch_file import SketchFile, SkippedSketch, parse_or_skip

_MEMBER_NAMES = ("train.npy", "valid.npy", "test.npy")
_NUMPY_MODULES = ("numpy", "numpy.core.multiarray", "numpy._core.multiarray")
# `_reconstruct` is private and has moved between NumPy releases, so it is taken from an array's `__reduce__`.
_ALLOWED_NUMPY_GLOBALS = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
# How Python 3 encodes a bytes object at pickle protocol 2.
_BYTES_GLOBALS = (("_codecs", "encode"), ("__builtin__", "bytes"))


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the sketches of `file`, and raise ValueError if it holds pickled objects other than arrays."""
    sketch_number = 0
    with zipfile.ZipFile(file.path) as archive:
        for member_name in _MEMBER_NAMES:
            if member_name not in archive.namelist():
                continue
            with archive.open(member_name) as stream:
                sequences = _load_array(stream)
            for sequence in sequences:
                sketch_number += 1
                yield from parse_or_skip(file.format_id(sketch_number), _parse_stroke3, sequence, file, sketch_number)


def _parse_stroke3(sequence: Any, file: SketchFile, sketch_number: int) -> Sketch:
    rows = np.asarray(sequence)
    if rows.ndim != 2 or rows.shape[1] != 3 or rows.dtype.kind not in "iuf":
        raise ValueError(f"sketch {sketch_number} is not an array of (dx, dy, pen lifted) rows")
    # The first offset only moves the pen to its start, as in sketch-rnn's code.
    points = validate_points(rows[:, :2].cumsum(0))
    stroke_ends = np.union1d(np.flatnonzero(rows[:, 2]) + 1, [len(points)]).astype(np.int32)
    sketch = Sketch(points, stroke_ends, file.format_id(sketch_number), file.category, file.get_source())
    return sketch.simplified(tolerance=0)


def _load_array(stream: IO[bytes]) -> np.ndarray:
    """Load a .npy stream as `np.load(allow_pickle=True)` does, but without running arbitrary code."""
    np.lib.format.read_magic(stream)
    _, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if not dtype.hasobject:
        stream.seek(0)
        return np.lib.format.read_array(stream)
    try:
        # Google's files were written by Python 2, whose byte strings need latin1.
        return np.atleast_1d(_ArrayUnpickler(stream, encoding="latin1").load())
    except (pickle.UnpicklingError, TypeError, AttributeError, MemoryError, OverflowError) as error:
        raise ValueError("the pickled arrays are corrupt") from error


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that resolves only the globals that NumPy arrays need."""

    @override
    def find_class(self, module: str, name: str) -> Any:
        if module in _NUMPY_MODULES and name in _ALLOWED_NUMPY_GLOBALS:
            return _ALLOWED_NUMPY_GLOBALS[name]
        if (module, name) in _BYTES_GLOBALS:
            return _encode_latin1
        raise ValueError(f"the pickle refers to {module}.{name}, and only NumPy arrays are allowed")


def _encode_latin1(text: str = "", encoding: str = "latin1") -> bytes:
    """Replace `_codecs.encode`, which would import any codec that a file names."""
    if encoding != "latin1":
        raise ValueError(f"the pickle refers to the codec {encoding!r}, and only NumPy arrays are allowed")
    return str.encode(text, "latin1")
