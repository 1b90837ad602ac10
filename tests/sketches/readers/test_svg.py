"""Only what a viewer of an SVG file sees becomes a stroke."""

import numpy as np
import pytest
from support.sketch_files import SVG_TEMPLATE
from support.synthetic import compute_chamfer_distance

from sketchpair import Sketch, read_sketches

CIRCLE = '<circle cx="50" cy="50" r="20" fill="none" stroke="black"/>'


def format_line(attributes=""):
    return f'<path d="M2 8L98 90" fill="none" stroke="black" {attributes}/>'


INVISIBLE_ELEMENTS = {
    "zero width": format_line('stroke-width="0"'),
    "opacity": format_line('opacity="0"'),
    "stroke opacity": format_line('style="stroke-opacity:0"'),
    "group opacity": f'<g opacity="0.0">{format_line('opacity="1"')}</g>',
    "display": f'<g style="display:none">{format_line()}</g>',
    "style sheet": f"<style>g > path {{ visibility: hidden }}</style><g>{format_line()}</g>",
    "transparent": '<path d="M2 8L98 90" stroke="transparent"/>',
    "white": '<path d="M2 2L98 10" stroke="white"/>',
    "off the page": '<path d="M120 0L300 90" stroke="black"/>',
    "erased": '<path d="M5 5H90" stroke="black"/><path d="M0 5H99" stroke="#fff" stroke-width="6"/>',
    "clipped": '<clipPath id="c"><rect x="90" width="5" height="5"/></clipPath>' + format_line('clip-path="url(#c)"'),
    **{tag: f'<{tag} id="a">{format_line()}</{tag}>' for tag in ("defs", "mask", "marker", "symbol", "pattern")},
}


def read_circle_svg(directory, extra_elements="", page_attributes='viewBox="0 0 100 100"'):
    """Write a file with a circle and `extra_elements`, and return its sketch."""
    path = directory / "a.svg"
    path.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" {page_attributes}>{CIRCLE}{extra_elements}</svg>')
    return next(read_sketches(path))


@pytest.mark.parametrize("element", INVISIBLE_ELEMENTS.values(), ids=list(INVISIBLE_ELEMENTS))
def test_invisible_element_adds_no_stroke(tmp_path, element):
    assert read_circle_svg(tmp_path, element).as_lists() == read_circle_svg(tmp_path).as_lists()


@pytest.mark.parametrize(
    "page_attributes", ["", 'width="100" height="100"', 'width="20cm" height="9cm" viewBox="-50 -9 200 120"']
)
@pytest.mark.parametrize("style", ['opacity="0.2"', 'stroke-width="0.05"', 'stroke-dasharray="1.5 1.5"'])
def test_faint_thin_and_dashed_lines_are_strokes_on_any_page(tmp_path, page_attributes, style):
    sketch = read_circle_svg(tmp_path, format_line(style), page_attributes)
    assert compute_chamfer_distance(sketch, read_circle_svg(tmp_path, format_line())) < 1.5


def test_line_is_clipped_to_the_page(tmp_path):
    overflowing, expected = (read_circle_svg(tmp_path, f'<path d="M70 50H{x}" stroke="black"/>') for x in (900, 100))
    assert compute_chamfer_distance(overflowing, expected) < 1


def test_curves_follow_their_transform(tmp_path):
    circle = '<circle cx="60" cy="60" r="50" stroke="red" transform="scale(2 1)"/>'
    (tmp_path / "a.svg").write_text(SVG_TEMPLATE.format(circle))
    [sketch] = read_sketches(tmp_path)
    angles = np.linspace(0, 2 * np.pi, 99)
    ellipse = Sketch.from_strokes([np.column_stack([2 * np.cos(angles), np.sin(angles)])])
    assert compute_chamfer_distance(sketch, ellipse) < 1
