"""Refit the shipped legibility classifier. Run it after a change to the encoder `light`.

An MLP learns the 345 categories of Quick, Draw! from the embeddings of the first 600 sketches of each.
"""

import argparse

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from sketchpair import Encoder
from sketchpair.categories import load_category_names
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.legibility import CLASSIFIER_WEIGHTS_PATH, LEGIBILITY_ENCODER

SKETCHES_PER_CATEGORY = 600
HIDDEN_DIM = 384
STEP_COUNT = 3000
BATCH_SIZE = 512
INPUT_SCALE = 10  # applied to the embeddings in training, and folded into the first layer afterwards


def train_classifier(embeddings, labels, class_count):
    """Return an MLP that maps `embeddings` [N, D] to logits for `labels` [N]."""
    inputs = embeddings * INPUT_SCALE
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(inputs.shape[1], HIDDEN_DIM), nn.ReLU(), nn.Linear(HIDDEN_DIM, class_count))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-3, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(inputs), (BATCH_SIZE,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[indices]), labels[indices]).backward()
        optimizer.step()
        scheduler.step()
    network[0].weight.data *= INPUT_SCALE
    return network


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    gallery, encoder, categories = open_gallery(), Encoder.load(LEGIBILITY_ENCODER), load_category_names()
    embeddings, labels = [], []
    for label, category in enumerate(categories):
        embeddings.append(gallery.load_category(category).load_embeddings(encoder)[:SKETCHES_PER_CATEGORY])
        labels += [label] * len(embeddings[-1])
    inputs = torch.from_numpy(np.concatenate(embeddings)).float()
    network = train_classifier(inputs, torch.tensor(labels), len(categories))
    save_file({name: tensor.half() for name, tensor in network.state_dict().items()}, CLASSIFIER_WEIGHTS_PATH)


if __name__ == "__main__":
    main()
