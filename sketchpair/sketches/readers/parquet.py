"""sketchpair's gallery file, which `publish` writes: Parquet that preserves ids, sources and attribution."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow.parquet as pq
from streamable import stream

from ..columns import SKETCH_SCHEMA, decode_sketches, encode_sketches
from ..provenance import Attribution, infer_source
from ..sketch import Sketch
from .sketch_file import SketchFile, SkippedSketch, parse_or_skip

GALLERY_FORMAT_VERSION = 1

# Keys of the schema's metadata.
_VERSION_KEY = b"sketchpair_gallery"
_ATTRIBUTION_KEY = b"sketchpair_terms"

_READ_BATCH_SIZE = 4096
_WRITE_BATCH_SIZE = 16384


def parse_file(file: SketchFile) -> Iterator[Sketch | SkippedSketch]:
    """Yield the sketches of `file`, or none for another kind of Parquet file. Raise ValueError for a newer format."""
    with pq.ParquetFile(file.path) as parquet_file:
        metadata = parquet_file.schema_arrow.metadata or {}
        if _VERSION_KEY not in metadata:
            return
        version = int(metadata[_VERSION_KEY])
        if version > GALLERY_FORMAT_VERSION:
            raise ValueError(f"the file has format version {version}, which needs a newer sketchpair")
        # Files from release 0.1.0 have no attribution, and have the source "quickdraw" for any sketch that was read
        # from one of Google's formats.
        has_reliable_sources = _ATTRIBUTION_KEY in metadata
        for batch in parquet_file.iter_batches(_READ_BATCH_SIZE):
            for sketch in decode_sketches(batch):
                if sketch.source == "quickdraw" and not has_reliable_sources:
                    sketch = replace(sketch, source=infer_source(sketch.id, sketch.category))
                # The file is untrusted, and `with_strokes` validates the points.
                yield from parse_or_skip(sketch.id, sketch.with_strokes, sketch.strokes)


def read_attribution(path: Path) -> Attribution:
    """Return the attribution in the gallery file at `path`. Fields that it does not store are None."""
    fields = json.loads((pq.read_schema(path).metadata or {}).get(_ATTRIBUTION_KEY, "{}"))
    credit, licence = (str(fields[name]) if fields.get(name) else None for name in ("credit", "licence"))
    return Attribution(credit, licence)


def write_gallery_file(sketches: Iterable[Sketch], path: Path, attribution: Attribution | None = None) -> None:
    """Write a gallery file.

    Args:
        sketches: The sketches, which are consumed in batches.
        path: The file to create.
        attribution: The attribution of the custom sketches among them.
    """
    metadata = {
        _VERSION_KEY: str(GALLERY_FORMAT_VERSION),
        _ATTRIBUTION_KEY: json.dumps(asdict(attribution or Attribution())),
    }
    with pq.ParquetWriter(path, SKETCH_SCHEMA.with_metadata(metadata)) as writer:
        for batch in stream(sketches).group(_WRITE_BATCH_SIZE):
            writer.write_batch(encode_sketches(batch))
