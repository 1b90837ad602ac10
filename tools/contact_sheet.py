"""Render a run as numbered contact sheets, with a CSV in which to grade each item. benchmarks/grades.py has the grades.

pairs   one pair of each photo's main object, at a random rank and of any quality
best    the pair of that object that has the highest quality
traced  that object's photo beside its traced sketch
scenes  each photo beside its first scene, if `export --scenes --traced fill` keeps one
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from sketchpair import Run
from sketchpair.export.rendering import ExportStyle, PhotoView, draw_scene
from sketchpair.export.selection import PairSelection
from sketchpair.images.pixels import encode_image, resize_image

COLUMN_COUNT, ROW_COUNT = 6, 4
DECODE_SIZE = 768
TILE_SIZE = 240
CAPTION_HEIGHT = 16
COLUMN_GAP = 4
BACKGROUND_LEVEL = 235
INK_COLOR = (224, 0, 77)
CROP_MARGIN = 0.3  # of the box's longer side
TILE_SIZE_PER_LINE_WIDTH = 130


def create_tile(image, caption=""):
    """Return an RGB image at the size of a tile, with `caption` below it."""
    height, width = image.shape[:2]
    zoom = TILE_SIZE / max(width, height)
    thumbnail = resize_image(image.astype(np.uint8), max(1, round(zoom * width)), max(1, round(zoom * height)))
    tile = np.full((TILE_SIZE + CAPTION_HEIGHT, TILE_SIZE + COLUMN_GAP, 3), BACKGROUND_LEVEL, np.uint8)
    tile[: thumbnail.shape[0], : thumbnail.shape[1]] = thumbnail
    return cv2.putText(tile, caption, (2, TILE_SIZE + 12), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0))


def overlay_ink(pixels, ink):
    """Return a faded photo under uint8 `ink`."""
    opacity = ink[..., None] / 255
    return (0.72 * pixels + 70) * (1 - opacity) + opacity * INK_COLOR


def write_sheets(tiles, output_directory):
    """Write `tiles` in reading order, as 0.png, 1.png and so on."""
    output_directory.mkdir(parents=True, exist_ok=True)
    tiles = tiles + [np.full_like(tiles[0], BACKGROUND_LEVEL)] * (-len(tiles) % COLUMN_COUNT)
    strips = [np.hstack(tiles[start : start + COLUMN_COUNT]) for start in range(0, len(tiles), COLUMN_COUNT)]
    for index, start in enumerate(range(0, len(strips), ROW_COUNT)):
        (output_directory / f"{index}.png").write_bytes(
            encode_image(np.vstack(strips[start : start + ROW_COUNT]), ".png")
        )


def render_tiles(run, rows, mode, index):
    """Return the tiles of one photo with the sketches of `rows`. A single object is cropped, with some context."""
    view = PhotoView.from_photo(run.read_pixels(rows[0], DECODE_SIZE), rows[0])
    window = np.s_[:, :]
    if mode != "scenes":
        box = view.transform_points(rows[0].box)
        (x0, y0), (x1, y1) = np.maximum(box + CROP_MARGIN * np.ptp(box, axis=0).max() * np.array([[-1], [1]]), 0)
        window = np.s_[int(y0) : int(y1) + 1, int(x0) : int(x1) + 1]
    pixels = view.pixels[window]
    ink = draw_scene(rows, view, ExportStyle(line_width=max(pixels.shape) / TILE_SIZE_PER_LINE_WIDTH))[window]
    caption = f"{index} {', '.join(dict.fromkeys(row.name or 'object' for row in rows))}"
    if mode in ("pairs", "best"):
        return [create_tile(overlay_ink(pixels, ink), caption)]
    return [create_tile(pixels, caption), create_tile(np.dstack([~ink] * 3))]


def iterate_items(run, mode, rng):
    """Yield the rows to draw for each photo, and their quality."""
    if mode == "scenes":
        for objects, scenes in PairSelection(run, traced="fill", scenes=True).iterate_photos_with_scenes():
            keys = {(row["object"], row["rank"]) for row in scenes[0].rows}
            yield [row for item in objects for row in item.rows if (row.object, row.rank) in keys], scenes[0].quality
        return
    for main_object, *_ in PairSelection(run, include_unsure=True).iterate_photos():
        row = max(main_object.rows, key=lambda row: row.quality or 0)
        if mode == "pairs":
            row = main_object.rows[rng.integers(len(main_object.rows))]
        yield [replace(row, placed_strokes=row.traced_strokes) if mode == "traced" else row], row.quality


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("mode", nargs="?", choices=["pairs", "best", "traced", "scenes"], default="pairs")
    parser.add_argument("--count", type=int, default=240, help="the maximum number of photos")
    arguments = parser.parse_args()

    run, rng = Run.open(arguments.run_directory), np.random.default_rng(0)
    items = list(iterate_items(run, arguments.mode, rng))
    tiles, records = [], []
    for index, position in enumerate(rng.permutation(len(items))[: arguments.count]):
        rows, quality = items[position]
        tiles += render_tiles(run, rows, arguments.mode, index)
        records.append((index, rows[0].photo, rows[0].confident is not False, quality and round(quality, 3), ""))
    write_sheets(tiles, arguments.output_directory)
    with (arguments.output_directory / "grades.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("index", "photo", "confident", "quality", "grade"), *records])


if __name__ == "__main__":
    main()
