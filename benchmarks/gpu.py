"""Run one step of the GPU tests and timings.

Usage: python benchmarks/gpu.py STEP [--out RESULTS]

Each step is designed to take under ten minutes, and reads what benchmarks/gpu_bundle.py has unpacked.
`--quick` shrinks a step to a smoke test that runs on a CPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from gpu_bundle import REPOSITORY_ROOT, WORK_DIRECTORY

MAX_TRAINING_MINUTES = 7


def run_tests(args: argparse.Namespace) -> dict:
    test_paths = ["tests/test_cuda.py", "tests/training/test_losses.py"]
    options = ["-q", "--noconftest", "--override-ini=addopts=--import-mode=importlib"]  # the bundle has no xdist
    command = [sys.executable, "-P", "-m", "pytest", *options, *test_paths]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=170)
    return {"passed": process.returncode == 0, "output": process.stdout[-5000:]}


def create_synthetic_data(sketches_per_category: int):
    from sketchpair.sketches.synthetic import generate_synthetic_sketches
    from sketchpair.training.data import TrainingData

    return TrainingData(generate_synthetic_sketches(sketches_per_category), generate_synthetic_sketches(1))


def train_and_evaluate(method: str, recipe: str, is_quick: bool) -> dict:
    import sketchpair

    overrides = {"steps": 2, "batch_size": 2, "sketches": create_synthetic_data(2)} if is_quick else {}
    output_directory = WORK_DIRECTORY / f"{method}-{recipe}"
    encoder = sketchpair.train(method, output_directory, recipe, max_minutes=MAX_TRAINING_MINUTES, **overrides)
    metrics = {} if is_quick else sketchpair.evaluate_encoders([encoder])[0]
    return metrics | {"training": encoder.training}


def train_large_recipe(args: argparse.Namespace) -> dict:
    results = train_and_evaluate("neighbours", "large", args.quick)
    for filename in ("config.json", "model.safetensors"):
        shutil.copyfile(WORK_DIRECTORY / "neighbours-large" / filename, args.out / filename)
    return results


def train_paper_recipe(args: argparse.Namespace) -> dict:
    """Train sketch-BYOL. Its weights are too large to copy back, and running the step again resumes it."""
    return train_and_evaluate("byol", "paper", args.quick)


def measure_training_throughput(args: argparse.Namespace) -> dict:
    import sketchpair

    data = create_synthetic_data(2 if args.quick else 400)
    overrides = {"steps": 1, "batch_size": 2} if args.quick else {}
    rates = {}
    for method in ("m2",) if args.quick else ("byol", "vae", "m2", "ssvae", "supervised"):
        with tempfile.TemporaryDirectory() as output_directory:
            record = sketchpair.train(method, output_directory, "paper", data, max_minutes=0.3, **overrides).training
        rates[method] = record["steps_done"] * record["recipe"]["batch_size"] / max(record["seconds"], 1)
    return {"sketches a second, paper recipes, warm-up included": rates}


def measure_network_throughput(args: argparse.Namespace) -> dict:
    import numpy as np
    from PIL import Image, ImageOps

    from sketchpair.io.storage import PACKAGE_DATA_DIRECTORY
    from sketchpair.models import factory
    from sketchpair.models.edges import load_edge_detector
    from sketchpair.runtime.backend import Backend

    backend = Backend(precision="fp32" if args.quick else "fast")
    photo = ImageOps.fit(Image.open(PACKAGE_DATA_DIRECTORY / "demo/coffee.jpg"), (500, 375))
    images = [np.asarray(photo)] * (2 if args.quick else 640)
    edge_detector = load_edge_detector("pidinet", backend, 160)
    networks = {
        "SigLIP": factory.create_photo_model(backend).encode_images,
        "DETR": factory.create_coco_detector(backend).detect,
        "OWL-ViT": factory.create_open_vocabulary_detector(backend, {}).detect,
        "PiDiNet": lambda batch: edge_detector(np.stack(batch)[:, :160, :160]),
    }
    rates = {}
    for name, network in networks.items():
        network(images[:32])  # warm-up
        start_time = time.perf_counter()
        network(images)
        rates[name] = len(images) / (time.perf_counter() - start_time)
    return {"photos a second from one thread, resizing included": rates}


def measure_pairing(args: argparse.Namespace) -> dict:
    """Time three runs, start-up included. The first prepares the categories, and the third repeats the photos."""
    import sketchpair

    photo_paths = sorted((WORK_DIRECTORY / "photos").glob("*/*"))[: 2 if args.quick else None]
    results = {}
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as temporary_directory:
        for pass_number, repeat_count in enumerate([1] if args.quick else [1, 1, 30], 1):
            photo_directory = Path(temporary_directory) / str(pass_number)
            for index, path in product(range(repeat_count), photo_paths):
                (photo_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
                os.link(path, photo_directory / path.parent.name / f"{index}-{path.name}")
            start_time = time.perf_counter()
            run = sketchpair.pair(photo_directory, out=f"{photo_directory}-run")
            metrics = {"photos a second": run.summary.photo_count / (time.perf_counter() - start_time)}
            if pass_number == 2:
                metrics |= sketchpair.evaluate_run(run, "folders")
            results[f"pass {pass_number}, {run.summary.photo_count} photos"] = metrics
            print(results, flush=True)
    return results


STEPS = {
    "tests": run_tests,
    "recipe": train_large_recipe,
    "paper": train_paper_recipe,
    "throughput": measure_training_throughput,
    "networks": measure_network_throughput,
    "pairing": measure_pairing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-results"))
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    site_directory = str(WORK_DIRECTORY / "site")
    sys.path.insert(0, site_directory)
    os.environ.update(
        PYTHONPATH=site_directory,
        SKETCHPAIR_DATA=str(WORK_DIRECTORY / "data"),
        SKETCHPAIR_CACHE=str(WORK_DIRECTORY / "cache"),
        HF_HUB_CACHE=str(WORK_DIRECTORY / "hub"),
        HF_HUB_OFFLINE="1",
    )
    (WORK_DIRECTORY / "data").mkdir(parents=True, exist_ok=True)
    args.out.mkdir(parents=True, exist_ok=True)
    results = json.dumps(STEPS[args.step](args), indent=1)
    (args.out / f"{args.step}.json").write_text(results)
    print(results)


if __name__ == "__main__":
    main()
