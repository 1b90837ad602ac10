"""Image files with one `metadata.jsonl` per split, for the `imagefolder` loader of `datasets`."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import override

from ...errors import InputWarning
from ..samples import Sample
from .base import Writer, encode_json


class ImageFolderWriter(Writer):
    """Numbers its files, because the loader infers splits from names, and `train` is a Quick, Draw! category."""

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        self._photo_fields: dict[str, str] = {}  # the paths of the current photo's files
        self._non_null_columns: dict[str, set[str]] = defaultdict(set)  # by split

    @staticmethod
    @override
    def get_data_files_pattern(split: str) -> str:
        return f"{split}/**"

    @override
    def add_sample(self, sample: Sample) -> None:
        photo = sample.photo
        subdirectory = self.allocate_subdirectory(len(sample.sketch_pngs) + 3)  # with the photo, edge map and mask

        def write_image(filename: str, content: bytes) -> str:
            """Return the image's path relative to `metadata.jsonl`."""
            self.write_bytes(f"{sample.split}/{subdirectory}/{filename}", content)
            return f"{subdirectory}/{filename}"

        if sample.is_first_of_photo:
            self._photo_fields = {"file_name": write_image(f"{photo.key}.jpg", photo.content)}
            if photo.edge_png:
                self._photo_fields["edge_image_file_name"] = write_image(f"{photo.key}_edges.png", photo.edge_png)
        shared_fields = dict(self._photo_fields)
        if sample.mask_png:
            shared_fields["mask_image_file_name"] = write_image(f"{sample.key}_mask.png", sample.mask_png)
        for key, png, record in zip(sample.pair_keys, sample.sketch_pngs, sample.to_records()):
            for values in record.get("objects", [record]):  # a scene's record has one for each object
                self._non_null_columns[sample.split].update(name for name in values if values[name] is not None)
            sketch_fields = {"conditioning_image_file_name": write_image(f"{key}.png", png)}
            self.append_line(f"{sample.split}/metadata.jsonl", encode_json(shared_fields | sketch_fields | record))

    @override
    def finish(self, license_statements: Sequence[str]) -> None:
        # The loader infers each split's types, ignores any that the card declares, and requires them to be equal.
        all_columns = {name for columns in self._non_null_columns.values() for name in columns}
        for split, columns in sorted(self._non_null_columns.items()):
            if null_columns := sorted(all_columns - columns):
                message = (
                    f"Split {split!r} has only nulls in {', '.join(null_columns)}, so `datasets` cannot load it "
                    "together with the other splits. `format='parquet'` has no such limit."
                )
                warnings.warn(message, InputWarning, stacklevel=2)
