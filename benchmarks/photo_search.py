"""Measure sketch-based photo retrieval.

Usage: python benchmarks/photo_search.py DATA [--sets shoes/train,large]

`large` times warm queries among 100,000 descriptors, which are blends of those of the pose photos.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import sketchpair
from sketchpair.evaluation.search import format_search_results
from sketchpair.models.descriptors import GridDescriptor
from sketchpair.retrieval.features import ObjectFeatures, PhotoFeatureExtractor
from sketchpair.retrieval.items import IndexItem, list_directory_items
from sketchpair.retrieval.photo_index import (
    PhotoFeatureStore,
    PhotoIndex,
    get_cache_directory,
    write_features,
)
from sketchpair.retrieval.queries import QueryEncoder
from sketchpair.runtime.backend import Backend
from sketchpair.runtime.cpu import limit_blas_threads
from sketchpair.sources.directory import FilePhoto

LARGE_PHOTO_COUNT = 100_000
RECORDS_PER_FILE = 125


def evaluate_accuracy(set_directory: Path) -> None:
    """Print the metrics for all sketches and, if the set has categories, for every other category."""
    photo_directory, sketch_directories = set_directory / "photos", [set_directory / "sketches"]
    held_out_categories = [path.name for path in sorted(photo_directory.iterdir())[1::2] if path.is_dir()]
    with tempfile.TemporaryDirectory() as held_out_directory:
        for category in held_out_categories:
            shutil.copytree(set_directory / "sketches" / category, Path(held_out_directory) / category)
        if held_out_categories:
            sketch_directories.append(Path(held_out_directory))
        for sketch_directory in sketch_directories:
            print(
                format_search_results(sketchpair.evaluate_search(photo_directory, sketch_directory, (None, "distil")))
            )


def blend_features(key: str, descriptors: list[GridDescriptor], rng: np.random.Generator) -> ObjectFeatures:
    first, second = (descriptors[index] for index in rng.integers(len(descriptors), size=2))
    weight = rng.uniform(0, 0.5)
    blend = GridDescriptor(
        first.grid + weight * second.grid, (first.global_embedding + weight * second.global_embedding) / (1 + weight)
    )
    return ObjectFeatures(key, None, (0, 0, 1, 1), 0, blend.coarse_vector.astype(np.float16), blend.quantized_grid)


def time_large_index(pose_directory: Path) -> None:
    extractor, rng = PhotoFeatureExtractor(Backend(), "pidinet"), np.random.default_rng(0)
    descriptors = [
        extractor.describe_photo(item.photo, None)[1] for item in list_directory_items(pose_directory / "photos")[::3]
    ]
    queries = list(sketchpair.read_sketches(pose_directory / "sketches/cat"))
    query_encoders = {name: QueryEncoder(name, "auto") for name in (None, "distil")}
    for query_encoder in query_encoders.values():
        query_encoder.describe_sketch(queries[0])

    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["SKETCHPAIR_CACHE"] = temporary_directory
        location, keys = Path(temporary_directory), list(map(str, range(LARGE_PHOTO_COUNT)))
        for start in range(0, len(keys), RECORDS_PER_FILE):
            records = [blend_features(key, descriptors, rng) for key in keys[start : start + RECORDS_PER_FILE]]
            write_features(records, get_cache_directory(location, extractor))
        items = [IndexItem(key, FilePhoto(key, "")) for key in keys]
        for label in ("building the index", "opening it again"):
            start_time = time.perf_counter()
            index = PhotoIndex(PhotoFeatureStore(items, location, extractor))
            print(f"{label}: {time.perf_counter() - start_time:.1f} s")
        for name, query_encoder in query_encoders.items():
            durations = []
            for query in queries * 4:
                with limit_blas_threads():
                    start_time = time.perf_counter()
                    descriptor = query_encoder.describe_sketch(query)
                    encoded_time = time.perf_counter()
                    index.search(descriptor, 5)
                durations.append((encoded_time - start_time, time.perf_counter() - encoded_time))
            encode_ms, search_ms = 1000 * np.median(durations, 0)
            print(f"{name or 'default'}: {encode_ms:.1f} ms to encode, {search_ms:.1f} ms to search")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default="shoes/test,pose,large")
    args = parser.parse_args()
    for name in args.sets.split(","):
        if name == "large":
            time_large_index(args.data / "pose")
        else:
            evaluate_accuracy(args.data / name)


if __name__ == "__main__":
    main()
