"""`write_edges`: converting a directory of photos to a directory of edge maps."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PIL import Image
from streamable import stream

from .. import progress
from ..errors import InvalidArgumentError, UnreadableImageError
from ..images.decode import MIN_SIZE, load_photo
from ..images.discovery import find_photos
from ..images.pixels import encode_image, resize_image
from ..io.csv_files import write_skip_reasons
from ..io.outputs import check_inputs_outside, check_output_file, prepare_output_directory
from ..io.storage import PathLike, write_file
from ..models.edges import MAX_EDGE_PIXELS, EdgeDetector, get_edge_worker_count, load_edge_detector
from ..runtime.backend import Backend
from ..runtime.cpu import get_cpu_count

MAX_EDGE_MAP_SIZE = math.isqrt(MAX_EDGE_PIXELS)  # the longer side at which any aspect ratio is within the limit
_SKIPPED_FILENAME = "skipped.csv"


@dataclass(frozen=True)
class EdgeMapSummary:
    """What `write_edges` did with each photo.

    Attributes:
        written: The path of each edge map, by photo name.
        skipped: The reason for each photo without one, by photo name.
    """

    written: dict[str, Path]
    skipped: dict[str, str]


def write_edges(
    images: PathLike,
    out: PathLike,
    edges: str = "pidinet",
    size: int | None = 512,
    device: str = "auto",
    precision: str = "fast",
) -> EdgeMapSummary:
    """Write each photo's edge map as a grayscale PNG, white on black.

    Args:
        images: The directory of photos, which is searched recursively.
        out: The output directory. It mirrors `images`, and lists any skipped photos in `skipped.csv`.
        edges: The name of an edge detector.
        size: The longer side of each map in pixels, or None for the photo's native size.
        device: "auto", "cpu" or "cuda".
        precision: "fast" or "fp32".

    Returns:
        The maps that were written and the photos that were skipped.

    Raises:
        InvalidArgumentError: If `size` is out of range, or `edges`, `device` or `precision` is unknown.
        InvalidInputError: If `images` is missing or has no photos.
        OutputExistsError: If a map would overwrite a file that is not an earlier edge map.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_EDGE_MAP_SIZE:
        raise InvalidArgumentError(
            f"`size` must be in [{MIN_SIZE}, {MAX_EDGE_MAP_SIZE}] or native (None in Python), got {size}."
        )
    photo_paths, output_directory = find_photos(Path(images)), Path(out)
    worker_count = min(get_edge_worker_count(size or math.inf), len(photo_paths))
    detector = load_edge_detector(edges, Backend(device, precision), thread_count=get_cpu_count() // worker_count)

    check_inputs_outside(output_directory, "out", [images])
    prepare_output_directory(output_directory, "edges")
    output_paths = _get_output_paths(photo_paths, output_directory)
    for name, path in output_paths.items():
        check_output_file(path, "out", _is_edge_map, [photo_paths[name]])
    skipped_path = output_directory / _SKIPPED_FILENAME
    check_output_file(skipped_path, "out", lambda path: path.read_bytes().startswith(b"photo,reason"))

    skip_reasons = stream(photo_paths).map(
        lambda name: _write_edge_map(photo_paths[name], output_paths[name], detector, size), concurrency=worker_count
    )
    summary = EdgeMapSummary(written={}, skipped={})
    with progress.track_progress("Finding edges", len(photo_paths)) as advance:
        for name, skip_reason in zip(photo_paths, skip_reasons):
            if skip_reason is None:
                summary.written[name] = output_paths[name]
            else:
                summary.skipped[name] = skip_reason
            advance(1)
    skipped_path.unlink(missing_ok=True)
    if summary.skipped:
        write_skip_reasons(skipped_path, summary.skipped)
    return summary


def _write_edge_map(photo_path: Path, output_path: Path, detector: EdgeDetector, size: int | None) -> str | None:
    """Write one edge map and return None, or return the reason for skipping the photo."""
    try:
        pixels = load_photo(photo_path, size).pixels
    except UnreadableImageError as error:
        return str(error)
    height, width = pixels.shape[:2]
    if width * height > MAX_EDGE_PIXELS:
        return f"over {MAX_EDGE_PIXELS // 1_000_000} megapixels: give --size"
    scale = size / max(width, height) if size else 1
    pixels = resize_image(pixels, max(MIN_SIZE, round(width * scale)), max(MIN_SIZE, round(height * scale)))
    write_file(output_path, encode_image(detector(pixels[None])[0], ".png"))
    return None


def _get_output_paths(photo_names: Collection[str], output_directory: Path) -> dict[str, Path]:
    """Map `x.jpg` to `x.png`, or to `x.jpg.png` if another photo could get that name too, ignoring case."""
    png_names = {name: str(PurePosixPath(name).with_suffix(".png")) for name in photo_names}
    png_name_counts = Counter(png_name.casefold() for png_name in png_names.values())
    folded_photo_names = {name.casefold() for name in photo_names}
    output_paths = {}
    for name, png_name in png_names.items():
        folded_name = png_name.casefold()
        is_unique = png_name_counts[folded_name] == 1 and folded_name.removesuffix(".png") not in folded_photo_names
        output_paths[name] = output_directory / (png_name if is_unique else f"{name}.png")
    return output_paths


def _is_edge_map(path: Path) -> bool:
    """Return whether `path` is a grayscale PNG without metadata. Image editors add metadata or channels on saving."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.mode == "L" and not image.info
    except OSError, Image.DecompressionBombError:
        return False
