"""Decoding an image file to upright 8-bit sRGB pixels.

The message of each `UnreadableImageError` is a skip reason, which runs store.
"""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageFile, UnidentifiedImageError

from ..errors import UnreadableImageError
from .color import convert_to_srgb, get_icc_profile
from .image_file import MAX_PIXELS, ImageSource, open_image, raise_pixel_limit
from .metadata import RAW_SUFFIXES, get_exif_orientation, is_camera_raw, strip_metadata
from .pixels import fit_size, resize_image

# Increment this when a change to decoding, color conversion or resizing changes the pixels of `load_photo`.
DECODE_VERSION = 1
MIN_SIZE = 16  # pixels, of both the width and the height

_TOO_LARGE_REASON = f"too large: over {MAX_PIXELS // 1_000_000} megapixels"
_CAMERA_RAW_REASON = "camera RAW, which is not supported: export it as a JPEG"
_OUT_OF_MEMORY_REASON = "too large for the memory that is free"
# What the decoders raise for a damaged file.
_DECODER_ERRORS = (
    OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, AttributeError, IndexError, KeyError,
    struct.error, cv2.error,
)  # fmt: skip

_LARGE_IMAGE_PIXELS = 25_000_000  # larger images are decoded one at a time, and downscaled in strips
_MEMORY_HEADROOM_BYTES = 400_000_000  # must remain available after a large image is decoded
_large_image_lock = threading.Lock()

_MIN_WHITE_LEVEL = 235  # content that is at least this bright is invisible on white
_COMMON_MAX_VALUES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of 8, 10, 12, 14 and 16 bits
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class Photo:
    """A decoded photo.

    Attributes:
        pixels: Upright uint8 sRGB [H, W, 3], possibly downscaled.
        width: The width of the upright original, in pixels.
        height: The height of the upright original, in pixels.
        orientation: The EXIF orientation, from 1 to 8, that was applied to the stored pixels.
    """

    pixels: np.ndarray
    width: int
    height: int
    orientation: int = 1

    @property
    def scale(self) -> np.ndarray:
        """The x and y factors [2] from coordinates in `pixels` to coordinates in the original."""
        return np.array([self.width, self.height]) / self.pixels.shape[1::-1]


def load_photo(file: ImageSource, max_size: int | None = None, background: str | None = None) -> Photo:
    """Decode the first frame of an image. Damaged metadata is ignored.

    Args:
        file: The image file.
        max_size: The maximum width and height of the pixels. None keeps the original size.
        background: The color behind transparent pixels. The default is white, or black if the content is white.

    Raises:
        UnreadableImageError: The file is missing, damaged, unsupported, too small or too large.
    """
    with _convert_decoder_errors(file), raise_pixel_limit():
        if is_camera_raw(file):
            raise UnreadableImageError(_CAMERA_RAW_REASON)
        try:
            with file.open("rb") as stream:
                return _decode_stream(stream, file, max_size, background)
        except _DECODER_ERRORS:
            stripped_stream = strip_metadata(file)
            if stripped_stream is None:
                raise
        return _decode_stream(stripped_stream, file, max_size, background)


def read_upright_size(file: ImageSource) -> tuple[int, int]:
    """Return the `width` and `height` that `load_photo` gives, from the file's header.

    Raises:
        UnreadableImageError: The file is missing, is not an image or is too large.
    """
    with _convert_decoder_errors(file), raise_pixel_limit(), file.open("rb") as stream, open_image(stream) as image:
        # The TIFF decoder reports the upright size itself.
        is_transposed = image.format != "TIFF" and get_exif_orientation(image) in _AXIS_SWAPPING_ORIENTATIONS
        return (image.height, image.width) if is_transposed else image.size


