"""Converting a raster image of a sketch to strokes: binarization, then skeleton tracing.

Binarization works on a contrast map: uint8 [H, W], how much darker each pixel is than the paper around it. That
removes tint and uneven lighting. Ruled lines, a scanner's borders and paper grain are removed from the map afterwards.
"""

import math

import cv2
import numpy as np

from ..images.pixels import resize_image
from ..metrics import find_true_runs

# Binarization.
_MIN_CONTRAST = 16  # gray levels
_POLARITY_PERCENTILES = (0.05, 50, 99.95)  # the darkest ink, the paper and the lightest ink
_MIN_LIGHT_PAPER_LEVEL = 128  # only darker paper can have light ink
_BACKGROUND_KERNELS_PER_PAGE = 12  # dark areas wider than one kernel are background
_OTSU_THRESHOLD_FACTOR = 0.75
_STRONG_CONTRAST_FRACTION = 0.6  # of the page's maximum
_MIN_STRONG_COMPONENT_AREA = 3  # pixels
_FAINT_COMPONENT_AREA_DIVISOR = 20  # a faint component needs an area of the page's longer side divided by this

# Photo detection.
_MIN_PHOTO_SIZE = 96  # pixels. A smaller image cannot be classified, and counts as a sketch
_BACKGROUND_THUMBNAIL_SIZE = 32
_BACKGROUND_BLUR_SIGMA = 2  # pixels of the thumbnail
_MAX_FLAT_DEVIATION = 6  # gray levels
_MAX_TEXTURED_FRACTION = 0.27
_HISTOGRAM_BIN_WIDTH = 8  # gray levels
_DOMINANT_BIN_COUNT = 4
_MIN_DOMINANT_FRACTION = 0.9

# A scanner's borders.
_BORDER_BAND_FRACTION = 0.05  # of the page, in which a border lies
_BORDER_CONTRAST_DIVISOR = 8  # a border has at least the page's maximum contrast divided by this
_MIN_WEDGE_COVERAGE = 0.5  # of the outermost row
_MIN_BORDER_LINE_COVERAGE = 0.92  # of a row
_MIN_BORDER_COMPONENT_FRACTION = 0.9  # of a connected component's pixels
_BORDER_PADDING = 2  # pixels

# Ruled lines.
_RULE_SLANT_DEGREES = range(-6, 7)
_RULE_KERNELS_PER_PAGE = 10  # a line must be straight for the length of one kernel
_MIN_RULE_CONTRAST = _MIN_CONTRAST / 2
_MIN_RULE_WIDTH_FRACTION = 0.75  # of the page
_RULE_CONTRAST_PERCENTILE = 30
_RULE_PADDING = 2  # pixels
_MIN_RULE_COUNT = 6
_MIN_RULED_HEIGHT_FRACTION = 0.6  # of the page
_PROBE_COLUMN_FRACTIONS = np.linspace(0.15, 0.85, 7)
_RULE_SPACING_TOLERANCE, _RULE_SPACING_RELATIVE_TOLERANCE = 1.5, 0.06  # pixels, plus a fraction of the spacing
_INK_ON_RULE_FACTOR, _INK_ON_RULE_OFFSET = 1.25, 8  # ink on a rule exceeds its contrast by this factor and offset

# Row and column offsets, with the 4-connected neighbors first so that a path takes no diagonal shortcut.
_NEIGHBOR_OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))


class NotASketchError(ValueError):
    """An image is a photo."""


def binarize_page(pixels: np.ndarray) -> np.ndarray:
    """Separate the ink of a scanned, photographed or digital page from its paper.

    Args:
        pixels: uint8 RGB [H, W, 3], with dark ink on light paper or light ink on dark.

    Returns:
        bool [H, W], true for ink.

    Raises:
        NotASketchError: The image is a photo.
    """
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    darkest, paper, lightest = np.percentile(gray[::2, ::2], _POLARITY_PERCENTILES)
    if lightest - paper > paper - darkest and paper < _MIN_LIGHT_PAPER_LEVEL:
        gray = 255 - gray
    kernel_size = max(gray.shape) // _BACKGROUND_KERNELS_PER_PAGE | 1
    contrast = cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((kernel_size, kernel_size), np.uint8))
    if _is_photo(gray, background=gray + contrast):
        raise NotASketchError("the image is a photo, not a sketch")
    contrast = _remove_scanner_borders(_remove_ruled_lines(contrast))
    otsu_threshold = cv2.threshold(contrast, 0, 255, cv2.THRESH_OTSU)[0]
    ink = contrast > max(_OTSU_THRESHOLD_FACTOR * otsu_threshold, _MIN_CONTRAST)

    # Paper grain passes a low threshold as small, faint components, which no real stroke is.
    component_count, labels, stats, _ = cv2.connectedComponentsWithStats(ink.astype(np.uint8))
    strong_labels = labels[contrast > _STRONG_CONTRAST_FRACTION * contrast.max()]
    is_strong = np.bincount(strong_labels, minlength=component_count) > 0
    areas = stats[:, cv2.CC_STAT_AREA]
    is_large = areas > max(gray.shape) / _FAINT_COMPONENT_AREA_DIVISOR
    is_stroke = (is_strong & (areas >= _MIN_STRONG_COMPONENT_AREA)) | is_large
    return ink & is_stroke[labels]


