import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.synthetic import SKETCHES

from sketchpair import Sketch, render
from sketchpair.errors import InvalidArgumentError
from sketchpair.geometry import compute_mask_box
from sketchpair.sketches.transforms import HorizontalFlip, LineSkip, Rotation, SizedCrop, SketchTransforms

# For each input type: a conversion from a uint8 array [H, W], and the conversion back.
INPUT_CONVERSIONS = {
    "PIL": (Image.fromarray, np.asarray),
    "RGB PIL": (lambda array: Image.fromarray(array).convert("RGB"), lambda image: np.asarray(image)[..., 1]),
    "array": (np.copy, np.asarray),
    "uint8 tensor": (lambda array: torch.tensor(array)[None], lambda tensor: tensor[0].numpy()),
    "normalized tensor": (lambda array: torch.tensor(array) / 127.5 - 1, lambda tensor: (tensor.numpy() + 1) * 127.5),
}


@pytest.fixture(autouse=True)
def seeded_rng():
    torch.manual_seed(0)


def compute_path_length(sketch):
    return sum(np.linalg.norm(np.diff(stroke, axis=0), axis=1).sum() for stroke in sketch.strokes)


def test_blank_image_stays_blank():
    assert not SketchTransforms()(torch.zeros(16, 1, 32, 32)).any()


def test_flip_applies_to_half_of_the_images():
    images = torch.rand(200, 1, 8, 8)
    result = HorizontalFlip()(images)
    is_flipped = torch.isclose(result, images.flip(3), atol=1e-5).flatten(1).all(1)
    is_unchanged = torch.isclose(result, images, atol=1e-5).flatten(1).all(1)
    assert (is_flipped ^ is_unchanged).all()
    assert 70 < is_flipped.sum() < 130


def test_rotation_of_up_to_30_degrees_applies_to_half_of_the_images():
    images = torch.zeros(400, 1, 65, 65)
    images[..., 31:34, 56:59] = 1
    ink, offsets = Rotation()(images)[:, 0], torch.arange(65.0) - 32
    degrees = torch.atan2(ink.sum(2) @ offsets, ink.sum(1) @ offsets).rad2deg().abs()
    assert 28 < degrees.max() < 30.5
    assert 160 < (degrees < 0.01).sum() < 240


def test_crop_side_length_is_uniform():
    ramps = ((torch.arange(64.0) + 0.5) / 64).expand(2000, 1, 64, 64)
    middle_rows = SizedCrop()(ramps)[:, 0, 32]
    scales = 2 * (middle_rows[:, 48] - middle_rows[:, 16])
    assert np.quantile(scales, [0, 0.5, 1]) == pytest.approx([0.3, 0.65, 1], abs=0.02)


def test_line_skip_deletes_a_tenth_of_the_rows():
    assert LineSkip("rows", p=1, paper=0)(torch.ones(200, 1, 50, 4)).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("mode", ["strokes", "segments"])
def test_line_skip_deletes_a_tenth_of_the_segments(mode):
    sketch = Sketch.from_strokes([[(x, 0), (x, 1), (x, 2)] for x in range(2000)])
    result = LineSkip(mode, p=1).on_strokes(sketch, np.random.default_rng(0))
    segment_count = len(result.points) - len(result.stroke_ends)
    assert segment_count / 4000 == pytest.approx(0.9, abs=0.02)


@given(st.integers(0, 1000), st.sampled_from([*SKETCHES[::30], Sketch.from_strokes([[(0, 0), (100, 0)]])]))
def test_line_skip_deletes_a_tenth_of_the_ink_even_of_one_stroke(seed, sketch):
    result = LineSkip("ink", p=1).on_strokes(sketch, np.random.default_rng(seed))
    assert compute_path_length(result) / compute_path_length(sketch) == pytest.approx(0.9, abs=0.04)


@given(st.integers(0, 1000), st.sampled_from(sorted(INPUT_CONVERSIONS)), st.booleans(), st.sampled_from(SKETCHES[::20]))
def test_result_is_the_same_for_every_input_type_and_ink_polarity(seed, input_type, has_dark_ink, sketch):
    ink = render(sketch, 48, 2)
    from_array, to_array = INPUT_CONVERSIONS[input_type]
    torch.manual_seed(seed)
    expected = 255 * SketchTransforms(paper=0)(torch.tensor(ink)[None, None] / 255)[0, 0].numpy()
    image = from_array(~ink if has_dark_ink else ink)
    torch.manual_seed(seed)
    result = SketchTransforms()(image)
    assert type(result) is type(image) and np.asarray(result).dtype == np.asarray(image).dtype
    assert np.allclose(255 - to_array(result) if has_dark_ink else to_array(result), expected, atol=0.6)


@pytest.mark.parametrize("ink_index", [np.s_[3:-3, 3:-3], np.s_[[0, -1]]], ids=["solid shape", "frame"])
def test_background_is_estimated_despite_ink_near_the_border(ink_index):
    image = torch.full((1, 64, 64), 240, dtype=torch.uint8)
    image[0][ink_index] = 0
    corners = torch.stack([Rotation(45, p=1)(image)[0, 0, 0] for _ in range(20)])
    assert (corners == 240).sum() > 14


@given(st.integers(0, 1000), st.integers(1, 3))
def test_photo_and_boxes_are_transformed_with_the_sketch(seed, batch_size):
    torch.manual_seed(seed)
    sketches, photos = torch.zeros(batch_size, 1, 40, 60), torch.zeros(batch_size, 3, 80, 120, dtype=torch.uint8)
    sketches[..., 16:24, 20:34] = 1
    photos[..., 32:48, 40:68] = 200
    boxes = torch.tensor([[[40, 32, 68, 48]]] * batch_size)
    transforms = SketchTransforms(["rotation", "flip", "crop"])
    transforms.warps[-1] = SizedCrop(min_scale=0.8)  # so that the object stays in the image
    for sketch, photo, (box,) in zip(*transforms(sketches, photos, boxes)):
        assert np.allclose(compute_mask_box(photo[0].numpy() > 60), box, atol=2)
        assert np.allclose(2 * compute_mask_box(sketch[0].numpy() > 0.3), box, atol=4)


def test_unbatched_pil_images_keep_their_sizes():
    sketch, photo, boxes = HorizontalFlip(p=1)(Image.new("1", (30, 20), 1), Image.new("P", (60, 40)), [[0, 5, 10, 15]])
    assert (sketch.mode, photo.size, boxes.round().tolist()) == ("L", (60, 40), [[50, 5, 60, 15]])


def test_empty_box_list_is_accepted():
    _, boxes = HorizontalFlip(p=1)(Image.new("L", (30, 20)), boxes=[])
    assert boxes.size == 0


@pytest.mark.parametrize(("parameter", "value"), [("photo", Image.new("P", (60, 40))), ("boxes", torch.zeros(4, 4))])
def test_argument_with_another_batch_size_is_rejected(parameter, value):
    with pytest.raises(InvalidArgumentError, match=parameter):
        Rotation()(torch.zeros(2, 1, 8, 8), **{parameter: value})
