import pytest
from support.annotation_files import YOLO_CLASS_FILES, YOLO_ROW, get_categories, write_and_read

from sketchpair.errors import InvalidInputError

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")

TWO_DIRECTORIES = {
    "a/1.txt": YOLO_ROW,
    "a/classes.txt": "cat\nhorse",
    "b/2.txt": YOLO_ROW,
    "b/classes.txt": "horse\ncat",
}


def test_each_directory_uses_its_own_class_list(tmp_path):
    annotations = write_and_read(tmp_path, TWO_DIRECTORIES, ["a/1.jpg", "b/2.jpg"])
    assert get_categories(annotations) == {"a/1.jpg": ["cat"], "b/2.jpg": ["horse"]}


def test_directory_does_not_use_a_siblings_class_list(tmp_path):
    with pytest.raises(InvalidInputError, match=r"/c .*a/classes\.txt"):
        write_and_read(tmp_path, TWO_DIRECTORIES | {"c/3.txt": YOLO_ROW}, ["a/1.jpg", "b/2.jpg", "c/3.jpg"])


def test_splits_share_a_class_list(tmp_path):
    files = {"train/1.txt": YOLO_ROW, "train/classes.txt": "cat", "val/2.txt": YOLO_ROW}
    annotations = write_and_read(tmp_path, files, ["train/1.jpg", "val/2.jpg"])
    assert get_categories(annotations) == {"train/1.jpg": ["cat"], "val/2.jpg": ["cat"]}


def test_label_file_may_have_the_name_of_a_list_file(tmp_path):
    files = {"test.txt": YOLO_ROW, "labels.txt": YOLO_ROW, **YOLO_CLASS_FILES}
    annotations = write_and_read(tmp_path, files, ["test.jpg", "labels.jpg"])
    assert get_categories(annotations) == {"test.jpg": ["cat"], "labels.jpg": ["cat"]}


@pytest.mark.parametrize(
    "text",
    [
        f"{YOLO_ROW} 0",
        f"{YOLO_ROW} 0.9 0",
        "0 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75 0",
        "0 0.25 0.25 0.75 0.25 0.75 0.75 0.9 1\n0 0.25 0.25 0.75 0.25 0.75 0.75 0.9 7",
        f"{YOLO_ROW} 0.3 0.3 2",
        f"{YOLO_ROW} 0.3 0.3 2 0.0 0.0 0",
        f"{YOLO_ROW} 0.0 0.0 0 0.0 0.0 0",
        f"{YOLO_ROW} 0.3 0.3 2 0.4 0.4 1 0.6 0.6 2 0",
        YOLO_ROW + " 0.3 0.6 0.95" * 17,
    ],
)
def test_track_ids_and_keypoints_do_not_change_the_box(tmp_path, text):
    annotations = write_and_read(tmp_path, {"a.txt": text, **YOLO_CLASS_FILES})["a.jpg"]
    assert {annotation.box for annotation in annotations} == {(0.25, 0.25, 0.75, 0.75)}
