import io
import os
import uuid

import numpy as np
import onnx
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import get_sorted_rows

from sketchpair import Encoder
from sketchpair.gallery.gallery import open_gallery
from sketchpair.io.cache import get_cache_directory, get_or_build_entry, list_entries
from sketchpair.matching.config import RankingConfig
from sketchpair.matching.pool import PoolSettings, SketchPoolCache


def write_to_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


TABLE = pa.table({"number": range(50)})
CONTENTS = {
    "entry.arrow": write_to_bytes(lambda file: pa.ipc.new_file(file, TABLE.schema).close()),
    "entry.ndjson": b'{"first": 1}\n{"second": 2, "third": 3}\n',
    "entry.npy": write_to_bytes(lambda file: np.save(file, np.arange(50))),
    "entry.onnx": onnx.helper.make_model(onnx.helper.make_graph([], "name" * 50, [], [])).SerializeToString(),
    "entry.parquet": write_to_bytes(lambda file: pq.write_table(TABLE, file)),
}


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@given(content=st.binary(min_size=1), fraction=st.floats(0, 0.99), is_directory=st.booleans())
def test_a_truncated_entry_is_unlisted_and_rebuilt_once(empty_cache, content, fraction, is_directory):
    directory, built_paths = uuid.uuid4().hex, []

    def get_file(entry):
        return entry / "file" if is_directory else entry

    def build(path):
        built_paths.append(path)
        get_file(path).parent.mkdir(exist_ok=True)
        get_file(path).write_bytes(content)

    entry = get_or_build_entry(f"{directory}/entry", build)
    os.truncate(get_file(entry), int(len(content) * fraction))
    assert list_entries(directory, "entry") == []
    for _ in range(2):
        assert get_file(get_or_build_entry(f"{directory}/entry", build)).read_bytes() == content
    assert (len(built_paths), list_entries(directory, "entry")) == (2, [entry])


@pytest.mark.parametrize("name", CONTENTS)
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_an_entry_without_a_manifest_is_rebuilt_only_if_truncated(empty_cache, name, fraction):
    content = CONTENTS[name]
    (empty_cache / name).write_bytes(content[: int(len(content) * fraction)])
    expected = content if fraction == 1 else b"rebuilt"
    assert get_or_build_entry(name, lambda path: path.write_bytes(b"rebuilt")).read_bytes() == expected


@pytest.mark.slow
def test_pairs_are_unchanged_after_every_entry_is_truncated(pair, image_directory, tmp_path, monkeypatch):
    pair(image_directory, out=tmp_path / "warm")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/networks").symlink_to(get_cache_directory().resolve() / "networks")  # rglob does not follow it
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
    expected = get_sorted_rows(pair(image_directory, out=tmp_path / "first"), "sketch_id", "score")
    for path in list((tmp_path / "cache").rglob("[!.]*.*")):
        assert "networks" not in path.parts
        os.truncate(path, path.stat().st_size // 2)
    assert get_sorted_rows(pair(image_directory, out=tmp_path / "second"), "sketch_id", "score") == expected


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="counts file descriptors")
def test_open_pools_hold_no_cache_file_open(gallery_path):
    def list_open_cache_files():
        return {
            file for file in psutil.Process().open_files() if file.path.startswith(str(get_cache_directory().resolve()))
        }

    already_open = list_open_cache_files()
    encoders = (Encoder.load(name, "cpu") for name in ("pose", "distil"))
    pools = SketchPoolCache(
        open_gallery(gallery_path), (), PoolSettings(1, {"train": 1}, 1), RankingConfig(), *encoders
    )
    assert all(len(pools.get_pool(category).silhouettes) for category in ("cat", "fish"))
    assert list_open_cache_files() <= already_open
