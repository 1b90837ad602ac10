"""Describing a photo in a fixed number of bytes, and deciding whether two descriptors show the same image.

A descriptor holds a thumbnail of the photo without its borders, and a low-frequency signature of each of five views.
The most similar pair of views gives an initial alignment, and the aligned thumbnails decide.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from ..geometry import get_center_square
from ..metrics import l2_normalize
from .aligned_comparison import match_colors, match_objects, match_scenes
from .pixels import resize_image
from .registration import find_overlap, get_box_transform, invert_transform, refine_transform, sample_region

DECODE_SIZE = 768  # the longer side, in pixels, at which callers decode a photo
THUMBNAIL_SIZE = 112
CHROMA_SIZE = 16
FREQUENCY_COUNT = 8  # on each axis of a signature
_VIEW_COUNT = 5  # the frame and its center square; the content, its center square and a light crop of it
_SIGNATURE_INPUT_SIZE = 32  # pixels
_CROP_MARGIN = 0.08  # on each side, as a fraction of the content
_VIEW_TOLERANCE = 0.02  # views and transforms that differ by less than this fraction are the same
# Frames that are mostly backdrop all look alike, so their signatures are scaled down to rank below the content's.
_MIN_CONTENT_AREA = 0.25  # as a fraction of the frame
_EMPTY_FRAME_WEIGHT = 0.97
# Runs store descriptors, so a change to this layout or its content is a change to the run format.
_DESCRIPTOR_DTYPE = np.dtype(
    [
        ("signatures", "<f2", (_VIEW_COUNT, FREQUENCY_COUNT**2)),  # zero for a view that repeats an earlier one
        ("view_boxes", "<f4", (_VIEW_COUNT, 4)),  # in coordinates in which the thumbnail spans [0, 1]
        ("content_size", "<f4", 2),  # width and height in decoded pixels
        ("is_plain", "<u4"),  # whether the content is an object on a plain backdrop
        ("chroma", "u1", (CHROMA_SIZE, CHROMA_SIZE, 2)),
        ("luma", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
    ]
)
DESCRIPTOR_SIZE = _DESCRIPTOR_DTYPE.itemsize  # bytes

# Finding a photo's content inside letterbox bars, padding or a plain backdrop.
BORDER_TOLERANCE = 14  # gray levels, above the noise and ringing of a smoothed JPEG
MIN_CONTENT_SIZE = 4  # pixels
MIN_PADDED_AREA = 0.35  # of the frame. Less than this inside a border is an object, not a padded photo
BACKDROP_TOLERANCE = 5  # gray levels
MIN_BACKDROP_PERIMETER = 0.5  # the fraction of the perimeter that has the backdrop's tone
_RINGING_WIDTH = 3  # pixels beside a bar that are blended with it

MIN_OVERLAP = 0.25  # of each photo's content. The center square of 16:9 has 0.56, and less if the rest is trimmed
MIN_SIMILARITY = 0.6  # between the signatures of the best pair of views
MIN_FRAME_SIMILARITY = 0.3  # between whole frames, which a moving camera or subject changes more
MIN_UNALIGNED_SIMILARITY = 0.7  # from here the views are also compared as they are, which suits a fixed camera
MIN_COARSE_CORRELATION = 0.5  # after the search over scale and shift
MIN_PLAIN_COARSE_CORRELATION = 0.75  # the same, for objects on plain backdrops
MAX_PLAIN_ANISOTROPY = 1.06  # an affine map turns any ellipse into any other
_ALIGNMENT_TOLERANCE = 0.003  # a third of a thumbnail's pixel
_COMPARISON_SCALE = 0.8  # downscaling hides differences between resampling filters
_MIN_COMPARISON_SIZE = 4  # pixels
MAX_ALIGNMENTS = 3
MAX_SIMILARITY_GAP = 0.05  # from the best pair of views to another that is worth aligning
# The eight rotations and reflections of the unit square, as (transposed, x sign, y sign). The first is the identity.
_ORIENTATIONS = [(transposed, x, y) for transposed in (False, True) for x in (1, -1) for y in (1, -1)]
_Y_FREQUENCIES, _X_FREQUENCIES = np.indices((FREQUENCY_COUNT, FREQUENCY_COUNT))
_INDEX_GRID = np.arange(FREQUENCY_COUNT**2).reshape(FREQUENCY_COUNT, FREQUENCY_COUNT)
# For each orientation, how it permutes a signature's coefficients, and which of them it negates.
_ORIENTED_INDICES = np.array([_INDEX_GRID.flatten("F" if transposed else "C") for transposed, _, _ in _ORIENTATIONS])
_ORIENTED_SIGNS = np.array([(x**_X_FREQUENCIES * y**_Y_FREQUENCIES).flatten() for _, x, y in _ORIENTATIONS], np.float32)
# Photos have most of their energy in the lowest frequencies, which alone tell few of them apart. Brightness weighs 0.
_FREQUENCY_WEIGHTS = np.hypot(_X_FREQUENCIES, _Y_FREQUENCIES).astype(np.float32) ** 0.5
_FLAT_SIGNATURE = 1e-3  # gives images of one tone a signature in common


def compute_descriptor(pixels: np.ndarray) -> np.ndarray:
    """Return the uint8 [DESCRIPTOR_SIZE] descriptor of uint8 RGB `pixels` [H, W, 3]."""
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    frame_box, content_box = np.array([0, 0, *luma.shape[::-1]]), _find_content_box(luma)
    origin, content_size = content_box[:2], content_box[2:] - content_box[:2]
    margin = (_CROP_MARGIN * content_size).astype(int)
    crop_box = content_box + np.concatenate([margin, -margin])
    view_boxes = np.array(
        [frame_box, get_center_square(frame_box), content_box, get_center_square(content_box), crop_box]
    )
    record = np.zeros(1, _DESCRIPTOR_DTYPE)
    for view, box in enumerate(view_boxes):
        is_distinct = (np.abs(view_boxes[:view] - box).max(1) > _VIEW_TOLERANCE * content_size.min()).all()
        if is_distinct:
            record["signatures"][0, view] = _compute_signature(_resize_crop(luma, box, _SIGNATURE_INPUT_SIZE))
    if content_size.prod() < _MIN_CONTENT_AREA * luma.size:
        record["signatures"][0, :2] *= _EMPTY_FRAME_WEIGHT
    record["view_boxes"] = (view_boxes - np.tile(origin, 2)) / np.tile(content_size, 2)
    record["content_size"] = content_size
    record["chroma"] = cv2.cvtColor(_resize_crop(pixels, content_box, CHROMA_SIZE), cv2.COLOR_RGB2YCrCb)[..., 1:]
    record["luma"] = _resize_crop(luma, content_box, THUMBNAIL_SIZE)
    record["is_plain"] = _has_plain_backdrop(record["luma"][0])
    return record.view(np.uint8)


def convert_thumbnail(thumbnail: np.ndarray) -> np.ndarray:
    """Return the descriptor of a grayscale uint8 [64, 64] `thumbnail`, as runs of format 3 store."""
    return compute_descriptor(cv2.cvtColor(thumbnail, cv2.COLOR_GRAY2RGB))


def _compute_signature(luma: np.ndarray) -> np.ndarray:
    """Return the lowest frequencies of square `luma`, as in a perceptual hash, as a float32 unit vector."""
    coefficients = cv2.dct(luma.astype(np.float32))[:FREQUENCY_COUNT, :FREQUENCY_COUNT] * _FREQUENCY_WEIGHTS
    return l2_normalize(coefficients.flatten() + _FLAT_SIGNATURE)


def get_signatures(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the search vectors [M, 64] of `descriptors` [N, DESCRIPTOR_SIZE], and the row [M] of each."""
    signatures = np.ascontiguousarray(descriptors).view(_DESCRIPTOR_DTYPE)["signatures"][:, 0]
    rows, views = np.nonzero(signatures.any(2))
    return signatures[rows, views].astype(np.float32), rows


