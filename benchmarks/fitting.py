"""Measure how well placed sketches lie on their objects, and whether they still read.

Usage: python benchmarks/fitting.py DATA WORK [--parts overlap,legibility]

`overlap` compares what sketches enclose with true masks, on eight photos of each held-out category of subjects and of
    dogs, for each of VARIANTS.
`legibility` has two judges classify one sketch of every other held-out cluttered photo among the 345 categories.
    SigLIP taught the guard's reader. The `retrieval` encoder's nearest neighbors play no part in pairing.
"""

import argparse
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
from objects import Results, run_parts

import sketchpair
from sketchpair import Encoder, Run, Sketch
from sketchpair.categories import load_category_names
from sketchpair.gallery.gallery import open_gallery
from sketchpair.matching.config import RankingConfig, TracingConfig
from sketchpair.models.factory import create_photo_model
from sketchpair.models.siglip import embed_texts
from sketchpair.pairing import api
from sketchpair.runs.quality import DEFAULT_MIN_QUALITY
from sketchpair.runs.schema import group_rows_by_object
from sketchpair.runtime.backend import Backend

type Judge = Callable[[Sketch, str], str]  # classifies a sketch, ignoring the gallery's sketch of that id

VARIANTS: dict[str, tuple[dict, RankingConfig]] = {  # the options of `pair`, and its config
    "shape": ({}, RankingConfig()),
    "box": ({"fit": "box"}, RankingConfig()),
    "5-fitted": ({}, RankingConfig(fitted_count=5)),
    "48-fitted": ({}, RankingConfig(fitted_count=48)),
    "300-per-category": ({"per_category": 300}, RankingConfig()),
    "unsharpened": ({}, RankingConfig(tracing=TracingConfig(snap_distance_penalty=1000))),
}
REFERENCE_SKETCHES_PER_CATEGORY = 100
NEIGHBOR_COUNT = 10


def copy_photos(category_directories: Sequence[Path], selection: slice, output_directory: Path) -> Path:
    for directory in category_directories:
        (output_directory / directory.name).mkdir(parents=True, exist_ok=True)
        for path in sorted(directory.iterdir())[selection]:
            shutil.copyfile(path, output_directory / directory.name / path.name)
    return output_directory


def pair_variant(photo_directory: Path, variant: str) -> Run:
    options, config = VARIANTS[variant]
    with patch.object(api, "PipelineComponents", partial(api.PipelineComponents, ranking_config=config)):
        return sketchpair.pair(photo_directory, out=f"{photo_directory}-{variant}", **options)


def measure_overlap(args: argparse.Namespace) -> Results:
    root = args.data / "subjects"
    directories = [*sorted((root / "photos").iterdir())[1::2], root / "photos/dog"]
    photo_directory = copy_photos(directories, slice(8), args.work / "subjects")
    for variant in VARIANTS:
        run = pair_variant(photo_directory, variant)
        subsets = {
            "held out": [name for name in run.photo_names if not name.startswith("dog/")],
            "cats and dogs": [name for name in run.photo_names if name.startswith(("cat/", "dog/"))],
        }
        for subset, photos in subsets.items():
            metrics = sketchpair.evaluate_run(run, "folders", root / "masks", photos=photos)
            yield f"{variant}, {len(photos)} {subset}", {name: metrics[name] for name in ("silhouette_iou", "box_iou")}


def create_siglip_judge() -> Judge:
    model, prompts = create_photo_model(Backend()), embed_texts([f"a doodle of a {n}." for n in load_category_names()])

    def classify(sketch: Sketch, _: str) -> str:
        (embedding,) = model.encode_images([np.dstack([~sketchpair.render(sketch, 224)] * 3)]).embeddings
        return load_category_names()[(prompts @ embedding).argmax()]

    return classify


def create_neighbor_judge() -> Judge:
    gallery, encoder = open_gallery(), Encoder.load("retrieval")
    references = [
        sketch
        for category in load_category_names()
        for sketch in islice(gallery.load_category(category), REFERENCE_SKETCHES_PER_CATEGORY)
    ]
    embeddings = encoder.embed(references)

    def classify(sketch: Sketch, sketch_id: str) -> str:
        nearest = np.argsort(-embeddings @ encoder.embed([sketch])[0])[: NEIGHBOR_COUNT + 1]
        categories = [references[index].category for index in nearest if references[index].id != sketch_id]
        return Counter(categories[:NEIGHBOR_COUNT]).most_common(1)[0][0]

    return classify


def measure_legibility(args: argparse.Namespace) -> Results:
    directories = sorted((args.data / "photos/cluttered").iterdir())[1::2]
    photo_directory = copy_photos(directories, slice(1, None, 2), args.work / "cluttered")
    runs = {variant: pair_variant(photo_directory, variant) for variant in ("shape", "box")}
    judges = {"siglip": create_siglip_judge(), "neighbors": create_neighbor_judge()}
    for variant, run in runs.items():
        yield variant, sketchpair.evaluate_run(run, "folders")
        rows = [group.rows[index % len(group.rows)] for index, group in enumerate(group_rows_by_object(run.table()))]
        rows = [row for row in rows if row.confident and not row.borrowed and row.category in load_category_names()]
        is_exported = np.array([row.quality >= DEFAULT_MIN_QUALITY for row in rows])
        for name, judge in judges.items():
            is_named = np.array([judge(row.placed_strokes, row.sketch_id) == row.category for row in rows])
            yield (
                f"{variant}, {name}, {len(rows)}",
                {"named": is_named.mean(), "exported": is_named[is_exported].mean()},
            )


PARTS = {"legibility": measure_legibility, "overlap": measure_overlap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    args = parser.parse_args()
    run_parts(PARTS, args)


if __name__ == "__main__":
    main()
