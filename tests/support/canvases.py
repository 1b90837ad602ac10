"""Object canvases with drawn edge maps, for the tests of outlines and tracing."""

import cv2
import numpy as np

from sketchpair.matching.outline import ObjectCanvas

CANVAS_SIZE = 200
CENTER = (100, 100)


def draw_disk(radius, center=CENTER):
    """Return a bool mask of the canvas's size."""
    return cv2.circle(np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8), center, radius, 1, cv2.FILLED) > 0


def create_canvas(mask, edge_mask=None, lines=(), spots=()):
    """Return a canvas with edges on the boundary of `edge_mask`, which defaults to `mask`, and on each of `lines`.

    Its photo is white, with a small black disk at each x and y of `spots`.
    """
    edge_mask = mask if edge_mask is None else edge_mask
    contours = cv2.findContours(edge_mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    edges = cv2.drawContours(np.zeros(mask.shape, np.float32), contours, -1, 1, 2)
    for start, end in lines:
        cv2.line(edges, start, end, 1, 2)
    brightness = np.ones(mask.shape, np.float32)
    for center in spots:
        cv2.circle(brightness, center, 4, 0, cv2.FILLED)
    return ObjectCanvas(cv2.GaussianBlur(edges, (0, 0), 1), mask, brightness, np.zeros(2), np.ones(2))


def compute_radii(points):
    """Return the distance of each of `points` [N, 2] from CENTER."""
    return np.hypot(*(points - CENTER).T)
