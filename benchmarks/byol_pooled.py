"""Evaluate sketch-BYOL's pooled vector, which the paper uses.

Usage: python benchmarks/byol_pooled.py DIRECTORY

DIRECTORY is the output of `sketchpair train byol --recipe resnet18`. Its encoder ends at stage 3, and its checkpoint
has the remaining layers.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from sketchpair.categories import load_category_names
from sketchpair.metrics import compute_retrieval_scores
from sketchpair.sketches.quickdraw import load_protocol_splits
from sketchpair.training.data import TrainingData
from sketchpair.training.features import extract_features
from sketchpair.training.methods.byol import Byol


def main() -> None:
    recipe = Byol.recipes["resnet18"].apply_overrides({"pretrained": False})
    model = Byol(recipe, TrainingData([], [])).eval()
    model.load_state_dict(torch.load(Path(sys.argv[1]) / "checkpoint.pt")["model"])
    for subset in ("known", "unknown"):
        [sketches] = load_protocol_splits(load_category_names(subset), "test")
        embeddings = extract_features(model.net, lambda images: model.projector[0](model.net(images)), sketches)
        print(subset, compute_retrieval_scores(embeddings.numpy(), np.array([sketch.category for sketch in sketches])))


if __name__ == "__main__":
    main()
