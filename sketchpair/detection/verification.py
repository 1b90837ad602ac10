"""Verify candidates: encode each one's crop, and fuse its classification with the detectors' scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..categories import PERSON, is_in_group
from ..geometry import Box, compute_iou
from ..images.decode import Photo
from ..images.region import Region
from ..models.photo_model import ImageFeatures
from .classifiers import Classification
from .config import DetectionConfig
from .masks import refine_region
from .objects import MIN_CONFIDENCE, PhotoObject
from .proposals import FACE, Candidate, Proposals
from .vision_models import VisionModels


@dataclass(frozen=True, eq=False)
class PhotoState:
    """What the networks have computed for one photo. Stages add to `proposals` and `crop_features`.

    Attributes:
        photo: The decoded photo.
        features: The photo model's outputs for the whole photo.
        subject: The object that `features` shows, with the user's label if there is one. It has a category or a name.
        single_subject_probability: The probability that a detector would confirm the subject's box.
        proposals: The outputs of the detectors that have run.
        crop_features: The features of each crop that has been encoded, by its box in pixels of the original photo.
    """

    photo: Photo
    features: ImageFeatures
    subject: PhotoObject
    single_subject_probability: float
    proposals: Proposals
    crop_features: dict[Box, ImageFeatures] = field(default_factory=dict)

    @property
    def category(self) -> str:
        """The subject's category, which is empty for a thing that has none."""
        return self.subject.category or ""

    @property
    def box_scale(self) -> np.ndarray:
        """Width, height, width, height of the original photo: the factor from a box in fractions to one in pixels."""
        return np.tile([self.photo.width, self.photo.height], 2)

    def get_relative_box(self, photo_object: PhotoObject) -> np.ndarray:
        """Return an object's box in fractions of the photo, as a candidate has it."""
        return np.array(photo_object.box) / self.box_scale


@dataclass(frozen=True)
class VerificationRequest:
    """A candidate to verify.

    Attributes:
        state: Its photo.
        candidate: The candidate.
        prior: The log-odds that the whole photo or the user's label adds.
        uses_agreement: Whether a COCO candidate is checked against the open-vocabulary detections. If False, that
            detector need not have run.
    """

    state: PhotoState
    candidate: Candidate
    prior: float = 0.0
    uses_agreement: bool = True

    @property
    def box(self) -> Box:
        """The candidate's box in whole pixels of the original photo."""
        return tuple(np.rint(self.candidate.box * self.state.box_scale).tolist())


