"""Damaged metadata never skips a photo, and RAW files are not mistaken for their previews."""

import io
import struct
import sys
import zlib
from functools import partial

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from support.commands import run_python
from support.synthetic import draw_photo, save_image

from sketchpair.errors import UnreadableImageError
from sketchpair.images.decode import load_photo

pillow_heif.register_heif_opener()  # for saving the test images

ORIGINAL = draw_photo()
EXIF = Image.Exif()
EXIF[ExifTags.Base.Orientation] = 3  # rotated by 180 degrees


def encode_image(format, image=ORIGINAL, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def create_png_with_chunk(chunk_type, content, crc_error=0):
    intact_file = encode_image("PNG", ORIGINAL.rotate(180), exif=EXIF)
    chunk = (
        struct.pack(">I", len(content))
        + chunk_type
        + content
        + struct.pack(">I", zlib.crc32(chunk_type + content) ^ crc_error)
    )
    return intact_file[:33] + chunk + intact_file[33:]


def create_jpeg_with_segment(marker, content):
    intact_file = encode_image("JPEG", ORIGINAL.rotate(180), exif=EXIF, quality=95)
    return intact_file[:2] + struct.pack(">BBH", 255, marker, len(content) + 2) + content + intact_file[2:]


DAMAGED_FILES = {
    **{
        f"{name} exif": partial(encode_image, name, exif=b"Exif\0\0no TIFF header")
        for name in ("JPEG", "PNG", "WEBP", "HEIF")
    },
    "short exif": lambda: encode_image("WEBP", exif=EXIF.tobytes()[:12]),
    "AVIF exif": lambda: encode_image("AVIF", exif=b"Exif\0\0MM\0*\0\0\0\x08" + bytes(6)).replace(b"MM\0*", b"XXXX"),
    "CMYK profile": lambda: encode_image("JPEG", ORIGINAL.convert("CMYK"), icc_profile=b"junk" * 40),
    "large text": lambda: create_png_with_chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(5_000_000))),
    "large profile": lambda: create_png_with_chunk(b"iCCP", b"k\0\0" + zlib.compress(bytes(5_000_000))),
    "bad checksum": lambda: create_png_with_chunk(b"tEXt", b"a\0b", crc_error=1),
    "short density": lambda: create_png_with_chunk(b"pHYs", b"a"),
    "short profile": lambda: create_jpeg_with_segment(0xE2, b"ICC_PROFILE\0"),
    "short JFIF": lambda: create_jpeg_with_segment(0xE0, b"JFIF\0"),
}


@pytest.mark.parametrize("name", DAMAGED_FILES)
def test_the_photo_is_read_upright(tmp_path, name):
    (tmp_path / "a").write_bytes(DAMAGED_FILES[name]())
    assert np.abs(load_photo(tmp_path / "a").pixels - np.asarray(ORIGINAL, int)).mean() < 3


@pytest.mark.parametrize("name", ["large text", "short JFIF"])
def test_truncated_pixel_data_is_still_rejected(tmp_path, name):
    (tmp_path / "a").write_bytes(DAMAGED_FILES[name]()[:-400])
    with pytest.raises(UnreadableImageError, match="cut off"):
        load_photo(tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("a.NEF", {}),
        ("a.tif", {ExifTags.Base.DNGVersion: b"\1\4\0\0"}),
        ("a", {ExifTags.Base.NewSubfileType: 1, ExifTags.Base.SubIFDs: 8}),
    ],
    ids=["name", "DNG", "preview"],
)
def test_camera_raw_is_rejected(tmp_path, name, tags):
    (tmp_path / name).write_bytes(encode_image("TIFF", tiffinfo=tags))
    with pytest.raises(UnreadableImageError, match="camera RAW"):
        load_photo(tmp_path / name)


def test_white_content_on_transparency_gets_a_black_background(tmp_path):
    alpha = np.where(np.asarray(ORIGINAL).min(2) < 160, 255, 0).astype(np.uint8)
    path = save_image(Image.fromarray(np.dstack([np.full((120, 160, 3), 255, np.uint8), alpha])), tmp_path / "a.png")
    assert np.array_equal(load_photo(path).pixels[..., 0], alpha)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_a_photo_too_large_for_memory_is_skipped_with_that_reason(tmp_path):
    save_image(Image.new("RGBA", (9000, 6000), (9, 9, 9, 200)), tmp_path / "large.png", compress_level=1)
    code = """
import resource, sys, pathlib, psutil
from sketchpair.errors import UnreadableImageError
from sketchpair.images.decode import load_photo
for free_megabytes in (350, 650):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + free_megabytes * 2**20, -1))
    try: print(load_photo(pathlib.Path(sys.argv[1]), 448).width)
    except UnreadableImageError as error: print(error)
"""
    assert run_python("-c", code, tmp_path / "large.png").splitlines() == [
        "too large for the memory that is free",
        "9000",
    ]
