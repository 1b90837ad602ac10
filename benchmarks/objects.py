"""Measure detection.

Usage: python benchmarks/objects.py DATA WORK [--scenes train] [--parts scenes,pasted]

`scenes` scores default runs and --objects all against COCO's annotations.
`pasted` pastes held-out subjects of classes that DETR lacks into those scenes, and pairs them with labels.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

import sketchpair

type Results = Iterator[tuple[object, dict[str, float]]]  # a label and its metrics


def evaluate_scenes(args: argparse.Namespace) -> Results:
    scene_directory = args.data / "scenes" / args.scenes
    for objects in ("main", "all"):
        run = sketchpair.pair(scene_directory, out=args.work / f"{args.scenes}-{objects}", objects=objects)
        yield objects, sketchpair.evaluate_run(run, annotations=scene_directory.with_suffix(".json"))


def evaluate_pasted_subjects(args: argparse.Namespace) -> Results:
    rng, scene_paths = np.random.default_rng(0), sorted((args.data / "scenes" / args.scenes).iterdir())
    for category in ("ant", "camera", "crocodile", "dolphin"):
        for path in sorted((args.data / "subjects/photos" / category).iterdir()):
            subject_mask = Image.open(args.data / "subjects/masks" / category / f"{path.stem}.png").convert("L")
            scene, subject = Image.open(rng.choice(scene_paths)).convert("RGB"), Image.open(path).convert("RGB")
            subject.putalpha(subject_mask)
            subject = subject.crop(subject_mask.getbbox())
            subject.thumbnail([round(rng.uniform(0.3, 0.5) * min(scene.size))] * 2)
            position = tuple(rng.integers(np.subtract(scene.size, subject.size)).tolist())
            scene_mask = Image.new("L", scene.size)
            for kind, canvas, layer in (("photos", scene, subject), ("masks", scene_mask, subject.getchannel("A"))):
                canvas.paste(layer, position, subject)
                (args.work / kind / category).mkdir(parents=True, exist_ok=True)
                canvas.save(args.work / kind / category / f"{path.stem}.png")
    run = sketchpair.pair(args.work / "photos", out=args.work / "pasted", labels="folders")
    metrics = sketchpair.evaluate_run(run, "folders", args.work / "masks")
    yield run.summary.photo_count, {name: metrics[name] for name in ("box_iou", "confident_share")}


PARTS = {
    "scenes": evaluate_scenes,
    "pasted": evaluate_pasted_subjects,
}


def run_parts(parts: Mapping[str, Callable[[argparse.Namespace], Results]], args: argparse.Namespace) -> None:
    """Run the parts that `--parts` names, and print their metrics."""
    for part in args.parts.split(","):
        for label, metrics in parts[part](args):
            print(part, label, json.dumps({key: round(float(value), 4) for key, value in metrics.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--scenes", default="val")
    parser.add_argument("--parts", default=",".join(PARTS))
    args = parser.parse_args()
    run_parts(PARTS, args)


if __name__ == "__main__":
    main()
