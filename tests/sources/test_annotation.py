import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from sketchpair.errors import UnreadableImageError
from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import Photo
from sketchpair.sources.annotation import Annotation, compute_annotations_digest

PHOTO = Photo(np.zeros((3, 4, 3), np.uint8), 400, 300)


@given(st.integers(5, 8), st.integers(0, 30), st.integers(0, 20), st.integers(1, 9))
def test_box_in_stored_pixels_is_rotated_with_the_photo(orientation, x, y, size):
    box = (x, y, x + size, y + size + 1)
    stored_image = Image.new("L", (40, 30))
    stored_image.paste(255, box)
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation
    upright_pixels = np.asarray(ImageOps.exif_transpose(stored_image))
    annotation = Annotation("cat", box, frame=(40, 30)).to_photo_pixels(Photo(upright_pixels, 30, 40, orientation))
    assert np.allclose(annotation.box, compute_mask_box(upright_pixels > 0))


def test_transposed_frame_is_rejected_if_exif_does_not_rotate_the_photo():
    with pytest.raises(UnreadableImageError, match=r"300 x 400.*400 x 300"):
        Annotation("cat", (10, 10, 90, 90), frame=(300, 400)).to_photo_pixels(PHOTO)


@pytest.mark.parametrize(
    ("box", "frame", "expected"),
    [((-20, 30, 420, 320), None, (0, 30, 400, 300)), ((200, 100, 550, 300), (400, 300), (200, 100, 400, 300))],
)
def test_box_past_the_edge_is_clipped(box, frame, expected):
    assert Annotation("cat", box, frame=frame).to_photo_pixels(PHOTO).box == expected


@pytest.mark.parametrize(
    ("box", "frame"), [((200, 100, 550, 300), None), ((80, 60, 800, 600), (400, 300)), ((405, 10, 420, 90), None)]
)
def test_box_for_another_image_size_is_rejected(box, frame):
    with pytest.raises(UnreadableImageError):
        Annotation("cat", box, frame=frame).to_photo_pixels(PHOTO)


def test_digest_equals_the_one_in_existing_runs():
    outline = ((1.0, 2.0, 3.0, 2.0, 3.0, 4.0),)
    annotation = Annotation("canoe", (1.0, 2.0, 3.0, 4.0), outline, (40.0, 30.0), "boat", ("canoe", "sailboat"), 0.9)
    assert compute_annotations_digest([annotation, Annotation("cat")]) == "67032642461f85ac1b97"