def get_query_signatures(descriptor: np.ndarray) -> np.ndarray:
    """Return the vectors [Q, 64] with which to search `get_signatures` for copies of `descriptor`."""
    return _orient_signatures(get_signatures(descriptor[None])[0]).reshape(-1, FREQUENCY_COUNT**2)


def are_near_duplicates(first_descriptor: np.ndarray, second_descriptor: np.ndarray) -> bool:
    """Return whether two descriptors show the same image, or neighboring frames. Their order does not matter."""
    first_bytes, second_bytes = sorted([first_descriptor.tobytes(), second_descriptor.tobytes()])
    if first_bytes == second_bytes:
        return True
    first, second = (np.frombuffer(data, _DESCRIPTOR_DTYPE)[0] for data in (first_bytes, second_bytes))
    is_plain = bool(first["is_plain"] and second["is_plain"])
    tested_transforms: list[np.ndarray] = []
    for transform in _generate_alignments(first, second, is_plain):
        # An object's sharp outline shows the smallest misalignment, so every refinement is worth testing.
        if is_plain or all(np.abs(transform - other).max() > _ALIGNMENT_TOLERANCE for other in tested_transforms):
            if _match_records(first, second, transform, is_plain):
                return True
            tested_transforms.append(transform)
    return False


def _generate_alignments(first: np.void, second: np.void, is_plain: bool) -> Iterator[np.ndarray]:
    """Yield the transforms from the first thumbnail to the second that are worth testing, cheapest first."""
    first_luma, second_luma = first["luma"].astype(np.float32), second["luma"].astype(np.float32)
    min_correlation = MIN_PLAIN_COARSE_CORRELATION if is_plain else MIN_COARSE_CORRELATION
    for transform, similarity in _propose_transforms(first, second):
        if similarity > MIN_UNALIGNED_SIMILARITY:
            yield transform
        refined_transform = refine_transform(first_luma, second_luma, transform, min_correlation)
        if refined_transform is not None:
            yield refined_transform


