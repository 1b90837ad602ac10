"""Golden outputs of the computations whose results are cached under a version number.

If one of these tests fails because an output was changed on purpose, increment the version, so that users' caches are
rebuilt, and update the expected values.
"""

import hashlib

import numpy as np
import pytest
from support.sketch_files import CAT_FILENAMES, write_cat_file

from sketchpair import Sketch, read_sketches, render
from sketchpair.sketches.raster import RASTER_VERSION, center_image, compute_silhouette, emphasize_outline
from sketchpair.sketches.readers import READER_VERSION
from sketchpair.sketches.readers.parquet import write_gallery_file
from sketchpair.sketches.synthetic import SYNTHETIC_VERSION, generate_synthetic_sketches
from sketchpair.sketches.tracing import binarize_page

# An outline with a small gap, a diagonal line and a dot.
SKETCH = Sketch.from_strokes(
    [[(52, 0), (100, 10), (90, 70), (0, 60), (5, 3), (47, 0)], [(20, 20), (70, 50)], [(60, 25)]]
)

# The id, and then the values of `summarize_sketch`.
EXPECTED_READER_OUTPUTS = {
    "cat.ndjson": ["7", 12, 68, 132.99, 116.29],
    "cat.ndjson.gz": ["7", 12, 68, 132.99, 116.29],
    "full_raw_cat.ndjson": ["full_raw_cat.ndjson:1", 12, 63, 132.27, 117.19],
    "full_binary_cat.bin": ["7", 12, 68, 132.99, 116.29],
    "cat.full.npz": ["cat.full.npz:1", 12, 68, 132.99, 116.29],
    "cat.npy": ["cat.npy:1", 14, 89, 135.44, 101.64],
    "doodles.csv": ["7", 12, 68, 132.99, 116.29],
    "cat/a.svg": ["cat/a.svg", 12, 66, 132.97, 116.62],
    "cat/black.png": ["cat/black.png", 16, 99, 130.13, 114.22],
    "cat/white.png": ["cat/white.png", 16, 99, 130.13, 114.22],
    "cat/inverted.png": ["cat/inverted.png", 16, 99, 130.13, 114.22],
}


def summarize_sketch(sketch):
    """Return the numbers of strokes and points, and the mean x and y."""
    return [len(sketch.stroke_ends), len(sketch.points), *sketch.points.mean(0).tolist()]


def summarize_image(image):
    """Return the area that the ink covers, and the x and y of its center of mass."""
    rows, columns = np.indices(image.shape)
    return [image.sum() / 255, np.average(columns, weights=image), np.average(rows, weights=image)]


def test_rasterizer_output_matches_its_version():
    images = [render(SKETCH, size, line_width) for size, line_width in [(32, 1), (64, 1.5), (256, 1), (256, 3)]]
    images += [compute_silhouette(images[1], 5), emphasize_outline(images[1], 0.5), center_image(images[3][:128], 64)]
    expected = [
        [127.11, 15.172, 15.326],
        [341.537, 30.771, 31.185],
        [1243.361, 124.917, 127.245],
        [2743.486, 124.558, 126.763],
        [2033.0, 31.152, 30.832],
        [499.494, 31.406, 31.006],
        [65.624, 30.03, 34.575],
    ]
    actual = np.array([summarize_image(image) for image in images])
    assert RASTER_VERSION == 1, "Update the expected values for the new version"
    assert actual == pytest.approx(np.array(expected), rel=1e-3), "The output changed: increment RASTER_VERSION"


def test_geometry_output_matches_the_raster_version():
    transformed = SKETCH.turned(30).mirrored().stretch_to_box([0, 0, 200, 100]).subdivide_segments(7).centred(64, 0.1)
    actual = [RASTER_VERSION, *summarize_sketch(transformed)]
    assert actual == pytest.approx([1, 3, 80, 32.3123, 31.5492], abs=1e-3), (
        "The output changed: increment RASTER_VERSION"
    )


@pytest.mark.parametrize("filename", [name for name in CAT_FILENAMES if not name.endswith(".JPG")])  # JPEG is inexact
def test_reader_output_matches_its_version(tmp_path, filename):
    write_cat_file(tmp_path, filename)
    [sketch] = read_sketches(tmp_path)
    actual = [READER_VERSION, sketch.id, *summarize_sketch(sketch)]
    expected = [1, *EXPECTED_READER_OUTPUTS[filename]]
    assert actual == pytest.approx(expected, abs=0.02), "The output changed: increment READER_VERSION"


def test_binarization_of_ruled_paper_matches_the_reader_version():
    page = ~np.pad(render(SKETCH, 200, 3), 28)
    page[10::24] = np.minimum(page[10::24], 180)  # ruled lines
    page[:, :5] = 30  # a scanner's border
    actual = [READER_VERSION, *summarize_image(255 * binarize_page(np.dstack([page] * 3)))]
    expected = [1, 2327.0, 124.7, 126.84]
    assert actual == pytest.approx(expected, rel=1e-3), "The output changed: increment READER_VERSION"


def test_parquet_reader_output_matches_its_version(tmp_path):
    write_gallery_file([Sketch(SKETCH.points, SKETCH.stroke_ends, "id", "cat", "practice")], tmp_path / "a.parquet")
    [sketch] = read_sketches(tmp_path)
    digest = hashlib.sha256(sketch.points.tobytes() + sketch.stroke_ends.tobytes()).hexdigest()[:12]
    actual = (READER_VERSION, sketch.id, sketch.category, sketch.source, digest)
    assert actual == (1, "id", "cat", "practice", "00aaf14ef7a4"), "The output changed: increment READER_VERSION"


def test_synthetic_sketches_match_their_version():
    expected = {
        "practice/cat/0": [12, 68, 133.02, 116.3],
        "practice/coffee cup/0": [3, 62, 138.17, 82.95],
        "practice/clock/0": [15, 53, 110.95, 126.4],
        "practice/house/0": [3, 28, 135.3, 135.22],
        "practice/fish/0": [3, 39, 109.26, 45.89],
    }
    actual = {sketch.id: summarize_sketch(sketch) for sketch in generate_synthetic_sketches(per_category=1)}
    assert SYNTHETIC_VERSION == 1, "Update the expected values for the new version"
    assert actual == {sketch_id: pytest.approx(values, abs=0.02) for sketch_id, values in expected.items()}, (
        "The output changed: increment SYNTHETIC_VERSION"
    )
