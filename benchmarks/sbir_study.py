"""Train `sbir` on each kind of sketch, and score it with people's sketches.

Usage: python benchmarks/sbir_study.py RUN PHOTOS SKETCHES WORK [--recipe compact] [--photos 200,1000] [--seeds 0,1,2]

Each model trains on about that many of RUN's photos. SKETCHES then search PHOTOS. Finished encoders in WORK are reused.
"""

import argparse
from pathlib import Path

import numpy as np
from scribbles import write_scribble_run

import sketchpair
from sketchpair.evaluation.search import METRIC_TITLES

# The overrides of each row. "statistics" takes no real step, so only the alignment, the means and the bank act.
OVERRIDES = {
    "statistics": {"steps": 1, "learning_rate": 1e-12},
    "scribbles": {"mix": "traced"},
    "traced": {"mix": "traced"},
    "human": {"mix": "human"},
    "mix": {"mix": "human,fitted,traced"},
}


def print_row(source: str, photo_count: int | str, results: list[dict]) -> None:
    """Print the mean of each metric over `results`, with its standard deviation if there are several."""
    cells = []
    for name in METRIC_TITLES:
        values = [result[name] for result in results if result[name] is not None]
        deviation = f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else ""
        cells.append(f"{np.mean(values):.3f}{deviation}" if values else "")
    print("|", " | ".join([source, str(photo_count), *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "test_photos", "test_sketches", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--recipe", default="small")
    parser.add_argument("--sources", default=",".join(OVERRIDES))
    parser.add_argument("--photos", default="200,1000")
    parser.add_argument("--seeds", default="0")
    args = parser.parse_args()
    run, test_set = sketchpair.Run.open(args.run), (args.test_photos, args.test_sketches)
    args.work.mkdir(exist_ok=True)
    print("|", " | ".join(["Trained on", "Photos", *METRIC_TITLES.values()]), "|")
    print_row("nothing", "", sketchpair.evaluate_search(*test_set))
    for photo_count in map(int, args.photos.split(",")):
        for source in args.sources.split(","):
            source_run = write_scribble_run(run, args.work / "scribbles") if source == "scribbles" else run
            options = {"run": source_run, "lessons": photo_count * run.manifest.settings.k, **OVERRIDES[source]}
            directories = {
                int(seed): args.work / f"{args.recipe}-{source}-{photo_count}-{seed}" for seed in args.seeds.split(",")
            }
            for seed, directory in directories.items():
                encoder = sketchpair.train("sbir", directory, args.recipe, seed=seed, **options)
            print_row(
                source, encoder.training["photos"], sketchpair.evaluate_search(*test_set, list(directories.values()))
            )


if __name__ == "__main__":
    main()