def _propose_transforms(first: np.void, second: np.void) -> Iterator[tuple[np.ndarray, float]]:
    """Yield distinct transforms between the thumbnails that map a view to a similar one, with that similarity."""
    first_signatures, second_signatures = (record["signatures"].astype(np.float32) for record in (first, second))
    similarities = _orient_signatures(first_signatures) @ second_signatures.T  # [view, orientation, view]
    best_indices = np.argsort(-similarities, axis=None, kind="stable")[:MAX_ALIGNMENTS]
    min_similarity = max(MIN_SIMILARITY, similarities.max() - MAX_SIMILARITY_GAP)
    indices = best_indices[similarities.flat[best_indices] > min_similarity].tolist()
    if similarities.flat[0] > MIN_FRAME_SIMILARITY:
        indices.append(0)  # frame to frame, upright
    transforms: list[np.ndarray] = []
    for index in indices:
        first_view, orientation, second_view = np.unravel_index(index, similarities.shape)
        transposed, x_sign, y_sign = _ORIENTATIONS[orientation]
        reflection = np.array([[x_sign, 0, x_sign < 0], [0, y_sign, y_sign < 0], [0, 0, 1]])
        transform = (
            get_box_transform(second["view_boxes"][second_view])
            @ (reflection[:, [1, 0, 2]] if transposed else reflection)
            @ invert_transform(get_box_transform(first["view_boxes"][first_view]))
        )
        if all(np.abs(transform - other).max() > _VIEW_TOLERANCE for other in transforms) and _has_overlap(transform):
            transforms.append(transform)
            yield transform, similarities.flat[index]


def _has_overlap(transform: np.ndarray) -> bool:
    first_area = cv2.determinant(get_box_transform(find_overlap(transform)))
    return bool(first_area * min(1, abs(cv2.determinant(transform))) > MIN_OVERLAP)


def _preserves_shape(first: np.void, second: np.void, transform: np.ndarray) -> bool:
    """Return whether `transform` scales both axes alike, either in pixels or, for a stretched copy, in frames."""
    pixel_scales = [record["content_size"] for record in (first, second)]
    frame_scales = [1 / (record["view_boxes"][0, 2:] - record["view_boxes"][0, :2]) for record in (first, second)]
    return any(
        np.linalg.cond(second_scale[:, None] * transform[:2, :2] / first_scale) < MAX_PLAIN_ANISOTROPY
        for first_scale, second_scale in (pixel_scales, frame_scales)
    )


