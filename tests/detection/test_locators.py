"""The locators on scripted scenes, and through `pair` with fake networks that see colored boxes."""

from functools import partial

import pytest
from support.fake_models import install_fake_models
from support.runs import get_sorted_rows
from support.scripted_scenes import Scene, SceneObject, create_photo
from support.synthetic import draw_boxes, draw_photo, save_image

from sketchpair.detection.locators import FrameLocator
from sketchpair.errors import InputWarning, InvalidArgumentError
from sketchpair.sources.annotation import Annotation

BOX, SMALL_BOX = (20, 20, 120, 120), (140, 140, 190, 190)
CAT_BOX, FISH_BOX, HOUSE_BOX = (20, 30, 150, 160), (250, 200, 330, 260), (200, 20, 390, 180)


def create_outlined_annotation(category, box):
    x0, y0, x1, y1 = box
    return Annotation(category, box, outline=((x0, y0, x1, y0, x0, y1),))


def test_the_frame_locator_returns_the_whole_photo():
    [[frame]] = FrameLocator().locate([create_photo(0)], [[]])
    assert (frame.box, frame.located_by, frame.category) == ((0, 0, 200, 200), "frame", None)
    assert frame.region.mask.all()


@pytest.mark.parametrize(("all_objects", "expected"), [(True, ["cat", "house", "person"]), (False, ["cat"])])
def test_annotated_objects_are_sorted_by_area_with_people_last(networks, all_objects, expected):
    annotations = [Annotation("person", (0, 0, 150, 200)), Annotation("house", SMALL_BOX), Annotation("cat", BOX)]
    objects = networks.locate(Scene(annotations=annotations), annotated=True, all_objects=all_objects)
    assert [item.category for item in objects] == expected


@pytest.mark.parametrize(
    ("annotation", "match_parts", "is_encoded"),
    [
        pytest.param(Annotation("house", BOX), False, True, id="no outline"),
        pytest.param(Annotation("house", (20, 20, 31, 120)), True, False, id="too thin"),
        pytest.param(Annotation(None, (20, 20, 31, 120)), False, True, id="thin with no category"),
        pytest.param(create_outlined_annotation("house", BOX), False, False, id="complete"),
        pytest.param(create_outlined_annotation("cat", BOX), False, True, id="animal"),
        pytest.param(create_outlined_annotation("house", BOX), True, True, id="matched by parts"),
        pytest.param(create_outlined_annotation("house", SMALL_BOX), True, False, id="too small for parts"),
    ],
)
def test_an_annotation_is_encoded_only_if_that_adds_something(networks, annotation, match_parts, is_encoded):
    (photo_object,) = networks.locate(Scene(annotations=[annotation]), annotated=True, match_parts=match_parts)
    assert (photo_object.features is not None) == is_encoded


def test_the_crops_of_a_batch_complete_their_own_annotations_in_one_call(networks):
    objects = [SceneObject(BOX, {"house": 0.15, "canoe": 0.1}), SceneObject(SMALL_BOX, {"dog": 0.12})]
    boat = Annotation("sailboat", BOX, label="boat", choices=("sailboat", "canoe"))
    scenes = [Scene(objects=objects, annotations=[item]) for item in (boat, Annotation(None, SMALL_BOX))]
    [canoe], [dog] = networks.locate_batch(scenes, annotated=True)
    assert (canoe.category, canoe.label, dog.category) == ("canoe", "boat", "dog")
    assert networks.photo_model.batch_sizes == [2]


def test_a_labels_box_is_the_main_object_and_needs_only_its_crop(networks):
    scene = Scene({"cat": 0.12}, annotations=[Annotation("house", BOX)])
    (house,) = networks.locate(scene)
    assert (house.category, house.box, house.located_by) == ("house", BOX, "user")
    assert networks.count_images() == (1, 0, 0)


@pytest.mark.parametrize(("category", "expected"), [("cat", True), ("house", None)])
def test_only_an_animal_can_be_a_head_close_up(networks, category, expected):
    assert networks.locate(Scene({category: 0.12, "heads": 0.01}))[0].is_head_only is expected


@pytest.mark.parametrize(("subject_box", "expected_area"), [(BOX, 0), ((20, 20, 120, 180), 0.15)])
def test_the_undetected_area_is_that_of_the_subject_outside_every_box(networks, subject_box, expected_area):
    objects = [SceneObject(box, {"cat": 0.12}, coco={"cat": 0.999}) for box in (BOX, SMALL_BOX)]
    located = networks.locate(Scene({"cat": 0.12, "several": 0.01}, objects, subject_box), all_objects=True)
    assert [item.undetected_area for item in located] == [pytest.approx(expected_area, abs=0.02)] * 2


