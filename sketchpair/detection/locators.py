"""The locators, which take each photo's objects from the models, from the user's annotations, or as the whole frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, override

import numpy as np

from ..categories import is_in_group
from ..images.decode import Photo
from ..images.region import Region
from ..models.detectors import DETR_IMAGE_SIZE
from ..models.photo_model import ImageFeatures
from ..sources.annotation import Annotation, project_annotations
from .cascade import DetectionCascade
from .description import classify_object, describe_object, is_place
from .masks import extract_region, refine_region, remove_larger_objects
from .objects import PhotoObject, expand_to_frame, get_sort_key
from .vision_models import VisionModels

_NO_ANNOTATION = Annotation()


class Locator(Protocol):
    """Finds the objects to pair. Several threads may call it at once."""

    @property
    def model_name(self) -> str | None:
        """The name of its photo model, if it has one. A run resumes only with the same."""

    @property
    def decode_size(self) -> int:
        """The longer side, in pixels, to decode photos at."""

    @property
    def accepts_labels(self) -> bool:
        """Whether objects have categories, so that labels and annotations apply."""

    def prepare(self) -> None:
        """Download and load the networks."""

    def locate(self, photos: Sequence[Photo], annotations: Sequence[Sequence[Annotation]]) -> list[list[PhotoObject]]:
        """Locate the objects of a batch of photos. A photo's result does not depend on the rest of the batch.

        Args:
            photos: Photos that were decoded at `decode_size`.
            annotations: Each photo's labels or annotations, which may be none.

        Returns:
            Each photo's objects, with the main one first.

        Raises:
            UnreadableImageError: An annotation does not fit its photo, or the photo model failed on one of the photos.
        """


class FrameLocator:
    """The `Locator` of the paper's method: the one object is the whole frame, with no category."""

    model_name = None
    decode_size = 448
    accepts_labels = False

    def prepare(self) -> None:
        """Do nothing: there is no network."""

    def locate(self, photos: Sequence[Photo], annotations: Sequence[Sequence[Annotation]]) -> list[list[PhotoObject]]:
        """Return each photo's frame, and ignore `annotations`."""
        objects_by_photo = []
        for photo in photos:
            height, width = photo.pixels.shape[:2]
            frame = PhotoObject((0, 0, photo.width, photo.height), Region.from_size(width, height), "frame")
            objects_by_photo.append([frame])
        return objects_by_photo


class AnnotationLocator:
    """The `Locator` of the user's annotated boxes.

    The photo model adds what an annotation lacks: a mask, a category, or the best of its `choices`. For example,
    COCO's "boat" can be any of several categories.

    Args:
        models: The networks, the categories and the config.
        all_objects: Whether to return every object of a photo, or only its main one.
        match_parts: Whether to also encode each object that is large enough to be matched by parts.
    """

    decode_size = DETR_IMAGE_SIZE

    def __init__(self, models: VisionModels, all_objects: bool, match_parts: bool = False) -> None:
        self.models = models
        self.model_name = models.photo_model.name
        self.accepts_labels = bool(models.phrases_by_category)
        self._all_objects = all_objects
        self._match_parts = match_parts

    def prepare(self) -> None:
        """Download and load the networks."""
        self.models.photo_model.prepare()

    def locate(self, photos: Sequence[Photo], annotations: Sequence[Sequence[Annotation]]) -> list[list[PhotoObject]]:
        """Implement `Locator.locate`."""
        objects_by_photo = self._create_annotated_objects(photos, annotations)
        return [[describe_object(item, self.models) for item in objects] for objects in objects_by_photo]

    def _create_annotated_objects(
        self, photos: Sequence[Photo], annotations: Sequence[Sequence[Annotation]]
    ) -> list[list[PhotoObject]]:
        """Return each photo's objects, not yet described, with one call of the photo model for all their crops."""
        objects_by_photo: list[list[PhotoObject]] = []
        crops, incomplete = [], []
        for photo, photo_annotations in zip(photos, annotations):
            projected = project_annotations(photo_annotations, photo)
            projected.sort(key=lambda annotation: get_sort_key(annotation.category, annotation.box))
            objects: list[PhotoObject] = []
            for index, annotation in enumerate(projected if self._all_objects else projected[:1]):
                objects.append(create_annotated_object(annotation, photo))
                if self._needs_encoding(annotation, objects[index].region):
                    crops.append((photo.pixels, objects[index].region))
                    incomplete.append((objects, index, annotation))
            objects_by_photo.append(objects)

        for (objects, index, annotation), features in zip(incomplete, self.models.encode_crops(crops)):
            objects[index] = self._complete_object(objects[index], annotation, features)
        return objects_by_photo

    def _needs_encoding(self, annotation: Annotation, region: Region) -> bool:
        """Return whether the photo model has something to add to an annotation, and a large enough crop for it."""
        if not annotation.category:
            return True
        config, size = self.models.config, region.box[2:] - region.box[:2]
        if size.min() < config.min_crop_size:
            return False
        is_incomplete = not annotation.outline or annotation.choices or is_in_group(annotation.category, "with_heads")
        return bool(is_incomplete or (self._match_parts and size.max() >= config.min_part_matching_size))

    def _complete_object(
        self, photo_object: PhotoObject, annotation: Annotation, features: ImageFeatures
    ) -> PhotoObject:
        """Return an annotated object with what its crop's `features` add."""
        if not annotation.outline:
            region = refine_region(photo_object.region, features.soft_mask, self.models.config)
            photo_object = replace(photo_object, region=region)
        if annotation.choices:
            classification = self.models.category_classifier.classify(features.embedding, annotation.choices)
            photo_object = replace(photo_object, category=classification.category)
        return classify_object(photo_object, features, self.models)


