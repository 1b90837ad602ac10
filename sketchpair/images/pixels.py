"""Resizing, testing and encoding images as arrays [H, W] or [H, W, C]."""

import cv2
import numpy as np

_MAX_BLANK_RANGE = 6  # 8-bit levels, in each channel
_BLANK_SAMPLE_STRIDE = 16


def fit_size(width: int, height: int, max_size: int) -> tuple[int, int]:
    """Return the width and height scaled down, never up, so that neither is over `max_size` or under 1."""
    scale = min(1.0, max_size / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_image(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Downscale by area averaging, or upscale bicubically. If the size is unchanged, return `pixels` without a copy."""
    if pixels.shape[:2] == (height, width):
        return pixels
    is_downscaling = width * height < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC)


def is_blank(pixels: np.ndarray) -> bool:
    """Return whether uint8 `pixels` all have nearly the same color."""
    subsample = pixels[::_BLANK_SAMPLE_STRIDE, ::_BLANK_SAMPLE_STRIDE]  # rejects most photos cheaply
    return all(np.ptp(channel) <= _MAX_BLANK_RANGE for image in (subsample, pixels) for channel in cv2.split(image))


def encode_image(pixels: np.ndarray, suffix: str, quality: int = 92) -> bytes:
    """Encode an image as a file without metadata.

    Args:
        pixels: uint8 grayscale [H, W] or RGB [H, W, 3].
        suffix: ".png" or ".jpg".
        quality: The JPEG quality, from 0 to 100.
    """
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()
