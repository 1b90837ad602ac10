"""One sketch of a cat, written in every format that has a reader."""

import csv
import gzip
import json
import struct
from functools import partial

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from sketchpair import Sketch, render
from support.synthetic import SKETCHES

CAT = SKETCHES[0].with_points(SKETCHES[0].points.round())
SVG_TEMPLATE = '<svg xmlns="http://www.w3.org/2000/svg" width="300" height="300">{}</svg>'

_CAT_LISTS = [[list(map(int, coordinates)) for coordinates in stroke] for stroke in CAT.as_lists()]
_CAT_RECORD = {"word": "cat", "key_id": "7", "recognized": True, "drawing": _CAT_LISTS}

_point_strategy = st.tuples(st.integers(0, 255), st.integers(0, 255))
_stroke_strategy = st.lists(_point_strategy, min_size=1, max_size=6)
sketch_strategy = st.lists(_stroke_strategy, min_size=1, max_size=4).map(Sketch.from_strokes)


def _write_raw_ndjson(path):
    dense_cat = CAT.subdivide_segments(1.5)
    strokes = dense_cat.with_points(dense_cat.points * 2.7 + 90).as_lists()
    path.write_text(json.dumps({"drawing": [[xs, ys, list(range(len(xs)))] for xs, ys in strokes]}))


def _write_binary(path):
    strokes = b"".join(struct.pack("<H", len(xs)) + bytes(xs) + bytes(ys) for xs, ys in _CAT_LISTS)
    path.write_bytes(struct.pack("<Q2s?IH", 7, b"GB", True, 0, len(_CAT_LISTS)) + strokes)


def _write_sketch_rnn(path):
    is_pen_lifted = np.isin(np.arange(1, len(CAT.points) + 1), CAT.stroke_ends)
    sequences = np.empty(1, object)
    sequences[0] = np.column_stack([np.diff(CAT.points, axis=0, prepend=0), is_pen_lifted]).astype(np.int16)
    np.savez(path, train=sequences)


def _write_kaggle_csv(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([_CAT_RECORD, (_CAT_RECORD | {"drawing": json.dumps(_CAT_LISTS)}).values()])


def _write_svg(path):
    """The points are transposed, and the group's transform transposes them back."""
    point_lists = (" ".join(f"{y},{x}" for x, y in zip(*stroke)) for stroke in _CAT_LISTS)
    polylines = "".join(f'<polyline points="{points}"/>' for points in point_lists)
    group = f'<g transform="matrix(0 1 1 0 5 5)" stroke="black" fill="none">{polylines}</g>'
    path.write_text(SVG_TEMPLATE.format(f'<rect width="300" height="300" fill="white"/>{group}'))


def _write_scan(path):
    """The paper is tinted, unevenly lit and grainy."""
    grain = np.random.default_rng(0).normal(0, 4, (500, 500, 3))
    paper = np.linspace(170, 235, 500)[:, None] * (1, 0.96, 0.85) + grain
    Image.fromarray((paper * (1 - render(CAT, 500, 3)[..., None] / 400)).astype(np.uint8)).save(path)


def _write_transparent_png(path, ink_value):
    Image.fromarray(np.dstack([np.full((300, 300, 3), ink_value, np.uint8), render(CAT, 300)])).save(path)


_NON_IMAGE_WRITERS = {
    "cat.ndjson": lambda path: path.write_text("\ufeff" + json.dumps(_CAT_RECORD) + "\r\n\r\n"),
    "cat.ndjson.gz": lambda path: path.write_bytes(gzip.compress(json.dumps(_CAT_RECORD).encode())),
    "full_raw_cat.ndjson": _write_raw_ndjson,
    "full_binary_cat.bin": _write_binary,
    "cat.full.npz": _write_sketch_rnn,
    "cat.npy": lambda path: np.save(path, render(CAT, 28, 1).reshape(1, 784)),
    "doodles.csv": _write_kaggle_csv,
    "cat/a.svg": _write_svg,
}
_WRITERS = _NON_IMAGE_WRITERS | {
    "cat/scan.JPG": _write_scan,
    "cat/black.png": partial(_write_transparent_png, ink_value=0),
    "cat/white.png": partial(_write_transparent_png, ink_value=255),
    "cat/inverted.png": lambda path: Image.fromarray(render(CAT, 300)).save(path),
}
NON_IMAGE_FILENAMES = list(_NON_IMAGE_WRITERS)
CAT_FILENAMES = list(_WRITERS)


def write_cat_file(directory, filename):
    """Write `CAT` to one of `CAT_FILENAMES` in `directory`, and return the path."""
    path = directory / filename
    path.parent.mkdir(exist_ok=True)
    _WRITERS[filename](path)
    return path
