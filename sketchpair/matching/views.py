"""The orientations in which to try sketches on an object, and the object's features in each.

The object is turned the opposite way instead of the sketches, because there is one object and there are many sketches.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry import compute_mask_box
from ..metrics import l2_normalize
from ..models.descriptors import GRID_SIZE, GridDescriptor
from ..sketches.sketch import MARGIN_FRACTION
from .config import RankingConfig
from .records import Orientation

_VIEW_SIZE = 96  # the longer side of an object's images, in pixels, before they are turned


@dataclass(frozen=True)
class ObjectImages:
    """An object, cropped to its box.

    Attributes:
        mask: uint8 [H, W], 255 on the object.
        edge_map: uint8 [H, W], with edges 255 on 0.
        descriptor: The grid descriptor of the square around the box, or None.
    """

    mask: np.ndarray
    edge_map: np.ndarray
    descriptor: GridDescriptor | None


def list_rotations(mask: np.ndarray, config: RankingConfig, *, quarter_turns_only: bool) -> list[int]:
    """Return the clockwise rotations of sketches to try, in degrees. The first is 0.

    People draw a long thing upright or level. So for an elongated `mask`, bool [H, W], the others are those that lay
    a vertical or a horizontal sketch along its axis, in either direction.
    """
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    spread, skew = moments["mu20"] + moments["mu02"], complex(moments["mu20"] - moments["mu02"], 2 * moments["mu11"])
    if spread + abs(skew) <= config.min_rotated_elongation**2 * (spread - abs(skew)):
        return [0]
    tilt = 0 if quarter_turns_only else round(math.degrees(np.angle(skew)) / 2)
    rotations = sorted((tilt + quarter_turn) % 360 for quarter_turn in (0, 90, 180, 270))
    return [0, *(degrees for degrees in rotations if Orientation(degrees).angle >= config.min_rotation_degrees)]


def undo_orientation(images: ObjectImages, orientation: Orientation) -> ObjectImages:
    """Return the object as a sketch would show it that fits the object once it has `orientation`."""
    mask, edge_map, descriptor = images.mask, images.edge_map, images.descriptor
    if orientation.is_mirrored:
        mask, edge_map = mask[:, ::-1], edge_map[:, ::-1]
        descriptor = descriptor and GridDescriptor(descriptor.grid[:, ::-1], descriptor.global_embedding)
    if not orientation.degrees:
        return ObjectImages(mask, edge_map, descriptor)

    height, width = mask.shape
    size = np.maximum(np.rint(np.array([width, height]) * _VIEW_SIZE / max(width, height)), 1).astype(int)
    stacked = cv2.resize(np.dstack([mask, edge_map]), size.tolist(), interpolation=cv2.INTER_AREA)
    canvas_size = math.ceil(np.hypot(*size))
    matrix = cv2.getRotationMatrix2D(((size - 1) / 2).tolist(), orientation.degrees, 1)  # counterclockwise
    matrix[:, 2] += (canvas_size - size) / 2
    rotated = cv2.warpAffine(stacked, matrix, (canvas_size, canvas_size))
    box = compute_mask_box(rotated[..., 0] >= rotated[..., 0].max() / 2)
    x0, y0, x1, y1 = box.astype(int).tolist()
    if descriptor is not None:
        offset = ((box[:2] + box[2:]) / 2 - canvas_size / 2) / _VIEW_SIZE
        descriptor = _rotate_descriptor(descriptor, matrix[:, :2], offset, max(x1 - x0, y1 - y0) / _VIEW_SIZE)
    return ObjectImages(rotated[y0:y1, x0:x1, 0], rotated[y0:y1, x0:x1, 1], descriptor)


def _rotate_descriptor(
    descriptor: GridDescriptor, rotation: np.ndarray, offset: np.ndarray, scale: float
) -> GridDescriptor:
    """Resample a grid over the square around the rotated object. The cells move, and their channels are unchanged.

    Args:
        descriptor: The grid to resample.
        rotation: [2, 2], which maps a point of the object to the rotated object.
        offset: [2], the center of the rotated object's box, in units of the original box's longer side.
        scale: The longer side of the rotated box, in those units.
    """
    centers = np.arange(GRID_SIZE) - (GRID_SIZE - 1) / 2
    cells = np.stack(np.meshgrid(centers, centers), -1).reshape(-1, 2)
    sources = (cells * scale + offset * GRID_SIZE * (1 - 2 * MARGIN_FRACTION)) @ rotation
    weights = np.maximum(1 - np.abs(sources[:, None] - cells), 0).prod(2).astype(np.float32)  # bilinear
    grid = l2_normalize((weights @ descriptor.grid.reshape(len(cells), -1)).ravel())
    return GridDescriptor(grid.reshape(descriptor.grid.shape), descriptor.global_embedding)
