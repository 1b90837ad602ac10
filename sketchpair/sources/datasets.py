"""Photos from the Hugging Face `datasets` library, from the Hub through it, or from a list of images."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputWarning, InvalidArgumentError, InvalidInputError, format_truncated_list
from ..images.image_file import encode_pil_image
from ..io import hub
from .records import ColumnNames, DatasetRecord, parse_caption, parse_label
from .stated_splits import normalize_split_name

_MAX_CAUSE_LENGTH = 300  # characters of a library's error message


def load_hub_dataset(repository: str, revision: str | None) -> Any:
    """Download a dataset from the Hub.

    Args:
        repository: Its id, `OWNER/NAME`.
        revision: A branch, tag or commit, or None for the default branch.

    Returns:
        A `datasets.DatasetDict`.

    Raises:
        DownloadError: If the Hub cannot be reached.
        InvalidInputError: If the dataset does not exist, or cannot be loaded without further arguments.
    """
    import datasets
    from datasets.exceptions import DatasetsError

    advice = f"No directory {repository} exists either. Check the name, and log in if the dataset is private."
    with hub.guard_download(f"datasets/{repository}", advice):
        try:
            return datasets.load_dataset(repository, revision=revision)
        except (DatasetsError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
            if isinstance(error, FileNotFoundError):
                raise InvalidInputError(f"{cause} {advice}") from error
            raise InvalidInputError(
                f"{repository}: {cause} Load it in Python, and pass it to sketchpair.pair."
            ) from error


def get_split_name(dataset: Any) -> str | None:
    """Return the split that a Dataset was loaded from, or None if it concatenates several. `test[:9]` is `test`."""
    names = {name.partition("[")[0].strip() for name in str(dataset.split or "").split("+")} - {"", "all"}
    if len(names) > 1:
        message = f"The dataset concatenates the splits {dataset.split}. Pass a DatasetDict to keep them separate."
        warnings.warn(message, InputWarning, stacklevel=2)
    return normalize_split_name(names.pop()) if len(names) == 1 else None


def read_dataset_dict(dataset_dict: Mapping[str, Any], columns: ColumnNames) -> Iterator[DatasetRecord]:
    """Yield the records of every split, as `read_dataset` does, with `SPLIT/` as the prefix of their names."""
    for split, dataset in dataset_dict.items():
        for record in read_dataset(dataset, columns, normalize_split_name(str(split))):
            yield replace(record, name=f"{split}/")


def read_dataset(dataset: Any, columns: ColumnNames, split: str | None) -> Iterator[DatasetRecord]:
    """Read a dataset's photos as encoded bytes, without decoding them.

    Args:
        dataset: A `datasets.Dataset` or `datasets.IterableDataset`.
        columns: The columns that the user chose.
        split: The value of `split` in each record.

    Yields:
        One record for each row, with an empty name.

    Raises:
        InvalidArgumentError: If a chosen column does not exist, or the image column is ambiguous.
        InvalidInputError: If a file cannot be read, or a label is malformed.
    """
    # A streaming dataset reads from the Hub as it is iterated, also in background threads between rows.
    with hub.configure_client():
        yield from _read_dataset_rows(dataset, columns, split)


def _read_dataset_rows(dataset: Any, columns: ColumnNames, split: str | None) -> Iterator[DatasetRecord]:
    import datasets

    features = dataset.features or dict.fromkeys(next(iter(dataset), ()))  # an IterableDataset may have none
    columns.check_exist(features)
    image_features = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    image_column = columns.image or (image_features[0] if len(image_features) == 1 else "image")
    if image_column not in features:
        raise InvalidArgumentError(
            "Cannot tell which column has the photos. Set `image_column` to one of: "
            f"{format_truncated_list(image_features or features)}."
        )
    caption_column = columns.select_caption_column(features)
    split_column = "split" if "split" in features else None
    used_columns = dict.fromkeys(filter(None, (image_column, columns.label, caption_column, split_column)))
    rows = dataset.with_format(None).select_columns(list(used_columns))
    if image_column in image_features:
        rows = rows.cast_column(image_column, datasets.Image(decode=False))
    class_names = _get_class_names(features.get(columns.label))
    split_names = _get_class_names(features.get(split_column))
    for row_number, row in enumerate(rows):
        location = f"row {row_number}"
        split_cell = row.get(split_column)
        yield replace(
            _create_record(row[image_column], row_number),
            label=parse_label(row.get(columns.label), location, class_names),
            caption=parse_caption(row.get(caption_column)),
            split=split,
            split_cell=parse_label(split_cell, location, split_names) if isinstance(split_cell, str | int) else None,
        )


def read_images(images: Iterable[Any]) -> Iterator[DatasetRecord]:
    """Yield a record with an empty name for each of `images`, which may have any type that `read_image_bytes` takes."""
    return (_create_record(image, row_number) for row_number, image in enumerate(images))


def read_image_bytes(image: Any, compression: int = 1) -> bytes:
    """Return `image` as the bytes of an image file.

    Args:
        image: A file's bytes, a path, a PIL image, a uint8 array [H, W], [H, W, 3] or [H, W, 4], or an undecoded cell
            of a dataset.
        compression: The PNG compression level, from 0 to 9, for pixels that must be encoded.

    Raises:
        InvalidArgumentError: If `image` is a URL, or has another type.
        OSError: If its file cannot be read.
    """
    if isinstance(image, Mapping) and "bytes" in image:
        return image["bytes"] or _read_dataset_file(image["path"])
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        image = Image.fromarray(image)
    if isinstance(image, Image.Image):
        return encode_pil_image(image, compression)
    if isinstance(image, str | Path):
        if "://" in str(image):
            raise InvalidArgumentError("Photos are not fetched from URLs. Download them first.")
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes):
        return image
    raise InvalidArgumentError(
        f"A photo must be a PIL image, a uint8 array [H, W, 3], a path or a file's bytes, got {type(image).__name__}."
    )


def _read_dataset_file(path: str | None) -> bytes:
    """Read through `datasets`, whose paths may point into an archive or to the Hub."""
    from datasets.utils.file_utils import xopen

    if not path:
        return b""
    with hub.configure_client(), xopen(path, "rb") as file:
        return file.read()


def _get_class_names(feature: Any) -> Sequence[str]:
    """Return the names of a ClassLabel feature, or of a list of them."""
    return getattr(getattr(feature, "feature", feature), "names", ())


def _create_record(image: Any, row_number: int) -> DatasetRecord:
    """Return the record of one image. A missing or corrupt one gets empty content, so that the run skips it."""
    path = image.get("path") if isinstance(image, Mapping) else getattr(image, "filename", image)
    path = str(path) if isinstance(path, str | Path) else None
    try:
        content = b"" if image is None else read_image_bytes(image)
    except OSError as error:
        if error.errno is not None:
            raise InvalidInputError(
                f"Row {row_number}: {path or 'its photo'} cannot be read: {error.strerror}."
            ) from error
        content = b""  # Pillow reports corruption as an OSError without an errno
    return DatasetRecord("", content, row_number=row_number, path=path)
