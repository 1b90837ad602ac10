"""WebDataset: tar shards with one sample per pair."""

from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, override

import pyarrow as pa
from webdataset import ShardWriter

from ..samples import Sample
from .base import MAX_SHARD_BYTES, Writer, encode_json


class WebDatasetWriter(Writer):
    """Writes `data/SPLIT-00000.tar`, with the members `jpg`, `sketch.png`, any extra images, `txt` and `json`."""

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        (directory / "data").mkdir()
        self._shard_writers: dict[str, ShardWriter] = {}  # by split

    @staticmethod
    @override
    def get_data_files_pattern(split: str) -> str:
        return f"data/{split}-*.tar"

    @override
    def add_sample(self, sample: Sample) -> None:
        self.features = self.features or _describe_features(sample)
        if sample.split not in self._shard_writers:
            self._shard_writers[sample.split] = self._open_shard_writer(sample.split)
        for key, png, record in zip(sample.pair_keys, sample.sketch_pngs, sample.to_records()):
            members = {"__key__": key, "jpg": sample.photo.content, "sketch.png": png, **_get_extra_images(sample)}
            members |= {"txt": record["text"].encode(), "json": encode_json(record).encode()}
            self._shard_writers[sample.split].write(members)

    def _open_shard_writer(self, split: str) -> ShardWriter:
        current_shard = self.exit_stack.enter_context(ExitStack())

        # Without an opener, webdataset would parse the output directory as a URL and as a format string.
        def open_shard(filename: str) -> IO[bytes]:
            current_shard.close()
            return current_shard.enter_context((self.directory / "data" / filename).open("wb"))

        shard_writer = ShardWriter(
            f"{split}-%05d.tar", maxsize=MAX_SHARD_BYTES, opener=open_shard, verbose=0, encoder=False, mtime=0
        )
        return self.exit_stack.enter_context(shard_writer)


def _get_extra_images(sample: Sample) -> dict[str, bytes]:
    images = {"edges.png": sample.photo.edge_png, "mask.png": sample.mask_png}
    return {name: content for name, content in images.items() if content}


def _describe_features(sample: Sample) -> list[dict[str, Any]]:
    """Return `Writer.features`. `datasets` would infer them from five rows, in which a column may always be null."""
    image_names = ["jpg", "sketch.png", *_get_extra_images(sample)]
    record_type = pa.struct([pa.field("text", pa.string()), *sample.to_table().schema])
    return [
        *({"name": name, "dtype": "image"} for name in image_names),
        *({"name": name, "dtype": "string"} for name in ("txt", "__key__", "__url__")),
        {"name": "json", **_describe_type(record_type)},
    ]


def _describe_type(data_type: pa.DataType) -> dict[str, Any]:
    """Return `data_type` in the YAML layout of `datasets`, with 64-bit numbers as in JSON."""
    if pa.types.is_struct(data_type):
        return {"struct": [{"name": field.name, **_describe_type(field.type)} for field in data_type]}
    if pa.types.is_list(data_type):
        item = _describe_type(data_type.value_type)
        return {"list": item.get("struct") or item.get("dtype") or item}
    if pa.types.is_integer(data_type):
        return {"dtype": "int64"}
    return {"dtype": "float64" if pa.types.is_floating(data_type) else str(data_type)}
