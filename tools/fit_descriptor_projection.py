"""Refit the shipped projection of the descriptor space that sketches and photos share, space.safetensors.

Its means and principal axes come from two sketches of each Quick, Draw! category, and from every other photo in the
first, third, fifth... category of photos/cluttered. No sketch is paired with a photo.
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from sketchpair.gallery.gallery import open_gallery
from sketchpair.models.descriptor_extraction import render_sketch_view
from sketchpair.models.descriptors import DOMAINS, GLOBAL_DIM, GRID_CHANNELS, PROJECTION_PATH, pool_tokens
from sketchpair.retrieval.features import PhotoFeatureExtractor
from sketchpair.runtime.backend import Backend
from sketchpair.sources.directory import FilePhoto

MAX_SAMPLES_PER_DOMAIN = 250  # for the axes, so that sketches and photos weigh about the same
# From 0, which keeps the axes' variances, to 1, which makes them equal.
GRID_WHITENING = 0.75
GLOBAL_WHITENING = 0.25


def encode_views(photo_model, views):
    """Return the embeddings [N, 768] and the pooled tokens [N, 49, 1536] of `views`."""
    embeddings, grids = [], []
    for view in views:
        encodings = photo_model.encode_images([view])
        embeddings.append(encodings.embeddings)
        grids.append(pool_tokens(encodings.tokens))
    return np.concatenate(embeddings), np.concatenate(grids)


def fit_principal_axes(features_by_domain, axis_count, whitening):
    """Return partly whitened principal axes [D, axis_count], strongest first, of the centered sketches and photos."""
    centered = []
    for domain in ("sketch", "photo"):
        features = features_by_domain[domain]
        centered.append((features - features.mean(0))[:MAX_SAMPLES_PER_DOMAIN].reshape(-1, features.shape[-1]))
    samples = np.concatenate(centered)
    variances, axes = np.linalg.eigh(samples.T @ samples / len(samples))
    scales = (variances[-axis_count:] / variances[-axis_count]) ** (-whitening / 2)
    return (axes[:, -axis_count:] * scales)[:, ::-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the benchmark sets")
    data_directory = parser.parse_args().data_directory

    extractor, gallery = PhotoFeatureExtractor(Backend(), "pidinet"), open_gallery()
    sketches = [gallery.load_category(category)[row] for category in gallery.categories for row in (0, 1)]
    shuffled_indices = np.random.default_rng(0).permutation(len(sketches))
    views = {"sketch": [render_sketch_view(sketches[index]) for index in shuffled_indices], "photo": [], "edges": []}
    for directory in sorted((data_directory / "photos/cluttered").iterdir())[::2]:
        for path in sorted(directory.iterdir())[::2]:
            *_, (crop_view, edge_view) = extractor.render_views(FilePhoto(path.name, str(path)), None)
            views["photo"].append(crop_view)
            views["edges"].append(edge_view)

    embeddings, grids = {}, {}
    for domain in DOMAINS:
        embeddings[domain], grids[domain] = encode_views(extractor.model, views[domain])
    grid_axes = fit_principal_axes(grids, GRID_CHANNELS, GRID_WHITENING)
    tensors = {
        "grid_axes": grid_axes,
        "grid_means": np.stack([grids[domain].mean(0) for domain in DOMAINS]) @ grid_axes.astype(np.float16),
        "axes": fit_principal_axes(embeddings, GLOBAL_DIM, GLOBAL_WHITENING),
        "means": np.stack([embeddings[domain].mean(0) for domain in DOMAINS]),
    }
    save_file({name: np.ascontiguousarray(tensor, np.float16) for name, tensor in tensors.items()}, PROJECTION_PATH)


if __name__ == "__main__":
    main()
