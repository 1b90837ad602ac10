"""Compare the gallery's index with exact search.

Usage: python benchmarks/gallery_search.py COUNT WORK

Beyond the real sketches, the gallery is filled with copies of their embeddings, each blended with another of its
category and jittered. Queries are distorted sketches. The first invocation builds the index, and later ones time it.
"""

import sys
import time
from pathlib import Path

import numpy as np

from sketchpair import Encoder
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.index import VectorIndex
from sketchpair.io.storage import compute_file_digest, write_atomically
from sketchpair.metrics import get_top_k_indices, l2_normalize
from sketchpair.sketches.augmentation import distort_sketch

K = 5
CHUNK_SIZE = 37_000


def write_gallery(vector_count: int, vectors_path: Path, ground_truth_path: Path) -> None:
    """Write `vector_count` float16 vectors, and the queries with their exact nearest neighbors."""
    rng, gallery, encoder = np.random.default_rng(0), open_gallery(), Encoder.load("light")
    sketch_sets = [gallery.load_category(category) for category in gallery.categories]
    queries = encoder.embed(distort_sketch(sketches[150], rng, 2) for sketches in sketch_sets)
    real_vectors = np.concatenate([sketches.load_embeddings(encoder) for sketches in sketch_sets]).astype(np.float32)
    real_count = len(real_vectors)
    candidate_indices, candidate_scores = [], []
    with write_atomically(vectors_path) as temporary_path, temporary_path.open("wb") as file:
        for start in range(0, vector_count, CHUNK_SIZE):
            indices = np.arange(start, min(start + CHUNK_SIZE, vector_count))
            neighbors = real_vectors[(indices + rng.integers(1, 100, len(indices))) % real_count]
            offsets = 0.3 * neighbors + 0.025 * rng.standard_normal(neighbors.shape, np.float32)
            chunk = l2_normalize(real_vectors[indices % real_count] + offsets * (indices >= real_count)[:, None])
            chunk = chunk.astype(np.float16)
            file.write(chunk.tobytes())
            scores = queries @ chunk.astype(np.float32).T
            top_indices = get_top_k_indices(scores, K)
            candidate_indices.append(start + top_indices)
            candidate_scores.append(np.take_along_axis(scores, top_indices, 1))
    neighbors = np.take_along_axis(np.hstack(candidate_indices), get_top_k_indices(np.hstack(candidate_scores), K), 1)
    np.savez(ground_truth_path, queries=queries, neighbors=neighbors)


def main() -> None:
    vector_count, work_directory = int(sys.argv[1]), Path(sys.argv[2])
    vectors_path = work_directory / f"gallery-{vector_count}.f16"
    ground_truth_path = vectors_path.with_suffix(".npz")
    if not ground_truth_path.exists():
        write_gallery(vector_count, vectors_path, ground_truth_path)

    ground_truth = np.load(ground_truth_path)
    queries = ground_truth["queries"]
    vectors = np.asarray(np.memmap(vectors_path, np.float16, "r")).reshape(vector_count, -1)
    index = VectorIndex(vectors, np.arange(vector_count), compute_file_digest(ground_truth_path))
    start_time = time.perf_counter()
    results = [index.search(query, K)[0] for query in queries]
    seconds_per_query = (time.perf_counter() - start_time) / len(queries)
    recall = np.mean([np.isin(expected, actual).mean() for expected, actual in zip(ground_truth["neighbors"], results)])
    print(f"recall {recall:.3f}, {1000 * seconds_per_query:.2f} ms a query")


if __name__ == "__main__":
    main()
