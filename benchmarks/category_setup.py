"""Time the preparation of a category of 2,000 sketches for `pair`.

Usage: python benchmarks/category_setup.py DATA

The networks are already converted and loaded, and nothing of the category is cached. Downloading is excluded.
"""

import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from sketchpair.pairing.components import PipelineComponents
from sketchpair.runs.settings import PairingSettings
from sketchpair.runtime.backend import Backend
from sketchpair.runtime.cpu import limit_blas_threads


def main() -> None:
    data_directory = Path(sys.argv[1])
    lines = []
    for category in ("cat", "dog"):
        lines += gzip.decompress((data_directory / f"quickdraw/{category}.ndjson.gz").read_bytes()).splitlines()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["SKETCHPAIR_DATA"] = temporary_directory
        gallery_directory = Path(temporary_directory) / "quickdraw"
        gallery_directory.mkdir()
        for category, sketch_count in (("dog", 50), ("cat", 2000)):
            records = (json.dumps(json.loads(line) | {"word": category}) for line in lines[:sketch_count])
            (gallery_directory / f"{category}.ndjson").write_text("\n".join(records))
        for label, keep_fraction in (("the most legible 40%", None), ("all of them", 1.0)):
            pools = PipelineComponents(PairingSettings(keep=keep_fraction), Backend()).pipeline.matcher.pools
            (gallery_directory / "cat.ndjson").touch()  # invalidates the category's cache entries
            _ = pools.get_pool("dog").silhouettes  # loads the networks
            with limit_blas_threads():
                start_time = time.perf_counter()
                _ = pools.get_pool("cat").silhouettes
            print(f"{label}: {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    main()
