"""The cascade's decisions, on scenes whose network outputs are scripted."""

import pytest
from support.scripted_scenes import Scene, SceneObject, generate_scenes

from sketchpair.detection.config import DetectionConfig
from sketchpair.sources.annotation import Annotation

SUBJECT, FRAME = (40, 40, 160, 160), (0, 0, 200, 200)
LEFT, RIGHT, CENTER = (10, 60, 70, 140), (130, 60, 190, 140), (70, 60, 130, 140)
LARGE, SMALL, TINY = (10, 10, 120, 190), (130, 60, 165, 110), (180, 180, 196, 196)
CLUTTERED = {"several": 0.01}  # makes the single-subject probability 0


def create_coco_object(category, box, score=0.99):
    return SceneObject(box, {category: 0.12}, coco={category: score}, open_vocabulary={category: 0.3})


def create_open_vocabulary_object(category, box, score=0.5, similarity=0.12):
    return SceneObject(box, {category: similarity}, open_vocabulary={category: score})


def create_person(box, score=0.999):
    return SceneObject(box, coco={"person": score})


def summarize(objects):
    return [(item.category, item.box, item.is_confident) for item in objects]


# The single-subject shortcut, and backgrounds


def test_a_confident_single_subject_runs_no_detector(networks):
    objects = networks.locate(Scene({"cat": 0.12}, [create_coco_object("cat", LEFT)]))
    assert summarize(objects) == [("cat", SUBJECT, True)]
    assert networks.count_images() == (1, 0, 0)


@pytest.mark.parametrize(
    "scene_options",
    [
        {"similarities": {"cat": 0.12} | CLUTTERED},
        {"similarities": {"cat": 0.12}, "mask_value": 0.5},
        {"similarities": {"cat": 0.06}},
    ],
    ids=["several things", "faint mask", "moderate confidence"],
)
def test_an_unclear_subject_gets_the_detectors_box(networks, scene_options):
    objects = networks.locate(Scene(objects=[create_coco_object("cat", LEFT)], **scene_options))
    assert summarize(objects) == [("cat", LEFT, True)]
    assert networks.count_images() == (2, 1, 0)


@pytest.mark.parametrize("background", [{"surfaces": 0.09}, {"writing": 0.02}])
def test_a_background_has_low_confidence_and_runs_no_detector(networks, background):
    scene = Scene({"cat": 0.12} | background, [create_coco_object("cat", LEFT)])
    assert summarize(networks.locate(scene, all_objects=True)) == [("cat", SUBJECT, False)]
    assert networks.count_images() == (1, 0, 0)


def test_a_custom_category_may_be_a_surface(networks):
    objects = networks.locate(Scene({"brick wall": 0.12, "surfaces": 0.09} | CLUTTERED))
    assert summarize(objects) == [("brick wall", SUBJECT, True)]


# The search for the subject's category


@pytest.mark.parametrize(("clutter", "expected_box"), [({}, SUBJECT), (CLUTTERED, FRAME)])
def test_an_undetected_subject_is_unsure_and_is_the_frame_if_its_mask_is_arbitrary(networks, clutter, expected_box):
    objects = networks.locate(Scene({"cat": 0.12} | clutter), config=DetectionConfig(shortcut_probability=1))
    assert summarize(objects) == [("cat", expected_box, False)]


def test_a_category_outside_coco_runs_only_the_open_vocabulary_detector(networks):
    objects = networks.locate(Scene({"house": 0.12} | CLUTTERED, [create_open_vocabulary_object("house", LEFT, 0.05)]))
    assert summarize(objects) == [("house", LEFT, True)]
    assert networks.count_images() == (2, 0, 1)


def test_a_coco_category_falls_back_to_the_open_vocabulary_detector_with_less_confidence(networks):
    (cat,), (lion,) = networks.locate_batch(
        [Scene({name: 0.12} | CLUTTERED, [create_open_vocabulary_object(name, LEFT)]) for name in ("cat", "lion")]
    )
    assert summarize([cat]) == [("cat", LEFT, True)]
    assert cat.confidence < lion.confidence


