"""Ablate sketch-BYOL's transforms and line-skip modes.

Usage: python benchmarks/ablation.py WORK STEPS SEEDS

It trains a smaller form of the `resnet18` recipe, and prints kNN-5 on the known categories' validation split.
Each run appends a row to the scores file and is not trained again, so processes and machines can share the work.
"""

import argparse
import csv
from pathlib import Path
from statistics import mean, stdev

import sketchpair
from sketchpair.sketches.transforms import TRANSFORM_NAMES
from sketchpair.training.data import TrainingData

ARCHITECTURE_OVERRIDES = {"size": 48, "line_width": 1.1, "blocks": 1}
VARIANTS = {mode: {"lines": mode} for mode in ("ink", "strokes", "segments", "rows")} | {
    f"no-{name}": {"transforms": ",".join(other for other in TRANSFORM_NAMES if other != name)}
    for name in TRANSFORM_NAMES
}


def read_scores(scores_path: Path, variant: str, step_count: int) -> dict[int, float]:
    """Return kNN-5 by seed."""
    with scores_path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["variant"], int(row["steps"])) == (variant, step_count)]
    return {int(row["seed"]): float(row["knn"]) for row in rows}


def append_row(scores_path: Path, *cells: object) -> None:
    with scores_path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("seeds", type=int)
    parser.add_argument("variants", nargs="*", choices=VARIANTS, help="default: all")
    parser.add_argument("--scores", type=Path, help="default: WORK/scores.csv")
    args = parser.parse_args()
    scores_path = args.scores or args.work / "scores.csv"
    variants = args.variants or VARIANTS

    args.work.mkdir(parents=True, exist_ok=True)
    if not scores_path.exists():
        append_row(scores_path, "variant", "steps", "seed", "knn", "hardware")
    data = TrainingData.load(None)
    for seed in range(args.seeds):
        for variant in variants:
            if seed in read_scores(scores_path, variant, args.steps):
                continue
            output_directory = args.work / f"{variant}-{args.steps}-{seed}"
            overrides = ARCHITECTURE_OVERRIDES | VARIANTS[variant] | {"steps": args.steps, "seed": seed}
            record = sketchpair.train("byol", output_directory, "resnet18", data, **overrides).training
            append_row(scores_path, variant, args.steps, seed, f"{record['validation']['knn']:.4f}", record["hardware"])
    for variant in variants:
        scores = read_scores(scores_path, variant, args.steps).values()
        deviation = f" ± {stdev(scores):.3f} over {len(scores)} seeds" if len(scores) > 1 else ""
        print(f"{variant}: {mean(scores):.3f}{deviation}")


if __name__ == "__main__":
    main()
