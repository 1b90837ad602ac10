"""The export formats. To add one, subclass `base.Writer` in a new module and list it in `FORMATS`.

Writers are imported on demand, so that the command's help can list the formats without loading their dependencies.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ...errors import InvalidArgumentError

if TYPE_CHECKING:
    from .base import Writer

FORMATS = {
    "parquet": "parquet:ParquetWriter",
    "imagefolder": "imagefolder:ImageFolderWriter",
    "webdataset": "webdataset:WebDatasetWriter",
    "pix2pix": "pix2pix:Pix2PixWriter",
    "img2img-turbo": "img2img_turbo:Img2ImgTurboWriter",
    "sbir": "sbir:SbirWriter",
    "coco": "coco:CocoWriter",
}


def get_writer_class(name: str) -> type[Writer]:
    """Import and return the writer of the format `name`.

    Raises:
        InvalidArgumentError: If `name` is not a key of `FORMATS`.
    """
    if name not in FORMATS:
        raise InvalidArgumentError(f"`format` must be one of {', '.join(FORMATS)}, got {name!r}.")
    return resolve_name(f"{__name__}.{FORMATS[name]}")
