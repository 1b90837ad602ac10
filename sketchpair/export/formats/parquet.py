"""Parquet with embedded images, which `datasets.load_dataset` and the training scripts of diffusers read."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import override

import pyarrow as pa
import pyarrow.parquet as pq

from ..samples import Sample
from .base import MAX_SHARD_BYTES, Writer

_IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_ROW_GROUP_SIZE = 100  # what the Hub's dataset viewer asks of image datasets
# A dictionary page that can hold a whole row group stores each photo once, however many pairs it has.
_MAX_DICTIONARY_PAGE_BYTES = 1 << 30


def build_pair_table(sample: Sample) -> pa.Table:
    """Return one row per pair: `image`, `conditioning_image`, `text`, the run's columns and any extra images.

    The schema's metadata tells `datasets` which columns are images. It infers the other types.
    """
    pair_count, metadata_table = len(sample.sketch_pngs), sample.to_table()
    columns = {
        "image": _build_image_column([sample.photo.content] * pair_count),
        "conditioning_image": _build_image_column(sample.sketch_pngs),
        "text": pa.array(sample.captions),
        **dict(zip(metadata_table.column_names, metadata_table.columns)),
    }
    if sample.photo.edge_png:
        columns["edge_image"] = _build_image_column([sample.photo.edge_png] * pair_count)
    if sample.mask_png:
        columns["mask_image"] = _build_image_column([sample.mask_png] * pair_count)
    features = {name: {"_type": "Image"} for name, column in columns.items() if column.type == _IMAGE_TYPE}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def _build_image_column(encoded_images: Sequence[bytes]) -> pa.Array:
    return pa.array([{"bytes": content} for content in encoded_images], _IMAGE_TYPE)


@dataclass(frozen=True)
class _Shard:
    path: Path  # temporary, since the final name includes the shard count
    writer: pq.ParquetWriter


class ParquetWriter(Writer):
    """Writes `data/SPLIT-00000-of-0000N.parquet`."""

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        (directory / "data").mkdir()
        self._buffers_by_split: dict[str, list[pa.Table]] = defaultdict(list)
        self._shards_by_split: dict[str, list[_Shard]] = defaultdict(list)

    @staticmethod
    @override
    def get_data_files_pattern(split: str) -> str:
        return f"data/{split}-*.parquet"

    @override
    def add_sample(self, sample: Sample) -> None:
        buffer = self._buffers_by_split[sample.split]
        buffer.append(build_pair_table(sample))
        if sum(len(table) for table in buffer) >= _ROW_GROUP_SIZE:
            self._write_row_group(sample.split)

    @override
    def finish(self, license_statements: Sequence[str]) -> None:
        for split in list(self._buffers_by_split):
            self._write_row_group(split)
        for split, shards in self._shards_by_split.items():
            for index, shard in enumerate(shards):
                shard.writer.close()
                shard.path.rename(shard.path.with_name(f"{split}-{index:05d}-of-{len(shards):05d}.parquet"))

    def _write_row_group(self, split: str) -> None:
        table, shards = pa.concat_tables(self._buffers_by_split.pop(split)), self._shards_by_split[split]
        if not shards or shards[-1].path.stat().st_size > MAX_SHARD_BYTES:
            if shards:
                shards[-1].writer.close()
            path = self.directory / "data" / f"{split}-{len(shards)}"
            writer = pq.ParquetWriter(
                path, table.schema, dictionary_pagesize_limit=_MAX_DICTIONARY_PAGE_BYTES, write_statistics=False
            )
            shards.append(_Shard(path, self.exit_stack.enter_context(writer)))
        shards[-1].writer.write_table(table)
