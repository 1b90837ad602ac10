"""Render a run's pairs as at the top of the README: a row per photo, with its human sketches and then its trace."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from sketchpair import Run
from sketchpair.export.rendering import ExportStyle, PhotoView, draw_scene
from sketchpair.export.selection import PairSelection
from sketchpair.images.pixels import encode_image, fit_size, resize_image

DECODE_SIZE = 512
TILE_WIDTH, TILE_HEIGHT = 240, 180
TILE_GAP = 8
PHOTO_SIZE_PER_LINE_WIDTH = 110
INK_COLOR, HUMAN_COLOR, TRACED_COLOR = (224, 0, 77), (0, 0, 0), (30, 100, 200)
HUMAN_SKETCH_COUNT = 3


def create_tile(image):
    """Return an RGB image scaled to fit a tile, and centered on white."""
    height, width = image.shape[:2]
    max_size = int(min(TILE_WIDTH, TILE_HEIGHT * (max(width, height) / height)))
    thumbnail = resize_image(image.astype(np.uint8), *fit_size(width, height, max_size))
    tile = np.full((TILE_HEIGHT + TILE_GAP, TILE_WIDTH + TILE_GAP, 3), 255, np.uint8)
    top, left = np.subtract(tile.shape[:2], thumbnail.shape[:2]) // 2
    tile[top : top + thumbnail.shape[0], left : left + thumbnail.shape[1]] = thumbnail
    return tile


def render_photo_row(run, objects):
    """Return one photo, the photo under its best sketches, the sketches from the best down, and the trace."""
    first_row = objects[0].rows[0]
    view = PhotoView.from_photo(run.read_pixels(first_row, DECODE_SIZE), first_row)
    style = ExportStyle(line_width=max(view.size) / PHOTO_SIZE_PER_LINE_WIDTH)
    ranked = [sorted(object_rows.rows, key=lambda row: -row.quality) for object_rows in objects]
    scenes = [[rows[index % len(rows)] for rows in ranked] for index in range(HUMAN_SKETCH_COUNT)]
    scenes.append([replace(row, placed_strokes=row.traced_strokes) for row in scenes[0]])
    inks = [draw_scene(rows, view, style)[..., None] / 255 for rows in scenes]
    overlay = (view.pixels / 2 + 127) * (1 - inks[0]) + inks[0] * INK_COLOR
    colors = [HUMAN_COLOR] * HUMAN_SKETCH_COUNT + [TRACED_COLOR]
    sketch_images = [255 * (1 - ink) + ink * color for ink, color in zip(inks, colors)]
    return np.hstack([create_tile(image) for image in (view.pixels, overlay, *sketch_images)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("output_path", type=Path, help="a PNG file")
    arguments = parser.parse_args()

    run = Run.open(arguments.run_directory)
    photo_rows = [render_photo_row(run, objects) for objects in PairSelection(run).iterate_photos()]
    arguments.output_path.write_bytes(encode_image(np.vstack(photo_rows), ".png"))


if __name__ == "__main__":
    main()
