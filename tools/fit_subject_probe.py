"""Refit the shipped subject probe, a ridge regression from SigLIP's tokens to the subject's mask.

It is fitted on the first, third, fifth... category only, so that the others can evaluate it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn.functional import pixel_unshuffle

from sketchpair.images.decode import load_photo
from sketchpair.images.pixels import resize_image
from sketchpair.models.photo_model import SIGLIP_IMAGE_SIZE, SUBJECT_PROBE_PATH
from sketchpair.models.siglip import MASK_UPSCALE, TOKEN_GRID_SIZE, SiglipImageEncoder

RIDGE_PENALTY = 6000
MASK_SIZE = TOKEN_GRID_SIZE * MASK_UPSCALE


def encode_examples(subjects_directory):
    """Return a row for each patch of each photo: its token [N, 3072], and its pixels of the mask [N, 16]."""
    encoder = SiglipImageEncoder().eval().requires_grad_(False)
    tokens, targets = [], []
    for directory in sorted((subjects_directory / "photos").iterdir())[::2]:
        for index, path in enumerate(sorted(directory.iterdir())):
            image = resize_image(load_photo(path).pixels, SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE)
            mask = load_photo(subjects_directory / "masks" / directory.name / f"{path.stem}.png").pixels[..., 0]
            mask = resize_image(mask, MASK_SIZE, MASK_SIZE)
            if index % 2:  # most of these subjects face the same way
                image, mask = np.fliplr(image).copy(), np.fliplr(mask).copy()
            _, mask_tokens, _ = encoder.compute_tokens(torch.tensor(image)[None])
            tokens.append(mask_tokens[0])
            targets.append(pixel_unshuffle(torch.tensor(mask)[None] / 255, MASK_UPSCALE).flatten(1).T)
    return torch.cat(tokens), torch.cat(targets)


def fit_ridge_regression(inputs, targets):
    """Return the state dict of a linear layer. The penalty applies to standardized inputs."""
    mean, std = inputs.mean(0), inputs.std(0)
    standardized = (inputs - mean) / std
    gram_matrix = standardized.T @ standardized + RIDGE_PENALTY * torch.eye(inputs.shape[1])
    weight = torch.linalg.solve(gram_matrix, standardized.T @ (targets - targets.mean(0))).T / std
    return {"weight": weight.contiguous(), "bias": targets.mean(0) - weight @ mean}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects_directory", type=Path, help="has photos/CATEGORY/NAME.jpg, masks/CATEGORY/NAME.png")
    tokens, targets = encode_examples(parser.parse_args().subjects_directory)
    save_file(fit_ridge_regression(tokens, targets), SUBJECT_PROBE_PATH)


if __name__ == "__main__":
    main()
