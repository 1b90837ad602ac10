"""Conversion from a photo's RGB color space to sRGB, which the networks and the exports assume."""

import io
import struct
from functools import cache, lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

# Linear RGB in each color space to linear sRGB. All have the white point D65.
_TO_LINEAR_SRGB = {
    "Display P3": ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
    "BT.2020": ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    "Adobe RGB": ((1.3984, -0.3984, 0.0), (0.0, 1.0, 0.0), (0.0, -0.0429, 1.0429)),
}
_ADOBE_RGB_GAMMA = 563 / 256
_NCLX_PRIMARIES = {9: "BT.2020", 12: "Display P3"}  # ITU-T H.273
_EXIF_UNCALIBRATED = 0xFFFF
_MAX_SRGB_ERROR = 2  # 8-bit levels by which the sRGB profiles of different vendors disagree


def get_icc_profile(image: Image.Image) -> bytes | None:
    """Return the embedded ICC profile, or one for the color space that HEIF's nclx box or EXIF states, or None."""
    profile = image.info.get("icc_profile")
    if isinstance(profile, bytes) and profile:
        return profile
    color_space = _NCLX_PRIMARIES.get(image.info.get("nclx_profile", {}).get("color_primaries"))
    color_space = color_space or ("Adobe RGB" if _has_adobe_rgb_exif(image) else None)
    return _build_profile(color_space) if color_space else None


def convert_to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Convert uint8 pixels [H, W, 3] to sRGB. They are unchanged if `profile` is None, sRGB, damaged or not RGB."""
    transform = _build_transform(profile) if profile else None
    return np.asarray(transform.apply(Image.fromarray(pixels))) if transform else pixels


@lru_cache(maxsize=32)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if `profile` is sRGB, damaged or not RGB."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    # A profile's name is not reliable, so sRGB is recognized by its effect on a grid of colors.
    colors = (20 + 43 * np.indices((6, 6, 6))).reshape(3, 1, -1).T.astype(np.uint8)
    error = np.abs(np.asarray(transform.apply(Image.fromarray(colors))).astype(int) - colors).max()
    return transform if error > _MAX_SRGB_ERROR else None


def _has_adobe_rgb_exif(image: Image.Image) -> bool:
    """Return whether EXIF has the interoperability index of a DCF option file, which is how cameras mark Adobe RGB."""
    try:
        exif = image.getexif()
        if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) != _EXIF_UNCALIBRATED:
            return False
        return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    except Exception:  # damaged EXIF raises exceptions of any type
        return False


@cache
def _build_profile(color_space: str) -> bytes:
    """Replace the primaries, and if needed the tone curve, in an sRGB profile: Pillow creates no other RGB profile."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    # After the 128-byte header come the number of tags and, for each, its 4-byte signature, offset and size.
    tag_count = int.from_bytes(profile[128:132])
    offsets = dict(struct.unpack_from(">4sI", profile, 132 + 12 * index) for index in range(tag_count))
    primary_offsets = [offsets[tag] + 8 for tag in (b"rXYZ", b"gXYZ", b"bXYZ")]
    srgb_primaries = np.array([struct.unpack_from(">3i", profile, offset) for offset in primary_offsets])
    for offset, xyz in zip(primary_offsets, np.transpose(_TO_LINEAR_SRGB[color_space]) @ srgb_primaries):
        struct.pack_into(">3i", profile, offset, *map(round, xyz))
    if color_space == "Adobe RGB":
        for tag in (b"rTRC", b"gTRC", b"bTRC"):  # parametric curve 0: a gamma in 16.16 fixed point
            struct.pack_into(">HHi", profile, offsets[tag] + 8, 0, 0, round(_ADOBE_RGB_GAMMA * 2**16))
    profile[24:36] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # the creation date, which would change content hashes
    return bytes(profile)
