"""A script that imports and calls the library, and prints the global settings that each step changed, as JSON.

It needs a fresh process. Its arguments are a directory of photos in category subdirectories, and a gallery file.
"""

import csv
import json
import logging
import os
import pkgutil
import random
import signal
import sys
import warnings
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import cv2
import datasets
import huggingface_hub.constants
import numpy as np
import torch
from PIL import Image, ImageFile

# Importing these changes settings by itself, so they are imported before the first snapshot.
DEPENDENCIES = [
    "faiss",
    "kornia",
    "rich.console",  # draws from `random`
    "scipy.ndimage",
    "scipy.optimize",
    "scipy.spatial",
    "skimage.morphology",
    "threadpoolctl",  # sets KMP_DUPLICATE_LIB_OK
    "timm",
    "torch._dynamo",
    "torch.utils.tensorboard",
    "transformers.modeling_utils",
]


def get_constants(module):
    return {name: value for name, value in vars(module).items() if name.isupper() and isinstance(value, int | str)}


def take_snapshot():
    loggers = [logging.getLogger(name) for name in (None, "sketchpair")]
    return {
        **{f"environment {name}": value for name, value in os.environ.items()},
        **{f"warnings filter {entry}": True for entry in warnings.filters},
        **{f"huggingface_hub {name}": value for name, value in get_constants(huggingface_hub.constants).items()},
        **{f"datasets {name}": value for name, value in get_constants(datasets.config).items()},
        "warnings.showwarning": warnings.showwarning,
        "logging": [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "working directory": Path.cwd(),
        "csv": csv.field_size_limit(),
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN),
        "OpenCV threads": cv2.getNumThreads(),
        "random state": hash(random.getstate()),
        "numpy random state": hash(repr(np.random.get_state())),
        "numpy error handling": np.geterr(),
        "torch random state": hash(torch.get_rng_state().numpy().tobytes()),
        "torch threads": torch.get_num_threads(),
        "torch flags": (
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
            torch.backends.cudnn.conv.fp32_precision,
        ),
    }


@contextmanager
def record_changes(step_name, changes):
    before = take_snapshot()
    yield
    after = take_snapshot()
    for name in before.keys() | after.keys():
        if before.get(name) != after.get(name):
            changes[f"{step_name}: {name}"] = f"{before.get(name)} -> {after.get(name)}"


def require_disabled_telemetry(event, arguments):
    """An audit hook that stops ONNX Runtime from loading with its telemetry enabled."""
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        raise AssertionError("onnxruntime is imported without ORT_DISABLE_TELEMETRY=1")


def import_library():
    for package_name in ("sketchpair", "sketchpair_hub"):
        for module in pkgutil.walk_packages(import_module(package_name).__path__, f"{package_name}."):
            import_module(module.name)


def call_library(images, gallery, changes):
    import sketchpair
    from support.fake_models import FakePhotoModel

    options = {"sketches": gallery, "edges": "canny", "photo_model": FakePhotoModel(), "device": "cpu"}
    Path("labels.csv").write_text("photo,label\ncat/0.png,cat\n")
    sketch = next(iter(sketchpair.read_sketches(gallery)))
    Image.fromarray(~sketchpair.render(sketch)).save("query.png")
    with record_changes("pair", changes):
        run = sketchpair.pair(images, k=2, out="run", labels="labels.csv", **options)
    assert "fish/9.heic" in run.table()["photo"].to_pylist()
    steps = {
        "pair_image": lambda: sketchpair.pair_image(Path(images) / "cat/0.png", **options),
        "export_run": lambda: sketchpair.export_run(run, out="export"),
        "to_dataset": lambda: sketchpair.to_dataset(run),
        "review": lambda: sketchpair.review(run).close(),
        "write_edges": lambda: sketchpair.write_edges(images, out="edges", edges="canny"),
        "embed": lambda: sketchpair.Encoder.load("light", "cpu", "fp32").embed([sketch]),
        "search": lambda: sketchpair.search("query.png", sketches=gallery, encoder="hog", device="cpu"),
        "train": lambda: sketchpair.train("byol", "encoder", sketches=gallery, device="cpu", steps=1, batch_size=4),
    }
    for name, call in steps.items():
        with record_changes(name, changes):
            call()


def main():
    sys.addaudithook(require_disabled_telemetry)
    for name in DEPENDENCIES:
        import_module(name)
    changes = {}
    with record_changes("import", changes):
        import_library()
    call_library(*sys.argv[1:], changes)
    print(json.dumps(changes))


if __name__ == "__main__":
    main()
