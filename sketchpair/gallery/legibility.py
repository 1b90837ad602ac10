"""Scores of what a Quick, Draw! sketch looks like: its category or not, a head or a whole animal, a person.

Two small MLPs take the `light` encoder's embedding. The classifier was trained on the players' categories. Written
words, scribbles and unfinished sketches look alike in every category, so they get a low probability. The reader was
distilled from SigLIP's scores, which are closer to what a viewer sees who was not told the category.
"""

from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from ..categories import get_quickdraw_vocabulary, get_related_categories, is_in_group, load_category_names
from ..io.cache import get_or_build_entry
from ..io.storage import PACKAGE_DATA_DIRECTORY, compute_digest, compute_file_digest
from ..models.encoders.encoder import Encoder
from .sketch_set import SketchSet

# Increment when `load_legibility_scores` returns other values for the same embeddings and data files.
LEGIBILITY_VERSION = 1

LEGIBILITY_ENCODER = "light"
CLASSIFIER_WEIGHTS_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "legibility.safetensors"
READER_WEIGHTS_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "reader.safetensors"
_CATEGORY_GROUPS_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "meanings.toml"

# The reader has one output per category, followed by these two.
_HEAD_OUTPUT, _PERSON_OUTPUT = -2, -1
_SCORE_COUNT = 4  # the fields of `LegibilityScores`


@dataclass(frozen=True)
class LegibilityScores:
    """float32 [N] scores. They are NaN for a sketch that is not from Quick, Draw!, or not in one of its categories.

    The reader's scores are in hundredths of SigLIP's cosine similarity.

    Attributes:
        margin: The reader's score for the sketch's category minus its best score for any other.
        probability: The classifier's probability of the category or a near-synonym.
        head: The reader's score for a head as opposed to a whole animal. It is NaN for categories that are not
            animals, and 0 for animals that players hardly ever drew as a head.
        person: The reader's score for a person.
    """

    margin: np.ndarray
    probability: np.ndarray
    head: np.ndarray
    person: np.ndarray


def load_legibility_scores(sketches: SketchSet, encoder: Encoder) -> LegibilityScores:
    """Load the scores of a set of sketches. They are computed on first use.

    Args:
        sketches: N sketches.
        encoder: The encoder that `LEGIBILITY_ENCODER` names. It is not run if no sketch can be scored.

    Returns:
        The scores, by row.
    """

    def write_scores(output_path: Path) -> None:
        scores = np.full((len(sketches), _SCORE_COUNT), np.nan, np.float32)
        embeddings = None
        batch_start = 0
        for batch in sketches.batches:  # each has one category
            category = get_quickdraw_vocabulary().get(batch["category"][0].as_py() or "")
            is_quickdraw = batch["source"].to_numpy(zero_copy_only=False) == "quickdraw"
            if category and is_quickdraw.any():
                if embeddings is None:
                    embeddings = sketches.load_embeddings(encoder)
                rows = batch_start + np.flatnonzero(is_quickdraw)
                scores[rows] = np.column_stack(astuple(compute_legibility_scores(embeddings[rows], category)))
            batch_start += len(batch)
        output_path.write_bytes(scores.tobytes())

    data_digests = _compute_file_digests(CLASSIFIER_WEIGHTS_PATH, READER_WEIGHTS_PATH, _CATEGORY_GROUPS_PATH)
    cache_key = compute_digest(LEGIBILITY_VERSION, data_digests, sketches.get_embeddings_key(encoder))
    path = get_or_build_entry(f"legibility/{cache_key}.f32", write_scores)
    margin, probability, head, person = np.fromfile(path, np.float32).reshape(-1, _SCORE_COUNT).T
    return LegibilityScores(margin, probability, head, person)


def compute_category_probability(embeddings: np.ndarray, category: str) -> np.ndarray:
    """Compute the classifier's probability of a category or any of its near-synonyms.

    Args:
        embeddings: [N, D] from the encoder that `LEGIBILITY_ENCODER` names.
        category: A Quick, Draw! category.

    Returns:
        float32 [N].
    """
    logits = _run_mlp(CLASSIFIER_WEIGHTS_PATH, embeddings)
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    probabilities = exponentials / exponentials.sum(1, keepdims=True)
    columns = sorted(load_category_names().index(name) for name in get_related_categories(category))
    return probabilities[:, columns].sum(1)


def compute_legibility_scores(embeddings: np.ndarray, category: str) -> LegibilityScores:
    """Score sketches of a Quick, Draw! `category`, from their `embeddings` [N, D] by `LEGIBILITY_ENCODER`."""
    outputs = _run_mlp(READER_WEIGHTS_PATH, embeddings)
    category_scores = outputs[:, :_HEAD_OUTPUT]
    category_index = load_category_names().index(category)
    margin = category_scores[:, category_index] - np.delete(category_scores, category_index, 1).max(1)
    if not is_in_group(category, "with_heads"):
        head = np.full(len(outputs), np.nan)
    elif is_in_group(category, "always_whole"):
        head = np.zeros(len(outputs))
    else:
        head = outputs[:, _HEAD_OUTPUT]
    probability = compute_category_probability(embeddings, category)
    return LegibilityScores(margin, probability, head, outputs[:, _PERSON_OUTPUT])


def _run_mlp(weights_path: Path, embeddings: np.ndarray) -> np.ndarray:
    """Run the `nn.Sequential(Linear, ReLU, Linear)` at `weights_path` without importing torch."""
    weights = _load_weights(weights_path)
    hidden = np.maximum(embeddings.astype(np.float32) @ weights["0.weight"].T + weights["0.bias"], 0)
    return hidden @ weights["2.weight"].T + weights["2.bias"]


@cache
def _load_weights(path: Path) -> dict[str, np.ndarray]:
    return {name: value.astype(np.float32) for name, value in load_file(path).items()}


@cache
def _compute_file_digests(*paths: Path) -> tuple[str, ...]:
    return tuple(map(compute_file_digest, paths))