class CandidateVerifier:
    """Accepts or rejects candidates, and gives each accepted one a category, a mask and a confidence."""

    def __init__(self, models: VisionModels) -> None:
        self._models = models
        self._config = models.config

    def verify(self, requests: Sequence[VerificationRequest]) -> list[PhotoObject | None]:
        """Verify candidates from any number of photos, with at most one call of the photo model.

        Args:
            requests: The candidates.

        Returns:
            For each request the object, which may have a low confidence, or None if the evidence is against it.

        Raises:
            UnreadableImageError: The photo model returned a non-finite value for a crop.
        """
        new_requests = [request for request in requests if self._needs_encoding(request)]
        crops = [
            (request.state.photo.pixels, Region.from_box(request.box, request.state.photo)) for request in new_requests
        ]
        for request, features in zip(new_requests, self._models.encode_crops(crops)):
            request.state.crop_features[request.box] = features
        return [None if self._is_too_small(request.box) else self._create_object(request) for request in requests]

    def _needs_encoding(self, request: VerificationRequest) -> bool:
        box, state = request.box, request.state
        return not (self._is_too_small(box) or self._is_on_subject(state, box) or box in state.crop_features)

    def _is_too_small(self, box: Box) -> bool:
        x0, y0, x1, y1 = box
        return min(x1 - x0, y1 - y0) < self._config.min_box_size

    def _is_on_subject(self, state: PhotoState, box: Box) -> bool:
        """Return whether `box` is so close to a clear subject's that the whole photo's features describe it."""
        return (
            state.single_subject_probability > self._config.feature_reuse_probability
            and compute_iou(np.array(box), np.array(state.subject.box)) > self._config.feature_reuse_iou
        )

    def _create_object(self, request: VerificationRequest) -> PhotoObject | None:
        """Return the object, or None if it is improbable or is background. Any crop must have been encoded."""
        state, box = request.state, request.box
        is_on_subject = self._is_on_subject(state, box)
        features = state.features if is_on_subject else state.crop_features[box]
        prediction = self._score_candidate(request, features.embedding)
        if prediction is None:
            return None
        category, confidence = prediction
        if self._models.background_classifier.is_background(features.embedding, category):
            return None
        region = Region.from_box(box, state.photo)
        if is_on_subject:
            region = Region(region.mask & state.subject.region.mask, region.box)
        else:
            region = refine_region(region, features.soft_mask, self._config)
        is_head_only = self._models.classify_framing(features.embedding, category, region)
        return PhotoObject(box, region, "model", category, confidence, is_head_only=is_head_only, features=features)

    def _score_candidate(self, request: VerificationRequest, embedding: np.ndarray) -> tuple[str, float] | None:
        """Return the category and the confidence, or None if the log-odds with the prior are negative."""
        config, candidate, classifier = self._config, request.candidate, self._models.category_classifier
        max_confidence = 1.0
        if PERSON in candidate.categories or (candidate.is_coco and FACE in candidate.categories):
            category = PERSON if PERSON in candidate.categories else FACE
            log_odds = compute_person_log_odds(candidate, classifier.classify(embedding), config)
        elif candidate.is_coco:
            classification = classifier.classify(embedding, candidate.categories)
            agreement_score = config.default_agreement_score
            if request.uses_agreement:
                if self._is_vetoed(request, classification):
                    return None
                agreement_score = request.state.proposals.get_agreement_score(candidate.box, candidate.categories)
            category = classification.category
            log_odds = compute_coco_log_odds(candidate, classification, agreement_score, config)
        else:
            classification = classifier.classify(embedding, candidate.categories)
            category = classification.category
            log_odds = compute_open_vocabulary_log_odds(candidate, classification, config)
            max_confidence = self._get_confidence_cap(request, classification)
        log_odds += request.prior
        if log_odds < 0:
            return None
        return category, min(1 / (1 + math.exp(-log_odds)), max_confidence)

    def _is_vetoed(self, request: VerificationRequest, classification: Classification) -> bool:
        """Return whether the crop and the open-vocabulary detector agree on another class: a lion is not a cat."""
        if classification.margin >= self._config.veto_margin:
            return False
        # To the detector, every class that is not one of the run's categories is the empty distractor class.
        is_category = classification.top_category in self._models.phrases_by_category
        crop_class = classification.top_category if is_category else ""
        return request.state.proposals.get_top_class(request.candidate.box) == crop_class

    def _get_confidence_cap(self, request: VerificationRequest, classification: Classification) -> float:
        """Return the maximum confidence of an open-vocabulary candidate.

        That detector finds a box for any phrase, so the photo model must recognize the object independently: in the
        crop, or in the whole photo, which a strong prior shows.
        """
        config, state, subject = self._config, request.state, request.state.subject
        confidence = classification.confidence
        is_isolated = state.single_subject_probability >= config.isolated_subject_probability
        if is_isolated and classification.category == subject.category and not subject.label:
            confidence = (confidence + (subject.confidence or 0)) / 2  # two estimates for the same object
        elif request.prior >= config.confident_subject_prior - config.coco_miss_penalty:
            return 1.0
        return confidence if confidence < MIN_CONFIDENCE else 1.0


def compute_coco_log_odds(
    candidate: Candidate, classification: Classification, agreement_score: float, config: DetectionConfig
) -> float:
    """Return the log-odds of a COCO candidate, from both detectors' scores and its crop's `classification`."""
    if is_in_group(classification.category, "supports"):
        margin_weight = config.support_margin_weight
    else:
        margin_weight = config.coco_margin_weight + config.coco_margin_weight_per_area * candidate.area
    return (
        config.coco_score_weight * _compute_logit(candidate.score, config)
        + config.agreement_weight * _compute_logit(agreement_score, config)
        + margin_weight * min(classification.margin, config.max_coco_margin)
        + config.coco_bias
    )


def compute_person_log_odds(candidate: Candidate, classification: Classification, config: DetectionConfig) -> float:
    """Return the log-odds of a person, from the detector's score and whether the crop shows only a body part."""
    is_large = candidate.area >= config.large_person_area
    neutral_score = config.neutral_large_person_score if is_large else config.neutral_person_score
    log_odds = _compute_logit(candidate.score, config) - _compute_logit(neutral_score, config)
    is_body_part = classification.top_category in config.body_part_categories
    return log_odds - config.body_part_penalty if is_body_part else log_odds


def compute_open_vocabulary_log_odds(
    candidate: Candidate, classification: Classification, config: DetectionConfig
) -> float:
    """Return the log-odds of an open-vocabulary candidate, from its score and its crop's `classification`."""
    logit = _compute_logit(candidate.score, config) - _compute_logit(config.neutral_open_vocabulary_score, config)
    margin = min(classification.margin, config.max_open_vocabulary_margin)
    return config.open_vocabulary_score_weight * logit + config.open_vocabulary_margin_weight * margin


def _compute_logit(score: float, config: DetectionConfig) -> float:
    return math.log((score + config.logit_smoothing) / (1 + config.logit_smoothing - score))
