"""Pair one kind of photo source, for speed.py.

Usage: python benchmarks/photo_sources.py KIND PHOTOS COUNT [OUT SKETCHES]

KIND is `images`, `dataset`, `shards` or `pair_image`. `write` first converts PHOTOS to a shard and a saved dataset.
"""

import sys
import tarfile
from pathlib import Path

from PIL import Image

import sketchpair


def write_sources(photo_paths: list[Path], shard_path: Path, dataset_path: Path) -> None:
    import datasets

    with tarfile.open(shard_path, "w", dereference=True) as archive:
        for path in photo_paths:
            archive.add(path, path.name)
    dataset = datasets.Dataset.from_dict({"image": [path.read_bytes() for path in photo_paths]})
    dataset.cast_column("image", datasets.Image()).save_to_disk(dataset_path)


def main() -> None:
    kind, photo_directory, photo_count, *pair_arguments = sys.argv[1:]
    photo_paths = sorted(Path(photo_directory).glob("*.jpg"))[: int(photo_count)]
    shard_path, dataset_path = Path(f"{photo_directory}.tar"), Path(f"{photo_directory}.dataset")
    if kind == "write":
        if not dataset_path.exists():
            write_sources(photo_paths, shard_path, dataset_path)
    elif kind == "pair_image":
        for path in photo_paths:
            sketchpair.pair_image(Image.open(path))
    else:
        source = shard_path if kind == "shards" else map(Image.open, photo_paths)
        if kind == "dataset":
            import datasets

            source = datasets.load_from_disk(dataset_path)
        run_directory, gallery_path = pair_arguments
        sketchpair.pair(source, 10, run_directory, match="edges", edges="canny", sketches=gallery_path)


if __name__ == "__main__":
    main()
