"""Synthetic photos and sketches. A photo's category is encoded in the color of its subject."""

import json

import cv2
import numpy as np
from PIL import Image

from sketchpair.sketches.raster import rasterize_sketch
from sketchpair.sketches.synthetic import generate_synthetic_sketches

# `fox` is a name of the open vocabulary, and not a category.
COLORS = {
    "cat": (220, 40, 40),
    "fish": (40, 40, 220),
    "house": (40, 220, 40),
    "fox": (220, 220, 40),
    "nothing": (90, 90, 90),
}
SKETCHES = generate_synthetic_sketches(24)


def draw_boxes(objects, size=(400, 300)):
    """Return a white photo with a filled rectangle for each `(category, box)` of `objects`, the last in front."""
    width, height = size
    pixels = np.full((height, width, 3), 255, np.uint8)
    for category, (x0, y0, x1, y1) in objects:
        pixels[y0:y1, x0:x1] = COLORS[category]
    return Image.fromarray(pixels)


def draw_photo(category="cat", seed=0, size=(160, 120)):
    """Return a white photo with an off-center, asymmetric subject: an ellipse with a tail and a black spot."""
    rng = np.random.default_rng(seed)
    width, height = size
    pixels = np.full((height, width, 3), 255, np.uint8)
    x, y = int(width * rng.uniform(0.35, 0.45)), int(height * rng.uniform(0.35, 0.45))
    cv2.ellipse(pixels, (x, y), (width // 5, height // 5), rng.uniform(0, 90), 0, 360, COLORS[category], -1)
    cv2.line(pixels, (x, y), (x + width // 3, y + height // 5), COLORS[category], height // 8)
    cv2.circle(pixels, (x - width // 12, y), height // 20, (0, 0, 0), -1)
    return Image.fromarray(pixels)


def draw_textured_photo(seed, category="cat", shift=0):
    """Return a photo with a random background, so that no two seeds are near-duplicates. It pans by `shift` pixels."""
    noise = np.random.default_rng(seed).uniform(170, 255, (36, 60))
    background = cv2.resize(noise, (400, 240), interpolation=cv2.INTER_CUBIC).clip(170, 255)
    subject = np.pad(np.asarray(draw_photo(category, seed, (320, 240))), ((0, 0), (0, 80), (0, 0)), constant_values=255)
    return Image.fromarray(np.minimum(subject, background[..., None]).astype(np.uint8)[:, shift : shift + 320])


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_ndjson(sketches, path, with_words=True, with_keys=False):
    """Write `sketches` in the Quick, Draw! format. `with_keys` adds a `key_id` of the form that Google's files have."""
    lines = []
    for index, sketch in enumerate(sketches):
        record = {"drawing": sketch.as_lists()}
        if with_words:
            record["word"] = sketch.category
        if with_keys:
            record["key_id"] = str(4879640000000001 + 8 * index)
        lines.append(json.dumps(record) + "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))
    return path


def compute_chamfer_distance(first, second):
    """Return the larger of the two mean distances between the sketches' lines, in pixels of a 256 px frame."""
    masks = [rasterize_sketch(sketch.centred(256, 0.06), 256, 256, 1) > 60 for sketch in (first, second)]
    distances = [cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) for mask in masks]
    return max(distances[0][masks[1]].mean(), distances[1][masks[0]].mean())
