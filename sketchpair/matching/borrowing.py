"""Choose a further category for a thing that borrows sketches, among all of Quick, Draw!'s.

Preparing a category takes seconds, so they cannot all be searched. Instead each is represented by a few shipped
prototypes, which tools/fit_category_prototypes.py computes.
"""

from collections.abc import Collection
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from ..categories import is_mirrorable, load_category_names
from ..detection.objects import PhotoObject
from ..io.storage import PACKAGE_DATA_DIRECTORY
from ..models.descriptors import project_phrase_embedding
from .config import RankingConfig
from .ranking import compute_aspect_ratio_penalty, compute_soft_ious
from .records import QueryView

PROTOTYPES_PATH = PACKAGE_DATA_DIRECTORY / "recognition" / "prototypes.safetensors"


def choose_sketch_categories(
    photo_object: PhotoObject, view: QueryView, available_categories: Collection[str], config: RankingConfig
) -> tuple[str | None, ...]:
    """Return the categories to take an object's sketches from.

    Args:
        photo_object: The object.
        view: Its upright view.
        available_categories: The Quick, Draw! categories that the gallery has.
        config: The weights.

    Returns:
        Its `sketch_categories`. If it borrows, they are followed by the category whose sketches best combine its
        shape with reading as its name, among those that read at least as well as they do.
    """
    categories = photo_object.sketch_categories
    if not (photo_object.is_borrowing and available_categories) or photo_object.name_embedding is None:
        return categories
    prototypes, names = _load_prototypes(), load_category_names()
    embeddings, silhouettes, aspect_ratios = (prototypes[key] for key in ("embeddings", "silhouettes", "aspect_ratios"))
    name_similarities = embeddings.astype(np.float32) @ project_phrase_embedding(photo_object.name_embedding)
    scores = (
        config.name_weight * name_similarities
        + config.silhouette_weight * compute_soft_ious(silhouettes, view.silhouette)
        - config.aspect_ratio_weight * compute_aspect_ratio_penalty(aspect_ratios, view.aspect_ratio, config)
    )
    # Shape alone must not decide: an elephant has the shape of a koala.
    min_similarity = name_similarities[np.isin(names, np.array(categories))].max(initial=-1)
    # A category with writing or a dial is left out, since the object's views may be mirrored.
    is_available = np.isin(names, [name for name in available_categories if is_mirrorable(name)])
    is_eligible = is_available[:, None] & (name_similarities >= min_similarity)
    if not is_eligible.any():
        return categories
    return tuple(dict.fromkeys([*categories, names[np.where(is_eligible, scores, -np.inf).max(1).argmax()]]))


@cache
def _load_prototypes() -> dict[str, np.ndarray]:
    """Return `embeddings` [categories, P, GLOBAL_DIM], `silhouettes` [categories, P, cells] and `aspect_ratios`."""
    return load_file(PROTOTYPES_PATH)
