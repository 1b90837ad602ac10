"""Only what a person drew on a page becomes a stroke."""

from functools import partial

import cv2
import numpy as np
import pytest
from PIL import Image
from support.synthetic import SKETCHES, compute_chamfer_distance, save_image

from sketchpair import Sketch, read_sketches, render
from sketchpair.sketches.raster import rasterize_sketch

CAT, HOUSE = SKETCHES[0], SKETCHES[72]


def add_ruled_lines(page, color=(140, 175, 225), rise=0, with_grid=False, with_margin=False):
    lines = np.full_like(page, 255)
    for offset in range(20, 640, 36):
        cv2.line(lines, (0, offset), (640, offset + rise), color, 1, cv2.LINE_AA)
        if with_grid:
            cv2.line(lines, (offset, 0), (offset, 640), color, 1, cv2.LINE_AA)
    if with_margin:
        cv2.line(lines, (50, 0), (50, 640), (230, 90, 90), 2)
    return np.minimum(page, lines)


# Each function takes and returns a uint8 RGB page of 640 x 640.
PAPER_ARTIFACTS = {
    "ruled": add_ruled_lines,
    "margin": partial(add_ruled_lines, with_margin=True),
    "grid": partial(add_ruled_lines, with_grid=True, with_margin=True),
    "skewed rules": partial(add_ruled_lines, rise=25),
    "dark rules": partial(add_ruled_lines, color=(0, 0, 0)),
    "vertical rules": lambda page: add_ruled_lines(page.transpose(1, 0, 2).copy()).transpose(1, 0, 2),
    "border": lambda page: cv2.polylines(page, [np.array([(0, 636), (636, 636), (636, 0)])], False, (25, 25, 25), 10),
    "wedge": lambda page: cv2.fillPoly(page, [np.array([(0, 0), (18, 0), (0, 640)])], (30, 30, 30)),
    "inset border": lambda page: cv2.line(page, (0, 14), (640, 14), (90, 90, 90), 3),
}


def trace_page(pixels, path, **save_options):
    [sketch] = read_sketches(save_image(Image.fromarray(pixels), path, **save_options))
    return sketch


@pytest.mark.parametrize("add_artifact", PAPER_ARTIFACTS.values(), ids=list(PAPER_ARTIFACTS))
@pytest.mark.parametrize("sketch", [CAT, HOUSE], ids=["cat", "house"])
def test_paper_artifacts_are_not_traced(tmp_path, add_artifact, sketch):
    page = np.dstack([~np.pad(render(sketch, 500, 4), 70)] * 3)
    assert compute_chamfer_distance(trace_page(add_artifact(page), tmp_path / "a.jpg", quality=90), sketch) < 2


def test_freehand_ladder_is_not_removed_as_ruled_lines(tmp_path):
    rng = np.random.default_rng(0)
    rungs = [[(x, y + rng.normal(0, 4)) for x in (0, 100, 200)] for y in range(0, 201, 25)]
    ladder = Sketch.from_strokes([*rungs, [(0, 0), (0, 200)], [(200, 0), (200, 200)]])
    assert compute_chamfer_distance(trace_page(~render(ladder, 500), tmp_path / "a.png"), ladder) < 1.5


def test_strokes_along_the_edges_of_a_tight_crop_are_not_removed_as_borders(tmp_path):
    house = Sketch.from_strokes([[(1, 120), (1, 299), (299, 299), (299, 120), (150, 1), (1, 120), (299, 120)]])
    traced = trace_page(~rasterize_sketch(house, 300, 300, 3), tmp_path / "a.png")
    assert compute_chamfer_distance(traced, house) < 1.5
