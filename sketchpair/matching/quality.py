"""The quality of a pair: the probability that it is worth training on.

It is a logistic regression, which tools/fit_quality.py fits to graded pairs.
"""

import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from ..detection.objects import PhotoObject
from ..io.storage import PACKAGE_DATA_DIRECTORY
from .pool import SketchPool
from .ranking import compute_name_similarities
from .records import Candidates, Placement, QueryFeatures
from .target import PlacementTarget

QUALITY_WEIGHTS_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "quality.json"
_MAX_STANDARD_SCORE = 3.0  # a feature is clipped to this many standard deviations, so that none decides alone


def compute_quality_features(
    photo_object: PhotoObject,
    features: QueryFeatures,
    target: PlacementTarget,
    pool: SketchPool,
    candidate: Candidates,
    placement: Placement,
) -> dict[str, float]:
    """Compute the inputs of the regression for one pair.

    Args:
        photo_object: The object.
        features: What was computed from its photo.
        target: Its geometry.
        pool: The sketch's pool.
        candidate: The sketch's scores, as the only item.
        placement: The placed sketch.

    Returns:
        Each feature by name. One is NaN if the run's models or gallery cannot give it.
    """
    alignment = placement.alignment
    full_mask = features.region.mask
    borders = (full_mask[1:2], full_mask[-2:-1], full_mask[:, 1:2], full_mask[:, -2:-1])
    border_length = sum(int(border.sum()) for border in borders)
    values = {
        "mask_iou": alignment.mask_iou,
        "outline_distance": alignment.outline_distance,
        "ink_distance": alignment.ink_distance,
        "warp": placement.warp,
        "rotation": placement.orientation.angle / 90,
        "legibility": math.nan if photo_object.is_borrowing else placement.legibility,
        "framing_matches": candidate.framing_matches[0],
        "edge_similarity": candidate.edge_similarities[0],
        "part_similarity": candidate.part_similarities[0],
        "name_similarity": compute_name_similarities(pool, candidate.rows, photo_object)[0],
        "is_borrowed": photo_object.is_borrowing,
        "confidence": math.nan if photo_object.confidence is None else photo_object.confidence,
        "log_area": math.log(target.size.prod() / target.frame_size.prod()),
        "frame_contact": border_length / sum(features.region.cropped_mask.shape),
        **photo_object.view_scores,
    }
    return {name: float(value) for name, value in values.items()}


def predict_quality(features: Mapping[str, float]) -> float:
    """Return the probability that a pair is worth training on. A missing feature counts as its mean."""
    model = _load_model()
    names, (means, deviations, weights) = list(model["features"]), np.array(list(model["features"].values())).T
    values = np.array([features.get(name, math.nan) for name in names])
    return 1 / (1 + math.exp(-standardize_features(values, means, deviations) @ weights - model["bias"]))


def standardize_features(values: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the clipped standard scores of `values` [..., F]. That of NaN is 0."""
    return np.nan_to_num((values - means) / deviations).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


@cache
def _load_model() -> dict[str, Any]:
    """Return `bias`, and in `features` each feature's mean, standard deviation and weight."""
    return json.loads(QUALITY_WEIGHTS_PATH.read_text(encoding="utf-8"))
