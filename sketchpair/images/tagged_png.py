"""PNG files for the user, tagged with a digest of their pixels so that only an unedited one is overwritten."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..io.outputs import check_output_file
from ..io.storage import PathLike, write_file
from .image_file import raise_pixel_limit

_TAG_KEY = "sketchpair"


def check_png_path(path: Path, parameter: str, inputs: Iterable[PathLike | None] = ()) -> None:
    """Check that `path` is new, empty, or an unedited file that `write_tagged_png` wrote for `parameter`.

    Args:
        path: The file that is about to be written.
        parameter: The name of the parameter that gave `path`.
        inputs: The call's input paths.

    Raises:
        OutputExistsError: `path` is any other file, or is one of `inputs`.
    """

    def is_previous_output(path: Path) -> bool:
        try:
            with raise_pixel_limit(), Image.open(path, formats=["PNG"]) as image:
                return _TAG_KEY in image.info and image.info[_TAG_KEY] == _compute_tag(image, parameter)
        except OSError, Image.DecompressionBombError:
            return False

    check_output_file(path, parameter, is_previous_output, inputs)


def write_tagged_png(path: Path, pixels: np.ndarray, parameter: str) -> None:
    """Write a PNG file atomically.

    Args:
        path: The file.
        pixels: uint8 grayscale [H, W], RGB [H, W, 3] or RGBA [H, W, 4].
        parameter: The name of the parameter that gave `path`.

    Raises:
        OutputExistsError: `path` fails `check_png_path`.
    """
    check_png_path(path, parameter)
    image = Image.fromarray(pixels)
    metadata = PngInfo()
    metadata.add_text(_TAG_KEY, _compute_tag(image, parameter))
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=metadata)
    write_file(path, buffer.getvalue())


def _compute_tag(image: Image.Image, parameter: str) -> str:
    """Return the tag. Existing files store the parameter as a command-line flag."""
    return f"--{parameter} {hashlib.sha256(image.tobytes()).hexdigest()}"
