"""Convert the photo model's soft masks to regions."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..geometry import compute_iou, compute_mask_box
from ..images.region import Region
from .config import DetectionConfig
from .objects import PhotoObject

_MIN_PIXEL_WEIGHT = 1e-6  # a soft mask may be negative, and every component needs a positive weight


def smooth_mask(soft_mask: np.ndarray, config: DetectionConfig) -> np.ndarray:
    """Return a soft mask [h, w] after a box filter."""
    return cv2.blur(soft_mask, (config.mask_blur_size, config.mask_blur_size))


def extract_region(soft_mask: np.ndarray, width: int, height: int, config: DetectionConfig) -> Region:
    """Threshold a soft mask, and keep its strongest connected component and any of comparable weight.

    Args:
        soft_mask: float32 [h, w].
        width: The width of the image that it spans, in pixels.
        height: The height of that image.
        config: The thresholds.

    Returns:
        A region of that image. It is never empty.
    """
    resized = cv2.resize(smooth_mask(soft_mask, config), (width, height))
    minimum, maximum, _, _ = cv2.minMaxLoc(resized)
    mask = resized >= min(config.mask_threshold, maximum - config.mask_peak_fraction * (maximum - minimum))
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))  # label 0 is the background
    if label_count > 2:
        weights = np.bincount(labels[mask], np.maximum(resized[mask], _MIN_PIXEL_WEIGHT), label_count)
        is_weak = weights[1:] <= config.min_component_weight_ratio * weights.max()
        for weak_label in (np.flatnonzero(is_weak) + 1).tolist():
            mask &= labels != weak_label
    return Region(mask, compute_mask_box(mask).astype(int))


def refine_region(region: Region, soft_mask: np.ndarray, config: DetectionConfig) -> Region:
    """Intersect a region's mask with the photo model's mask of its crop.

    Args:
        region: The region, usually a rectangle.
        soft_mask: float32 [h, w] over `region.context_window`.
        config: The thresholds.

    Returns:
        A region with the same box. It is `region` itself if the intersection spans too little of that box.
    """
    mask = region.mask.copy()
    window_view = mask[region.context_window]
    height, width = window_view.shape
    window_view &= extract_region(soft_mask, width, height, config).mask
    if mask.any() and compute_iou(compute_mask_box(mask), region.box) > config.min_refined_mask_iou:
        return Region(mask, region.box)
    return region


def remove_larger_objects(
    photo_object: PhotoObject, objects: Sequence[PhotoObject], config: DetectionConfig
) -> PhotoObject:
    """Remove from an object's mask the part of a larger object that its crop was mistaken for.

    The crop of a spoon behind a cup mostly shows the cup. Such a part continues beyond the spoon's box, in both masks.
    A pizza on a table is in the table's mask too, but its own ends within its box.

    Args:
        photo_object: An object whose mask came from its `features`.
        objects: All objects of its photo.
        config: The thresholds.

    Returns:
        The object, with the same box and a mask that is not empty.
    """
    region, features = photo_object.region, photo_object.features
    if features is None or photo_object.has_user_outline:
        return photo_object
    x0, y0, x1, y1 = features.window
    outside_mask = np.zeros_like(region.mask)
    outside_mask[y0:y1, x0:x1] = cv2.resize(features.soft_mask, (x1 - x0, y1 - y0)) >= config.mask_threshold
    x0, y0, x1, y1 = region.box.tolist()
    outside_mask[y0:y1, x0:x1] = False
    mask, area = region.mask, np.count_nonzero(region.mask)
    min_overlap, max_overlap = config.removed_overlap_range
    for other in objects:
        other_mask = other.region.mask
        if not other.is_confident or np.count_nonzero(other_mask) <= area:
            continue
        overlap = np.count_nonzero(mask & other_mask)
        continues_outside = np.count_nonzero(outside_mask & other_mask) > config.min_outside_ratio * overlap
        if continues_outside and min_overlap <= overlap / np.count_nonzero(mask) <= max_overlap:
            mask = mask & ~other_mask
    return replace(photo_object, region=Region(mask, region.box))
