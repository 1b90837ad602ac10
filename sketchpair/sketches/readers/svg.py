"""SVG files of one sketch each. The visible parts of each shape's outline become strokes.

svgelements provides the geometry. A rendering by resvg determines what remains visible after clip paths, masks,
styles, overpainting and the edge of the page.
"""

import copy
import io
import math
import re
from collections.abc import Iterator
from xml.etree import ElementTree

import cv2
import numpy as np
import resvg_py
import svgelements as svg
from PIL import Image

from ...metrics import find_true_runs
from ..sketch import Sketch
from .sketch_file import SketchFile

MAX_FILE_BYTES = 20_000_000

_NAMESPACE = "http://www.w3.org/2000/svg"
_NON_RENDERED_TAGS = {f"{{{_NAMESPACE}}}{tag}" for tag in ("mask", "marker", "clipPath", "pattern")}
_ZERO_OPACITY_PATTERN = re.compile(r"0*\.?0*%?")
_PIXELS_PER_INCH = 96
_CURVE_PARAMETERS = np.linspace(0, 1, 13)[1:]  # where a curve is sampled, after its start point
_MAX_FILL_LIGHTNESS = 0.9
_PAGE_MARGINS_PER_EXTENT = 20  # for a document with no size

_RENDER_SIZE = 512  # the longer side of the rendering, in whose pixels the following values are
_VISIBILITY_RADIUS = 2
# The length of a hidden line that may appear visible where it crosses another, and of a gap between dashes.
_MAX_ARTIFACT_LENGTH = 12
_BACKGROUND_SAMPLE_STEP = 8
_BACKGROUND_TOLERANCE = 4  # levels of each channel
_MAX_SAMPLES_PER_STROKE = 20_000


