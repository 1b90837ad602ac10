"""Decide what an object is from the photo model's features: its category, its name and its view."""

from dataclasses import replace

import numpy as np

from ..categories import PERSON, get_related_categories, is_builtin_category, is_in_group
from ..models.photo_model import ImageFeatures
from ..names import find_name
from .naming import Namer
from .objects import MIN_CONFIDENCE, PhotoObject
from .vision_models import VisionModels


def classify_object(photo_object: PhotoObject, features: ImageFeatures, models: VisionModels) -> PhotoObject:
    """Return an object with its `features`, its framing, and a category or a name if it had no category."""
    embedding, namer = features.embedding, models.namer
    photo_object = replace(photo_object, features=features)
    if not photo_object.category and photo_object.label and namer:
        # The photo stands in for a word that the vocabulary lacks, which saves running the text encoder. A remark
        # stays in the label, so `crane (machine)` is such a word, and not the bird.
        entry = namer.get_entry(photo_object.label) or namer.name_image(embedding).entry
        photo_object = replace(photo_object, name=entry.name)
    elif not photo_object.category:
        category, name, confidence = _predict_identity(embedding, models)
        confidence = models.background_classifier.cap_confidence(embedding, category, confidence)
        photo_object = replace(photo_object, category=category, name=name, confidence=confidence)
    is_head_only = models.classify_framing(embedding, photo_object.category, photo_object.region)
    return replace(photo_object, is_head_only=is_head_only)


def describe_object(photo_object: PhotoObject, models: VisionModels) -> PhotoObject:
    """Return a located object with its name, its view scores, and the categories that it borrows from if it must."""
    features, category, namer = photo_object.features, photo_object.category, models.namer
    if features and category and not photo_object.label:
        name = models.find_mapped_word(features.embedding, category)
        if namer and not name:
            name = namer.name_image(features.embedding, category=category).name
        photo_object = replace(photo_object, name=name)
    if features and models.view_classifier:
        photo_object = replace(photo_object, view_scores=models.view_classifier.score_view(features.embedding))
    if namer is None:
        return photo_object
    photo_object = replace(photo_object, name_embedding=namer.get_name_embedding(category or photo_object.name))
    return photo_object if category else _add_similar_categories(photo_object, namer, models)


def is_place(photo_object: PhotoObject) -> bool:
    """Return whether an object is scenery, such as a beach or a kitchen, which has no box of its own."""
    entry = None if photo_object.category else find_name(photo_object.name or "")
    return entry.is_place if entry else is_in_group(photo_object.category, "places")


def _predict_identity(embedding: np.ndarray, models: VisionModels) -> tuple[str | None, str | None, float | None]:
    """Return an image's category, its name if it has no category, and the confidence."""
    naming = models.namer.name_image(embedding) if models.namer else None
    if not models.phrases_by_category:  # any sketch may match, so a name is only a caption
        return None, naming.name if naming and naming.confidence >= MIN_CONFIDENCE else None, None
    classification = models.category_classifier.classify(embedding)
    category, confidence = classification.category, classification.confidence
    # The user's own categories and words must not lose to a synonym in the vocabulary.
    is_users_word = not is_builtin_category(category) or classification.phrase in models.mapped_words_by_phrase
    if naming is None or (is_users_word and confidence >= MIN_CONFIDENCE):
        return category, None, confidence
    if naming.category == PERSON and confidence >= MIN_CONFIDENCE:
        return category, None, confidence  # a guitarist's guitar. The cascade takes the person if it is small
    if naming.category is None:
        return None, naming.name, naming.confidence
    if naming.category in get_related_categories(category):
        # Among near-synonyms the plain categories decide, since one of them may have many more kinds.
        return category, None, max(confidence, naming.confidence)
    return naming.category, None, naming.confidence


def _add_similar_categories(photo_object: PhotoObject, namer: Namer, models: VisionModels) -> PhotoObject:
    """Return an object that has no category with those that it borrows from, and its framing if it is an animal."""
    entry = namer.get_entry(photo_object.name)
    if entry is None:
        return photo_object
    if entry.is_animal and photo_object.features:
        is_head_only = models.head_classifier.is_head_only(photo_object.features.embedding, photo_object.region)
        photo_object = replace(photo_object, is_head_only=is_head_only)
    return replace(photo_object, similar_categories=namer.find_similar_categories(entry))
