"""Turn the detectors' raw output for one photo into candidates: boxes that are worth verifying.

Nothing here runs a network. Boxes are x0, y0, x1, y1 in fractions of the photo's width and height.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..categories import PERSON, get_related_categories, is_ignored_by_detection, is_in_group
from ..geometry import compute_box_areas, compute_intersection_areas, compute_iou, compute_ious
from ..models.detectors import Detections
from .config import DetectionConfig
from .vision_models import Detectors

FACE = "face"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A detector's proposal.

    Attributes:
        box: [4], in fractions of the photo.
        categories: The categories that the object can be. Its crop decides among them.
        score: The detector's score, from 0 to 1.
        is_coco: True if the COCO detector proposed it, and False if the open-vocabulary detector did.
        is_partial: Whether it is a person of whom little but the face or the limbs is in the frame.
    """

    box: np.ndarray
    categories: tuple[str, ...]
    score: float
    is_coco: bool
    is_partial: bool = False

    @property
    def area(self) -> float:
        """The fraction of the photo that the box covers."""
        return float(compute_box_areas(self.box))

    def is_duplicate_of(self, box: np.ndarray, category: str | None, config: DetectionConfig) -> bool:
        """Return whether it is the object of `category` at `box` again, by IoU or by containment."""
        iou = compute_iou(self.box, box)
        if get_related_categories(category or "").isdisjoint(self.categories):
            return iou > config.unrelated_duplicate_iou
        if self.is_coco and self.score >= config.certain_coco_score:
            return iou > config.certain_duplicate_iou
        smaller_area = min(self.area, float(compute_box_areas(box)))
        is_contained = compute_intersection_areas(self.box, box) > config.duplicate_containment * smaller_area
        return iou > config.duplicate_iou or bool(is_contained)


class Proposals:
    """One photo's detections, and the candidates that derive from them.

    The cascade runs a detector only on the photos that need it, and stores its output here. Each method says which
    outputs it requires.

    Attributes:
        coco_detections: The COCO detector's output, or None if it has not run on this photo.
        open_vocabulary_detections: The open-vocabulary detector's output, or None if it has not run on this photo.
    """

    def __init__(self, detectors: Detectors, config: DetectionConfig) -> None:
        self._detectors = detectors
        self._config = config
        self.coco_detections: Detections | None = None
        self.open_vocabulary_detections: Detections | None = None

    def list_all_candidates(self) -> list[Candidate]:
        """Return the candidates of any category that are large enough to sketch. Requires both detectors.

        The COCO candidates come first, and each detector's are in descending order of score.
        """
        candidates = []
        for candidate in self.list_coco_candidates():
            if candidate.area > self._config.max_support_area and is_in_group(candidate.categories[0], "supports"):
                continue
            if PERSON not in candidate.categories:
                candidates.append(candidate)
                continue
            person_or_face = self._resolve_person(candidate)
            if person_or_face:
                candidates.append(person_or_face)
            if person_or_face is not candidate and candidate.area >= self._config.large_person_area:
                candidates.append(replace(candidate, is_partial=True))
        candidates += self._list_open_vocabulary_candidates()
        return [candidate for candidate in candidates if candidate.area >= self._config.min_object_area]

    def list_coco_candidates(self) -> list[Candidate]:
        """Return the COCO detections whose class has a category, by descending score. Requires the COCO detector."""
        detections = self.coco_detections
        assert detections is not None, "the COCO detector has not run"
        scores, class_indices = detections.scores.max(1), detections.scores.argmax(1)
        candidates = []
        for row in np.argsort(-scores):
            categories = self._detectors.coco_categories[class_indices[row]]
            if scores[row] >= self._config.min_coco_score and categories:
                candidates.append(Candidate(detections.boxes[row], categories, float(scores[row]), is_coco=True))
        return candidates

    def list_category_candidates(self, category: str) -> list[Candidate]:
        """Return the best distinct boxes for `category`. Requires the open-vocabulary detector.

        There is at least one, however low it scores.
        """
        config, detections = self._config, self._open_vocabulary
        scores = detections.scores[:, self._class_names == category].max(1)
        min_score = scores.max() * config.min_category_score_ratio
        candidates: list[Candidate] = []
        for row in np.argsort(-scores)[: config.category_box_count]:
            if scores[row] < min_score:
                break
            candidate = Candidate(detections.boxes[row], (category,), float(scores[row]), is_coco=False)
            if not any(candidate.is_duplicate_of(other.box, category, config) for other in candidates):
                candidates.append(candidate)
        return candidates

    def get_agreement_score(self, box: np.ndarray, categories: Collection[str]) -> float:
        """Return the open-vocabulary detector's best score for `categories` at `box`, or 0. Requires that detector."""
        detections = self._open_vocabulary
        scores = detections.scores[compute_ious(detections.boxes, box) > self._config.agreement_iou]
        return float(scores[:, np.isin(self._class_names, list(categories))].max(initial=0))

    def get_top_class(self, box: np.ndarray) -> str | None:
        """Return the open-vocabulary detector's best class at `box`. Requires that detector.

        The result is empty for a distractor, and None if no class scores enough.
        """
        detections = self._open_vocabulary
        scores = detections.scores[compute_ious(detections.boxes, box) > self._config.top_class_iou].max(0, initial=0)
        return str(self._class_names[scores.argmax()]) if scores.max() > self._config.min_top_class_score else None

    def _list_open_vocabulary_candidates(self) -> list[Candidate]:
        """Return the detections whose best class is a category that the COCO detector lacks, by descending score."""
        detections = self._open_vocabulary
        scores = detections.scores.max(1)
        categories = self._class_names[detections.scores.argmax(1)].tolist()
        candidates = []
        for row in np.argsort(-scores):
            if scores[row] < self._config.min_open_vocabulary_score:
                break
            category = categories[row]
            if not category or category == PERSON:
                continue
            if not (self._detectors.is_coco_category(category) or is_ignored_by_detection(category)):
                candidates.append(Candidate(detections.boxes[row], (category,), float(scores[row]), is_coco=False))
        return candidates

    def _resolve_person(self, person: Candidate) -> Candidate | None:
        """Return `person` if a stick figure matches it, its face for a portrait, or None for limbs at the border."""
        config, detections = self._config, self._open_vocabulary
        boxes = detections.boxes
        min_intersections = config.min_face_containment * compute_box_areas(boxes)
        is_inside = compute_intersection_areas(boxes, person.box) > min_intersections
        face_scores = detections.scores[:, self._class_names == FACE].max(1, initial=0) * is_inside
        if face_scores.max() >= config.min_face_score:
            face_box = boxes[face_scores.argmax()]
            face_height, person_height = face_box[3] - face_box[1], person.box[3] - person.box[1]
            if face_height > config.portrait_face_ratio * person_height:
                return Candidate(face_box, (FACE,), person.score, is_coco=True)
            return person
        touches_left, touches_top, touches_right, _ = np.minimum(person.box, 1 - person.box) < config.border_tolerance
        if touches_top:
            return None
        if touches_left or touches_right:
            return person if self.get_agreement_score(person.box, [PERSON]) >= config.min_whole_person_score else None
        return person

    @property
    def _open_vocabulary(self) -> Detections:
        assert self.open_vocabulary_detections is not None, "the open-vocabulary detector has not run"
        return self.open_vocabulary_detections

    @cached_property
    def _class_names(self) -> np.ndarray:
        """The class of each of the open-vocabulary detector's score columns."""
        return np.array(self._detectors.open_vocabulary.class_names)
