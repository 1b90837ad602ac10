"""Golden outputs. If a change fails one of these, increment its version constant and update the values."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from sketchpair.images.decode import DECODE_VERSION, Photo, load_photo
from sketchpair.images.image_file import InMemoryFile
from sketchpair.images.region import REGION_VERSION, Region


def test_decode_version():
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}  # Adobe RGB
    rgba = (np.arange(40 * 60 * 4).reshape(40, 60, 4) ** 2 % 251).astype(np.uint8)
    Image.fromarray(rgba).save(file, "PNG", exif=exif)
    pixels = load_photo(InMemoryFile(file.getvalue()), max_size=24).pixels
    hint = "Decoded pixels have changed: increment DECODE_VERSION"
    assert (DECODE_VERSION, pixels.shape) == (1, (24, 16, 3)), hint
    assert pixels[::12, ::8].ravel().tolist() == pytest.approx(
        [219, 200, 197, 202, 220, 199, 217, 202, 198, 215, 201, 191], abs=1
    ), hint


def test_region_version():
    photo = Photo(np.zeros((100, 120, 3), np.uint8), width=240, height=200)
    region = Region.from_box((41, 31, 201, 171), photo).clip_to_polygons([np.array([[20, 15], [100, 30], [40, 86]])])
    edges = region.extract_edges((np.arange(64 * 64).reshape(64, 64) % 97).astype(np.uint8))
    hint = "Regions have changed: increment REGION_VERSION"
    assert (REGION_VERSION, region.context_window, region.mask.sum()) == (1, (slice(8, 93), slice(13, 108)), 2798), hint
    assert region.polygons[0].tolist() == [[39.5, 84.5], [41.5, 85.5], [100.5, 30.5], [20.5, 15.5]], hint
    assert [edges.mean(), edges.std()] == pytest.approx([100.18, 96.08], abs=0.1), hint
