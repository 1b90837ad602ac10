"""What a stick figure should look like on a person: a head on the head, and lines along the body and the limbs.

A stick figure encloses almost nothing, so a fit to the mask itself would choose the figures with the largest heads.
"""

import cv2
import numpy as np

from ..detection.objects import PhotoObject
from ..images.decode import Photo
from .config import FittingConfig

_FIGURE_SIZE = 96  # the longer side of a figure's image, in pixels
_LINE_WIDTH = 3  # pixels
_SMOOTHING_SIGMA = 1.5  # pixels. Every bump of a mask would otherwise get a branch of the skeleton
_TORSO_WIDTH_PERCENTILE = 70  # of the widths of a person's rows, of which the head has the narrowest
_HEAD_DEPTH_RATIO = 1.35  # the head's center is at most this many of its radii below the top of the mask
_HEAD_RADIUS_RANGE = (0.06, 0.2)  # of the figure's longer side
_LEG_FRACTION = 0.4  # of a whole figure's height


def estimate_hidden_height(photo: Photo, photo_object: PhotoObject, config: FittingConfig) -> float:
    """Return how far a person extends below the frame, as a multiple of the box's height."""
    x0, y0, x1, y1 = photo_object.box
    if y1 < (1 - config.frame_tolerance) * photo.height:
        return 0.0
    torso_width = np.percentile(photo_object.region.cropped_mask.mean(1), _TORSO_WIDTH_PERCENTILE) * (x1 - x0)
    relative_height = config.person_height_per_width * torso_width / max(y1 - y0, 1)
    return float(np.clip(relative_height, 1, 1 / config.min_visible_fraction)) - 1


def draw_stick_figure(mask: np.ndarray) -> np.ndarray:
    """Reduce a person's bool `mask`, cropped to its box, to a filled head and a skeleton.

    Returns:
        uint8 with the same proportions, 255 on the figure.
    """
    from skimage.morphology import skeletonize

    size = np.maximum(np.rint(np.array(mask.shape[::-1]) * _FIGURE_SIZE / max(mask.shape)), 1).astype(int).tolist()
    coverage = cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    coverage = cv2.GaussianBlur(coverage, (0, 0), _SMOOTHING_SIGMA)
    body = coverage >= coverage.max() / 2

    # The head is the largest circle that fits into the top of the mask.
    depths = cv2.distanceTransform(np.pad(body, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    distances_from_top = np.arange(len(body))[:, None] - body.any(1).argmax()
    head_depths = depths * (distances_from_top <= _HEAD_DEPTH_RATIO * depths)
    head_row, head_column = np.unravel_index(head_depths.argmax(), depths.shape)
    radius = float(np.clip(head_depths.max(), *np.multiply(_HEAD_RADIUS_RANGE, _FIGURE_SIZE)))

    # The padding continues a body that the box cuts, whose skeleton would otherwise stop short of the cut.
    skeleton = skeletonize(np.pad(body, ((0, _FIGURE_SIZE // 4), (0, 0)), "edge"))[: len(body)]
    figure = cv2.dilate(255 * skeleton.astype(np.uint8), np.ones((_LINE_WIDTH, _LINE_WIDTH), np.uint8))
    return cv2.circle(figure, (int(head_column), int(head_row)), round(radius), 255, cv2.FILLED)


def extend_stick_figure(figure: np.ndarray, hidden_height: float) -> np.ndarray:
    """Complete the result of `draw_stick_figure` with a standing body, `hidden_height` times as tall, below it."""
    height, width = figure.shape
    extended = np.pad(figure, ((0, round(hidden_height * height)), (0, 0)))
    if len(extended) > height:
        center = round(np.average(np.arange(width), weights=figure[-1] + 1.0))
        hip = center, max(height, round((1 - _LEG_FRACTION) * len(extended)))
        for end in ((center, height), (center - width // 4, len(extended)), (center + width // 4, len(extended))):
            cv2.line(extended, hip, end, 255, _LINE_WIDTH - 1)
    return extended


def outline_stick_figure(figure: np.ndarray) -> np.ndarray:
    """Return a figure as a line drawing, with ink 255 on 0: its head becomes a ring."""
    return figure - cv2.erode(figure, np.ones((2 * _LINE_WIDTH - 1,) * 2, np.uint8))
