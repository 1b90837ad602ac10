"""Print refitted values for `single_subject_weights` and `single_subject_bias` of DetectionConfig.

A photo is a positive example if a detector's box for its category overlaps its subject mask's box closely. The photos
are scenes/train, and the first, third, fifth... category of photos/cluttered, photos/centred and subjects.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from sketchpair.detection.factory import create_locator
from sketchpair.detection.masks import extract_region
from sketchpair.detection.objects import MIN_CONFIDENCE
from sketchpair.gallery.gallery import open_gallery
from sketchpair.geometry import compute_ious
from sketchpair.images.decode import load_photo
from sketchpair.runtime.backend import Backend

MIN_COCO_SCORE = 0.8
MIN_OPEN_VOCABULARY_SCORE = 0.05
MIN_POSITIVE_IOU = 0.65


def list_photo_paths(data_directory):
    directories = [data_directory / "scenes/train"]
    for set_name in ("photos/cluttered", "photos/centred", "subjects/photos"):
        directories += sorted((data_directory / set_name).iterdir())[::2]
    return [path for directory in directories for path in sorted(directory.iterdir())]


def detect_category(detectors, pixels, category):
    """Return the boxes [N, 4] of `category`: the COCO detector's, or else the open-vocabulary detector's."""
    if detectors.is_coco_category(category):
        (detections,) = detectors.coco.detect([pixels])
        columns = [category in categories for categories in detectors.coco_categories]
        boxes = detections.boxes[detections.scores[:, columns].sum(1) > MIN_COCO_SCORE]
        if len(boxes):
            return boxes
    (detections,) = detectors.open_vocabulary.detect([pixels])
    scores = detections.scores[:, np.equal(detectors.open_vocabulary.class_names, category)].max(1)
    return detections.boxes[scores >= max(MIN_OPEN_VOCABULARY_SCORE, scores.max() / 2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the benchmark sets")
    data_directory = parser.parse_args().data_directory

    locator = create_locator(Backend(), open_gallery().object_categories, uses_quickdraw_semantics=True)
    models = locator.models
    inputs, labels = [], []
    for path in list_photo_paths(data_directory):
        pixels = load_photo(path, locator.decode_size).pixels
        (features,) = models.encode_photos([pixels])
        classification = models.category_classifier.classify(features.embedding)
        if classification.confidence < MIN_CONFIDENCE:
            continue
        boxes = detect_category(models.detectors, pixels, classification.category)
        if len(boxes):
            mask_size = len(features.soft_mask)
            subject_box = extract_region(features.soft_mask, mask_size, mask_size, models.config).box / mask_size
            inputs.append(models.single_subject_classifier.compute_features(features.embedding, features.soft_mask))
            labels.append(compute_ious(boxes, subject_box).max() > MIN_POSITIVE_IOU)

    # The regression is fitted on standardized features, and the standardization is folded into the result.
    mean, std = np.mean(inputs, 0), np.std(inputs, 0)
    regression = LogisticRegression(C=0.2).fit((inputs - mean) / std, labels)
    weights = regression.coef_[0] / std
    print(f"single_subject_weights = {tuple(weights.round(2).tolist())}")
    print(f"single_subject_bias = {regression.intercept_[0] - weights @ mean:.2f}")


if __name__ == "__main__":
    main()
