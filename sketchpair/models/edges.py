"""Edge detection with PiDiNet or Canny. An edge map is uint8, with edges 255 on a background of 0."""

import shutil
from collections.abc import Callable
from pathlib import Path

import cv2
import httpx2
import numpy as np

from ..errors import CorruptDataError, DownloadError, InvalidArgumentError
from ..io import download, hub
from ..io.cache import get_data_directory, get_or_build_entry
from ..io.storage import compute_file_digest
from ..runtime.backend import Backend
from ..runtime.cpu import get_cpu_count
from ..runtime.model_spec import ModelSpec
from .edge_names import EDGE_DETECTOR_NAMES, PIDINET_CHECKSUMS

# Maps uint8 RGB images [B, H, W, 3] to edge maps [B, H, W]. Several threads may call it at once.
type EdgeDetector = Callable[[np.ndarray], np.ndarray]

# Increment when a change to this module or to pidinet.py changes an edge map.
EDGE_VERSION = 1

PIDINET_TERMS = (
    "Edges were found with PiDiNet (Su et al., ICCV 2021), whose licence allows research use only. "
    "Its weights are not included."
)
PIDINET_HUB_REPOSITORY = "lllyasviel/Annotators"  # it has only the checkpoint of "pidinet"
_PIDINET_AUTHORS_URL = "https://raw.githubusercontent.com/hellozhuo/pidinet/36f6506df68e46260d4424446ceb9da3aa267598"
_CHECKSUM_MISMATCH = "its SHA-256 is not the published one"

MAX_EDGE_PIXELS = 16_000_000  # PiDiNet needs about 1 kB of memory per pixel
_MAX_CONCURRENT_IMAGE_SIZE = 1024
_MAX_WORKER_COUNT = 8
_CUDA_BATCH_SIZE = 32  # for a fixed `image_size`. Images of arbitrary size run one at a time
_EXAMPLE_INPUT_SHAPE = (64, 64, 3)  # for exporting a network whose height and width are dynamic

_CANNY_BLUR_SIGMA = 1.5
_CANNY_THRESHOLD_PERCENTILE = 88  # of the gradient magnitudes, for the upper threshold
_MIN_CANNY_THRESHOLD = 20.0


def load_edge_detector(
    name: str, backend: Backend, image_size: int | None = None, thread_count: int = 1
) -> EdgeDetector:
    """Load an edge detector, and download its weights if necessary.

    Args:
        name: One of EDGE_DETECTOR_NAMES.
        backend: The device and precision to run at.
        image_size: If set, PiDiNet accepts only squares of this many pixels a side, and runs faster.
        thread_count: The number of CPU threads that one call uses.

    Returns:
        The detector.

    Raises:
        InvalidArgumentError: `name` is unknown.
        DownloadError: The checkpoint is not cached, and the download failed.
        CorruptDataError: The checkpoint on disk is not the published one.
    """
    if name not in EDGE_DETECTOR_NAMES:
        raise InvalidArgumentError(f"`edges` must be one of {', '.join(EDGE_DETECTOR_NAMES)}, got {name!r}.")
    if name == "canny":
        return lambda images: np.stack([detect_canny_edges(image) for image in images])
    spec = ModelSpec(
        module=f"{__package__}.pidinet",
        arguments={"checkpoint_path": str(download_pidinet_checkpoint(name).absolute())},
        weights_id=PIDINET_CHECKSUMS[name],
        version=EDGE_VERSION,
        input_shape=(image_size, image_size, 3) if image_size else _EXAMPLE_INPUT_SHAPE,
        dynamic_axes=() if image_size else (0, 1),
        cuda_batch_size=_CUDA_BATCH_SIZE if image_size else 1,
    )
    network = backend.load_network(spec, thread_count)
    return lambda images: (network(images)[0] * 255 + 0.5).astype(np.uint8)


def get_edge_worker_count(max_image_size: float) -> int:
    """Return how many edge maps to compute concurrently, for images whose longer side is up to `max_image_size`.

    Large images are processed one at a time, on every core, to bound memory.
    """
    return min(get_cpu_count(), _MAX_WORKER_COUNT) if max_image_size <= _MAX_CONCURRENT_IMAGE_SIZE else 1


def detect_canny_edges(image: np.ndarray) -> np.ndarray:
    """Return the edge map [H, W] of a uint8 RGB image [H, W, 3].

    The thresholds adapt to the image's gradients, so that dim and busy photos give similar edge densities.
    """
    blurred = cv2.GaussianBlur(image, (0, 0), _CANNY_BLUR_SIGMA)
    gradient_x = cv2.Sobel(blurred, cv2.CV_16S, 1, 0)
    gradient_y = cv2.Sobel(blurred, cv2.CV_16S, 0, 1)
    magnitudes = np.hypot(gradient_x[::2, ::2], gradient_y[::2, ::2], dtype=np.float32).max(2)
    upper_threshold = max(float(np.percentile(magnitudes, _CANNY_THRESHOLD_PERCENTILE)), _MIN_CANNY_THRESHOLD)
    return cv2.Canny(gradient_x, gradient_y, upper_threshold / 2, upper_threshold, L2gradient=True)


def download_pidinet_checkpoint(name: str, max_attempts: int = download.MAX_ATTEMPTS) -> Path:
    """Download a PiDiNet checkpoint, unless SKETCHPAIR_DATA or the cache has it, and verify its SHA-256.

    Args:
        name: A key of PIDINET_CHECKSUMS.
        max_attempts: The maximum number of requests. The Hub client has its own limit, which applies unless this is 1.

    Returns:
        The checkpoint's path.

    Raises:
        DownloadError: The checkpoint is not cached, and the download failed.
        CorruptDataError: The file on disk is not the published checkpoint.
    """
    filename = f"table5_{name}.pth"
    relative_path = f"pidinet/{filename}"
    advice = f"To work offline, set SKETCHPAIR_DATA to a directory that has {relative_path}, or pass `edges='canny'`."

    def has_published_checksum(path: Path) -> bool:
        return compute_file_digest(path) == PIDINET_CHECKSUMS[name]

    def download_from_hub(output_path: Path) -> None:
        repository = PIDINET_HUB_REPOSITORY
        if max_attempts == 1:
            hub.check_reachable(repository, None, filename, advice)
        directory = hub.download_snapshot(repository, None, [filename], advice, is_valid=has_published_checksum)
        shutil.copyfile(directory / filename, output_path)
        if not has_published_checksum(output_path):
            raise DownloadError(f"Could not download {repository}/{filename}: {_CHECKSUM_MISMATCH}.", advice)

    def download_from_authors(output_path: Path) -> None:
        from huggingface_hub.constants import HF_HUB_OFFLINE

        def save_response(response: httpx2.Response) -> None:
            output_path.write_bytes(response.read())
            if not has_published_checksum(output_path):
                raise ValueError(_CHECKSUM_MISMATCH)

        if HF_HUB_OFFLINE:
            raise DownloadError(f"PiDiNet's {relative_path} is not cached, and HF_HUB_OFFLINE is set.", advice)
        download.download_url(f"{_PIDINET_AUTHORS_URL}/trained_models/{filename}", save_response, advice, max_attempts)

    data_directory = get_data_directory()
    if data_directory and (data_directory / relative_path).is_file():
        path = data_directory / relative_path
    else:
        path = get_or_build_entry(relative_path, download_from_hub if name == "pidinet" else download_from_authors)
    if not has_published_checksum(path):
        raise CorruptDataError(f"{path} is not the published PiDiNet checkpoint: its SHA-256 differs. Delete it.")
    return path
