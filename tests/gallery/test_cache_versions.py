"""Golden outputs of the gallery's caches, and the inputs of their keys.

If a golden test fails because an output was changed on purpose, increment the version, so that users' caches are
rebuilt, and update the expected values. The networks are fakes and the weights are generated.
"""

import hashlib
import json

import faiss
import numpy as np
import pytest
from safetensors.numpy import save_file
from support.fake_gallery import EMBEDDING_DIM, PixelEncoder

from sketchpair.categories import load_category_names
from sketchpair.gallery import features, gallery, index, legibility, near_duplicates, sketch_set
from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptors import GLOBAL_DIM, GRID_DIM, GridDescriptor

# The category and strokes of each sketch. The fourth is a near-duplicate of the first.
RECORDS = [
    ("cat", [[[0, 255, 0, 0], [0, 100, 200, 0]]]),
    ("zebra", [[[0, 255, 255, 0, 0], [0, 0, 90, 90, 20]]]),
    ("cat", [[[0, 128, 255], [255, 0, 255]], [[60, 200], [130, 130]]]),
    ("cat", [[[0, 255, 0, 0], [0, 101, 200, 0]]]),
    ("yoga", [[[0, 100], [0, 255]]]),
]


class GeneratedEncoder(PixelEncoder):
    """An encoder whose outputs are fixed random numbers, so that they do not depend on the rasterizer."""

    cache_key = "generated"

    def iter_embeddings(self, sketches):
        yield l2_normalize(np.random.default_rng(0).normal(size=(len(list(sketches)), EMBEDDING_DIM)))

    def iter_descriptors(self, sketches):
        flat_vectors = np.random.default_rng(1).normal(size=(len(list(sketches)), GRID_DIM + GLOBAL_DIM))
        yield GridDescriptor.from_flat(flat_vectors)


def write_mlp_weights(path, output_count, seed):
    rng = np.random.default_rng(seed)
    shapes = {"0.weight": (8, EMBEDDING_DIM), "0.bias": (8,), "2.weight": (output_count, 8), "2.bias": (output_count,)}
    save_file({name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}, path)
    return path


def compute_short_digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:12]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """An empty cache, so that no test reads the output of earlier code."""
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def generated_weights(tmp_path, monkeypatch):
    category_count = len(load_category_names())
    classifier_path = write_mlp_weights(tmp_path / "classifier.safetensors", category_count, seed=0)
    monkeypatch.setattr(legibility, "CLASSIFIER_WEIGHTS_PATH", classifier_path)
    reader_path = write_mlp_weights(tmp_path / "reader.safetensors", category_count + 2, seed=1)
    monkeypatch.setattr(legibility, "READER_WEIGHTS_PATH", reader_path)


@pytest.fixture
def sketches_path(tmp_path):
    lines = [
        json.dumps({"key_id": str(2**52 + key), "word": category, "drawing": strokes})
        for key, (category, strokes) in enumerate(RECORDS)
    ]
    (tmp_path / "sketches.ndjson").write_text("\n".join(lines))
    return tmp_path / "sketches.ndjson"


@pytest.fixture
def sketches(sketches_path):
    """Three cats, the yoga sketch and the zebra."""
    return gallery.open_gallery(sketches_path).load_all()


@pytest.fixture
def find_rebuilt_caches(sketches_path, cache_directory, monkeypatch):
    """A function that loads every cache, and returns the directories that gained entries. It has been called once."""
    monkeypatch.setattr(index, "MAX_EXACT_ROWS", 50)

    def find_rebuilt_caches():
        previous_entries = set(cache_directory.glob("*/[!.]*"))
        sketches, encoder = gallery.open_gallery(sketches_path).load_category("cat"), GeneratedEncoder()
        features.load_silhouettes(sketches)
        features.SketchFeatureStore(sketches, np.arange(2), encoder)
        legibility.load_legibility_scores(sketches, encoder)
        near_duplicates.load_original_rows(sketches)
        index.VectorIndex(np.random.default_rng(0).normal(size=(64, 2)), np.arange(64), "vectors")
        return {path.parent.name for path in set(cache_directory.glob("*/[!.]*")) - previous_entries}

    find_rebuilt_caches()
    return find_rebuilt_caches


def test_sketch_store_matches_its_version(sketches):
    keys = [int(sketch_id) - 2**52 for sketch_id in sketches.ids]
    actual = (sketch_set.SKETCH_STORE_VERSION, keys, compute_short_digest(sketches.content_hashes))
    assert actual == (1, [0, 2, 3, 4, 1], "7fc887b65bfa"), "The output changed: increment SKETCH_STORE_VERSION"


def test_embedding_store_matches_its_version(sketches):
    embeddings = sketches.load_embeddings(GeneratedEncoder())
    actual = [sketch_set.EMBEDDING_STORE_VERSION, embeddings.dtype.name, *embeddings[:, 0].tolist()]
    expected = [1, "float16", 0.00777, -0.04138, -0.03479, -0.05304, 0.02969]
    assert actual == pytest.approx(expected, abs=1e-4), "The output changed: increment EMBEDDING_STORE_VERSION"