def test_the_undetected_area_of_a_place_is_that_of_its_salient_mask(networks):
    scene = Scene({"kitchen": 0.12}, [SceneObject(BOX, {"cat": 0.12}, coco={"cat": 0.999})], subject_box=BOX)
    (cat,) = networks.locate(scene, all_objects=True)
    assert (cat.category, cat.undetected_area) == ("cat", pytest.approx(0, abs=0.02))


@pytest.mark.parametrize("annotated", [False, True])
def test_the_users_box_has_no_undetected_area(networks, annotated):
    (house,) = networks.locate(Scene(annotations=[Annotation("house", BOX)]), annotated=annotated)
    assert house.undetected_area is None


@pytest.mark.parametrize(
    ("annotation", "expected"), [(Annotation("cat", BOX), False), (create_outlined_annotation("cat", BOX), True)]
)
def test_only_an_annotated_polygon_is_the_users_outline(networks, annotation, expected):
    assert networks.locate(Scene(annotations=[annotation]), annotated=True)[0].has_user_outline is expected


@pytest.fixture
def detectors(monkeypatch):
    return install_fake_models(monkeypatch)


@pytest.fixture
def pair_with_detectors(pair, detectors, tmp_path):
    return partial(pair, tmp_path / "in", out=tmp_path / "run", photo_model=None)


def list_objects(run):
    rows = [row for row in get_sorted_rows(run) if row["rank"] == 1]
    return [(row["category"], tuple(row["box"]), row["confident"]) for row in rows]


def test_pair_runs_no_detector_on_a_single_subject(pair_with_detectors, detectors, tmp_path):
    save_image(draw_photo("cat"), tmp_path / "in/a.png")
    [(category, _, is_confident)] = list_objects(pair_with_detectors())
    assert (category, is_confident) == ("cat", True)
    assert [detector.image_count for detector in detectors] == [0, 0]


def test_pair_gives_every_object_of_both_detectors_distinct_sketches(pair_with_detectors, tmp_path):
    second_cat_box, tiny_box = (20, 190, 120, 290), (380, 280, 395, 295)
    objects = [("cat", CAT_BOX), ("fish", FISH_BOX), ("house", HOUSE_BOX), ("cat", second_cat_box), ("cat", tiny_box)]
    save_image(draw_boxes(objects), tmp_path / "in/a.png")
    (tmp_path / "labels.csv").write_text("a.png,fish")
    run = pair_with_detectors(objects="all", labels=tmp_path / "labels.csv")
    assert list_objects(run) == [
        ("fish", FISH_BOX, True),
        ("house", HOUSE_BOX, True),
        ("cat", CAT_BOX, True),
        ("cat", second_cat_box, True),
    ]
    assert len({row["sketch_id"] for row in get_sorted_rows(run)}) == 12
    assert run.summary.lines()[0].startswith("Paired 4 objects in 1 photos")


@pytest.mark.parametrize(("label", "box"), [("cat", CAT_BOX), ("fish", FISH_BOX)])
def test_pair_takes_the_box_of_the_labeled_object(pair_with_detectors, tmp_path, label, box):
    image = draw_boxes([("cat", CAT_BOX), ("fish", FISH_BOX), ("house", HOUSE_BOX)])
    save_image(image, tmp_path / "in" / label / "a.png")
    assert list_objects(pair_with_detectors(labels="folders")) == [(label, box, True)]


def test_pair_gives_an_absent_labeled_object_low_confidence(pair_with_detectors, tmp_path):
    save_image(draw_boxes([("house", HOUSE_BOX)]), tmp_path / "in/fish/a.png")
    [(category, _, is_confident)] = list_objects(pair_with_detectors(labels="folders"))
    assert (category, is_confident) == ("fish", False)


def test_pair_omits_objects_that_would_have_to_share_sketches(pair_with_detectors, tmp_path):
    cats = [("cat", (10 + 130 * index, 10, 110 + 130 * index, 110 + index)) for index in range(3)]
    save_image(draw_boxes(cats), tmp_path / "in/a.png")
    (tmp_path / "labels.csv").write_text("photo,class,x0,y0,x1,y1\na.png,cat,10,10,110,110")
    with pytest.warns(InputWarning, match=r"a\.png"):
        rows = get_sorted_rows(pair_with_detectors(objects="all", k=10, labels=tmp_path / "labels.csv"))
    assert len({row["sketch_id"] for row in rows}) == len(rows) == 20


@pytest.mark.parametrize(("options", "parameter"), [({}, "`annotations`"), ({"match": "edges"}, "`match=")])
def test_all_objects_is_refused_without_detectors(pair, image_directory, tmp_path, options, parameter):
    with pytest.raises(InvalidArgumentError, match=parameter):
        pair(image_directory, out=tmp_path / "run", objects="all", **options)
