"""Measuring whether a training method learns. It imports only sketchpair, so that it runs on a bare GPU machine."""

import sketchpair
from sketchpair.sketches.synthetic import generate_synthetic_sketches
from sketchpair.training.data import TrainingData
from sketchpair.training.methods import METHODS

SKETCH_ONLY_METHODS = [name for name in METHODS if name not in ("distil", "sbir")]  # those two also need SigLIP
MIN_TRAINING_GAIN = 0.1
_OVERRIDES_BY_METHOD = {
    # BYOL needs minutes to learn invariance to the crop.
    "byol": {"transforms": "line_skip,rotation,flip", "momentum": 0.9, "batch_size": 32},
}


def measure_training_gain(method, output_directory, device):
    """Return the precision at 5 after a short run, minus that of the same network with its initial weights."""
    sketches = generate_synthetic_sketches(24)
    options = {"sketches": TrainingData(sketches[::2], sketches[1::2]), "batch_size": 16, "width": 8, "device": device}
    options |= _OVERRIDES_BY_METHOD.get(method, {})
    # Batch norm is recalibrated after any run of under 100 steps, so the two differ only in their weights.
    baseline = sketchpair.train(method, output_directory / "baseline", steps=1, learning_rate=1e-12, **options)
    trained = sketchpair.train(method, output_directory / "trained", steps=80, learning_rate=3e-3, **options)
    return trained.training["validation"]["precision"] - baseline.training["validation"]["precision"]
