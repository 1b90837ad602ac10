"""Edited copies and neighboring frames are near-duplicates. Different subjects on one background are not."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support.synthetic import draw_photo, draw_textured_photo

from sketchpair.images.near_duplicates import (
    DECODE_SIZE,
    DESCRIPTOR_SIZE,
    are_near_duplicates,
    compute_descriptor,
    convert_thumbnail,
)

EDITS = {
    "resized": lambda image: image.reduce(3),
    "cropped": lambda image: ImageOps.crop(image, (32, 24)),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.rotate(90, expand=True),
    "mirrored_and_letterboxed": lambda image: ImageOps.pad(ImageOps.mirror(image), (416, 416)),
    "padded_on_two_sides": lambda image: ImageOps.expand(image, (0, 0, 60, 140), "grey"),
    "square": lambda image: ImageOps.fit(image, (224, 224)),
    "stretched": lambda image: image.resize((200, 300)),
    "grayscale": lambda image: image.convert("L"),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
}


def draw_texture(seed, size=(320, 240)):
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.resize(rng.uniform(0, 255, (cells, cells, 3)), size, interpolation=cv2.INTER_CUBIC) for cells in (4, 12, 36)
    ]
    return Image.fromarray(np.mean(octaves, 0).clip(0, 255).astype(np.uint8))


def paste_subject(background, subject, position):
    result = background.copy()
    result.paste(subject, position)
    return result


def draw_product(seed):
    """The same outline for every seed, with a different texture, 120 px wide on 1000 px of white."""
    mask = cv2.ellipse(np.zeros((80, 120), np.uint8), (60, 40), (58, 38), 0, 0, 360, 255, -1)
    canvas = Image.new("RGB", (1000, 1000), "white")
    canvas.paste(draw_texture(seed, (120, 80)).convert("L"), (440, 460), Image.fromarray(mask))
    return canvas


def compute_jpeg_descriptor(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    decoded = Image.open(file).convert("RGB")
    decoded.thumbnail((DECODE_SIZE, DECODE_SIZE))
    return compute_descriptor(np.asarray(decoded))


def match_images(first, second):
    return are_near_duplicates(compute_jpeg_descriptor(first), compute_jpeg_descriptor(second))


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_copy_matches_its_original_and_no_other(edit):
    for draw_image in (draw_texture, draw_product):
        assert match_images(draw_image(0), edit(draw_image(0)))
        assert not match_images(draw_image(1), edit(draw_image(0)))


@pytest.mark.parametrize("size", [(360, 240), (480, 270), (270, 480)])
def test_the_center_square_matches_at_any_aspect_ratio(size):
    assert match_images(draw_texture(0, size), ImageOps.fit(draw_texture(0, size), (256, 256)))


def test_a_subject_that_moves_matches_and_another_subject_does_not():
    background = draw_textured_photo(0, "nothing")
    first, second = (draw_texture(seed, (110, 90)) for seed in (1, 2))
    frame = paste_subject(background, first, (100, 70))
    assert match_images(frame, paste_subject(background, first, (110, 73)))
    assert not match_images(frame, paste_subject(background, second, (100, 70)))


def test_products_that_differ_only_in_color_do_not_match():
    assert not match_images(draw_photo("cat"), draw_photo("fish"))


def test_a_stored_thumbnail_matches_copies_of_its_photo():
    for image in (draw_textured_photo(0), draw_photo()):
        thumbnail = cv2.resize(np.asarray(image.convert("L")), (64, 64), interpolation=cv2.INTER_AREA)
        assert are_near_duplicates(convert_thumbnail(thumbnail), compute_jpeg_descriptor(image))
        assert not are_near_duplicates(convert_thumbnail(thumbnail), compute_jpeg_descriptor(draw_texture(1)))


@pytest.mark.filterwarnings("error")
def test_any_size_and_content_is_described_and_compared_symmetrically():
    rng, descriptors = np.random.default_rng(0), []
    for _ in range(60):
        height, width = rng.choice([1, 2, 5, 9, 40, 300, DECODE_SIZE], 2)
        pixels = np.full((height, width, 3), rng.choice([0, 128, 255]), np.uint8)
        top, left, size = rng.integers(height), rng.integers(width), rng.choice([0, 1, 6, 500])
        patch = pixels[top : top + size, left : left + size]
        patch[:] = rng.integers(256, size=patch.shape if rng.random() < 0.5 else 3)
        descriptors.append(compute_descriptor(pixels))
    assert {(descriptor.shape, descriptor.dtype.name) for descriptor in descriptors} == {((DESCRIPTOR_SIZE,), "uint8")}
    for first, second in rng.choice(descriptors, (200, 2)):
        assert are_near_duplicates(first, second) == are_near_duplicates(second, first)
