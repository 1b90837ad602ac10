"""Find things that have a name in the open vocabulary, and no category."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..geometry import compute_iou
from ..images.region import Region
from ..names import Name, find_name
from .masks import refine_region
from .objects import PhotoObject
from .proposals import Candidate
from .verification import PhotoState, VerificationRequest
from .vision_models import Detectors, VisionModels


class NamedObjectFinder:
    """Proposes boxes for names, and verifies each box's crop with the namer.

    Args:
        models: The photo model and the config. They must have a namer.
        detectors: The detectors.
    """

    def __init__(self, models: VisionModels, detectors: Detectors) -> None:
        assert models.namer is not None
        self._namer = models.namer
        self._models = models
        self._detectors = detectors
        self._config = models.config

    def find_subjects(self, states: Sequence[PhotoState]) -> dict[PhotoState, PhotoObject]:
        """Find the box of each photo's named subject. Requires the open-vocabulary detector.

        Returns:
            An object for each photo in which the crop shows that name about as well as any other.
        """
        requests = []
        for state in states:
            entry = self._namer.get_entry(state.subject.name)
            if entry and not entry.is_place and (candidate := self._propose_box(state, entry)):
                requests.append((VerificationRequest(state, candidate), entry))
        return {
            state: replace(
                photo_object,
                confidence=max(photo_object.confidence or 0, state.subject.confidence or 0),
                label=state.subject.label,
            )
            for state, photo_object in self._verify(requests, self._config.min_subject_name_margin)
        }

    def find_large_objects(
        self, objects_by_state: Mapping[PhotoState, Sequence[PhotoObject]]
    ) -> list[tuple[PhotoState, PhotoObject]]:
        """Find large things of COCO's classes that have no category, such as a bowl. Requires the COCO detector.

        Args:
            objects_by_state: Each photo's objects so far, which are not found again.

        Returns:
            Each new object, with its photo.
        """
        config, requests = self._config, []
        for state, objects in objects_by_state.items():
            detections = state.proposals.coco_detections
            assert detections is not None
            boxes = [state.get_relative_box(photo_object) for photo_object in objects]
            scores, class_indices = detections.scores.max(1), detections.scores.argmax(1)
            for row in np.argsort(-scores)[: int((scores >= config.min_named_coco_score).sum())]:
                candidate = Candidate(detections.boxes[row], (), float(scores[row]), is_coco=True)
                entry = self._get_uncategorized_entry(class_indices[row])
                is_new = all(compute_iou(candidate.box, box) <= config.duplicate_iou for box in boxes)
                if (
                    entry
                    and is_new
                    and candidate.area >= config.min_named_area
                    and len(boxes) < config.max_object_count
                ):
                    boxes.append(candidate.box)
                    requests.append((VerificationRequest(state, candidate), entry))
        return [
            (state, replace(photo_object, confidence=config.min_named_coco_score))
            for state, photo_object in self._verify(requests, config.min_coco_name_margin)
        ]

    def _get_uncategorized_entry(self, class_index: int) -> Name | None:
        """Return the vocabulary's entry for a class of the COCO detector, unless the gallery has a category for it."""
        class_name = self._detectors.coco.class_names[class_index]
        entry = find_name("computer mouse" if class_name == "mouse" else class_name)
        has_category = self._detectors.coco_categories[class_index] or (entry and self._namer.get_category(entry))
        return None if has_category else entry

    def _propose_box(self, state: PhotoState, entry: Name) -> Candidate | None:
        """Return the detector's box for `entry`, preferring large ones on the subject, or None if it scores too low."""
        config, detections = self._config, state.proposals.open_vocabulary_detections
        assert detections is not None
        scores = self._detectors.open_vocabulary.score_phrase(detections, entry.prompts[0])
        subject_box = state.get_relative_box(state.subject)
        rows = np.argsort(-scores)[: config.category_box_count]
        candidates = [
            Candidate(detections.boxes[row], (), float(scores[row]), is_coco=False)
            for row in rows
            if scores[row] >= max(config.min_named_score, config.min_named_score_ratio * scores.max())
        ]
        return max(
            (candidate for candidate in candidates if candidate.area >= config.min_main_area),
            key=lambda candidate: candidate.score * compute_iou(candidate.box, subject_box),
            default=None,
        )

    def _verify(
        self, requests: Sequence[tuple[VerificationRequest, Name]], min_margin: float
    ) -> list[tuple[PhotoState, PhotoObject]]:
        """Encode each request's crop, and return the objects whose name has a margin of at least `min_margin`."""
        regions = [Region.from_box(request.box, request.state.photo) for request, _ in requests]
        crops = [(request.state.photo.pixels, region) for (request, _), region in zip(requests, regions)]
        objects = []
        for (request, entry), region, features in zip(requests, regions, self._models.encode_crops(crops)):
            naming = self._namer.name_image(features.embedding, name=entry.name)
            if naming.margin >= min_margin:
                region = refine_region(region, features.soft_mask, self._config)
                photo_object = PhotoObject(
                    request.box, region, "model", None, naming.confidence, features=features, name=entry.name
                )
                objects.append((request.state, photo_object))
        return objects