def test_silhouettes_match_their_version(sketches):
    silhouettes = features.load_silhouettes(sketches)
    actual = [features.SILHOUETTE_VERSION, silhouettes.shape[1], *silhouettes.mean(1), silhouettes[0, :72:12].mean()]
    expected = [1, 144, 135.38, 48.27, 136.01, 9.25, 14.96, 250.83]
    assert actual == pytest.approx(expected, abs=0.2), "The output changed: increment SILHOUETTE_VERSION"


def test_feature_store_matches_its_version(sketches):
    store = features.SketchFeatureStore(sketches, np.array([1, 4]), GeneratedEncoder())
    actual = [
        features.FEATURE_STORE_VERSION,
        *store.coarse_vectors[1, [0, -1]],
        *store.quantized_grids[1, [0, -1]],
        *store.get_gram_matrix(np.array([1, 0]))[0],
    ]
    expected = [1, -0.014711, 1.381834, -15, -38, 13151291, 202785]
    assert actual == pytest.approx(expected, rel=1e-3), "The output changed: increment FEATURE_STORE_VERSION"


def test_legibility_scores_match_their_version(sketches):
    scores = legibility.load_legibility_scores(sketches, GeneratedEncoder())
    actual = np.column_stack([scores.margin, np.log(scores.probability), scores.head, scores.person])[2:]
    expected = np.array(
        [[-12.417, -36.742, -2.438, -2.564], [-5.45, -33.04, np.nan, -0.603], [-15.51, -33.865, 0.0, -1.54]]
    )
    assert legibility.LEGIBILITY_VERSION == 1, "Update the expected values for the new version"
    assert actual == pytest.approx(expected, abs=2e-3, nan_ok=True), "The output changed: increment LEGIBILITY_VERSION"


def test_original_rows_match_their_version(sketches):
    actual = (near_duplicates.NEAR_DUPLICATE_VERSION, near_duplicates.load_original_rows(sketches).tolist())
    assert actual == (1, [0, 1, 0, 3, 4]), "The output changed: increment NEAR_DUPLICATE_VERSION"


def test_compressed_index_matches_its_version(cache_directory, monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT_ROWS", 100)
    vectors = l2_normalize(np.random.default_rng(0).normal(size=(1000, 16))).astype(np.float16)
    rows = index.VectorIndex(vectors, np.arange(1000), "vectors").search(vectors[0], 4).rows
    [path] = cache_directory.glob("indexes/*.faiss")
    stored = faiss.read_index(str(path))
    # The centroids come from k-means, which can differ between CPUs, so only the structure is compared.
    actual = (index.INDEX_VERSION, type(stored).__name__, stored.nlist, stored.M, stored.nbits, rows.tolist())
    expected = (1, "IndexIVFPQFastScan", 32, 8, 4, [0, 600, 319, 879])
    assert actual == expected, "The output changed: increment INDEX_VERSION"


def test_unchanged_inputs_rebuild_nothing(find_rebuilt_caches):
    assert find_rebuilt_caches() == set()


CACHES_OF_SKETCHES = {"sketches", "embeddings", "shapes", "described", "legibility", "copies"}


@pytest.mark.parametrize(
    ("module", "version_name", "expected"),
    [
        (gallery, "READER_VERSION", CACHES_OF_SKETCHES),
        (gallery, "DECODE_VERSION", CACHES_OF_SKETCHES),
        (gallery, "SKETCH_STORE_VERSION", CACHES_OF_SKETCHES),
        (sketch_set, "EMBEDDING_STORE_VERSION", {"embeddings", "legibility"}),
        (features, "SILHOUETTE_VERSION", {"shapes"}),
        (features, "RASTER_VERSION", {"shapes"}),
        (features, "FEATURE_STORE_VERSION", {"described"}),
        (features, "DESCRIPTOR_VERSION", {"described"}),
        (legibility, "LEGIBILITY_VERSION", {"legibility"}),
        (near_duplicates, "NEAR_DUPLICATE_VERSION", {"copies"}),
        (near_duplicates, "RASTER_VERSION", {"copies"}),
        (index, "INDEX_VERSION", {"indexes"}),
    ],
)
def test_new_version_rebuilds_the_caches_that_depend_on_it(
    find_rebuilt_caches, monkeypatch, module, version_name, expected
):
    monkeypatch.setattr(module, version_name, getattr(module, version_name) + 1)
    assert find_rebuilt_caches() == expected


def test_another_encoder_rebuilds_the_caches_that_depend_on_it(find_rebuilt_caches, monkeypatch):
    monkeypatch.setattr(GeneratedEncoder, "cache_key", "retrained")
    assert find_rebuilt_caches() == {"embeddings", "described", "legibility"}


@pytest.mark.parametrize("path_name", ["CLASSIFIER_WEIGHTS_PATH", "READER_WEIGHTS_PATH", "_CATEGORY_GROUPS_PATH"])
def test_changed_data_file_rebuilds_legibility(find_rebuilt_caches, monkeypatch, tmp_path, path_name):
    changed_path = write_mlp_weights(tmp_path / "changed", len(load_category_names()) + 2, seed=2)
    monkeypatch.setattr(legibility, path_name, changed_path)
    assert find_rebuilt_caches() == {"legibility"}


def test_new_reader_version_does_not_change_the_identity(sketches_path, monkeypatch):
    expected = gallery.open_gallery(sketches_path).identity
    monkeypatch.setattr(gallery, "READER_VERSION", gallery.READER_VERSION + 1)
    assert gallery.open_gallery(sketches_path).identity == expected
