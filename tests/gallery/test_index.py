import numpy as np
import pytest

from sketchpair.gallery import index as index_module
from sketchpair.gallery.index import TorchIndex, VectorIndex
from sketchpair.metrics import get_top_k_indices, l2_normalize

VECTORS = l2_normalize(np.random.default_rng(0).normal(size=(6000, 16))).astype(np.float16)
QUERIES = VECTORS[:30].astype(np.float32)
ODD_ROWS = np.arange(1, len(VECTORS), 2)


@pytest.fixture(params=["exact", "compressed", "numpy", "torch"])
def create_index(request, monkeypatch, tmp_path):
    """A function from rows to an index of each kind. macOS uses "numpy", and "torch" is the GPU's code on a CPU."""
    kind = request.param
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
    monkeypatch.setattr(index_module, "MAX_EXACT_ROWS", 1000 if kind in ("compressed", "torch") else 10_000)
    monkeypatch.setattr(index_module, "USE_FAISS", kind != "numpy")
    monkeypatch.setattr(index_module, "TorchIndex", lambda chunks, _: TorchIndex(chunks, "cpu"))
    return lambda rows: VectorIndex(VECTORS, rows, kind, on_cuda=kind == "torch")


def test_search_returns_the_nearest_indexed_rows(create_index):
    expected = ODD_ROWS[get_top_k_indices(QUERIES @ VECTORS[ODD_ROWS].T, 5)]
    assert [result.rows.tolist() for result in create_index(ODD_ROWS).search_batch(QUERIES, 5)] == expected.tolist()


def test_result_does_not_depend_on_the_batch(create_index):
    index = create_index(ODD_ROWS)
    for query, batched in zip(QUERIES, index.search_batch(QUERIES, 50), strict=True):
        single = index.search(query, 50)
        assert (single.rows.tolist(), single.scores.tolist()) == (batched.rows.tolist(), batched.scores.tolist())


@pytest.mark.parametrize("k", [2, 5])
def test_small_index_returns_no_padding(create_index, k):
    expected = ODD_ROWS[get_top_k_indices(VECTORS[ODD_ROWS[:3]] @ QUERIES[0], k)]
    assert create_index(ODD_ROWS[:3]).search(QUERIES[0], k).rows.tolist() == expected.tolist()


@pytest.mark.parametrize("create_index", ["torch"], indirect=True)
def test_gpu_gets_all_queries_in_one_batch(create_index, monkeypatch):
    batch_sizes, search = [], TorchIndex.search

    def record_search(self, queries, k):
        batch_sizes.append(len(queries))
        return search(self, queries, k)

    monkeypatch.setattr(TorchIndex, "search", record_search)
    create_index(ODD_ROWS).search_batch(QUERIES, 5)
    assert batch_sizes == [len(QUERIES)]