def _match_records(first: np.void, second: np.void, transform: np.ndarray, is_plain: bool) -> bool:
    """Crop both thumbnails to their overlap under `transform`, at the lower of their resolutions, and compare them."""
    if not _has_overlap(transform) or (is_plain and not _preserves_shape(first, second, transform)):
        return False
    first_region = get_box_transform(find_overlap(transform))
    crops = [(first, first_region), (second, transform @ first_region)]
    resolutions = [
        np.minimum(record["content_size"], THUMBNAIL_SIZE) @ np.abs(region[:2, :2]) for record, region in crops
    ]
    size = np.clip(_COMPARISON_SCALE * np.minimum(*resolutions), _MIN_COMPARISON_SIZE, THUMBNAIL_SIZE)
    width, height = size.astype(int).tolist()
    first_luma, second_luma = (
        resize_image(sample_region(record["luma"].astype(np.float32), region, THUMBNAIL_SIZE), width, height)
        for record, region in crops
    )
    if not is_plain:
        return match_scenes(first_luma, second_luma)
    first_chroma, second_chroma = (
        sample_region(record["chroma"].astype(np.float32) - 128, region, CHROMA_SIZE) for record, region in crops
    )
    return match_objects(first_luma, second_luma) and match_colors(first_chroma, second_chroma)


def _orient_signatures(signatures: np.ndarray) -> np.ndarray:
    """Return [V, 8, 64]: `signatures` [V, 64] in each of `_ORIENTATIONS`. A reflection negates the odd frequencies."""
    return signatures[:, _ORIENTED_INDICES] * _ORIENTED_SIGNS


def _resize_crop(pixels: np.ndarray, box: np.ndarray, size: int) -> np.ndarray:
    crop = pixels[box[1] : box[3], box[0] : box[2]]
    # OpenCV averages areas only if neither axis grows.
    return resize_image(resize_image(crop, min(size, crop.shape[1]), min(size, crop.shape[0])), size, size)


def _find_content_box(luma: np.ndarray) -> np.ndarray:
    """Return x0, y0, x1, y1 of uint8 `luma` [H, W] without its uniform borders. x1 and y1 are exclusive."""
    smoothed = cv2.blur(luma, (3, 3))
    frame_box = np.array([0, 0, *luma.shape[::-1]])
    box = _trim_borders(smoothed, frame_box)
    size = box[2:] - box[:2]
    if size.prod() < MIN_PADDED_AREA * luma.size or size.min() <= 2 * _RINGING_WIDTH:
        return box
    # Padding hides the backdrop of a product, which takes a second pass.
    inset_box = box + _RINGING_WIDTH * (box != frame_box) * [1, 1, -1, -1]
    inner_box = _trim_borders(smoothed, inset_box)
    return np.where(inner_box == inset_box, box, inner_box)


def _trim_borders(luma: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Shrink each side of `box` past the lines that have the tone of its outermost line."""
    region = luma[box[1] : box[3], box[0] : box[2]]
    border_widths = []
    for axis in (0, 1):  # columns, then rows
        minima, maxima = region.min(axis).astype(np.int16), region.max(axis).astype(np.int16)
        for outermost_index, step in ((0, 1), (-1, -1)):
            tone = np.median(region.take(outermost_index, 1 - axis))
            is_content = np.maximum(maxima - tone, tone - minima) > BORDER_TOLERANCE
            border_widths.append(is_content[::step].argmax())
    left, right, top, bottom = border_widths
    trimmed_box = box + np.array([left, top, -right, -bottom])
    return trimmed_box if (trimmed_box[2:] - trimmed_box[:2]).min() >= MIN_CONTENT_SIZE else box


def _has_plain_backdrop(content: np.ndarray) -> bool:
    """Return whether one tone covers much of the perimeter of uint8 `content`, which has had its borders trimmed."""
    perimeter = np.concatenate([content[2], content[-3], content[:, 2], content[:, -3]])
    return bool((np.abs(perimeter - np.median(perimeter)) <= BACKDROP_TOLERANCE).mean() > MIN_BACKDROP_PERIMETER)
