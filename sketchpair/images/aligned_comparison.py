"""Deciding whether two aligned crops show the same content.

Crops are float32 luma [H, W] of one size, from 0 to 255.
"""

import cv2
import numpy as np

from .pixels import resize_image
from .registration import extract_detail

# Thresholds for objects on plain backdrops.
MAX_NOISE = 8  # gray levels. Crops that differ by no more match even if they have no detail
MIN_OBJECT_CORRELATION = 0.8  # different products of one kind reach 0.7, through their outlines
MIN_OUTLIER_RESIDUAL = 50  # gray levels
MAX_OUTLIER_FRACTION = 0.004  # of an object's pixels
MAX_CHROMA_NOISE = 4  # root mean square
MIN_CHROMA_CORRELATION = 0.9

# Thresholds for scenes.
MIN_FRAME_CORRELATION = 0.25  # before motion compensation
MIN_SCENE_CORRELATION = 0.6
MIN_COMPENSATED_CORRELATION = 0.77
MIN_MOVED_CORRELATION = 0.6  # within the changed region, after motion compensation
MAX_CHANGED_FRACTION = 0.02  # of the area that has detail
MAX_UNEXPLAINED_FRACTION = 0.23  # of the changed region, after motion compensation
MIN_BACKGROUND_CORRELATION = 0.8  # below this the whole scene differs a little, as in a cross-fade
MIN_FADED_DETAIL_AREA = 0.7  # with less, what differs is a subject on a smooth backdrop
MIN_CHANGED_RESIDUAL = 12  # gray levels
MAX_CHANGED_CORRELATION = 0.5

_MARGIN_FRACTION = 0.14  # of the width or height
_MARGIN_WEIGHT = 0.25  # timestamps and watermarks lie in the margin, so changes there count less
_MIN_DETAIL_ENERGY = 0.15
_ENERGY_OFFSET = 0.1  # makes two flat regions correlate
_MIN_SIZE = 32  # pixels
_DETAIL_SIGMA = 0.6  # pixels
_AVERAGING_SIGMA = 2  # pixels


def match_objects(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two objects on plain backdrops agree everywhere."""
    first, second = _prepare_crop(first), _prepare_crop(second)
    if np.abs(first - second).max() <= MAX_NOISE:
        return True
    if _correlate(extract_detail(first, _DETAIL_SIGMA), extract_detail(second, _DETAIL_SIGMA)) < MIN_OBJECT_CORRELATION:
        return False
    residual = _compute_residual(first, second, np.ones(first.shape, bool))
    return bool((residual > MIN_OUTLIER_RESIDUAL).mean() < MAX_OUTLIER_FRACTION)


def match_colors(first_chroma: np.ndarray, second_chroma: np.ndarray) -> bool:
    """Return whether two crops' zero-centered chroma [H, W, 2] has the same hues, or either is grayscale."""
    signals = (first_chroma, second_chroma, first_chroma - second_chroma)
    if any(np.square(signal).mean() < MAX_CHROMA_NOISE**2 for signal in signals):
        return True
    return _correlate(first_chroma, second_chroma) > MIN_CHROMA_CORRELATION


def match_scenes(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two scenes share their detail, and motion explains any region in which they differ.

    Different subjects on one background share most detail too, but motion does not explain their difference.
    """
    first, second = _prepare_crop(first), _prepare_crop(second)
    first_detail, second_detail = extract_detail(first, _DETAIL_SIGMA), extract_detail(second, _DETAIL_SIGMA)
    correlation = _correlate(first_detail, second_detail)
    if correlation < MIN_FRAME_CORRELATION:
        return False
    change = _find_change(first, second, first_detail, second_detail)
    has_detail = _find_detail(first_detail) | _find_detail(second_detail)
    is_unchanged = change.sum() <= MAX_CHANGED_FRACTION * has_detail.sum()
    if correlation > MIN_SCENE_CORRELATION and is_unchanged:
        return True
    second = _compensate_motion(first, second)
    second_detail = extract_detail(second, _DETAIL_SIGMA)
    background_correlation = _correlate(first_detail[change == 0], second_detail[change == 0])
    if correlation > MIN_SCENE_CORRELATION and background_correlation < MIN_BACKGROUND_CORRELATION:
        return all(_find_detail(detail).mean() > MIN_FADED_DETAIL_AREA for detail in (first_detail, second_detail))
    if _correlate(first_detail, second_detail) < MIN_COMPENSATED_CORRELATION:
        return False
    if is_unchanged:
        return True
    unexplained_change = _find_change(first, second, first_detail, second_detail)
    return (
        bool(unexplained_change.sum() < MAX_UNEXPLAINED_FRACTION * change.sum())
        and _correlate(first_detail[change > 0], second_detail[change > 0]) > MIN_MOVED_CORRELATION
    )


def _prepare_crop(crop: np.ndarray) -> np.ndarray:
    """Enlarge a crop that is too small to filter, and trim the remains of its border."""
    return resize_image(crop, max(_MIN_SIZE, crop.shape[1]), max(_MIN_SIZE, crop.shape[0]))[2:-2, 2:-2]


def _find_detail(detail: np.ndarray) -> np.ndarray:
    """Return the mask of the regions that are not flat."""
    return _average_locally(detail**2) > _MIN_DETAIL_ENERGY


def _find_change(
    first: np.ndarray, second: np.ndarray, first_detail: np.ndarray, second_detail: np.ndarray
) -> np.ndarray:
    """Return weights [H, W] that are positive where both tone and detail differ. Light or noise changes only one."""
    energy = _average_locally(first_detail**2 + second_detail**2)
    covariance = _average_locally(first_detail * second_detail)
    is_matched = 2 * covariance + _ENERGY_OFFSET > MAX_CHANGED_CORRELATION * (energy + _ENERGY_OFFSET)
    residual = _average_locally(_compute_residual(first, second, is_matched))
    is_changed = (residual > MIN_CHANGED_RESIDUAL) & ~is_matched
    weights = np.full(first.shape, _MARGIN_WEIGHT)
    top, left = (round(_MARGIN_FRACTION * size) for size in first.shape)
    weights[top:-top, left:-left] = 1
    return weights * cv2.morphologyEx(is_changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))


def _compute_residual(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the absolute difference once brightness and contrast are equal within `mask`."""
    first_mean, first_deviation = _compute_mean_and_deviation(first, mask)
    second_mean, second_deviation = _compute_mean_and_deviation(second, mask)
    gain = (second_deviation + 1) / (first_deviation + 1)
    # Either crop may have clipped highlights, and then only the other predicts it.
    return np.minimum(
        np.abs(((first - first_mean) * gain + second_mean).clip(0, 255) - second),
        np.abs(((second - second_mean) / gain + first_mean).clip(0, 255) - first),
    )


def _compute_mean_and_deviation(crop: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    mean, deviation = cv2.meanStdDev(crop, mask=mask.view(np.uint8))
    return mean.item(), deviation.item()


def _compensate_motion(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `second`, warped onto `first` by dense optical flow."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    flow = estimator.calc(cv2.convertScaleAbs(first), cv2.convertScaleAbs(second), None)
    positions = flow + np.dstack(np.indices(first.shape, np.float32)[::-1])
    return cv2.remap(second, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _average_locally(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), _AVERAGING_SIGMA)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    return float((first * second).sum() / np.sqrt(np.square(first).sum() * np.square(second).sum() + 1e-6))