def parse_file(file: SketchFile) -> Iterator[Sketch]:
    """Yield the sketch of `file`, and raise ValueError if it is too large, malformed or blank."""
    with file.open_binary() as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES // 1_000_000} MB")
    try:
        root = ElementTree.fromstring(content)
        _normalize_elements(root)
        _set_page_size(root)
        visibility_mask = _render_visibility_mask(root)
        strokes = [part for stroke in _extract_strokes(root) for part in _clip_to_visible(stroke, visibility_mask)]
    except (ElementTree.ParseError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError("the file is truncated, or is not SVG") from error
    yield Sketch.from_strokes(strokes, file.name, file.category).simplified(tolerance=1)


def _normalize_elements(root: ElementTree.Element) -> None:
    """Add missing namespaces. Clear images, which are not strokes and would make the renderer open other files."""
    for element in root.iter():
        if "}" not in element.tag:
            element.tag = f"{{{_NAMESPACE}}}{element.tag}"
        if element.tag.endswith(("}image", "}feImage")):
            element.attrib.clear()


def _set_page_size(root: ElementTree.Element) -> None:
    """Set an explicit view box and a size in pixels, so that both libraries use the same coordinates."""
    lengths = [svg.Length(root.attrib.pop(name, "100%")).value(ppi=_PIXELS_PER_INCH) for name in ("width", "height")]
    if "viewBox" in root.attrib:
        view_box = [float(number) for number in root.attrib["viewBox"].replace(",", " ").split()]
    elif all(isinstance(length, int | float) for length in lengths):
        view_box = [0, 0, *lengths]
    else:  # the page is unbounded, and a viewer can scroll to all of its content
        x0, y0, x1, y1 = Sketch.from_strokes(_extract_strokes(root)).box.tolist()
        margin = max(x1 - x0, y1 - y0) / _PAGE_MARGINS_PER_EXTENT + 1
        view_box = [x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin]
    page_size = view_box[2:]
    if len(page_size) != 2 or not all(0 < length < math.inf for length in page_size):
        raise ValueError(f"the page must have a positive width and height, got {page_size}")
    width, height = (max(1, round(_RENDER_SIZE * length / max(page_size))) for length in page_size)
    root.attrib |= {"viewBox": " ".join(map(str, view_box)), "width": str(width), "height": str(height)}


def _render_visibility_mask(root: ElementTree.Element) -> np.ndarray:
    """Return bool [H, W]: true at and near each rendered pixel that differs from the background."""
    png = resvg_py.svg_to_bytes(ElementTree.tostring(root, "unicode"), skip_system_fonts=True, dpi=_PIXELS_PER_INCH)
    rendering = Image.open(io.BytesIO(png)).convert("RGBA")
    for backdrop_color in ("white", "black"):  # black reveals white ink on a transparent page
        pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", rendering.size, backdrop_color), rendering))
        background = np.median(pixels[::_BACKGROUND_SAMPLE_STEP, ::_BACKGROUND_SAMPLE_STEP], (0, 1))
        is_ink = cv2.inRange(pixels, background - _BACKGROUND_TOLERANCE, background + _BACKGROUND_TOLERANCE) == 0
        if is_ink.any():
            break
    return cv2.dilate(is_ink.view(np.uint8), None, iterations=_VISIBILITY_RADIUS) > 0


def _extract_strokes(root: ElementTree.Element) -> list[np.ndarray]:
    """Return the outlines of all painted shapes, each [n, 2] in page coordinates."""
    root = copy.deepcopy(root)
    for element in root.iter():
        if element.tag in _NON_RENDERED_TAGS:
            element.clear()
    elements = svg.SVG.parse(io.BytesIO(ElementTree.tostring(root))).elements()
    shapes = (element for element in elements if isinstance(element, svg.Shape) and _is_ink(element))
    return [outline for shape in shapes for outline in _sample_outlines(shape)]


def _is_ink(shape: svg.Shape) -> bool:
    """Return whether `shape` is drawn. Without a stroke, a rectangle or a white fill is taken for the background."""
    is_hidden = shape.values.get("visibility") in ("hidden", "collapse")
    if is_hidden or _ZERO_OPACITY_PATTERN.fullmatch(str(shape.values.get("opacity", 1))):
        return False
    if _is_painted(shape.stroke) and shape.stroke_width != 0:
        return True
    has_dark_fill = _is_painted(shape.fill) and shape.fill.lightness < _MAX_FILL_LIGHTNESS
    return has_dark_fill and not isinstance(shape, svg.Rect | svg.SimpleLine)


def _is_painted(color: svg.Color | None) -> bool:
    return color is not None and color.value is not None and color.alpha > 0


def _sample_outlines(shape: svg.Shape) -> Iterator[np.ndarray]:
    """Yield [n, 2] for each subpath of `shape`."""
    # Curves are sampled before the transform, because svgelements distorts arcs under a skew.
    matrix = shape.transform
    linear = np.array([[matrix.a, matrix.b], [matrix.c, matrix.d]], float)
    translation = np.array([matrix.e, matrix.f], float)
    points: list[tuple[float, float]] = []
    for segment in [*shape.segments(transformed=False), svg.Move(None, (0, 0))]:  # the extra move ends the last subpath
        if isinstance(segment, svg.Move):
            if len(points) > 1:
                yield np.array(points, float) @ linear + translation
            points = []
        if isinstance(segment, svg.Move | svg.Linear):
            points.append((segment.end.x, segment.end.y))
        else:
            points.extend((x, y) for x, y in segment.npoint(_CURVE_PARAMETERS))


def _clip_to_visible(stroke: np.ndarray, visibility_mask: np.ndarray) -> list[np.ndarray]:
    """Return the parts of `stroke` that lie on `visibility_mask`, bridging short gaps and dropping short parts."""
    polyline = Sketch.from_strokes([stroke])
    length = float(np.linalg.norm(np.diff(polyline.points, axis=0), axis=1).sum())
    points = polyline.subdivide_segments(max(1, length / _MAX_SAMPLES_PER_STROKE)).points
    page_size = np.array(visibility_mask.shape[::-1])
    is_on_page = ((points > -_VISIBILITY_RADIUS) & (points < page_size + _VISIBILITY_RADIUS)).all(1)
    x, y = np.clip(points, 0, page_size - 1).astype(int).T
    is_visible = is_on_page & visibility_mask[y, x]
    if is_visible.all():
        return [stroke]

    runs = find_true_runs(is_visible)
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    gap_lengths = arc_lengths[runs[1:, 0]] - arc_lengths[runs[:-1, 1] - 1]
    run_groups = np.split(runs, np.flatnonzero(gap_lengths > _MAX_ARTIFACT_LENGTH) + 1)
    spans = [(group[0, 0], group[-1, 1]) for group in run_groups if len(group)]
    return [
        points[start:end] for start, end in spans if arc_lengths[end - 1] - arc_lengths[start] > _MAX_ARTIFACT_LENGTH
    ]
