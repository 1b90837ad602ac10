import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from sketchpair.images.decode import load_photo, read_upright_size
from sketchpair.images.image_file import InMemoryFile, encode_pil_image

pillow_heif.register_heif_opener()  # for saving the test images

STORED_COLOR = (200, 100, 50)
P3_AS_SRGB, ADOBE_AS_SRGB = (215, 93, 31), (227, 100, 42)
P3_PRIMARIES_D50 = {
    b"rXYZ": (0.5151, 0.2412, -0.0011),
    b"gXYZ": (0.292, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}


def create_profile(primaries=None):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, xyz in (primaries or {}).items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 2**16) for value in xyz))
    return bytes(profile)


def encode_image(format, mode="RGB", **options):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), STORED_COLOR).convert(mode).save(file, format, quality=100, **options)
    return file.getvalue()


def load_color(content, max_size=None):
    return load_photo(InMemoryFile(content), max_size).pixels[8, 8].astype(int)


def assert_color_from_file_and_memory(content, expected):
    assert np.abs(load_color(content) - expected).max() <= 4
    assert np.abs(load_color(content, max_size=32) - expected).max() <= 4
    assert np.abs(load_color(encode_pil_image(Image.open(io.BytesIO(content)))) - expected).max() <= 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_display_p3_is_converted_to_srgb(format):
    options = {"compression": "jpeg"} if format == "TIFF" else {}
    content = encode_image(format, icc_profile=create_profile(P3_PRIMARIES_D50), **options)
    assert_color_from_file_and_memory(content, P3_AS_SRGB)


def test_profile_applies_to_image_with_alpha():
    assert_color_from_file_and_memory(
        encode_image("PNG", "RGBA", icc_profile=create_profile(P3_PRIMARIES_D50)), P3_AS_SRGB
    )


def test_heif_nclx_primaries_are_converted():
    content = encode_image("HEIF", color_primaries=12, transfer_characteristics=13, matrix_coefficients=6)
    assert_color_from_file_and_memory(content, P3_AS_SRGB)


def test_adobe_rgb_stated_only_in_exif_is_converted():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    assert_color_from_file_and_memory(encode_image("JPEG", exif=exif), ADOBE_AS_SRGB)


@pytest.mark.parametrize("profile", [create_profile(), create_profile()[:200], b"not a profile"], ids=len)
def test_srgb_and_damaged_profiles_change_nothing(profile):
    assert tuple(load_color(encode_image("PNG", icc_profile=profile))) == STORED_COLOR


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_upright_size_from_header_matches_decoded_size(format):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (64, 48)).save(file, format, exif=exif.tobytes())
    photo = load_photo(InMemoryFile(file.getvalue()))
    assert read_upright_size(InMemoryFile(file.getvalue())) == (photo.width, photo.height)
