"""The baseline that costs nothing: whole-frame scribbles, made with the settings of controlnet_aux's PiDiNet scribbles.

Usage: python benchmarks/scribbles.py RUN OUTPUT_RUN

It copies a run, with each photo's scribble in place of its traced sketch, so that the product trains on it and exports
it like any other. controlnet_aux detects at 512 px and thickens the lines. This detects at 256 px with half the blur,
and stores their center lines, which are then drawn at the width of every other sketch.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
from scipy.ndimage import maximum_filter

import sketchpair
from sketchpair.images.pixels import resize_image
from sketchpair.models.edges import EdgeDetector, load_edge_detector
from sketchpair.runs.schema import Row, rows_to_table, table_to_rows
from sketchpair.runtime.backend import Backend
from sketchpair.sketches.tracing import trace_strokes

DETECTION_SIZE = 256
BLUR_SIGMA = 1.5
RIDGE_THRESHOLD = 127
MIN_INK_LEVEL = 4


def compute_scribble(run: sketchpair.Run, row: Row, detector: EdgeDetector) -> sketchpair.Sketch | None:
    """Return the scribble of the photo of `row`, in its pixels, or None if it has no strong edge."""
    pixels = resize_image(run.read_pixels(row, 2 * DETECTION_SIZE), DETECTION_SIZE, DETECTION_SIZE)
    edges = cv2.GaussianBlur(detector(pixels[None])[0].astype(np.float32), (0, 0), BLUR_SIGMA)
    directions = [np.ones((1, 3)), np.ones((3, 1)), np.eye(3), np.eye(3)[::-1]]
    is_ridge = np.any([maximum_filter(edges, footprint=direction) == edges for direction in directions], 0)
    ink = cv2.GaussianBlur(255 * (is_ridge & (edges > RIDGE_THRESHOLD)).astype(np.uint8), (0, 0), BLUR_SIGMA)
    scale = np.array([row.width, row.height]) / DETECTION_SIZE
    strokes = [stroke * scale for stroke in trace_strokes(ink > MIN_INK_LEVEL)]
    return sketchpair.Sketch.from_strokes(strokes).simplify_strokes(scale.min() / 2) if strokes else None


def write_scribble_run(run: sketchpair.Run, output_directory: Path) -> sketchpair.Run:
    """Return the copy of `run` in `output_directory`, and write it unless it exists."""
    if not output_directory.exists():
        detector = load_edge_detector("pidinet", Backend(), DETECTION_SIZE)
        temporary_directory = output_directory.with_suffix(".partial")
        shutil.copytree(run.folder, temporary_directory, dirs_exist_ok=True)
        for shard in run.shards:
            rows = table_to_rows(run.read_shard(shard))
            photo_rows = {row.photo: row for row in rows}
            scribbles = {name: compute_scribble(run, row, detector) for name, row in photo_rows.items()}
            table = rows_to_table([replace(row, traced_strokes=scribbles[row.photo]) for row in rows])
            pq.write_table(table, temporary_directory / shard.relative_to(run.folder))
        temporary_directory.rename(output_directory)
    return sketchpair.Run.open(output_directory, run.images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("output_run", type=Path)
    args = parser.parse_args()
    write_scribble_run(sketchpair.Run.open(args.run), args.output_run)


if __name__ == "__main__":
    main()
