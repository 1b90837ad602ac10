"""Refit the shipped statistics of sketches that photo search uses. Run it after fit_descriptor_projection.py.

From the first 15,360 augmented sketches of `train distil`, it computes the k-means centroids of the coarse vectors, and
a partial whitening of the global embeddings' within-category covariance.
"""

import argparse

import numpy as np
from safetensors.numpy import save_file

from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptor_extraction import TeacherFeatureCache
from sketchpair.models.descriptors import COARSE_DIM, GLOBAL_DIM
from sketchpair.retrieval.scoring import LANDMARKS_PATH
from sketchpair.runtime.backend import Backend
from sketchpair.training.augmentation import generate_augmented_sketches
from sketchpair.training.data import TrainingData

SKETCH_COUNT = 15_360
BATCH_SIZE = 256
LANDMARK_COUNT = 512
WHITENING_EXPONENT = -0.4  # of the variances; -0.5 would whiten completely


def fit_centroids(coarse_vectors):
    import faiss  # here, so that importing this script is safe on macOS, where faiss can crash beside torch

    kmeans = faiss.Kmeans(COARSE_DIM, LANDMARK_COUNT, niter=10, min_points_per_centroid=1)
    kmeans.train(coarse_vectors)
    return kmeans.centroids


def fit_whitening_matrix(embeddings, categories):
    """Return the matrix [D, D] that shrinks the directions in which `embeddings` [N, D] vary within a category."""
    labels = np.unique(categories, return_inverse=True)[1]
    category_means = np.stack([embeddings[labels == label].mean(0) for label in range(labels.max() + 1)])
    prototypes = l2_normalize(category_means)[labels]
    residuals = embeddings - prototypes * (embeddings * prototypes).sum(1, keepdims=True)
    variances, axes = np.linalg.eigh(np.cov(residuals.T))
    return axes * (variances / variances.mean()) ** WHITENING_EXPONENT @ axes.T


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    sketches = generate_augmented_sketches(TrainingData.load(None, "categories").train, SKETCH_COUNT, seed=0)
    descriptors = TeacherFeatureCache(sketches, Backend())
    batches = np.arange(SKETCH_COUNT).reshape(-1, BATCH_SIZE)
    coarse_vectors = np.concatenate([descriptors[rows].coarse_vector for rows in batches])
    centroids = fit_centroids(coarse_vectors)
    whitening_matrix = fit_whitening_matrix(coarse_vectors[:, -GLOBAL_DIM:], [sketch.category for sketch in sketches])
    save_file({"shorts": centroids.astype(np.float16), "focus": whitening_matrix.astype(np.float16)}, LANDMARKS_PATH)


if __name__ == "__main__":
    main()
