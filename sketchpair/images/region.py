"""The pixels that an object covers in a photo: its mask, box, contours and edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..geometry import Box, rasterize_polygons
from .decode import Photo
from .pixels import resize_image

# Increment this when a change here changes a region's mask, window, contours or edges.
REGION_VERSION = 1

_CONTEXT_MARGIN = 0.08  # on each side of the box, as a fraction of its longer side
_POLYGON_TOLERANCE = 1.0  # pixels
_EDGE_MARGIN = 0.035  # how far outside the mask edges are kept, as a fraction of the box's longer side
_EDGE_WEIGHT_GAIN = 3  # saturates the blurred mask, so that edges on its boundary keep their full strength
_EDGE_PEAK_PERCENTILE = 99  # the strength that becomes 255
_MIN_EDGE_PEAK = 32  # limits how much a map without edges is amplified
_EDGE_GAMMA = 0.7  # boosts faint edges, since people draw them as firmly as strong ones


@dataclass(frozen=True)
class Region:
    """An object's extent, in the coordinates of the decoded `Photo.pixels`.

    Attributes:
        mask: bool [H, W], over the whole photo.
        box: Integer x0, y0, x1, y1 [4].
    """

    mask: np.ndarray
    box: np.ndarray

    @classmethod
    def from_size(cls, width: int, height: int) -> Region:
        """Return the region that covers a whole photo of this size."""
        return cls(np.ones((height, width), bool), np.array([0, 0, width, height]))

    @classmethod
    def from_box(cls, box: Box, photo: Photo) -> Region:
        """Return the region of every decoded pixel that `box`, in pixels of the upright original, touches."""
        top_left, bottom_right = np.reshape(box, (2, 2)) / photo.scale
        height, width = photo.pixels.shape[:2]
        pixel_box = np.concatenate([np.floor(top_left), np.minimum(np.ceil(bottom_right), (width, height))]).astype(int)
        x0, y0, x1, y1 = pixel_box
        mask = np.zeros((height, width), bool)
        mask[y0:y1, x0:x1] = True
        return cls(mask, pixel_box)

    def clip_to_polygons(self, polygons: Sequence[np.ndarray]) -> Region:
        """Intersect the mask with the union of `polygons`, each x and y [N, 2] in decoded pixels.

        Returns:
            A region with the same box, or this region if the intersection is empty.
        """
        mask = rasterize_polygons(polygons, self.mask.shape) & self.mask
        return Region(mask, self.box) if mask.any() else self

    @property
    def cropped_mask(self) -> np.ndarray:
        """The mask, cropped to the box."""
        x0, y0, x1, y1 = self.box.tolist()
        return self.mask[y0:y1, x0:x1]

    @property
    def context_window(self) -> tuple[slice, slice]:
        """The rows and columns of the box with a margin, which is the crop that the networks get."""
        x0, y0, x1, y1 = self.box.tolist()
        margin = round(_CONTEXT_MARGIN * max(x1 - x0, y1 - y0)) + 1
        return slice(max(y0 - margin, 0), y1 + margin), slice(max(x0 - margin, 0), x1 + margin)

    @cached_property
    def contours(self) -> list[np.ndarray]:
        """For each connected component, the float32 x and y [N, 2] of the pixel centers on its outer boundary."""
        contours = cv2.findContours(self.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        return [contour[:, 0].astype(np.float32) + 0.5 for contour in contours]

    @property
    def polygons(self) -> list[np.ndarray]:
        """The contours, simplified to within a pixel."""
        return [cv2.approxPolyDP(contour, _POLYGON_TOLERANCE, closed=True)[:, 0] for contour in self.contours]

    def extract_edges(self, edges: np.ndarray) -> np.ndarray:
        """Keep the edges that belong to the object, and normalize their strength.

        Args:
            edges: A uint8 edge map of `context_window`, at any size, with white edges on black.

        Returns:
            A uint8 edge map with the size of the box, and the same polarity.
        """
        rows, columns = self.context_window
        mask = self.mask[rows, columns].astype(np.float32)
        x0, y0, x1, y1 = self.box.tolist()
        kernel_size = 2 * max(1, round(_EDGE_MARGIN * max(x1 - x0, y1 - y0))) + 1
        weights = np.minimum(_EDGE_WEIGHT_GAIN * cv2.blur(mask, (kernel_size, kernel_size)), 1)
        window_edges = resize_image(edges, mask.shape[1], mask.shape[0]) * weights
        box_edges = window_edges[y0 - rows.start : y1 - rows.start, x0 - columns.start : x1 - columns.start]
        peak = max(float(np.percentile(box_edges[::2, ::2], _EDGE_PEAK_PERCENTILE)), _MIN_EDGE_PEAK)
        return cv2.convertScaleAbs((box_edges / peak) ** _EDGE_GAMMA, alpha=255)
