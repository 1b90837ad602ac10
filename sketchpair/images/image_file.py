"""Image files on disk or in memory, and conversion between them and PIL images."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pillow_heif
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from ..overrides import override_attributes, share_across_threads
from .color import get_icc_profile

MAX_PIXELS = 300_000_000
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "I", "F", "I;16B", "I;16L")


@dataclass(frozen=True)
class InMemoryFile:
    """A file's bytes, with the part of `Path`'s interface that decoding uses.

    Attributes:
        content: The encoded image.
        suffix: The filename's extension with its dot, if it is known.
    """

    content: bytes
    suffix: str = ""

    def open(self, mode: str) -> IO[bytes]:
        """Return a new binary stream of the content, whatever `mode` is."""
        return io.BytesIO(self.content)

    def read_bytes(self) -> bytes:
        """Return the content."""
        return self.content


ImageSource = Path | InMemoryFile


@share_across_threads
@contextmanager
def raise_pixel_limit() -> Iterator[None]:
    """Let Pillow open and crop images of up to `MAX_PIXELS` without a warning, for the duration of the block.

    Pillow's default would refuse the photos of 200-megapixel phones, and it has no limit per call. It warns over
    `MAX_IMAGE_PIXELS`, and raises over twice that. A higher limit of the caller's is kept.
    """
    limit = None if Image.MAX_IMAGE_PIXELS is None else max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    # `warnings.catch_warnings` would discard other threads' changes, and make every warning that was shown repeat.
    filters: Any = warnings.filters
    ignore_filter = ("ignore", None, Image.DecompressionBombWarning, None, 0)
    filters.insert(0, ignore_filter)
    try:
        with override_attributes(Image, MAX_IMAGE_PIXELS=limit):
            yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(ignore_filter)


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header, as `Image.open` does, in any supported format including HEIF.

    Args:
        file: A seekable stream, which must stay open until the pixels are loaded. Load those of a large AVIF, or
            crop a large image, within `raise_pixel_limit`.

    Raises:
        PIL.UnidentifiedImageError: The format is not supported.
        PIL.Image.DecompressionBombError: The image has over `MAX_PIXELS`.
    """
    try:
        with raise_pixel_limit():
            image = Image.open(file, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError as error:
        # The plugin is used directly, since registering it would change what `Image.open` accepts for everyone.
        file.seek(0)
        if not pillow_heif.get_file_mimetype(file).startswith(("image/heic", "image/heif")):
            raise
        try:
            image = pillow_heif.HeifImageFile(file)
        except SyntaxError:  # how Pillow's plugins reject a file
            raise error from None
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
    return image


def encode_pil_image(image: Image.Image, compress_level: int = 1) -> bytes:
    """Return an image as the bytes of a file.

    Args:
        image: An image in any mode.
        compress_level: The zlib level of a PNG, from 0 to 9.

    Returns:
        The file that `image` was opened from, if it is unmodified. Otherwise an upright, lossless PNG or TIFF.
    """
    filename = getattr(image, "filename", "")
    with suppress(OSError):
        if filename and image.tell() == 0 and _is_unmodified(image, filename):
            return Path(filename).read_bytes()
    profile = get_icc_profile(image)
    image = ImageOps.exif_transpose(image)
    buffer = io.BytesIO()
    if image.mode in _TIFF_MODES:
        image.save(buffer, "TIFF")
    else:
        if image.mode not in _PNG_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(buffer, "PNG", compress_level=compress_level, icc_profile=profile)
    return buffer.getvalue()


def _is_unmodified(image: Image.Image, filename: str) -> bool:
    """Return whether `image` still equals the file that it was opened from."""
    with raise_pixel_limit(), Image.open(filename) as original:
        if (original.size, original.mode) != (image.size, image.mode):
            return False
        # Pixels that were never loaded cannot have changed, and loading a long list of images would fill memory.
        if getattr(image, "tile", None):
            return True
        return (
            original.tobytes() == image.tobytes()
            and original.info == image.info
            and original.getpalette() == image.getpalette()
        )
