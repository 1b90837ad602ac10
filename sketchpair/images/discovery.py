"""Finding the photos among a directory's files."""

import warnings
from pathlib import Path

from ..errors import InputWarning, InvalidInputError, format_truncated_list
from ..io.walking import walk_files
from .metadata import JPEG_SIGNATURE, RAW_SUFFIXES, TIFF_SIGNATURES

# RAW formats are included so that they are reported as unsupported, and not ignored silently.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jxl"),
    *RAW_SUFFIXES,
}
# Captions, annotations and editors' settings, which are stored with photos and hold no image.
_SIDECAR_SUFFIXES = {
    *(".txt", ".caption", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".names", ".data", ".cache"),
    *(".md", ".xmp", ".aae"),
}
_SIDECAR_FILENAMES = {"metadata.parquet", "license", "licence", "readme"}
_SIGNATURES = (JPEG_SIGNATURE, b"\x89PNG", b"GIF87a", b"GIF89a", *TIFF_SIGNATURES)
_CONTAINER_BRANDS = (b"WEBP", b"avif", b"avis", b"heic", b"heix", b"mif1")  # bytes 8 to 11 of RIFF and ISO BMFF


def is_image_file(path: Path) -> bool:
    """Return whether `path` has an image's extension or signature. True if it is unreadable, so that it is reported."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            header = file.read(12)
    except OSError:
        return True
    is_bmp = header[:2] == b"BM" and header[6:10] == bytes(4)
    return header.startswith(_SIGNATURES) or header[8:] in _CONTAINER_BRANDS or is_bmp


def find_photos(root: Path) -> dict[str, Path]:
    """Find the photos under a directory, and warn of archives, videos and other files that are ignored.

    Args:
        root: A directory, or a single photo.

    Returns:
        Each photo's path by its relative name, sorted by name.

    Raises:
        InvalidInputError: `root` does not exist, or has no photo.
    """
    photos, ignored_names = {}, []
    for name, path in sorted(walk_files(root)):
        if is_image_file(path):
            photos[name] = path
        elif path.suffix.lower() not in _SIDECAR_SUFFIXES and path.name.lower() not in _SIDECAR_FILENAMES:
            ignored_names.append(name)
    if ignored_names:
        has_tar = any(".tar" in name.lower() or name.lower().endswith(".tgz") for name in ignored_names)
        advice = " Tar shards beside photos are not read: pass them separately, as *.tar." if has_tar else ""
        warnings.warn(
            f"{root}: ignored files that are not in a supported image format: {len(ignored_names):,} "
            f"({format_truncated_list(ignored_names)}).{advice}",
            InputWarning,
            stacklevel=2,
        )
    if not photos:
        raise InvalidInputError(f"No photos found in {root}.")
    return photos