class ModelLocator(AnnotationLocator):
    """The default `Locator`. The photo model gives each photo's subject, and the cascade searches where it must.

    A photo has at most one annotation: the user's label, box or both. A user's box is the main object.
    """

    @override
    def prepare(self) -> None:
        super().prepare()
        if detectors := self.models.detectors:
            detectors.coco.prepare()
            detectors.open_vocabulary.prepare()

    @override
    def locate(self, photos: Sequence[Photo], annotations: Sequence[Sequence[Annotation]]) -> list[list[PhotoObject]]:
        labels = [photo_annotations[0] if photo_annotations else _NO_ANNOTATION for photo_annotations in annotations]
        cascade = DetectionCascade(self.models, self.models.detectors) if self.models.detectors else None
        objects: dict[int, list[PhotoObject]] = {}  # by the photo's index, as are the next two
        states, subject_regions = {}, {}

        # 1. Encode each whole photo, unless the user's box is all that is needed, and take its subject.
        indices = [index for index, label in enumerate(labels) if self._all_objects or not label.box]
        for index, features in zip(indices, self.models.encode_photos([photos[index].pixels for index in indices])):
            height, width = photos[index].pixels.shape[:2]
            subject_regions[index] = extract_region(features.soft_mask, width, height, self.models.config)
            subject = self._create_subject(photos[index], labels[index], features, subject_regions[index])
            if cascade and not self._is_unlabeled_background(labels[index], subject, features):
                states[index] = cascade.create_state(photos[index], features, subject)
            else:
                objects[index] = [subject]

        # 2. Take the user's boxes as main objects.
        indices = [index for index, label in enumerate(labels) if label.box and index not in objects]
        boxed_objects = self._create_annotated_objects(
            [photos[index] for index in indices], [[labels[index]] for index in indices]
        )
        objects.update(zip(indices, boxed_objects))

        # 3. Search the remaining photos for their main objects.
        if cascade:
            if self._all_objects:  # step 4 needs both detectors on every photo, so run them on full batches
                cascade.run_detectors(list(states.values()))
            indices = [index for index in states if index not in objects]
            for index, main_object in zip(indices, cascade.find_main_objects([states[index] for index in indices])):
                objects[index] = [main_object]

        # 4. Add the other objects. They replace a main object that is unsure, has no label, and adds little to them.
        if cascade and self._all_objects:
            main_objects = [
                cascade.lower_unconfirmed_confidence(state, objects[index][0]) for index, state in states.items()
            ]
            other_objects = cascade.find_other_objects(list(states.values()), main_objects)
            for index, main_object, others in zip(states, main_objects, other_objects):
                if main_object.is_confident or labels[index] != _NO_ANNOTATION or not others:
                    objects[index] = [main_object, *others]
                elif (
                    not main_object.region.mask.all()
                    and _compute_uncovered_area(main_object.region, others)
                    >= self.models.config.min_undetected_subject_area
                ):
                    objects[index] = [*others, main_object]
                else:
                    objects[index] = others
                objects[index] = [
                    remove_larger_objects(item, objects[index], self.models.config) for item in objects[index]
                ]

        # 5. Name the objects.
        located = []
        for index in range(len(photos)):
            area = _compute_uncovered_area(subject_regions[index], objects[index]) if index in subject_regions else None
            located.append(
                [replace(describe_object(item, self.models), undetected_area=area) for item in objects[index]]
            )
        return located

    def _create_subject(self, photo: Photo, label: Annotation, features: ImageFeatures, region: Region) -> PhotoObject:
        """Return the object that the whole photo's `features` show, in `region`, with any category of `label`."""
        box = tuple(np.rint(region.box * np.tile(photo.scale, 2)).tolist())
        confidence = 1.0 if label.category or label.label else None
        subject = PhotoObject(box, region, "model", label.category, confidence, label.label or label.category)
        subject = classify_object(subject, features, self.models)
        if is_place(subject) and not subject.category:  # it is the whole view, whatever is salient in it
            return expand_to_frame(subject, photo)
        return subject

    def _is_unlabeled_background(self, label: Annotation, subject: PhotoObject, features: ImageFeatures) -> bool:
        classifier = self.models.background_classifier
        return label == _NO_ANNOTATION and classifier.is_background(features.embedding, subject.category)


def _compute_uncovered_area(region: Region, objects: Sequence[PhotoObject]) -> float:
    """Return the fraction of the photo that is in the mask of `region`, and in the box of none of `objects`."""
    uncovered = region.mask.copy()
    for photo_object in objects:
        x0, y0, x1, y1 = photo_object.region.box.tolist()
        uncovered[y0:y1, x0:x1] = False
    return np.count_nonzero(uncovered) / uncovered.size


def create_annotated_object(annotation: Annotation, photo: Photo) -> PhotoObject:
    """Return the object exactly as the user annotated it, with no network.

    Args:
        annotation: An annotation with a box, in pixels of the original photo.
        photo: The decoded photo.

    Returns:
        The object. Its mask is the annotation's outline, or else its box.
    """
    assert annotation.box is not None
    region = Region.from_box(annotation.box, photo)
    if annotation.outline:
        region = region.clip_to_polygons([np.reshape(polygon, (-1, 2)) / photo.scale for polygon in annotation.outline])
    label = annotation.label or annotation.category
    confidence = annotation.confidence or (1.0 if label else None)
    return PhotoObject(
        annotation.box,
        region,
        "user",
        annotation.category,
        confidence,
        label,
        has_user_outline=bool(annotation.outline),
    )
