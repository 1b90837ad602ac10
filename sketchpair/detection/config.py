"""Every threshold and weight of object detection."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DetectionConfig:
    """The parameters of object detection, in the order in which a photo meets them.

    Changing a default changes users' results: increment `factory.DETECTION_VERSION` and the runs' ALGORITHM_VERSION.

    These terms recur:

    - similarity: the cosine between the embeddings of an image and of a phrase, on SigLIP's scale.
    - margin: a category's similarity minus that of its best competitor.
    - subject: the object that the photo model sees in the whole photo, with no detector.
    - single-subject probability: the probability that a detector would confirm the subject's box.
    - score: a detector's output, from 0 to 1.
    - area: a fraction of the photo's area.
    - containment: the fraction of one box that lies inside another.
    """

    # Masks (masks.py)

    mask_blur_size: int = 3
    """The side of the box filter that smooths a soft mask, in pixels of that mask."""
    mask_threshold: float = 0.42
    """The soft mask value from which a pixel is foreground."""
    mask_peak_fraction: float = 0.4
    """The top fraction of a soft mask's range that is always foreground, so that a faint mask is never empty."""
    min_component_weight_ratio: float = 0.25
    """A connected component is kept if its summed soft mask exceeds this fraction of the strongest component's."""
    min_refined_mask_iou: float = 0.35
    """A crop's mask replaces the object's rectangle only if its bounding box has a greater IoU with that rectangle."""
    min_outside_ratio: float = 0.15
    """An overlap with a larger object is that object's, if this fraction of it continues outside the smaller box."""
    removed_overlap_range: tuple[float, float] = (0.35, 0.75)
    """Such an overlap is removed only if it is this fraction of the smaller mask."""

    # Zero-shot classification (classifiers.py). Confidence is a logistic function of similarity and margin.

    similarity_weight: float = 60.0
    """The log-odds per unit of similarity."""
    margin_weight: float = 90.0
    """The log-odds per unit of margin."""
    confidence_bias: float = -6.72
    """The log-odds at a similarity and a margin of 0."""
    max_margin: float = 0.04
    """The cap on a margin."""
    low_priority_penalty: float = 0.015
    """Subtracted from the similarity of a category that should lose near ties, such as a narrower synonym."""

    # The open vocabulary (naming.py)

    uncategorized_penalty: float = 0.008
    """Subtracted from the similarity of a name that has no sketches."""
    place_penalty: float = 0.015
    """Subtracted from that of a place, which fits every photo of a thing that is in it."""
    min_kind_margin: float = 0.01
    """The margin over a category's other kinds from which an object is named as a kind, such as `eagle`."""
    max_similar_category_count: int = 3
    """The number of look-alike categories that a thing borrows sketches from. Each costs seconds on first use."""

    # Backgrounds: images with no object (classifiers.py)

    surface_threshold: float = 0.075
    """An image is a surface if its best similarity to the surface phrases exceeds this."""
    text_threshold: float = 0.005
    """An image is text if its mean similarity to the writing phrases, minus that to generic things, exceeds this."""

    # Head close-ups of animals (classifiers.py)

    head_threshold: float = 0.003
    """An image is a close-up if its mean similarity to the head phrases, minus that to body phrases, exceeds this."""
    min_head_size: int = 96
    """The minimum longer side of a close-up, in decoded pixels. A smaller crop is blurred, which resembles one."""

    # The single-subject probability (classifiers.py), a logistic regression from tools/fit_single_subject.py

    single_subject_weights: tuple[float, ...] = (10.41, -5.55, -2.84, -0.82, 0.64, 1.86, -0.14, -0.06)
    """The weight of each feature of `SingleSubjectClassifier.compute_features`."""
    single_subject_bias: float = -7.0
    """The regression's intercept."""
    ambiguous_mask_range: tuple[float, float] = (0.25, 0.6)
    """Soft mask values between these count as neither foreground nor background."""
    max_ambiguous_ratio: float = 2.0
    """The cap on the number of ambiguous pixels per foreground pixel."""
    mask_stability_offset: float = 0.15
    """The increase of the mask threshold by which the stability of the subject's box is measured."""
    phrase_feature_scale: float = 100.0
    """Scales the two features that are differences of similarities."""
    max_multiple_subjects_score: float = 0.5
    """Above this value of the last feature the probability is 0: two adjacent zebras also have one sharp mask."""

    # Annotated boxes (locators.py)

    min_crop_size: int = 12
    """The shorter side, in decoded pixels, below which a crop is too small to encode, unless it has no category."""
    min_part_matching_size: int = 64
    """The longer side, in decoded pixels, from which an outlined object is encoded only for matching by parts."""

    # Candidates (proposals.py)

    min_coco_score: float = 0.5
    """The minimum score of a COCO candidate."""
    min_open_vocabulary_score: float = 0.2
    """The minimum score of an open-vocabulary candidate, unless its category is being searched for."""
    min_object_area: float = 0.015
    """The minimum area of a candidate, unless its category is being searched for."""
    max_support_area: float = 0.9
    """The maximum area of furniture: a sketch of a table with legs does not match a table top that fills the photo."""
    category_box_count: int = 8
    """The number of top-scoring open-vocabulary boxes that a search for one category considers."""
    min_category_score_ratio: float = 0.5
    """The minimum score of those boxes, as a fraction of the best one's."""

    # Duplicate suppression (proposals.py)

    duplicate_iou: float = 0.5
    """A candidate duplicates an object of a related category above this IoU."""
    duplicate_containment: float = 0.9
    """It also does above this containment of the smaller box in the larger."""
    certain_coco_score: float = 0.98
    """From this score containment does not apply: a calf lies in its mother's box, and DETR scores duplicates lower."""
    certain_duplicate_iou: float = 0.65
    """Replaces `duplicate_iou` for such a candidate."""
    unrelated_duplicate_iou: float = 0.75
    """A candidate duplicates an object of an unrelated category above this IoU."""

    # People (proposals.py)

    min_face_score: float = 0.08
    """The minimum open-vocabulary score of a person's face."""
    min_face_containment: float = 0.8
    """A face belongs to a person above this containment in the person's box."""
    portrait_face_ratio: float = 0.4
    """A person is a portrait, and becomes a face, if the face exceeds this fraction of the person's height."""
    border_tolerance: float = 0.01
    """A box is truncated if it is nearer than this to the photo's border, as a fraction of the photo's side."""
    min_whole_person_score: float = 0.1
    """The open-vocabulary score that confirms a person with no visible face, truncated at the left or right."""
    large_person_area: float = 0.08
    """A person with a larger box is kept even if it has no face, and beside the face that makes it a portrait."""

    # The open-vocabulary detector's agreement with a box (proposals.py)

    agreement_iou: float = 0.5
    """Open-vocabulary boxes above this IoU contribute to the box's agreement score."""
    top_class_iou: float = 0.7
    """Open-vocabulary boxes above this IoU contribute to the box's top class."""
    min_top_class_score: float = 0.1
    """The box has a top class only if that scores above this."""

    # Score fusion (verification.py). Each sum is a log-odds. The weights were tuned on scenes/train and on the fitting
    # halves of the other benchmark sets. DETR was trained on those scenes, so it has less weight than a fit gives it.

    logit_smoothing: float = 0.003
    """Added to a score and to its complement, which keeps the logit finite."""
    coco_score_weight: float = 0.75
    """The weight of the logit of a COCO candidate's score."""
    agreement_weight: float = 0.35
    """The weight of the logit of its agreement score."""
    default_agreement_score: float = 0.15
    """The typical agreement score, which is assumed where that saves running the open-vocabulary detector."""
    coco_margin_weight: float = 25.0
    """The weight of its crop's margin, at an area of 0."""
    coco_margin_weight_per_area: float = 60.0
    """The increase of that weight with area, because a large object's crop shows little else."""
    support_margin_weight: float = 12.0
    """Replaces both for furniture, whose crop mostly shows what lies on it."""
    max_coco_margin: float = 0.025
    """The cap on that margin."""
    coco_bias: float = -0.7
    """The intercept for a COCO candidate."""
    veto_margin: float = -0.01
    """Below this margin a COCO candidate is rejected, if its crop and the other detector agree on another class."""
    neutral_person_score: float = 0.97
    """The score at which a person has even odds."""
    neutral_large_person_score: float = 0.75
    """Replaces that for a large person, whom no scene can do without."""
    body_part_categories: tuple[str, ...] = ("hand", "finger", "foot", "toe")
    """A person's crop that is classified as one of these shows only that part."""
    body_part_penalty: float = 5.0
    """Subtracted from the log-odds of such a person."""
    neutral_open_vocabulary_score: float = 0.3
    """The score at which an open-vocabulary candidate with a margin of 0 has even odds."""
    open_vocabulary_score_weight: float = 0.6
    """The weight of the logit of an open-vocabulary candidate's score."""
    open_vocabulary_margin_weight: float = 60.0
    """The weight of its crop's margin."""
    max_open_vocabulary_margin: float = 0.03
    """The cap on that margin."""

    # Crops (verification.py)

    min_box_size: int = 2
    """A candidate is rejected if a side of its box is shorter, in pixels of the original photo."""
    feature_reuse_probability: float = 0.6
    """Above this single-subject probability, a candidate on the subject reuses the whole photo's features."""
    feature_reuse_iou: float = 0.85
    """A candidate is on the subject above this IoU."""

    # Accepting the subject with no detector (cascade.py)

    high_confidence: float = 0.75
    """The confidence at which a search stops: the subject's, or a verified candidate's."""
    shortcut_probability: float = 0.85
    """The single-subject probability from which the subject's box is trusted."""
    custom_label_probability: float = 0.5
    """The single-subject probability from which an undetected label is trusted, if the models may not know the word."""

    # Searching for the subject's category (cascade.py)

    label_prior: float = 3.0
    """The prior log-odds of the category that the user's label gives."""
    confident_subject_prior: float = 2.5
    """The prior log-odds of the category of a confident subject."""
    uncertain_subject_prior: float = 0.5
    """The prior log-odds of the category of any other subject."""
    coco_prior_scale: float = 0.4
    """The fraction of the prior that a COCO candidate gets."""
    coco_miss_penalty: float = 1.5
    """Subtracted from the prior of an open-vocabulary candidate of a COCO category, which DETR failed to find."""
    max_coco_attempts: int = 2
    """The number of COCO candidates of the category to verify."""
    subject_box_probability: float = 0.5
    """Above this single-subject probability, the subject's box is an alternative to the open-vocabulary box."""
    loose_box_area: float = 0.75
    """An open-vocabulary box above this area may be the whole frame, in place of one object that fills the photo."""
    loose_box_containment: float = 0.9
    """Such a box is replaced by the subject's, above this containment of the subject in it."""
    min_fallback_confidence: float = 0.15
    """The minimum confidence of the subject for keeping a low-confidence detection of its category."""
    min_main_area: float = 0.01
    """A smaller detection of the subject's category is the main object only if the subject is confident, and
    there is no prominent object."""

    # Searching for the most prominent object (cascade.py)

    prominence_coco_score_weight: float = 5.0
    """The weight of a COCO candidate's score minus 1. An open-vocabulary candidate has the log of its score instead."""
    prominence_area_weight: float = 0.5
    """The weight of the log of the area."""
    prominence_offset_weight: float = 0.5
    """The penalty for the distance from the photo's center, which is 1 at a corner."""
    prominence_margin_weight: float = 15.0
    """The weight of the margin of the candidate's category in the whole photo."""
    max_prominent_attempts: int = 4
    """The number of candidates to verify, among things and again among people."""
    min_main_confidence: float = 0.65
    """The minimum confidence of a main object whose category the whole photo does not suggest."""
    isolated_subject_probability: float = 0.65
    """The single-subject probability from which the subject is isolated: probably the photo's only object."""
    min_isolated_main_confidence: float = 0.8
    """Replaces `min_main_confidence` for an isolated subject: DETR gives a lone stapler whichever class it knows."""

    min_prominent_area: float = 0.03
    """A smaller object is background, unless the whole photo names it."""
    person_area_ratio: float = 2.5
    """A large person replaces the most prominent thing if the person's box is this many times as large."""
    named_thing_area_ratio: float = 8.0
    """Replaces that ratio for a thing that the whole photo names."""
    max_replaced_area: float = 0.05
    """Such a thing is not replaced above this area, which saves running the detectors."""
    min_fallback_probability: float = 0.1
    """The single-subject probability below which a photo with no detection is taken whole."""

    # Things with no category (cascade.py and named_objects.py)

    min_name_confidence: float = 0.3
    """The confidence from which a named subject is searched for, before any prominent object."""
    min_named_score: float = 0.02
    """The minimum open-vocabulary score of a box for the subject's name."""
    min_named_score_ratio: float = 0.3
    """The minimum score of such a box, as a fraction of the best one's."""
    min_subject_name_margin: float = -0.02
    """The minimum margin of that name in the box's crop."""
    min_named_coco_score: float = 0.9
    """The minimum score of a COCO detection whose class has no category."""
    min_named_area: float = 0.03
    """The minimum area of such a detection."""
    min_coco_name_margin: float = -0.05
    """The minimum margin of its class in its crop, which mostly shows what lies on a surfboard or in a bowl."""

    # All objects (cascade.py and locators.py)

    min_undetected_subject_area: float = 0.1
    """An unsure subject stays an object if its mask covers this area outside the boxes of the confident ones."""
    max_object_count: int = 20
    """The maximum number of confident objects in a photo."""
