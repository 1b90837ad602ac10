"""Naming the colors of a photo, of an object and of a background. A color that is not clear gets no name."""

import cv2
import numpy as np

COLOR_NAMES = ("black", "white", "gray", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink")
_UNNAMED = len(COLOR_NAMES)
_MIN_PIXEL_COUNT = 30
# Fractions of an object's pixels.
_MIN_DOMINANT_FRACTION = 0.52
_MIN_TWO_COLOR_FRACTION = 0.65  # both colors together
_MIN_SECOND_COLOR_FRACTION = 0.25
# If more of the background has the object's color, that may be a color cast or an error of the mask.
_MAX_BACKGROUND_FRACTION = 0.5
# In 8-bit levels.
_MAX_MONOCHROME_CHROMA = 6
_MAX_PLAIN_DEVIATION = 14
_MIN_WHITE_BACKGROUND_LEVEL = 235
_MIN_PLAIN_FRACTION = 0.9  # of a background's pixels, within _MAX_PLAIN_DEVIATION of its median
_MIN_BACKGROUND_COLOR_FRACTION = 0.7  # of the pixels of a background that is not uniform


def classify_colors(pixels: np.ndarray) -> np.ndarray:
    """Return the index in COLOR_NAMES [H, W] of each of uint8 RGB `pixels` [H, W, 3].

    A pixel between two names, such as beige or teal, gets `len(COLOR_NAMES)`.
    """
    hue, saturation, value = cv2.split(cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2HSV))

    def has_hue(start_degrees: int, stop_degrees: int) -> np.ndarray:
        return (hue - start_degrees) % 360 < (stop_degrees - start_degrees) % 360

    conditions = {  # the first that holds applies
        "black": (value < 0.25) & (saturation * value < 0.08),
        "white": (value > 0.75) & (saturation < 0.13),
        "gray": (value > 0.33) & (value < 0.62) & (saturation < 0.1),
        "red": has_hue(345, 10) & (saturation > 0.6) & (value > 0.3),
        "orange": has_hue(14, 38) & (saturation > 0.7) & (value > 0.75),
        "yellow": has_hue(43, 64) & (saturation > 0.5) & (value > 0.62),
        "brown": has_hue(10, 40) & (saturation > 0.3) & (value < 0.68),
        "green": has_hue(72, 160) & (saturation > 0.28),
        "blue": has_hue(195, 245) & (saturation > 0.45) & (value > 0.3),
        "purple": has_hue(262, 300) & (saturation > 0.3),
        "pink": has_hue(312, 355) & (saturation > 0.22) & (value > 0.65),
    }
    return np.select(list(conditions.values()), [COLOR_NAMES.index(name) for name in conditions], _UNNAMED)


def describe_object_color(color_indices: np.ndarray, mask: np.ndarray) -> str | None:
    """Return the color of an object, such as `red` or `black and white`, or None if it is not clear.

    Args:
        color_indices: [H, W], from `classify_colors`.
        mask: bool [H, W], the object.
    """
    interior = cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    if interior.sum() < _MIN_PIXEL_COUNT:
        return None
    fractions = _compute_color_fractions(color_indices[interior])
    first, second = np.argsort(-fractions, kind="stable")[:2]
    if fractions[second] >= _MIN_SECOND_COLOR_FRACTION:
        indices, min_fraction = sorted([first, second]), _MIN_TWO_COLOR_FRACTION
    else:
        indices, min_fraction = [first], _MIN_DOMINANT_FRACTION
    names = [COLOR_NAMES[index] for index in indices]
    is_shading = len(names) == 2 and "gray" in names
    is_in_background = _compute_color_fractions(color_indices[~mask])[indices].max() > _MAX_BACKGROUND_FRACTION
    if fractions[indices].sum() < min_fraction or is_shading or is_in_background:
        return None
    return " and ".join(names)


def describe_background(pixels: np.ndarray) -> str | None:
    """Return a phrase for a background, such as `plain white`, `plain` or `mostly green`, or None if it is varied.

    Args:
        pixels: uint8 RGB [N, 3], the background's pixels.
    """
    if len(pixels) < _MIN_PIXEL_COUNT:
        return None
    median = np.median(pixels, axis=0)
    if (np.abs(pixels - median).max(1) <= _MAX_PLAIN_DEVIATION).mean() < _MIN_PLAIN_FRACTION:
        fractions = _compute_color_fractions(classify_colors(pixels[None])[0])
        is_dominant = fractions.max() >= _MIN_BACKGROUND_COLOR_FRACTION
        return f"mostly {COLOR_NAMES[fractions.argmax()]}" if is_dominant else None
    index = classify_colors(median[None, None])[0, 0]
    if index == _UNNAMED or (COLOR_NAMES[index] == "white" and median.min() < _MIN_WHITE_BACKGROUND_LEVEL):
        return "plain"
    return f"plain {COLOR_NAMES[index]}"


def is_monochrome(pixels: np.ndarray) -> bool:
    """Return whether uint8 RGB `pixels` [H, W, 3] are all gray."""
    return bool(np.ptp(pixels, axis=2).max() <= _MAX_MONOCHROME_CHROMA)


def _compute_color_fractions(color_indices: np.ndarray) -> np.ndarray:
    """Return the fraction of `color_indices` [N] that each of COLOR_NAMES has."""
    return np.bincount(color_indices, minlength=_UNNAMED + 1)[:_UNNAMED] / max(len(color_indices), 1)