def _decode_stream(stream: IO[bytes], file: ImageSource, max_size: int | None, background: str | None) -> Photo:
    """Decode `stream`, which is the content of `file` with or without its metadata."""
    with open_image(stream) as source_image:
        width, height = source_image.size
        if min(width, height) < MIN_SIZE:
            raise UnreadableImageError(f"too small: {width} x {height}, under {MIN_SIZE} pixels a side")
        if max_size:
            source_image.draft(None, fit_size(width, height, max_size))  # JPEG and HEIF can decode at a reduced size
        pixel_count = source_image.width * source_image.height
        is_large = pixel_count > _LARGE_IMAGE_PIXELS
        with _large_image_lock if is_large else nullcontext():
            if is_large:  # under a memory limit, this image must fail, and not an unrelated allocation after it
                np.empty(4 * pixel_count + _MEMORY_HEADROOM_BYTES, np.uint8)
            reduction_factor = max(1, max(source_image.size) // (2 * max_size)) if max_size and is_large else 1
            image = _load_as_8_bit(source_image, file)
            image = _reduce_to_rgb(image, background or _choose_background(image), reduction_factor)
            # This is read after decoding, since the TIFF and HEIF decoders apply the orientation and clear the tag.
            orientation = get_exif_orientation(source_image)
            if orientation in _TRANSPOSE_BY_ORIENTATION:
                image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
            if orientation in _AXIS_SWAPPING_ORIENTATIONS:
                width, height = height, width
            pixels, profile = np.asarray(image), get_icc_profile(source_image)
            source_image.close()  # frees the full-size pixels before the next large image starts
    if max_size:
        pixels = resize_image(pixels, *fit_size(width, height, max_size))
    return Photo(convert_to_srgb(pixels, profile), width, height, orientation)


def _load_as_8_bit(image: ImageFile.ImageFile, file: ImageSource) -> Image.Image:
    """Load the pixels of `image`, and rescale them if they have over 8 bits per channel."""
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
    elif image.format in ("PNG", "TIFF") and image.mode.startswith("RGB") and ";16" in str(image.tile[0].args):
        image.load()  # Pillow keeps only the high byte of 16-bit color, but it detects damage
        pixels = cv2.imdecode(np.frombuffer(file.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
    else:
        image.load()
        return image
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        return Image.fromarray(np.dstack([_scale_to_uint8(pixels[..., :3]), _scale_to_uint8(pixels[..., 3])]))
    return Image.fromarray(_scale_to_uint8(pixels))


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale by the smallest common range that holds the values, since a 12-bit sensor writes 16-bit files."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = min(float(values.min()), 0.0), float(values.max())
    if low == 0:
        high = next((max_value for max_value in _COMMON_MAX_VALUES if high <= max_value), high)
    return cv2.convertScaleAbs(values - low, alpha=255 / max(high - low, 1e-12))


def _choose_background(image: Image.Image) -> str:
    """Return "white", or "black" if `image` has transparency and would be invisible on white."""
    if not image.has_transparency_data:
        return "white"
    for strip in _iterate_strips(image, strip_height=256):
        if np.asarray(_convert_to_rgb(strip, "white")).min() < _MIN_WHITE_LEVEL:
            return "white"
    return "black"


def _reduce_to_rgb(image: Image.Image, background: str, factor: int) -> Image.Image:
    """Convert to RGB and downscale by `factor`, in strips so that a large image is in memory only once."""
    if factor == 1:
        return _convert_to_rgb(image, background)
    strips = (_convert_to_rgb(strip, background) for strip in _iterate_strips(image, strip_height=32 * factor))
    return Image.fromarray(np.vstack([np.asarray(strip.reduce(factor)) for strip in strips]))


def _iterate_strips(image: Image.Image, strip_height: int) -> Iterator[Image.Image]:
    for top in range(0, image.height, strip_height):
        yield image.crop((0, top, image.width, min(top + strip_height, image.height)))


def _convert_to_rgb(image: Image.Image, background: str) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        canvas = Image.new("RGB", image.size, background)
        canvas.paste(image, mask=image)
        return canvas
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb_profile = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # a damaged profile falls back to the conversion without one
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb_profile, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _convert_decoder_errors(file: ImageSource) -> Iterator[None]:
    """Convert whatever a decoder raises to an `UnreadableImageError` with a reason that a user can act on."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE_REASON) from error
    except MemoryError as error:
        raise UnreadableImageError(_OUT_OF_MEMORY_REASON) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(_describe_unidentified_file(file)) from error
    except _DECODER_ERRORS as error:
        if isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem:
            raise UnreadableImageError(_OUT_OF_MEMORY_REASON) from error
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImageError(f"cannot be read: {error.strerror}") from error
        raise UnreadableImageError("cut off or damaged") from error


def _describe_unidentified_file(file: ImageSource) -> str:
    with file.open("rb") as stream:
        header = stream.read(512)
    if not header:
        return "empty file"
    if file.suffix.lower() in RAW_SUFFIXES:
        return _CAMERA_RAW_REASON
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):  # after a UTF-8 byte order mark or whitespace
        return "a web page, not an image"
    return "not an image in a supported format"
