"""Classifiers on the photo model's embedding of a photo or a crop. Each compares it with embeddings of phrases."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..categories import (
    PromptGroup,
    add_distractor_prompts,
    get_prompt_group,
    get_quickdraw_vocabulary,
    get_related_categories,
    is_low_priority,
    is_text_or_surface,
)
from ..geometry import compute_box_areas, compute_iou
from ..images.region import Region
from ..models.photo_model import PhotoModel
from .config import DetectionConfig
from .masks import extract_region, smooth_mask
from .objects import LOW_CONFIDENCE_CAP

# Each view, with the group of phrases for it and the one against it.
_VIEW_GROUPS: dict[str, tuple[PromptGroup, PromptGroup]] = {
    "detail_view": ("details", "things"),
    "several_view": ("several", "things"),
    "company_view": ("company", "things"),
    "head_view": ("heads", "bodies"),
}


@dataclass(frozen=True)
class Classification:
    """The result of zero-shot classification.

    Attributes:
        category: The best of the allowed categories.
        phrase: The best of that category's phrases.
        margin: The phrase's similarity minus that of its best competitor. It is negative if a competitor is better.
        confidence: The probability that `category` is correct.
        top_category: The best category of all, allowed or not. It is empty for a distractor with no category.
    """

    category: str
    phrase: str
    margin: float
    confidence: float
    top_category: str


class ZeroShotClassifier:
    """Chooses the category whose phrase is most similar to an image.

    A category's competitors are the other categories, except its near-synonyms. A Quick, Draw! category also competes
    with the distractors, which are all other built-in phrases. A custom category does not: a user's `sneaker` must not
    lose confidence because it resembles a shoe.

    Args:
        photo_model: Embeds the phrases.
        phrases_by_category: The categories to choose from, each with the phrases that describe it.
        config: The weights of the confidence.
    """

    def __init__(
        self, photo_model: PhotoModel, phrases_by_category: Mapping[str, Sequence[str]], config: DetectionConfig
    ) -> None:
        self._config = config
        # Each array has a row per phrase: the categories' phrases first, and then the distractors.
        prompts = add_distractor_prompts(phrases_by_category)
        self._phrases = [phrase for _, phrase in prompts]
        self._categories = np.array([category for category, _ in prompts])
        self._embeddings = photo_model.embed_phrases(self._phrases)
        self._penalties = config.low_priority_penalty * np.array([is_low_priority(category) for category, _ in prompts])
        self._is_distractor = np.arange(len(prompts)) >= sum(map(len, phrases_by_category.values()))
        self._rows_by_category = {}
        self._competitor_masks = {}
        for category in phrases_by_category:
            self._rows_by_category[category] = np.flatnonzero((self._categories == category) & ~self._is_distractor)
            is_competitor = ~np.isin(self._categories, list(get_related_categories(category)))
            if get_quickdraw_vocabulary().get(category) is None:
                is_competitor &= ~self._is_distractor
            self._competitor_masks[category] = is_competitor

    def classify(self, embedding: np.ndarray, allowed_categories: Collection[str] = ()) -> Classification:
        """Classify an image.

        Args:
            embedding: The photo model's embedding [D].
            allowed_categories: If not empty, the result is one of these, and they do not compete with each other.

        Returns:
            The classification.
        """
        config = self._config
        similarities = self._embeddings @ embedding
        scores = similarities - self._penalties
        is_allowed = self._mask_categories(allowed_categories) if allowed_categories else ~self._is_distractor
        best_row = int(np.where(is_allowed, scores, -np.inf).argmax())
        category = str(self._categories[best_row])
        is_competitor = self._competitor_masks[category]
        if allowed_categories:
            is_competitor = is_competitor & ~is_allowed
        margin = min(float(scores[best_row] - scores[is_competitor].max(initial=-1)), config.max_margin)
        return Classification(
            category=category,
            phrase=self._phrases[best_row],
            margin=margin,
            confidence=compute_confidence(float(similarities[best_row]), margin, config),
            top_category=str(self._categories[scores.argmax()]),
        )

    def _mask_categories(self, categories: Collection[str]) -> np.ndarray:
        """Return which rows belong to `categories`. One that is not a choice has no rows."""
        mask = np.zeros(len(self._phrases), bool)
        for category in categories:
            mask[self._rows_by_category.get(category, [])] = True
        return mask


class BackgroundClassifier:
    """Recognizes images with no object, such as a wall, a gradient or text, however well some category fits them."""

    def __init__(self, photo_model: PhotoModel, config: DetectionConfig) -> None:
        self._config = config
        self._surface_embeddings = photo_model.embed_phrases(get_prompt_group("surfaces"))
        self._text_direction = _compute_direction(photo_model, "writing", "things")

    def is_background(self, embedding: np.ndarray, category: str | None) -> bool:
        """Return whether an image is a surface or text, unless its `category` is itself one, such as `brick`."""
        return self._compute_score(embedding) > 0 and not (category and is_text_or_surface(category))

    def cap_confidence(self, embedding: np.ndarray, category: str | None, confidence: float | None) -> float | None:
        """Return `confidence`, or for a background at most LOW_CONFIDENCE_CAP, and less the clearer it is."""
        if not self.is_background(embedding, category):
            return confidence
        cap = float(LOW_CONFIDENCE_CAP * np.exp(-self._config.similarity_weight * self._compute_score(embedding)))
        return cap if confidence is None else min(cap, confidence)

    def _compute_score(self, embedding: np.ndarray) -> float:
        """Return the amount by which the surface or the text similarity exceeds its threshold."""
        surface_score = (self._surface_embeddings @ embedding).max() - self._config.surface_threshold
        text_score = self._text_direction @ embedding - self._config.text_threshold
        return max(surface_score, text_score)


class SingleSubjectClassifier:
    """Estimates whether a photo has one clear subject, whose mask can be trusted with no detector."""

    def __init__(self, photo_model: PhotoModel, config: DetectionConfig) -> None:
        self._config = config
        company_direction = _compute_direction(photo_model, "company", "things")
        several_direction = _compute_direction(photo_model, "several", "things")
        self._directions = np.stack([company_direction, several_direction])

    def predict_probability(self, embedding: np.ndarray, soft_mask: np.ndarray) -> float:
        """Return the probability that a detector would confirm the subject's box, from `compute_features`."""
        config = self._config
        features = self.compute_features(embedding, soft_mask)
        if features[-1] > config.max_multiple_subjects_score:
            return 0.0
        return _compute_sigmoid(features @ np.array(config.single_subject_weights) + config.single_subject_bias)

    def compute_features(self, embedding: np.ndarray, soft_mask: np.ndarray) -> np.ndarray:
        """Compute the inputs of the logistic regression.

        Args:
            embedding: The whole photo's embedding [D].
            soft_mask: The whole photo's subject mask, float32 [S, S].

        Returns:
            [8]: the mask's mean and standard deviation on the subject, its mean elsewhere, the ambiguous pixels per
            subject pixel, the area of the subject's box, that box's IoU with the one at a stricter threshold, and the
            similarities to the phrases for company and for several things.
        """
        config, size = self._config, len(soft_mask)
        subject = extract_region(soft_mask, size, size, config)
        strict_subject = extract_region(soft_mask - config.mask_stability_offset, size, size, config)
        smoothed = smooth_mask(soft_mask, config)
        foreground, background = smoothed[subject.mask], smoothed[~subject.mask]
        lower_bound, upper_bound = config.ambiguous_mask_range
        ambiguous_count = ((smoothed > lower_bound) & (smoothed < upper_bound)).sum()
        return np.array(
            [
                foreground.mean(),
                foreground.std(),
                background.mean() if len(background) else 0,
                min(ambiguous_count / len(foreground), config.max_ambiguous_ratio),
                compute_box_areas(subject.box / size),
                compute_iou(subject.box, strict_subject.box),
                *(config.phrase_feature_scale * self._directions @ embedding),
            ]
        )


