"""Refit the shipped reader, which predicts SigLIP's scores for a sketch. Run it after fit_legibility.py.

SigLIP embeds 18,000 Quick, Draw! sketches, which takes 20 minutes on one core. An MLP then learns to predict, from a
sketch's `light` embedding, its similarity to each category, whether it is a head, and whether it is a stick figure.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from sketchpair import Encoder, render
from sketchpair.categories import is_in_group, load_category_names
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.legibility import LEGIBILITY_ENCODER, READER_WEIGHTS_PATH, compute_category_probability
from sketchpair.models.factory import create_photo_model
from sketchpair.models.photo_model import SIGLIP_IMAGE_SIZE
from sketchpair.models.siglip import embed_texts
from sketchpair.runtime.backend import Backend

LEGIBLE_SKETCH_COUNT = 40  # per category, spread evenly over its more legible half
ANIMAL_SKETCH_COUNT = 110  # more per animal category, of any legibility, for the head score
YOGA_SKETCH_COUNT = 700  # more of `yoga`, for the person score

HEAD_PROMPTS = ["a doodle of a {} face.", "a doodle of only the head of a {}."]
BODY_PROMPTS = ["a doodle of a {} with a body, legs and a tail.", "a doodle of a whole {} standing."]
PERSON_PROMPTS = [
    "a doodle of a stick figure of a person standing.",
    "a doodle of a person.",
    "a stick man with a head, two arms and two legs.",
]
NON_PERSON_PROMPTS = [
    "a doodle of a person doing yoga.",
    "a scribble.",
    "a handwritten word.",
    "a doodle of a yoga mat.",
]
NON_PERSON_WEIGHT = 0.6

HIDDEN_DIM = 512
STEP_COUNT = 5000
BATCH_SIZE = 256
INPUT_SCALE = 10  # applied to the embeddings in training, and folded into the first layer afterwards
TARGET_SCALE = 100
ATTRIBUTE_LOSS_WEIGHT = 30  # the head and person scores have few examples


def select_rows(embeddings, category):
    """Return the sorted indices of the sketches of `category` to train on."""
    by_legibility = np.argsort(-compute_category_probability(embeddings, category))
    legible_rows = by_legibility[: len(embeddings) // 2 : len(embeddings) // (2 * LEGIBLE_SKETCH_COUNT)]
    extra_count = ANIMAL_SKETCH_COUNT if is_in_group(category, "with_heads") else 0
    return sorted({*legible_rows.tolist(), *range(YOGA_SKETCH_COUNT if category == "yoga" else extra_count)})


def embed_with_siglip(photo_model, sketches, rows, cache_path):
    """Return SigLIP's embeddings of those `rows` of `sketches`, cached in an .npz file."""
    embeddings = dict(np.load(cache_path)) if cache_path.exists() else {}
    for row in rows:
        if str(row) not in embeddings:
            image = np.dstack([~render(sketches[row], SIGLIP_IMAGE_SIZE)] * 3)
            embeddings[str(row)] = photo_model.encode_images([image]).embeddings[0]
    np.savez(cache_path, **embeddings)
    return np.array([embeddings[str(row)] for row in rows])


def compute_targets(siglip_embeddings, category, category_embeddings):
    """Return [N, categories + 2]: centered similarities, the head score and the person score. NaN marks no target."""
    attributes = np.full((len(siglip_embeddings), 2), np.nan)
    if is_in_group(category, "with_heads"):
        prompts = embed_texts([prompt.format(category) for prompt in HEAD_PROMPTS + BODY_PROMPTS])
        head_prompts, body_prompts = np.split(prompts, [len(HEAD_PROMPTS)])
        attributes[:, 0] = siglip_embeddings @ (head_prompts.mean(0) - body_prompts.mean(0))
    if category == "yoga":
        direction = embed_texts(PERSON_PROMPTS).mean(0) - NON_PERSON_WEIGHT * embed_texts(NON_PERSON_PROMPTS).mean(0)
        attributes[:, 1] = siglip_embeddings @ direction
    similarities = siglip_embeddings @ category_embeddings.T
    return TARGET_SCALE * np.hstack([similarities - similarities.mean(1, keepdims=True), attributes])


def train_reader(embeddings, targets):
    """Return an MLP that regresses `targets` on `embeddings`."""
    inputs = embeddings * INPUT_SCALE
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(inputs.shape[1], HIDDEN_DIM), nn.ReLU(), nn.Dropout(0.15), nn.Linear(HIDDEN_DIM, targets.shape[1])
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-3, total_steps=STEP_COUNT)
    # The few categories that a sketch resembles most decide its classification, so their errors weigh more.
    category_weights = 1 + targets[:, :-2].relu() ** 2 / 4
    loss_weights = torch.cat([category_weights, ATTRIBUTE_LOSS_WEIGHT * targets[:, -2:].isfinite()], 1)
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(inputs), (BATCH_SIZE,))
        optimizer.zero_grad()
        errors = network(inputs[indices]) - targets[indices].nan_to_num()
        (loss_weights[indices] * errors**2).mean().backward()
        optimizer.step()
        scheduler.step()
    network[0].weight.data *= INPUT_SCALE
    del network[2]  # without the dropout, the layers have the keys that gallery/legibility.py reads
    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache_directory", type=Path, help="keeps SigLIP's embeddings between runs")
    cache_directory = parser.parse_args().cache_directory
    cache_directory.mkdir(exist_ok=True)

    gallery, encoder, photo_model = open_gallery(), Encoder.load(LEGIBILITY_ENCODER), create_photo_model(Backend())
    category_embeddings = embed_texts([f"a doodle of a {category}." for category in load_category_names()])
    inputs, targets = [], []
    for category in load_category_names():
        sketches = gallery.load_category(category)
        embeddings = sketches.load_embeddings(encoder)
        rows = select_rows(embeddings, category)
        siglip_embeddings = embed_with_siglip(photo_model, sketches, rows, cache_directory / f"{category}.npz")
        inputs.append(embeddings[rows])
        targets.append(compute_targets(siglip_embeddings, category, category_embeddings))
    network = train_reader(torch.tensor(np.concatenate(inputs)).float(), torch.tensor(np.concatenate(targets)).float())
    save_file({name: tensor.half() for name, tensor in network.state_dict().items()}, READER_WEIGHTS_PATH)


if __name__ == "__main__":
    main()