def test_the_next_coco_candidate_is_verified_if_the_first_is_rejected(networks):
    mistaken = SceneObject(LARGE, {"house": 0.15}, coco={"cat": 0.99})
    objects = networks.locate(Scene({"cat": 0.12} | CLUTTERED, [mistaken, create_coco_object("cat", RIGHT)]))
    assert summarize(objects) == [("cat", RIGHT, True)]
    assert networks.count_images() == (3, 1, 0)


def test_a_whole_frame_detection_is_replaced_by_a_single_subjects_box(networks):
    scene = Scene({"house": 0.06}, [create_open_vocabulary_object("house", (2, 2, 198, 198))])
    assert summarize(networks.locate(scene)) == [("house", SUBJECT, True)]


def test_a_single_subjects_box_is_verified_if_the_best_detection_is_rejected(networks):
    mistaken = SceneObject(TINY, {"dog": 0.2}, open_vocabulary={"house": 0.9})
    scene = Scene({"house": 0.12}, [mistaken, create_open_vocabulary_object("house", SUBJECT, 0.1)], mask_value=0.8)
    assert summarize(networks.locate(scene)) == [("house", SUBJECT, True)]


@pytest.mark.parametrize(("similarity", "expected_box"), [(0.04, LEFT), (0.02, FRAME)])
def test_a_low_confidence_detection_is_kept_unless_the_subject_was_a_weak_guess(networks, similarity, expected_box):
    scene = Scene({"house": similarity} | CLUTTERED, [create_open_vocabulary_object("house", LEFT, similarity=0.04)])
    assert summarize(networks.locate(scene)) == [("house", expected_box, False)]


def test_a_tiny_detection_yields_to_a_prominent_thing_but_not_to_a_small_person(networks):
    beside_dog, beside_person = networks.locate_batch(
        [
            Scene({"cat": 0.12} | CLUTTERED, [create_coco_object("cat", TINY), other])
            for other in (create_coco_object("dog", LEFT), create_person(SMALL))
        ]
    )
    assert summarize(beside_dog) == [("dog", LEFT, True)]
    assert summarize(beside_person) == [("cat", TINY, True)]


# The search for the most prominent object


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (create_coco_object("dog", LARGE), create_coco_object("dog", CENTER, 0.995)),
        (create_coco_object("dog", CENTER), create_coco_object("dog", RIGHT, 0.995)),
        (create_coco_object("dog", RIGHT), create_coco_object("dog", CENTER, 0.9)),
        (create_coco_object("cat", RIGHT), create_coco_object("dog", CENTER)),
    ],
    ids=["larger", "more central", "higher score", "suggested by the whole photo"],
)
def test_the_main_object_in_scenery_is_the_most_prominent(networks, first, second):
    scene = Scene({"beach": 0.12, "cat": 0.08, "dog": 0.04} | CLUTTERED, [second, first])
    assert networks.locate(scene)[0].box == first.box
    assert networks.count_images() == (2, 1, 1)


def test_scenery_with_no_object_stays_confident(networks):
    assert summarize(networks.locate(Scene({"beach": 0.12} | CLUTTERED))) == [("beach", SUBJECT, True)]


@pytest.mark.parametrize(("similarity", "expected_category"), [(0.12, "t-shirt"), (0.04, "dog")])
def test_clothing_is_the_main_object_only_if_the_photo_is_about_it(networks, similarity, expected_category):
    objects = [create_open_vocabulary_object("t-shirt", LARGE), create_coco_object("dog", RIGHT)]
    assert networks.locate(Scene({"t-shirt": similarity} | CLUTTERED, objects))[0].category == expected_category


@pytest.mark.parametrize(
    ("score", "clutter", "is_main"), [(0.7, CLUTTERED, False), (0.97, CLUTTERED, True), (0.97, {}, False)]
)
def test_an_unsuggested_object_needs_more_confidence_beside_an_isolated_subject(networks, score, clutter, is_main):
    scene = Scene({"beach": 0.12} | clutter, [create_coco_object("dog", LEFT, score)])
    config = DetectionConfig(min_main_confidence=0.85, min_isolated_main_confidence=0.99)
    assert networks.locate(scene, config=config)[0].category == ("dog" if is_main else "beach")


def test_a_tiny_detection_of_an_unsure_subject_is_not_the_main_object(networks):
    scene = Scene({"cat": 0.04} | CLUTTERED, [create_coco_object("cat", TINY)])
    assert summarize(networks.locate(scene)) == [("cat", FRAME, False)]


# People