class HeadClassifier:
    """Distinguishes a close-up of an animal's head from an image of its body."""

    def __init__(self, photo_model: PhotoModel, config: DetectionConfig) -> None:
        self._config = config
        self._direction = _compute_direction(photo_model, "heads", "bodies")

    def is_head_only(self, embedding: np.ndarray, region: Region) -> bool:
        """Return whether the animal in `region`, whose image has `embedding`, shows only its head."""
        is_large = (region.box[2:] - region.box[:2]).max() >= self._config.min_head_size
        return bool(self._direction @ embedding > self._config.head_threshold and is_large)


class ViewClassifier:
    """Scores how an image shows its object, which decides whether a sketch of a whole, single thing can match it."""

    def __init__(self, photo_model: PhotoModel) -> None:
        self._directions = np.stack([_compute_direction(photo_model, *groups) for groups in _VIEW_GROUPS.values()])

    def score_view(self, embedding: np.ndarray) -> dict[str, float]:
        """Return each view's difference of similarities, by name."""
        return dict(zip(_VIEW_GROUPS, (self._directions @ embedding).tolist()))


def compute_confidence(similarity: float, margin: float, config: DetectionConfig) -> float:
    """Return the probability that a phrase describes an image, from its similarity and its margin."""
    log_odds = config.similarity_weight * similarity + config.margin_weight * margin + config.confidence_bias
    return _compute_sigmoid(log_odds)


def _compute_direction(photo_model: PhotoModel, positive_group: PromptGroup, negative_group: PromptGroup) -> np.ndarray:
    """Return the mean embedding of one of meanings.toml's groups of phrases, minus that of another."""
    positive = photo_model.embed_phrases(get_prompt_group(positive_group)).mean(0)
    negative = photo_model.embed_phrases(get_prompt_group(negative_group)).mean(0)
    return positive - negative


def _compute_sigmoid(log_odds: float) -> float:
    return float(1 / (1 + np.exp(-log_odds)))
