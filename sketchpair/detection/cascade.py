"""The detection cascade: detectors propose boxes, and the photo model verifies each box's crop.

The networks are the cost, so each stage runs only on the photos that the earlier stages left undecided. A stage takes
a list of `PhotoState` and calls a network once for all of them. Where a photo's next candidate depends on its last
result, the stage works in rounds, with one candidate per photo in each. No decision reads another photo's state, so a
photo's result does not depend on its batch.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..categories import (
    PERSON,
    get_related_categories,
    is_builtin_category,
    is_ignored_by_detection,
    is_text_or_surface,
)
from ..geometry import compute_box_areas, compute_intersection_areas, compute_iou
from ..images.decode import Photo
from ..models.photo_model import ImageFeatures
from .description import is_place
from .named_objects import NamedObjectFinder
from .objects import LOW_CONFIDENCE_CAP, PhotoObject, expand_to_frame, get_sort_key
from .proposals import FACE, Candidate, Proposals
from .verification import CandidateVerifier, PhotoState, VerificationRequest
from .vision_models import Detectors, VisionModels

_LOG_EPSILON = 1e-6  # keeps the logarithm of a zero score or area finite


class DetectionCascade:
    """Finds the objects of a batch of photos. It keeps no state of its own, so several threads may call it at once.

    Args:
        models: The photo model, the classifiers and the config.
        detectors: The detectors.
    """

    def __init__(self, models: VisionModels, detectors: Detectors) -> None:
        self._models = models
        self._detectors = detectors
        self._config = models.config
        self._verifier = CandidateVerifier(models)
        self._named_object_finder = NamedObjectFinder(models, detectors) if models.namer else None

    def create_state(self, photo: Photo, features: ImageFeatures, subject: PhotoObject) -> PhotoState:
        """Return the initial state of a photo, from the whole photo's `features` and the `subject` that they show."""
        probability = self._models.single_subject_classifier.predict_probability(features.embedding, features.soft_mask)
        return PhotoState(photo, features, subject, probability, Proposals(self._detectors, self._config))

    def run_detectors(self, states: Sequence[PhotoState]) -> None:
        """Run each detector on those of the photos that it has not yet run on."""
        self._run_coco_detector(states)
        self._run_open_vocabulary_detector(states)

    def find_main_objects(self, states: Sequence[PhotoState]) -> list[PhotoObject]:
        """Find each photo's main object.

        Args:
            states: The photos.

        Returns:
            An object for each photo. Where nothing is detected, it is the subject, usually with a low confidence.

        Raises:
            UnreadableImageError: The photo model returned a non-finite value for a crop.
        """
        # Stage 1: accept a clear subject, with no detector.
        main_objects = {state: state.subject for state in states if self._is_subject_sufficient(state)}

        # Stage 2: search for what the label or the whole photo names. This decides every labeled photo.
        pending = [state for state in states if state not in main_objects]
        searchable = [state for state in pending if self._is_searchable(state)]
        named_objects = self._find_category_objects([state for state in searchable if state.category])
        named_objects |= self._find_uncategorized_objects([state for state in searchable if not state.category])
        for state in pending:
            named_object = named_objects.get(state)
            if state.subject.label:
                main_objects[state] = self._resolve_labeled_object(state, named_object)
            elif named_object and self._get_area(state, named_object) > self._config.max_replaced_area:
                main_objects[state] = named_object

        # Stage 3: take a small object from stage 2. If it is tiny or missing, take the most prominent thing instead.
        pending = [state for state in pending if state not in main_objects]
        self.run_detectors(pending)
        things = {state: named_objects[state] for state in pending if state in named_objects}
        searchable = [
            state for state in pending if self._get_area(state, things.get(state)) < self._config.min_main_area
        ]
        for state in searchable:
            if not state.subject.is_confident:
                things.pop(state, None)
        things |= self._find_prominent_objects(
            [state for state in searchable if state.category != PERSON], people=False
        )

        # Stage 4: take the most prominent person or face, if there is no thing or it is much smaller.
        min_areas = {state: self._get_min_person_area(state, things.get(state), named_objects) for state in pending}
        main_objects |= things | self._find_prominent_objects(pending, people=True, min_areas=min_areas)

        # Stage 5: fall back to the subject.
        return [main_objects.get(state) or self._get_fallback_object(state) for state in states]

    def lower_unconfirmed_confidence(self, state: PhotoState, main_object: PhotoObject) -> PhotoObject:
        """Return a main object with a low confidence if the COCO detector knows its category and does not find it.

        In a scene the whole photo often suggests a category that is only typical of it. Requires that detector.
        """
        category = main_object.category
        if main_object.label or not (category and self._detectors.is_coco_category(category)):
            return main_object
        box, related_categories = state.get_relative_box(main_object), get_related_categories(category)
        is_confirmed = any(
            compute_iou(candidate.box, box) > self._config.duplicate_iou
            for candidate in state.proposals.list_coco_candidates()
            if not related_categories.isdisjoint(candidate.categories)
        )
        return main_object if is_confirmed else _mark_low_confidence(main_object)

    def find_other_objects(
        self, states: Sequence[PhotoState], main_objects: Sequence[PhotoObject]
    ) -> list[list[PhotoObject]]:
        """Find each photo's confident objects, other than its main one.

        Args:
            states: The photos.
            main_objects: Each photo's main object. If it is confident, it suppresses its duplicates.

        Returns:
            Each photo's other objects, by descending area with people last.

        Raises:
            UnreadableImageError: The photo model returned a non-finite value for a crop.
        """
        self.run_detectors(states)
        queues = {state: deque(state.proposals.list_all_candidates()) for state in states}
        accepted = {state: [main] if main.is_confident else [] for state, main in zip(states, main_objects)}
        while any(queues.values()):
            requests = []
            for state, queue in queues.items():
                if candidate := self._pop_new_candidate(state, queue, accepted[state]):
                    requests.append(VerificationRequest(state, candidate))
            for request, photo_object in zip(requests, self._verifier.verify(requests)):
                if photo_object and photo_object.is_confident:
                    accepted[request.state].append(photo_object)

        if self._named_object_finder:
            for state, photo_object in self._named_object_finder.find_large_objects(accepted):
                accepted[state].append(photo_object)

        other_objects = []
        for state, main in zip(states, main_objects):
            others = [photo_object for photo_object in accepted[state] if photo_object is not main]
            other_objects.append(sorted(others, key=lambda other: get_sort_key(other.category, other.box)))
        return other_objects

    # Stage 1

    def _is_subject_sufficient(self, state: PhotoState) -> bool:
        """Return whether the subject is the main object as it is: it is clear, or no detector could improve on it."""
        config, subject, category = self._config, state.subject, state.category
        if is_text_or_surface(category):
            return True
        is_scenery = is_place(state.subject)
        is_clear = state.single_subject_probability >= config.shortcut_probability and category != PERSON
        if not subject.label:
            return is_clear and (subject.confidence or 0) >= config.high_confidence and not is_scenery
        if not category:
            return is_scenery or is_clear
        if is_scenery or category not in self._models.phrases_by_category:
            return True
        return is_clear and self._models.category_classifier.classify(state.features.embedding, [category]).margin > 0

    # Stage 2

    def _is_searchable(self, state: PhotoState) -> bool:
        """Return False for scenery, for people, and for an uncertain guess at a name, clothing or a body part."""
        if state.subject.label:
            return True
        if is_place(state.subject) or state.category == PERSON:
            return False
        if not state.category:
            return (state.subject.confidence or 0) >= self._config.min_name_confidence
        return state.subject.is_confident or not is_ignored_by_detection(state.category)

    def _find_category_objects(self, states: Sequence[PhotoState]) -> dict[PhotoState, PhotoObject]:
        """Return the most prominent object of each subject's category, for the photos that have one."""
        coco_states = [state for state in states if self._detectors.is_coco_category(state.category)]
        self._run_coco_detector(coco_states)
        objects = self._verify_in_rounds([self._list_coco_requests(state) for state in coco_states])

        pending = [state for state in states if state not in objects and state.category != PERSON]
        self._run_open_vocabulary_detector(pending)
        objects |= self._verify_in_rounds([self._list_open_vocabulary_requests(state) for state in pending])

        return {state: detected for state, detected in objects.items() if self._is_plausible(detected, state.subject)}

    def _find_uncategorized_objects(self, states: Sequence[PhotoState]) -> dict[PhotoState, PhotoObject]:
        """Return the object that each subject names. If no box is found, a confident subject is that object."""
        if self._named_object_finder is None:
            return {}
        self._run_open_vocabulary_detector(states)
        subjects = {state: state.subject for state in states if state.subject.is_confident and not state.subject.label}
        return subjects | self._named_object_finder.find_subjects(states)

    def _list_coco_requests(self, state: PhotoState) -> list[VerificationRequest]:
        """Return the most prominent COCO candidates of the subject's category, in the order to verify them."""
        candidates = [
            replace(candidate, categories=(state.category,))
            for candidate in state.proposals.list_coco_candidates()
            if state.category in candidate.categories
        ]
        candidates.sort(key=self._compute_prominence)
        prior = self._config.coco_prior_scale * self._get_prior(state.subject)
        requests = [VerificationRequest(state, candidate, prior, uses_agreement=False) for candidate in candidates]
        return requests[::-1][: self._config.max_coco_attempts]

    def _list_open_vocabulary_requests(self, state: PhotoState) -> list[VerificationRequest]:
        """Return the most prominent box for the subject's category, a clear subject's own box, or both in turn."""
        config, category = self._config, state.category
        best = max(state.proposals.list_category_candidates(category), key=self._compute_prominence)
        subject_box = state.get_relative_box(state.subject)
        min_intersection = config.loose_box_containment * compute_box_areas(subject_box)
        if state.single_subject_probability <= config.subject_box_probability:
            candidates = [best]
        elif best.area > config.loose_box_area and compute_intersection_areas(subject_box, best.box) > min_intersection:
            # Where one object fills the photo, the detector tends to return the whole frame.
            candidates = [replace(best, box=subject_box)]
        else:
            subject_score = state.proposals.get_agreement_score(subject_box, [category])
            candidates = [best, replace(best, box=subject_box, score=subject_score)]
        prior = self._get_prior(state.subject)
        if self._detectors.is_coco_category(category):
            prior -= config.coco_miss_penalty
        return [VerificationRequest(state, candidate, prior) for candidate in candidates]

    def _get_prior(self, subject: PhotoObject) -> float:
        """Return the prior log-odds that the photo has an object of the subject's category."""
        if subject.label:
            return self._config.label_prior
        return self._config.confident_subject_prior if subject.is_confident else self._config.uncertain_subject_prior

    def _is_plausible(self, detected: PhotoObject, subject: PhotoObject) -> bool:
        """Return False for a low-confidence detection of a category that was itself only a weak guess."""
        if detected.is_confident or subject.label:
            return True
        return (subject.confidence or 0) >= self._config.min_fallback_confidence

    def _get_area(self, state: PhotoState, photo_object: PhotoObject | None) -> float:
        return float(compute_box_areas(state.get_relative_box(photo_object))) if photo_object else 0.0

    def _resolve_labeled_object(self, state: PhotoState, detected: PhotoObject | None) -> PhotoObject:
        """Return a labeled photo's main object, given the detection of its category, if there is one."""
        if detected:
            return replace(detected, confidence=1.0, label=state.subject.label)
        # The models may not know a custom word, and a single subject is the only thing that it can refer to.
        has_single_subject = state.single_subject_probability >= self._config.custom_label_probability
        if has_single_subject and not is_builtin_category(state.category):
            return state.subject
        return _mark_low_confidence(state.subject)

    # Stages 3 and 4

    def _get_min_person_area(
        self, state: PhotoState, thing: PhotoObject | None, named_objects: Mapping[PhotoState, PhotoObject]
    ) -> float:
        """Return the area from which a person is the main object instead of `thing`."""
        config = self._config
        if thing is None:
            return config.min_object_area if state.category == PERSON else config.min_prominent_area
        ratio = config.named_thing_area_ratio if thing is named_objects.get(state) else config.person_area_ratio
        return max(config.large_person_area, ratio * self._get_area(state, thing))

    def _find_prominent_objects(
        self, states: Sequence[PhotoState], people: bool, min_areas: Mapping[PhotoState, float] | None = None
    ) -> dict[PhotoState, PhotoObject]:
        """Return each photo's most prominent confident object, among people and faces or else among other things."""
        config = self._config
        queues = [
            self._list_prominent_requests(state, people, min_areas[state] if min_areas else config.min_prominent_area)
            for state in states
        ]
        objects = {}
        for state, best in self._verify_in_rounds(queues, stop_confidence=config.high_confidence).items():
            is_isolated = state.single_subject_probability >= config.isolated_subject_probability
            min_confidence = config.min_isolated_main_confidence if is_isolated else config.min_main_confidence
            if (best.confidence or 0) >= min_confidence:
                objects[state] = best
        return objects

    def _list_prominent_requests(self, state: PhotoState, people: bool, min_area: float) -> list[VerificationRequest]:
        """Return the candidates to verify, in order. A category that fits the whole photo raises a thing's priority."""

        def compute_priority(candidate: Candidate) -> float:
            prominence = self._compute_prominence(candidate)
            if people:  # a portrait's face matches a sketch better than its person does
                return -math.inf if candidate.is_partial else prominence
            margin = self._models.category_classifier.classify(state.features.embedding, candidate.categories).margin
            return prominence + self._config.prominence_margin_weight * margin

        candidates = [
            candidate
            for candidate in state.proposals.list_all_candidates()
            if (candidate.categories[0] in (PERSON, FACE)) == people and candidate.area >= min_area
        ]
        candidates.sort(key=compute_priority, reverse=True)
        requests = [VerificationRequest(state, candidate) for candidate in candidates]
        return requests[: self._config.max_prominent_attempts]

    def _compute_prominence(self, candidate: Candidate) -> float:
        """Return a rank score that increases with the detector's score, the area and the closeness to the center."""
        config = self._config
        if candidate.is_coco:
            score_term = config.prominence_coco_score_weight * (candidate.score - 1)
        else:
            score_term = math.log(candidate.score + _LOG_EPSILON)
        area_term = config.prominence_area_weight * math.log(candidate.area + _LOG_EPSILON)
        center_offset = float(np.abs(candidate.box[:2] + candidate.box[2:] - 1).mean())
        return score_term + area_term - config.prominence_offset_weight * center_offset

    # Stage 5

    def _get_fallback_object(self, state: PhotoState) -> PhotoObject:
        """Return the subject. It keeps its confidence only if it is scenery, or if its mask is clear.

        A mask that is far from clear is an arbitrary part of the photo, so the whole frame replaces it.
        """
        is_clear = state.single_subject_probability >= self._config.shortcut_probability
        if is_clear or is_place(state.subject):
            return state.subject
        is_arbitrary = state.single_subject_probability < self._config.min_fallback_probability
        return _mark_low_confidence(expand_to_frame(state.subject, state.photo) if is_arbitrary else state.subject)

    # Other objects

    def _pop_new_candidate(
        self, state: PhotoState, queue: deque[Candidate], accepted: Sequence[PhotoObject]
    ) -> Candidate | None:
        """Pop and return the next candidate that duplicates no accepted object. If there is none, empty `queue`."""
        if len(accepted) >= self._config.max_object_count:
            queue.clear()
        while queue:
            candidate = queue.popleft()
            if not any(
                candidate.is_duplicate_of(state.get_relative_box(other), other.category, self._config)
                for other in accepted
            ):
                return candidate
        return None

    # Batched inference

    def _verify_in_rounds(
        self, queues: Sequence[Sequence[VerificationRequest]], stop_confidence: float = 0.0
    ) -> dict[PhotoState, PhotoObject]:
        """Verify each photo's requests in order. Round n verifies the nth request of every unfinished photo.

        Args:
            queues: A list of requests for each photo.
            stop_confidence: A photo is finished once it has an object with this confidence. With the default, that is
                its first accepted object.

        Returns:
            The most confident object of each photo that has one.
        """
        best_objects: dict[PhotoState, PhotoObject] = {}
        finished: set[PhotoState] = set()
        for index in range(max(map(len, queues), default=0)):
            requests = [queue[index] for queue in queues if index < len(queue) and queue[index].state not in finished]
            for request, photo_object in zip(requests, self._verifier.verify(requests)):
                if photo_object is None:
                    continue
                confidence, best = photo_object.confidence or 0, best_objects.get(request.state)
                if best is None or confidence > (best.confidence or 0):
                    best_objects[request.state] = photo_object
                if confidence >= stop_confidence:
                    finished.add(request.state)
        return best_objects

    def _run_coco_detector(self, states: Sequence[PhotoState]) -> None:
        if pending := [state for state in states if state.proposals.coco_detections is None]:
            images = [state.photo.pixels for state in pending]
            for state, detections in zip(pending, self._detectors.coco.detect(images)):
                state.proposals.coco_detections = detections

    def _run_open_vocabulary_detector(self, states: Sequence[PhotoState]) -> None:
        if pending := [state for state in states if state.proposals.open_vocabulary_detections is None]:
            images = [state.photo.pixels for state in pending]
            for state, detections in zip(pending, self._detectors.open_vocabulary.detect(images)):
                state.proposals.open_vocabulary_detections = detections


def _mark_low_confidence(subject: PhotoObject) -> PhotoObject:
    """Return the subject with a confidence below MIN_CONFIDENCE, because its box may be on something else."""
    if not subject.is_confident:
        return subject
    return replace(subject, confidence=LOW_CONFIDENCE_CAP * (subject.confidence or 0))