@pytest.mark.parametrize(
    ("person_box", "dog_box", "expected_category"),
    [
        pytest.param(LARGE, None, "person", id="alone"),
        pytest.param(LEFT, RIGHT, "dog", id="as large"),
        pytest.param(LARGE, SMALL, "person", id="much larger"),
    ],
)
def test_a_person_is_the_main_object_only_if_no_thing_is_of_comparable_size(
    networks, person_box, dog_box, expected_category
):
    objects = [create_person(person_box), *([create_coco_object("dog", dog_box)] if dog_box else [])]
    (main,) = networks.locate(Scene({"beach": 0.12} | CLUTTERED, objects))
    assert (main.category, main.is_confident) == (expected_category, True)


@pytest.mark.parametrize("all_objects", [False, True])
def test_a_large_person_whose_head_is_outside_the_frame_is_kept(networks, all_objects):
    person = create_person((10, 0, 120, 200), 0.95)
    objects = networks.locate(Scene({"beach": 0.12} | CLUTTERED, [person]), all_objects=all_objects)
    assert summarize(objects) == [("person", person.box, True)]


def test_all_objects_has_both_the_face_and_the_large_person_of_a_portrait(networks):
    face = create_open_vocabulary_object("face", (40, 20, 100, 110))
    objects = networks.locate(Scene({"beach": 0.12} | CLUTTERED, [create_person(LARGE), face]), all_objects=True)
    assert summarize(objects) == [("face", face.box, True), ("person", LARGE, True)]


def test_a_portrait_is_a_face(networks):
    face = create_open_vocabulary_object("face", (40, 20, 100, 110))
    assert summarize(networks.locate(Scene(CLUTTERED, [create_person(LARGE), face]))) == [("face", face.box, True)]


# Labels


def test_a_label_selects_its_object_with_full_confidence(networks):
    objects = [create_coco_object("cat", LARGE), create_open_vocabulary_object("house", RIGHT, 0.01, 0.02)]
    (house,) = networks.locate(Scene({"cat": 0.12}, objects, annotations=[Annotation("house")]))
    assert (house.category, house.box, house.confidence, house.label) == ("house", RIGHT, 1.0, "house")


def test_a_label_that_a_single_subject_confirms_runs_no_detector(networks):
    objects = networks.locate(Scene({"cat": 0.02}, annotations=[Annotation("cat")]))
    assert summarize(objects) == [("cat", SUBJECT, True)]
    assert networks.count_images() == (1, 0, 0)


def test_a_person_label_needs_a_detected_person(networks):
    detected, undetected = networks.locate_batch(
        [
            Scene({"person": 0.12}, objects, annotations=[Annotation("person")])
            for objects in ([create_person(LEFT)], [])
        ]
    )
    assert summarize(detected) == [("person", LEFT, True)]
    assert summarize(undetected) == [("person", SUBJECT, False)]


@pytest.mark.parametrize(
    ("label", "clutter", "is_confident"), [("widget", {}, True), ("widget", CLUTTERED, False), ("house", {}, False)]
)
def test_an_undetected_label_is_trusted_only_as_a_custom_word_for_a_single_subject(
    networks, label, clutter, is_confident
):
    scene = Scene({"cat": 0.12} | clutter, annotations=[Annotation(label)])
    assert summarize(networks.locate(scene)) == [(label, SUBJECT, is_confident)]


# All objects


def test_other_objects_follow_the_main_one_by_area_with_people_last(networks):
    house = (130, 5, 195, 50)
    objects = [
        create_person((10, 10, 70, 100)),
        create_open_vocabulary_object("house", house),
        create_coco_object("dog", RIGHT),
        create_coco_object("cat", (130, 150, 170, 190)),
    ]
    located = networks.locate(Scene({"cat": 0.12} | CLUTTERED, objects), all_objects=True)
    assert [item.category for item in located] == ["cat", "dog", "house", "person"]


def test_duplicates_and_low_confidence_objects_are_omitted(networks):
    objects = [
        create_coco_object("cat", LEFT),
        create_coco_object("cat", (12, 62, 70, 140), 0.9),
        create_open_vocabulary_object("house", RIGHT, similarity=0.04),
    ]
    located = networks.locate(Scene({"cat": 0.12} | CLUTTERED, objects), all_objects=True)
    assert summarize(located) == [("cat", LEFT, True)]


