"""Aligning two thumbnails. A transform is a 3 x 3 affine matrix between coordinates in which each spans [0, 1]."""

import cv2
import numpy as np

MAX_DISTORTION = 0.2  # a larger refinement can deform one plain shape into another
# The coarse step searches these scales and all shifts by template matching. Sizes and sigmas are in pixels.
_SCALES = (1.0, 0.88, 1.14)
_COARSE_SIZE = 32
_COARSE_DETAIL_SIGMA = 0.8
_MAX_SHIFT = 6
# The fine step maximizes the enhanced correlation coefficient (ECC) over affine transforms.
_FINE_SIZE = 48
_FINE_DETAIL_SIGMA = 1.0
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-3)  # iterations, and tolerance
_LOW_PASS_SIGMA_RATIO = 2.2
_CONTRAST_SIGMA_RATIO = 2.5
_UNIT_CORNERS = np.array([[0.0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])


def get_box_transform(box: np.ndarray) -> np.ndarray:
    """Return the transform from the unit square to `box`, which is x0, y0, x1, y1."""
    x0, y0, x1, y1 = box.tolist()
    return np.array([[x1 - x0, 0, x0], [0, y1 - y0, y0], [0, 0, 1]])


def invert_transform(transform: np.ndarray) -> np.ndarray:
    """Return the inverse. numpy's overhead on a matrix this small would be a fifth of the time of a comparison."""
    return cv2.invert(transform)[1]


def find_overlap(transform: np.ndarray) -> np.ndarray:
    """Return the box of the first thumbnail that the second covers. `transform` maps the first to the second."""
    corners = invert_transform(transform)[:2] @ _UNIT_CORNERS
    return np.sort(corners)[:, 1:3].T.flatten().clip(0, 1)


def sample_region(
    image: np.ndarray, region: np.ndarray, size: int, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Resample square `image` to `size` x `size`. `region` is the transform from the result to `image`."""
    matrix = _get_pixel_transform(len(image)) @ region @ invert_transform(_get_pixel_transform(size))
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix[:2], (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def extract_detail(image: np.ndarray, sigma: float) -> np.ndarray:
    """Band-pass filter float32 `image` from `sigma` pixels, and normalize its local contrast."""
    smoothed = cv2.GaussianBlur(image, (0, 0), sigma)
    detail = smoothed - cv2.GaussianBlur(smoothed, (0, 0), _LOW_PASS_SIGMA_RATIO * sigma)
    return detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), _CONTRAST_SIGMA_RATIO * sigma) + 1)


def refine_transform(
    first: np.ndarray, second: np.ndarray, transform: np.ndarray, min_correlation: float
) -> np.ndarray | None:
    """Refine an alignment, first by scale and shift and then by an affine transform.

    Args:
        first: A float32 square thumbnail.
        second: Another, of the same size.
        transform: The initial transform from `first` to `second`.
        min_correlation: The normalized correlation that the best scale and shift must reach.

    Returns:
        The refined transform, or None if `min_correlation` is not reached or the affine refinement fails.
    """
    region = get_box_transform(find_overlap(transform))
    first, second = _halve_resolution(first), _halve_resolution(second)
    correlation, correction = _search_scale_and_shift(
        sample_region(first, region, _COARSE_SIZE), sample_region(second, transform @ region, _COARSE_SIZE)
    )
    if correlation < min_correlation:
        return None
    transform = transform @ region @ correction @ invert_transform(region)
    region = get_box_transform(find_overlap(transform))
    if cv2.determinant(region) <= 0:
        return None
    template = extract_detail(sample_region(first, region, _FINE_SIZE), _FINE_DETAIL_SIGMA)
    moving = extract_detail(sample_region(second, transform @ region, _FINE_SIZE), _FINE_DETAIL_SIGMA)
    warp = np.eye(2, 3, dtype=np.float32)
    try:
        warp = cv2.findTransformECC(template, moving, warp, cv2.MOTION_AFFINE, _ECC_CRITERIA, None, 1)[1]
    except cv2.error:  # OpenCV's report that the iteration diverged
        return None
    if np.abs(warp[:, :2] - np.eye(2)).max() > MAX_DISTORTION:
        return None
    to_pixels = _get_pixel_transform(_FINE_SIZE) @ invert_transform(region)
    return transform @ invert_transform(to_pixels) @ np.vstack([warp, [0, 0, 1]]) @ to_pixels


def _halve_resolution(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(cv2.resize(image, None, fx=0.5, fy=0.5), (3, 3), sigmaX=0.6)


def _search_scale_and_shift(first: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the best correlation of the center of `first` within `second`, and the transform that gives it."""
    first, second = extract_detail(first, _COARSE_DETAIL_SIGMA), extract_detail(second, _COARSE_DETAIL_SIGMA)
    template_size = _COARSE_SIZE - 2 * _MAX_SHIFT
    results = []
    for scale in _SCALES:
        half_extent = scale * template_size / _COARSE_SIZE / 2
        source = get_box_transform(0.5 + half_extent * np.array([-1, -1, 1, 1]))
        scores = cv2.matchTemplate(second, sample_region(first, source, template_size), cv2.TM_CCORR_NORMED)
        _, correlation, _, (x, y) = cv2.minMaxLoc(scores)
        results.append((correlation, np.array([x, y, x + template_size, y + template_size]) / _COARSE_SIZE, source))
    correlation, box, source = max(results, key=lambda result: result[0])
    return correlation, get_box_transform(box) @ invert_transform(source)


def _get_pixel_transform(size: int) -> np.ndarray:
    """Return the transform from the unit square to OpenCV's coordinates, where pixel centers are integers."""
    return np.array([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1]])
