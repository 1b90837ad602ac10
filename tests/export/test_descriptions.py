"""The default captions, on photos of rectangles whose colors and masks are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from sketchpair.export.descriptions import PhotoDescriber
from sketchpair.export.rendering import ExportStyle, PhotoView

RED, BLUE, GRAY, WHITE, TEAL = (200, 20, 20), (20, 60, 200), (120, 120, 120), (255, 255, 255), (20, 160, 160)
CENTER_BOX, LEFT_BOX = (70, 30, 130, 70), (10, 30, 60, 70)


def create_row(name="car", box=CENTER_BOX, number=0, **columns):
    x0, y0, x1, y1 = box
    defaults = {"outline": [[x0, y0, x1, y0, x1, y1, x0, y1]], "located_by": "model", "caption": None}
    return SimpleNamespace(
        photo="a.png", object=number, name=name, box=box, width=200, height=100, **defaults | columns
    )


def create_view(box=CENTER_BOX, color=TEAL, background=None):
    """Return a 200 x 100 photo of a rectangle. The default background has blocks of random colors."""
    pixels = np.random.default_rng(0).integers(0, 256, (10, 20, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    if background:
        pixels[:] = background
    pixels[box[1] : box[3], box[0] : box[2]] = color
    return PhotoView(pixels, scale=np.ones(2), offset=np.zeros(2))


def get_caption(view, row, named_boxes=()):
    return PhotoDescriber(view, row, named_boxes).get_caption([row], ExportStyle())


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (CENTER_BOX, "a photo of a car"),
        (LEFT_BOX, "a photo of a car on the left"),
        ((160, 70, 180, 90), "a photo of a car at the bottom right, small in the frame"),
        ((70, 0, 130, 40), "a photo of a car at the top, partly out of frame"),
        ((20, 10, 180, 90), "a close-up photo of a car"),
    ],
)
def test_position_and_size_are_described(box, expected):
    assert get_caption(create_view(box), create_row(box=box)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("apple", "a red apple"),
        ("scissors", "a pair of red scissors"),
        ("orange", "an orange"),
        ("person", "a person"),
        ("face", "a face"),
        ("nurse", "a nurse"),
        (None, "an object"),
    ],
)
def test_a_color_precedes_only_the_name_of_a_known_thing(name, expected):
    assert get_caption(create_view(color=RED), create_row(name)) == f"a photo of {expected}"


@pytest.mark.parametrize("columns", [{"outline": None}, {"located_by": "frame"}])
def test_an_object_without_a_mask_of_its_own_is_only_named(columns):
    box = (0, 0, 200, 100)
    assert get_caption(create_view(box, RED), create_row(box=box, **columns)) == "a photo of a car"


def test_two_colors_are_both_named():
    view = create_view(color=BLUE)
    view.pixels[30:70, 70:100] = RED
    assert get_caption(view, create_row()) == "a photo of a red and blue car"


@pytest.mark.parametrize(
    ("color", "background", "expected"),
    [
        (GRAY, WHITE, "a gray car, against a plain white background"),
        (RED, TEAL, "a red car, against a plain background"),
        (BLUE, BLUE, "a car, against a plain blue background"),
    ],
)
def test_a_plain_background_is_described(color, background, expected):
    assert get_caption(create_view(color=color, background=background), create_row()) == f"a photo of {expected}"


def test_a_black_and_white_photo_has_no_other_color():
    view = create_view(color=WHITE)
    view.pixels[:] = view.pixels[..., :1]
    assert get_caption(view, create_row()) == "a black-and-white photo of a car"


def test_the_position_is_that_in_the_crop():
    view = create_view(LEFT_BOX).crop_square(LEFT_BOX, 64)
    assert get_caption(view, create_row(box=LEFT_BOX)) == "a close-up photo of a car"


def test_padding_is_described_and_is_not_the_background():
    box = (10, 40, 190, 60)
    view = create_view(box, background=BLUE).crop_square(box, 64, keeps_context=True)
    expected = "a photo of a car, against a plain blue background, between white borders"
    assert get_caption(view, create_row(box=box)) == expected


def test_only_confident_objects_inside_the_crop_are_mentioned():
    others = [("car", (55, 5, 90, 25), True), ("dog", (0, 0, 45, 90), True), ("cat", (100, 5, 140, 25), False)]
    named_boxes = [
        {"object": number, "name": name, "box": box, "confident": confident}
        for number, (name, box, confident) in enumerate(others, 1)
    ]
    view, row = create_view(), create_row()
    assert get_caption(view, row, named_boxes) == "a photo of a car, with a dog and another car"
    cropped_view = view.crop_square(CENTER_BOX, 0, keeps_context=True)
    assert get_caption(cropped_view, row, named_boxes) == "a photo of a car, with another car"


def test_a_scene_lists_its_objects_with_their_colors():
    rows = [create_row(), create_row("person", LEFT_BOX, 1)]
    caption = PhotoDescriber(create_view(color=RED), rows[0]).get_caption(rows, ExportStyle(scenes=True))
    assert caption == "a photo of a red car and a person"
