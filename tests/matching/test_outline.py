import numpy as np
import pytest
from support.canvases import CANVAS_SIZE, compute_radii, create_canvas, draw_disk
from support.fake_gallery import create_box_mask

from sketchpair.images.region import Region
from sketchpair.matching.config import TracingConfig
from sketchpair.matching.outline import create_region, extract_outlines

CONFIG = TracingConfig()
SHAPE = (CANVAS_SIZE, CANVAS_SIZE)


@pytest.mark.parametrize(
    ("edge_radius", "snap", "expected_radius"),
    [
        pytest.param(56, True, 56, id="inwards"),
        pytest.param(64, True, 64, id="outwards"),
        pytest.param(90, True, 60, id="too far"),
        pytest.param(64, False, 60, id="not requested"),
    ],
)
def test_outline_snaps_to_a_nearby_edge(edge_radius, snap, expected_radius):
    [outline] = extract_outlines(create_canvas(draw_disk(60), draw_disk(edge_radius)), CONFIG, snap=snap)
    assert compute_radii(outline) == pytest.approx(expected_radius, abs=2)


def test_thin_part_does_not_collapse_onto_its_only_edge():
    canvas = create_canvas(create_box_mask((20, 96, 180, 104), SHAPE), np.zeros(SHAPE, bool), [((20, 96), (180, 96))])
    [outline] = extract_outlines(canvas, CONFIG, snap=True)
    assert np.ptp(outline[np.abs(outline[:, 0] - 100) < 30, 1]) > 1


@pytest.mark.parametrize(("hole_radius", "has_hole"), [(3, False), (30, True)])
def test_region_keeps_only_a_large_hole(hole_radius, has_hole):
    mask = draw_disk(70) & ~draw_disk(hole_radius)
    canvas, region = create_canvas(mask), Region(mask, np.array([30, 30, 171, 171]))
    sharpened = create_region(extract_outlines(canvas, CONFIG, snap=True), canvas, region).mask
    assert (sharpened[100, 100], sharpened[100, 150]) == (not has_hole, True)


def test_region_stays_inside_its_box():
    canvas, box = create_canvas(draw_disk(60), draw_disk(64)), (40, 40, 161, 161)
    region = create_region(extract_outlines(canvas, CONFIG, snap=True), canvas, Region(canvas.mask, np.array(box)))
    assert region.mask.sum() > canvas.mask.sum()
    assert not (region.mask & ~create_box_mask(box, SHAPE)).any()
