"""Rebuild the shipped prototypes of Quick, Draw!'s categories. Run it after a change to the encoder `distil`.

A category's prototypes are the centroids of its sketches, each with a global embedding, a silhouette and an aspect
ratio. They let a thing with no category choose where to borrow from, with no category downloaded.
"""

import argparse
from itertools import islice

import numpy as np
from safetensors.numpy import save_file
from sklearn.cluster import KMeans

from sketchpair import Encoder
from sketchpair.categories import load_category_names
from sketchpair.gallery.features import compute_sketch_silhouette
from sketchpair.gallery.gallery import open_gallery
from sketchpair.matching.borrowing import PROTOTYPES_PATH
from sketchpair.metrics import l2_normalize

SKETCHES_PER_CATEGORY = 48
PROTOTYPES_PER_CATEGORY = 3
SILHOUETTE_WEIGHT = 0.15  # in clustering, per cell from 0 to 1, relative to a unit embedding


def fit_prototypes(sketch_set, encoder):
    """Return one category's embeddings [P, D], silhouettes [P, cells] and log aspect ratios [P]."""
    sketches = list(islice(sketch_set, SKETCHES_PER_CATEGORY))
    embeddings = np.concatenate([descriptors.global_embedding for descriptors in encoder.iter_descriptors(sketches)])
    silhouettes = np.stack([compute_sketch_silhouette(sketch) for sketch in sketches])
    log_ratios = np.log(sketch_set.aspect_ratios[: len(sketches)])
    points = np.column_stack([embeddings, SILHOUETTE_WEIGHT * silhouettes / 255, log_ratios])
    labels = KMeans(PROTOTYPES_PER_CATEGORY, n_init=3, random_state=0).fit_predict(points)
    return [
        np.stack([values[labels == label].mean(0) for label in range(PROTOTYPES_PER_CATEGORY)])
        for values in (embeddings, silhouettes, log_ratios)
    ]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    gallery, encoder = open_gallery(), Encoder.load("distil")
    prototypes = [fit_prototypes(gallery.load_category(category), encoder) for category in load_category_names()]
    embeddings, silhouettes, log_ratios = map(np.stack, zip(*prototypes))
    tensors = {
        "embeddings": l2_normalize(embeddings).astype(np.float16),
        "silhouettes": silhouettes.round().astype(np.uint8),
        "aspect_ratios": np.exp(log_ratios).astype(np.float32),
    }
    save_file(tensors, PROTOTYPES_PATH)


if __name__ == "__main__":
    main()