@pytest.mark.parametrize(
    ("subject_box", "labels", "expected_categories"),
    [
        pytest.param(LEFT, [], ["dog"], id="covered"),
        pytest.param(LEFT, [Annotation("house")], ["house", "dog"], id="labeled"),
        pytest.param(SUBJECT, [], ["dog", "house"], id="mostly uncovered"),
    ],
)
def test_confident_objects_replace_a_low_confidence_main_object_that_they_cover_unless_it_has_a_label(
    networks, subject_box, labels, expected_categories
):
    scene = Scene({"house": 0.12} | CLUTTERED, [create_coco_object("dog", LEFT, 0.8)], subject_box, annotations=labels)
    config = DetectionConfig(min_main_confidence=1, min_fallback_probability=0)  # so the main object is the subject
    assert [(item.category, item.is_confident) for item in networks.locate(scene, all_objects=True, config=config)] == [
        (category, category == "dog") for category in expected_categories
    ]


@pytest.mark.parametrize(("config", "expected_count"), [(None, 20), (DetectionConfig(max_object_count=3), 3)])
def test_the_number_of_objects_is_limited(networks, config, expected_count):
    cats = [create_coco_object("cat", (x, y, x + 30, y + 30)) for x in range(5, 200, 40) for y in range(5, 200, 40)]
    assert len(networks.locate(Scene(CLUTTERED, cats), all_objects=True, config=config)) == expected_count


@pytest.mark.parametrize(
    ("category", "labels", "is_detected", "is_confident"),
    [
        pytest.param("cat", [], True, True, id="confirmed"),
        pytest.param("cat", [], False, False, id="not confirmed"),
        pytest.param("cat", [Annotation("cat")], False, True, id="labeled"),
        pytest.param("house", [], False, True, id="not in COCO"),
    ],
)
def test_the_coco_detector_must_confirm_a_scenes_main_object(networks, category, labels, is_detected, is_confident):
    scene = Scene({category: 0.12}, [create_coco_object(category, SUBJECT)] if is_detected else [], annotations=labels)
    assert summarize(networks.locate(scene, all_objects=True)) == [(category, SUBJECT, is_confident)]


def test_a_crop_is_encoded_once_for_all_stages(networks):
    networks.locate(Scene(CLUTTERED, [create_coco_object("dog", LEFT, 0.6)]), all_objects=True)
    assert networks.count_images() == (2, 1, 1)


# Batches


@pytest.mark.parametrize("all_objects", [False, True])
def test_a_photos_objects_and_network_passes_do_not_depend_on_its_batch(networks, all_objects):
    def describe(objects):
        return [
            (item.category, item.name, item.box, item.confidence, item.undetected_area, item.region.mask.tobytes())
            for item in objects
        ]

    scenes = generate_scenes(30)
    scenes[::10] = [
        Scene({name: 0.12} | CLUTTERED, [create_coco_object(name, LEFT)]) for name in ("fox", "kite", "kitchen")
    ]
    batched = networks.locate_batch(scenes, all_objects=all_objects)
    batched_counts = networks.count_images()
    for scene, objects in zip(scenes, batched, strict=True):
        assert describe(networks.locate(scene, all_objects=all_objects)) == describe(objects)
    assert networks.count_images() == tuple(2 * count for count in batched_counts)


def test_each_stage_calls_a_network_once_for_the_photos_that_need_it(networks):
    clear = Scene({"cat": 0.12})
    cluttered = Scene({"cat": 0.12} | CLUTTERED, [create_coco_object("cat", LEFT)])
    uncommon = Scene({"house": 0.12} | CLUTTERED, [create_open_vocabulary_object("house", LEFT)])
    networks.locate_batch([clear, cluttered, uncommon, cluttered, uncommon, cluttered])
    assert networks.photo_model.batch_sizes == [6, 3, 2]
    assert (networks.coco.batch_sizes, networks.open_vocabulary.batch_sizes) == ([3], [2])


def test_all_objects_runs_each_detector_on_one_full_batch(networks):
    networks.locate_batch([Scene({name: 0.12} | CLUTTERED) for name in ("cat", "house", "beach")], all_objects=True)
    assert (networks.coco.batch_sizes, networks.open_vocabulary.batch_sizes) == ([3], [3])
