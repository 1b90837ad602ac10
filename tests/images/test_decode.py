import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

from sketchpair.errors import UnreadableImageError
from sketchpair.images.decode import load_photo, read_upright_size
from sketchpair.images.discovery import find_photos

pillow_heif.register_heif_opener()  # for saving the test images

ORIGINAL = draw_photo()
PIXELS, GRAY = np.asarray(ORIGINAL), np.asarray(ORIGINAL.convert("L"))
ALPHA = np.where(PIXELS.min(2) < 255, 255, 0).astype(np.uint8)
# For each EXIF orientation, the transpose from the upright image to the stored one.
STORAGE_TRANSPOSES = {
    1: None,
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

LOSSLESS_WRITERS = {
    "palette.png": lambda path: ORIGINAL.quantize(8).save(path),
    "alpha.png": lambda path: Image.fromarray(np.dstack([PIXELS & ALPHA[..., None], ALPHA])).save(path),
    "16.png": lambda path: cv2.imwrite(str(path), PIXELS[..., ::-1].astype(np.uint16) * 257),
    "12-in-16.tif": lambda path: cv2.imwrite(str(path), (PIXELS[..., ::-1] / 255 * 4095).round().astype(np.uint16)),
    "a.webp": lambda path: ORIGINAL.save(path, lossless=True),
    "a.BMP": ORIGINAL.save,
    "a.gif": ORIGINAL.save,
    "png.jpg": lambda path: ORIGINAL.save(path, "PNG"),
    "no extension": lambda path: ORIGINAL.save(path, "PNG"),
}
LOSSY_WRITERS = {
    "progressive.jpg": lambda path: ORIGINAL.save(path, progressive=True, quality=95),
    "cmyk.jpg": lambda path: ORIGINAL.convert("CMYK").save(path, quality=95),
    "a.mpo": lambda path: ORIGINAL.save(path, save_all=True, append_images=[draw_photo("fish")], quality=95),
    "a.avif": lambda path: ORIGINAL.save(path, quality=95),
    "a.heic": lambda path: ORIGINAL.save(path, quality=95),
}


@pytest.mark.parametrize(
    ("name", "write"), (LOSSLESS_WRITERS | LOSSY_WRITERS).items(), ids=LOSSLESS_WRITERS | LOSSY_WRITERS
)
def test_every_format_is_decoded(tmp_path, name, write):
    write(tmp_path / name)
    assert np.abs(load_photo(tmp_path / name).pixels - PIXELS.astype(int)).mean() < 2


@pytest.mark.slow
def test_every_format_pairs_like_the_original(pair, tmp_path):
    save_image(ORIGINAL, tmp_path / "in/original.png")
    for name, write in (LOSSLESS_WRITERS | LOSSY_WRITERS).items():
        write(tmp_path / "in" / name)
    rows = get_sorted_rows(pair(tmp_path / "in", out=tmp_path / "run"))
    rows_by_photo = {
        name: [row for row in rows if row["photo"] == name]
        for name in ["original.png", *LOSSLESS_WRITERS, *LOSSY_WRITERS]
    }
    for name in LOSSLESS_WRITERS:
        assert [row["sketch_id"] for row in rows_by_photo[name]] == [
            row["sketch_id"] for row in rows_by_photo["original.png"]
        ], name
    for name in LOSSY_WRITERS:
        assert rows_by_photo[name][0]["category"] == "cat"
        assert rows_by_photo[name][0]["box"] == pytest.approx(rows_by_photo["original.png"][0]["box"], abs=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
@pytest.mark.parametrize(("orientation", "transpose"), STORAGE_TRANSPOSES.items())
def test_all_orientations_are_decoded_upright(tmp_path, suffix, orientation, transpose):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = ORIGINAL if transpose is None else ORIGINAL.transpose(transpose)
    loaded = load_photo(save_image(stored, tmp_path / f"a.{suffix}", exif=exif.tobytes()), 80)
    assert (loaded.width, loaded.height) == ORIGINAL.size
    assert np.abs(loaded.pixels - np.asarray(ORIGINAL.reduce(2), int)).mean() < 4


@pytest.mark.parametrize(
    "stored",
    [
        GRAY.astype(np.uint16) * 257,
        GRAY.astype(np.uint16) * 4,
        (GRAY / 255).astype(np.float32),
        np.dstack([GRAY & ALPHA, ALPHA]),
    ],
    ids=["16-bit", "10-bit", "float", "alpha"],
)
def test_grayscale_images_are_scaled_and_not_clipped(tmp_path, stored):
    pixels = load_photo(save_image(Image.fromarray(stored), tmp_path / "a.tif")).pixels
    assert np.abs(pixels[..., 0] - GRAY.astype(int)).max() <= 1


def write_png_with_stated_size(path, size):
    content = bytearray(save_image(ORIGINAL, path).read_bytes())
    content[16:24] = struct.pack(">II", size, size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [17_400, 60_000])
def test_a_huge_image_is_rejected_from_its_header(tmp_path, size):
    with pytest.raises(UnreadableImageError, match="300 megapixels"):
        load_photo(write_png_with_stated_size(tmp_path / "a.png", size))


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_raised_for_sketchpair_only(tmp_path):
    path = write_png_with_stated_size(tmp_path / "a.png", 17_300)
    assert read_upright_size(path) == (17_300, 17_300)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(path)


def test_real_files(data_directory):
    files = find_photos(data_directory / "image-formats")
    loaded = {name: load_photo(path, 128) for name, path in files.items() if "multipage" not in name}
    assert len(loaded) == 38
    upright = loaded["exif/Landscape_1.jpg"].pixels.astype(int)
    assert all(np.abs(loaded[f"exif/Landscape_{index}.jpg"].pixels - upright).mean() < 5 for index in range(2, 9))
    assert all(
        (photo.width >= photo.height) == (photo.pixels.shape[1] >= photo.pixels.shape[0]) for photo in loaded.values()
    )