def trace_strokes(ink: np.ndarray) -> list[np.ndarray]:
    """Vectorize the center lines of a binary image.

    Args:
        ink: bool [H, W], true for ink.

    Returns:
        One [n, 2] array of x and y per stroke, with a point at the center of each skeleton pixel.
    """
    from skimage.morphology import skeletonize

    # Pixels are flat indices into the skeleton, which is padded by 1 so that each has eight neighbors.
    padded_width = ink.shape[1] + 2
    offsets = [row * padded_width + column for row, column in _NEIGHBOR_OFFSETS]
    pixels = np.flatnonzero(np.pad(skeletonize(ink), 1)).tolist()
    skeleton, unvisited = set(pixels), set(pixels)

    def follow_path(pixel: int) -> list[int]:
        path = [pixel]
        while True:
            next_pixel = next((pixel + offset for offset in offsets if pixel + offset in unvisited), None)
            if next_pixel is None:
                break
            unvisited.remove(next_pixel)
            path.append(next_pixel)
            pixel = next_pixel
        # Connect the path to the stroke that it runs into, or to its own start.
        neighbors = [pixel + offset for offset in offsets if pixel + offset in skeleton]
        junctions = [neighbor for neighbor in neighbors if neighbor not in path[-3:]]
        return path + junctions[:1]

    endpoints = [pixel for pixel in pixels if sum(pixel + offset in skeleton for offset in offsets) <= 1]
    strokes = []
    for start in endpoints + pixels:
        if start in unvisited:
            unvisited.remove(start)
            # A start that is not an endpoint has a path in each direction.
            path = np.array(follow_path(start)[::-1] + follow_path(start)[1:])
            strokes.append(np.column_stack([path % padded_width, path // padded_width]) - 0.5)
    return strokes


def _is_photo(gray: np.ndarray, background: np.ndarray) -> bool:
    """Return whether the background is textured and has many tones. A sketch's is smooth, or has a few flat colors."""
    thumbnail = resize_image(background, _BACKGROUND_THUMBNAIL_SIZE, _BACKGROUND_THUMBNAIL_SIZE).astype(np.float32)
    deviation = np.abs(thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), _BACKGROUND_BLUR_SIGMA))
    textured_fraction = (deviation > _MAX_FLAT_DEVIATION).mean()
    histogram = np.bincount(gray.ravel() // _HISTOGRAM_BIN_WIDTH)
    dominant_fraction = np.sort(histogram)[-_DOMINANT_BIN_COUNT:].sum() / gray.size
    return bool(
        min(gray.shape) >= _MIN_PHOTO_SIZE
        and textured_fraction > _MAX_TEXTURED_FRACTION
        and dominant_fraction < _MIN_DOMINANT_FRACTION
    )


def _remove_scanner_borders(contrast: np.ndarray) -> np.ndarray:
    """Clear dark areas that touch an edge of the page, and straight lines that run along the whole of one."""
    cleared = contrast.copy()
    is_dark = contrast > max(_MIN_CONTRAST, contrast.max() // _BORDER_CONTRAST_DIVISOR)
    for quarter_turns in range(4):  # each edge is rotated to the top, in views that share memory
        rotated_dark = np.rot90(is_dark, quarter_turns)
        band_height = math.ceil(_BORDER_BAND_FRACTION * len(rotated_dark))
        dark_band = rotated_dark[:band_height]
        cleared_band = np.rot90(cleared, quarter_turns)[: band_height + _BORDER_PADDING]
        border_heights = np.zeros(dark_band.shape[1], int)
        if dark_band[0].mean() > _MIN_WEDGE_COVERAGE:  # a skewed page leaves a wedge
            border_heights = np.logical_and.accumulate(dark_band).sum(0)
        line_rows = np.flatnonzero(dark_band.mean(1) > _MIN_BORDER_LINE_COVERAGE)
        if len(line_rows):
            border_heights = np.maximum(border_heights, line_rows[-1] + 1)
        rows = np.arange(len(cleared_band))[:, None]
        cleared_band[(rows < border_heights + _BORDER_PADDING) & (border_heights > 0)] = 0
    if np.array_equal(cleared, contrast) or cleared.max() <= _MIN_CONTRAST:
        return contrast

    # A sketch that was cropped to its ink also touches the edges, but its strokes continue into the page.
    component_count, labels = cv2.connectedComponents(is_dark.view(np.uint8))
    cleared_areas = np.bincount(labels[cleared == 0], minlength=component_count)
    is_border = cleared_areas > _MIN_BORDER_COMPONENT_FRACTION * np.bincount(labels.ravel())
    is_border[0] = False  # the background
    border_mask = cv2.dilate(is_border[labels].view(np.uint8), None, iterations=_BORDER_PADDING)
    return np.where(border_mask, np.uint8(0), contrast)


def _remove_ruled_lines(contrast: np.ndarray) -> np.ndarray:
    """If the page is ruled, remove its long lines in both directions, which includes a margin or a grid."""
    if not (_has_horizontal_rules(contrast) or _has_horizontal_rules(contrast.T)):
        return contrast
    transposed = np.ascontiguousarray(contrast.T)
    return np.minimum(_remove_horizontal_rules(contrast), _remove_horizontal_rules(transposed).T)


def _remove_horizontal_rules(contrast: np.ndarray) -> np.ndarray:
    """Clear horizontal rules, except for ink on them that is darker or taller than they are."""
    rule_contrast = _detect_horizontal_rules(contrast)
    if not rule_contrast.any():
        return contrast
    rule_contrast = cv2.dilate(rule_contrast, None, iterations=_RULE_PADDING)
    is_rule = (rule_contrast > 0) & (contrast > rule_contrast / 2)
    mean_thickness = is_rule.sum() / max((is_rule[1:] & ~is_rule[:-1]).sum(), 1)
    kernel_height = (round(mean_thickness) + _RULE_PADDING) | 1
    tall_ink = cv2.morphologyEx(contrast, cv2.MORPH_OPEN, np.ones((kernel_height, 1), np.uint8))
    is_darker = contrast > _INK_ON_RULE_FACTOR * rule_contrast + _INK_ON_RULE_OFFSET
    return np.where((rule_contrast == 0) | is_darker, contrast, tall_ink)


def _has_horizontal_rules(contrast: np.ndarray) -> bool:
    """Return whether long lines cross most of the page with a more regular spacing than freehand lines have."""
    columns = (_PROBE_COLUMN_FRACTIONS * contrast.shape[1]).astype(int)
    if min(len(find_true_runs(contrast[:, column] > _MIN_RULE_CONTRAST)) for column in columns) < _MIN_RULE_COUNT:
        return False  # a cheap test that most pages fail
    rule_contrast = _detect_horizontal_rules(np.ascontiguousarray(contrast))
    min_height = _MIN_RULED_HEIGHT_FRACTION * len(contrast)
    ruled_column_count = 0
    for column in columns:
        spacings = np.diff(find_true_runs(rule_contrast[:, column] > 0).mean(1))
        if len(spacings) + 1 < _MIN_RULE_COUNT or spacings.sum() <= min_height:
            continue
        median = np.median(spacings)
        is_regular = np.abs(spacings - median) <= _RULE_SPACING_TOLERANCE + _RULE_SPACING_RELATIVE_TOLERANCE * median
        if spacings[is_regular].sum() > min_height and is_regular.sum() + 1 >= _MIN_RULE_COUNT:
            ruled_column_count += 1
    return ruled_column_count > len(columns) / 2


def _detect_horizontal_rules(contrast: np.ndarray) -> np.ndarray:
    """Return the contrast of straight, nearly horizontal lines that span the page, and 0 elsewhere."""
    page_height, page_width = contrast.shape
    kernel_length = page_width // _RULE_KERNELS_PER_PAGE | 1
    thickened = cv2.dilate(contrast, np.ones((3, 1), np.uint8))
    line_contrast = np.zeros_like(contrast)
    for degrees in _RULE_SLANT_DEGREES:
        rise = round(kernel_length / 2 * math.tan(math.radians(degrees)))
        kernel = np.zeros((2 * abs(rise) + 1, kernel_length), np.uint8)
        kernel_rows = abs(rise) + np.rint(np.linspace(-rise, rise, kernel_length)).astype(int)
        kernel[kernel_rows, np.arange(kernel_length)] = 1
        line_contrast = np.maximum(line_contrast, cv2.morphologyEx(thickened, cv2.MORPH_OPEN, kernel))

    threshold = float(np.median(line_contrast)) + _MIN_RULE_CONTRAST
    _, labels, stats, _ = cv2.connectedComponentsWithStats((line_contrast > threshold).view(np.uint8))
    rule_contrast = np.zeros_like(contrast)
    for label, (left, top, width, height, _) in enumerate(stats.tolist()[1:], 1):
        # A slanted rule that cuts across a corner of the page is short.
        crosses_corner = (top == 0 or top + height == page_height) and (left == 0 or left + width == page_width)
        if width > _MIN_RULE_WIDTH_FRACTION * page_width or crosses_corner:
            window = np.s_[top : top + height, left : left + width]
            mask = labels[window] == label
            # A stroke that runs along a rule is straight too, so the rule's contrast is that of its fainter columns.
            column_contrasts = (line_contrast[window] * mask).max(0)
            rule_contrast[window][mask] = np.percentile(column_contrasts, _RULE_CONTRAST_PERCENTILE)
    return rule_contrast
