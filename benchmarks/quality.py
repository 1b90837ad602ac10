"""Measure the quality of the pairs.

Usage: python benchmarks/quality.py DATA WORK [--precision fp32] [--sets pose,subjects]

DATA has photos/{cluttered,centred,outside}, subjects, pose and shoes. Each set is paired into WORK and scored whole,
and then on its held-out half: the second, fourth, sixth... category, which no setting or weight was fitted to.
"""

import argparse
import json
from pathlib import Path

import sketchpair
from sketchpair.images.discovery import find_photos


def get_benchmark_sets(data_directory: Path, match: str) -> dict[str, tuple[str, dict, dict]]:
    """Return each set's photo directory, its options for `pair`, and its ground truth for `evaluate_run`."""
    label_options = {"labels": "folders"} if match == "category" else {}
    return {
        "pose": ("pose/photos", {"sketches": data_directory / "pose/sketches", **label_options}, {"human_pairs": True}),
        "shoes": ("shoes/test/photos", {"sketches": data_directory / "shoes/test/sketches"}, {"human_pairs": True}),
        "subjects": ("subjects/photos", label_options, {"masks": data_directory / "subjects/masks"}),
        **{name: (f"photos/{name}", {}, {"labels": "folders"}) for name in ("cluttered", "centred", "outside")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--precision", default="fast")
    parser.add_argument("--match", default="category")
    parser.add_argument("--encoder")
    parser.add_argument("--sets", default="pose,shoes,subjects,outside,centred,cluttered")
    args = parser.parse_args()

    for name in args.sets.split(","):
        relative_path, options, ground_truth = get_benchmark_sets(args.data, args.match)[name]
        photo_directory = args.data / relative_path
        run_directory = args.work / f"{name}-{args.match}-{args.precision}"
        run = sketchpair.pair(
            photo_directory,
            out=run_directory,
            match=args.match,
            precision=args.precision,
            encoder=args.encoder,
            **options,
        )
        subsets = {"all": None}
        if name != "shoes":  # which has one category
            held_out_categories = {path.name for path in sorted(photo_directory.iterdir())[1::2]}
            subsets["held out"] = [
                photo for photo in find_photos(photo_directory) if photo.split("/")[0] in held_out_categories
            ]
        for subset, photos in subsets.items():
            metrics = sketchpair.evaluate_run(run, photos=photos, **ground_truth)
            rounded_metrics = {key: round(value, 4) for key, value in metrics.items()}
            print(run_directory.name, subset, json.dumps(rounded_metrics), flush=True)


if __name__ == "__main__":
    main()
