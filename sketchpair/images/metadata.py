"""Reading and stripping an image file's metadata. The pixels need none of it, so damage here never skips a photo."""

import io
import zlib
from collections.abc import Iterator

from PIL import ExifTags, Image

from .image_file import ImageSource

RAW_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".orf", ".rw2", ".rwl", ".raf"),
    *(".pef", ".srw", ".3fr", ".iiq", ".erf", ".kdc", ".dcr", ".mos", ".mrw", ".x3f"),
}
JPEG_SIGNATURE = b"\xff\xd8\xff"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS")
_JPEG_START_OF_SCAN = b"\xda"
_JPEG_APPLICATION_MARKERS = range(0xE0, 0xF0)
_MIN_JPEG_SEGMENT_LENGTH = 16  # bytes. A shorter Exif or Adobe segment is truncated
_RAW_PHOTOMETRIC_INTERPRETATIONS = (32803, 34892)  # a color filter array, and linear raw


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, or 1 (upright) if it is absent or damaged."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # damaged EXIF raises exceptions of any type
        return 1
    return orientation if isinstance(orientation, int) else 1


def is_camera_raw(file: ImageSource) -> bool:
    """Return whether `file` is a TIFF-based RAW file. A TIFF decoder would return its small preview as the photo."""
    with file.open("rb") as stream:
        header = stream.read(12)
        if not header.startswith(TIFF_SIGNATURES):
            return False
        if file.suffix.lower() in RAW_SUFFIXES or header[8:10] == b"CR":  # the signature of Canon's CR2
            return True
        stream.seek(0)
        tags = Image.Exif()
        tags.load_from_fp(stream)
        is_preview = tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
        return (
            is_preview
            or ExifTags.Base.DNGVersion in tags
            or tags.get(ExifTags.Base.PhotometricInterpretation) in _RAW_PHOTOMETRIC_INTERPRETATIONS
        )


def strip_metadata(file: ImageSource) -> io.BytesIO | None:
    """Return a copy of a PNG, JPEG or AVIF `file` without the metadata at which its decoder can fail.

    Returns:
        None for any other format.
    """
    with file.open("rb") as stream:
        header = stream.read(12)
    if header.startswith(_PNG_SIGNATURE):
        return io.BytesIO(b"".join(_filter_png_chunks(file.read_bytes())))
    if header.startswith(JPEG_SIGNATURE):
        return io.BytesIO(b"".join(_filter_jpeg_segments(file.read_bytes())))
    if header[4:] in (b"ftypavif", b"ftypavis"):  # the decoder ignores an item of an unknown type
        return io.BytesIO(file.read_bytes().replace(b"\0\0Exif", b"\0\0skip", 1))
    return None


def _filter_png_chunks(content: bytes) -> Iterator[bytes]:
    """Yield the signature, the chunks that define the pixels, and intact EXIF, which has the orientation."""
    yield _PNG_SIGNATURE
    offset = len(_PNG_SIGNATURE)
    while offset < len(content):
        data_length = int.from_bytes(content[offset : offset + 4])
        chunk = content[offset : offset + 12 + data_length]  # the length, the type and the CRC have 4 bytes each
        chunk_type = chunk[4:8]
        is_intact_exif = chunk_type == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if chunk_type in _PNG_PIXEL_CHUNKS or is_intact_exif:
            yield chunk
        offset += len(chunk)


def _filter_jpeg_segments(content: bytes) -> Iterator[bytes]:
    """Yield the file without application segments, except Exif (the orientation) and Adobe (the color space)."""
    offset = 2  # after the start-of-image marker
    yield content[:offset]
    while content[offset : offset + 1] == b"\xff" and content[offset + 1 : offset + 2] not in (
        _JPEG_START_OF_SCAN,
        b"",
    ):
        length = int.from_bytes(content[offset + 2 : offset + 4])
        segment = content[offset : offset + 2 + length]
        is_needed = segment[4:].startswith((b"Exif", b"Adobe")) and len(segment) >= _MIN_JPEG_SEGMENT_LENGTH
        if segment[1] not in _JPEG_APPLICATION_MARKERS or is_needed:
            yield segment
        offset += len(segment)
    yield content[offset:]
