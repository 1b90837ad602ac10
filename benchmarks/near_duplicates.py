"""Measure the recall and the false positives of near-duplicate detection.

Usage: python benchmarks/near_duplicates.py DATA

The thresholds were chosen on the even photos of `photos/cluttered`, `photos/ordinary` and `subjects`, and on
`shoes/train` and `shoes-v2/train`. This reports on the odd ones, `scenes/val`, `shoes/test` and `shoes-v2/test`.
"""

import io
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageOps

from sketchpair.images.near_duplicates import DECODE_SIZE, compute_descriptor
from sketchpair.runs.duplicate_groups import group_near_duplicates, resolve_splits

type Edit = Callable[[Image.Image], Image.Image]


def reencode_jpeg(image: Image.Image, quality: int = 85) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def crop_window(image: Image.Image, left: float, top: float, size: float) -> Image.Image:
    return image.crop(tuple(np.array([left, top, left + size, top + size]) * np.tile(image.size, 2)))


def crop_square(image: Image.Image) -> Image.Image:
    return ImageOps.fit(image, (256, 256))


def move_center(image: Image.Image) -> Image.Image:
    moved = image.copy()
    moved.paste(crop_window(image, 0.35, 0.35, 0.3), (round(0.39 * image.width), round(0.36 * image.height)))
    return moved


def paste_centered(background: Image.Image, subject: Image.Image, mask: Image.Image | None = None) -> Image.Image:
    result = background.copy()
    result.paste(subject, ((result.width - subject.width) // 2, (result.height - subject.height) // 2), mask)
    return result


def create_resize_edit(width: int, height: int) -> Edit:
    return lambda image: image.resize((width, height))


def crop_margin(image: Image.Image) -> Image.Image:
    """Leave room to pan or rotate without showing the fill color."""
    return crop_window(image, 0.07, 0.07, 0.86)


# Each kind of copy: how the original is prepared, if at all, and how the copy is made from the same source.
EDITS: dict[str, tuple[Edit | None, Edit]] = {
    "JPEG at quality 50": (None, lambda image: reencode_jpeg(image, 50)),
    "A third of the size": (None, lambda image: image.reduce(3)),
    "A quarter brighter": (None, lambda image: ImageEnhance.Brightness(image).enhance(1.25)),
    "Greyscale": (None, lambda image: image.convert("L")),
    "Mirrored": (None, ImageOps.mirror),
    "Rotated by 90 degrees": (None, lambda image: image.rotate(90, expand=True)),
    "Stretched": (None, create_resize_edit(400, 225)),
    "Letterboxed": (create_resize_edit(400, 300), lambda image: ImageOps.pad(image.resize((400, 300)), (416, 416))),
    "Padded on all sides": (None, lambda image: ImageOps.expand(image, 40, (114, 114, 114))),
    "Centre square of 4:3": (create_resize_edit(400, 300), lambda image: crop_square(image.resize((400, 300)))),
    "Centre square of 16:9": (create_resize_edit(480, 270), lambda image: crop_square(image.resize((480, 270)))),
    "Cropped by 10%": (None, lambda image: crop_window(image, 0.05, 0.05, 0.9)),
    "Cropped by 20%": (None, lambda image: crop_window(image, 0.1, 0.1, 0.8)),
    "Panned by 5%": (crop_margin, lambda image: crop_window(image, 0.113, 0.087, 0.86)),
    "Rotated by 2 degrees": (crop_margin, lambda image: crop_margin(image.rotate(2, Image.Resampling.BILINEAR))),
    "Its centre moved": (None, move_center),
}


def load_images(paths: Iterable[Path]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def describe_images(images: Iterable[Image.Image]) -> np.ndarray:
    descriptors = []
    for image in map(reencode_jpeg, images):
        image.thumbnail((DECODE_SIZE, DECODE_SIZE))
        descriptors.append(compute_descriptor(np.asarray(image)))
    return np.stack(descriptors)


def make_names(count: int) -> list[str]:
    """Return filenames in random order, so that they do not indicate which photos are consecutive."""
    return [f"{number}.jpg" for number in np.random.default_rng(0).permutation(count)]


def measure_recall(images: list[Image.Image], prepare: Edit | None, edit: Edit) -> float:
    """Return the fraction of copies in `train` that are excluded for an original in `test`."""
    descriptors = describe_images([*(map(prepare, images) if prepare else images), *map(edit, images)])
    splits = ["test"] * len(images) + ["train"] * len(images)
    return len(resolve_splits(descriptors, make_names(len(splits)), splits, len(images), False).conflicts) / len(images)


def count_merged(images: list[Image.Image]) -> int:
    """Return how many of these different photos are grouped with an earlier one."""
    return len(images) - len(set(group_near_duplicates(describe_images(images), make_names(len(images)))))


def make_distinct_sets(
    data_directory: Path, photos: list[Image.Image], products: list[Image.Image], parity: int = 1
) -> dict[str, list[Image.Image]]:
    white = Image.new("RGB", (1000, 1000), "white")
    sets = {"Everyday photos": photos, "Products on white": products}
    for size in (200, 120):
        sets[f"Products of {size} px on 1000"] = [paste_centered(white, x.resize((size, size))) for x in products[:115]]
    gradient = Image.linear_gradient("L").point(lambda level: 190 + level // 5).resize((640, 480)).convert("RGB")
    sets["Products on a grey gradient"] = [
        ImageChops.multiply(gradient, paste_centered(white.resize(gradient.size), product.resize((200, 200))))
        for product in products[:115]
    ]
    backgrounds = [photo.resize((640, 480)) for photo in photos[::45][:10]]
    for size in ((320, 280), (200, 150), (140, 110)):
        sets[f"Subjects on {size[0] * size[1] / 640 / 480:.0%} of a fixed background"] = [
            paste_centered(backgrounds[index % len(backgrounds)], photo.resize(size))
            for index, photo in enumerate(photos[1::4][:120])
        ]
    masks = sorted(data_directory.glob("subjects/masks/*/*"))[parity::2]
    subjects = load_images(
        next((data_directory / "subjects/photos" / x.parent.name).glob(f"{x.stem}.*")) for x in masks
    )
    sets["Cut-out subjects on a fixed background"] = [
        paste_centered(
            backgrounds[index // 13], subject.resize((400, 300)), Image.open(mask).convert("L").resize((400, 300))
        )
        for index, (subject, mask) in enumerate(zip(subjects, masks))
    ]
    return sets


def main() -> None:
    data_directory = Path(sys.argv[1])
    paths = [
        *sorted(data_directory.glob("photos/cluttered/*/*"))[1::2],
        *sorted(data_directory.glob("photos/ordinary/*/*.jpg"))[1::2],
    ]
    photos = load_images([*paths, *sorted(data_directory.glob("scenes/val/**/*.jpg"))])
    products = load_images(sorted(data_directory.glob("shoes*/test/photos/*")))
    samples = photos[::3], products[::3]
    print(f"Recall for {len(samples[0])} everyday photos and {len(samples[1])} products")
    for name, edits in EDITS.items():
        print(f"  {name}:", *(f"{measure_recall(images, *edits):.3f}" for images in samples), flush=True)
    print("Different photos that are merged")
    for name, images in make_distinct_sets(data_directory, photos, products).items():
        start_time = time.process_time()
        merged_count = count_merged(images)
        milliseconds = 1000 * (time.process_time() - start_time) / len(images)
        print(f"  {name}: {merged_count} of {len(images)}, in {milliseconds:.0f} ms of CPU a photo", flush=True)


if __name__ == "__main__":
    main()
