import pytest
from support.review import post_decision, read_photo_column
from support.runs import get_sorted_rows, overwrite_rows
from support.synthetic import draw_boxes, save_image

from sketchpair.runs.object_identity import ObjectRecord, assign_object_ids
from sketchpair.runs.schema import list_paired_objects

LEFT_BOX, RIGHT_BOX, BOTTOM_BOX = [0, 0, 0.4, 0.4], [0.6, 0, 1, 0.4], [0, 0.6, 1, 1]


def test_reordered_objects_keep_their_ids_and_a_new_one_gets_an_unused_id():
    known_objects = [ObjectRecord(0, "cat", LEFT_BOX), ObjectRecord(3, "cat", RIGHT_BOX)]
    boxes = [BOTTOM_BOX, RIGHT_BOX, LEFT_BOX]
    assert assign_object_ids(known_objects, (), ["cat"] * 3, boxes, is_annotated=True) == [4, 3, 0]


@pytest.mark.parametrize("is_annotated, expected_id", [(False, 0), (True, 1)])
def test_single_object_with_a_new_box_and_category_is_new_only_if_annotated(is_annotated, expected_id):
    known_objects = [ObjectRecord(0, "cat", LEFT_BOX)]
    assert assign_object_ids(known_objects, (), ["fish"], [RIGHT_BOX], is_annotated) == [expected_id]


@pytest.mark.parametrize(
    "duplicate, rejected_index", [("fish,20,20,200,200", 1), ("cat,9,9,200,200", 0), ("cat,9,9,200,200", 1)]
)
def test_deleting_a_rejected_duplicate_box_leaves_the_other_unrejected(pair, tmp_path, duplicate, rejected_index):
    save_image(draw_boxes([("cat", (9, 9, 200, 200))]), tmp_path / "photos/a.png")
    options = {"k": 1, "out": tmp_path / "run", "annotations": tmp_path / "boxes.csv"}
    single_box = "photo,class,x0,y0,x1,y1\na.png,cat,9,9,200,200"
    (tmp_path / "boxes.csv").write_text(f"{single_box}\na.png,{duplicate}")
    post_decision(pair(tmp_path / "photos", **options), "a.png", objects={rejected_index: {"rejected": True}})
    (tmp_path / "boxes.csv").write_text(single_box)
    rows = get_sorted_rows(pair(tmp_path / "photos", **options), "photo", "category")
    assert rows == [{"photo": "a.png", "category": "cat"}]


def test_borrowed_object_is_recorded_by_its_name(annotated_run, copy_run):
    run = copy_run(annotated_run)
    overwrite_rows(run, "lone.png", name="fox", borrowed=True)
    (paired_object,) = (item for item in list_paired_objects(run.table()) if item.photo == "lone.png")
    assert ObjectRecord.from_paired_object(paired_object).category == "fox"


@pytest.mark.parametrize(("change", "is_accepted"), [({"category": "fish"}, True), ({"name": "wolf"}, False)])
def test_acceptance_of_a_borrowed_object_follows_its_name(annotated_run, copy_run, change, is_accepted):
    run = copy_run(annotated_run)
    overwrite_rows(run, "lone.png", name="fox", borrowed=True, confident=False)
    post_decision(run, "lone.png", objects={0: {"accepted": True}})
    overwrite_rows(run, "lone.png", **change)
    assert set(read_photo_column(run, "lone.png", "confident")) == {is_accepted}
