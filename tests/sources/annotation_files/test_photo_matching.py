import pytest
from support.annotation_files import YOLO_CLASS_FILES, YOLO_ROW, format_coco, format_csv, get_categories, write_and_read

from sketchpair.errors import InputWarning, InvalidInputError

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")

SPLIT_FILES = {
    "labels/train/1.txt": f"{YOLO_ROW}\n{YOLO_ROW}",
    "labels/train/2.txt": f"{YOLO_ROW}\n{YOLO_ROW}",
    "labels/val/1.txt": YOLO_ROW,
    **YOLO_CLASS_FILES,
}


@pytest.mark.parametrize(
    ("files", "path", "images", "photo_name"),
    [
        ({"labels/val/1.txt": YOLO_ROW}, "labels/val", "images", "train/1.jpg"),
        ({"labels/train/1.txt": YOLO_ROW}, "labels/train", "images/val", "1.jpg"),
        ({"labels/train/1.txt": YOLO_ROW}, "labels", "images", "val/1.jpg"),
        ({"val/labels/1.txt": YOLO_ROW}, "val/labels", "train/images", "1.jpg"),
        ({"instances_val2017.json": format_coco([{}], ["1.jpg"])}, "instances_val2017.json", "images", "train/1.jpg"),
        ({"cam1/labels/1.txt": YOLO_ROW}, "cam1/labels", ".", "cam2/1.jpg"),
        ({"a.csv": format_csv("left/1.jpg")}, "a.csv", "images", "right/1.jpg"),
        ({"a.csv": format_csv("cam1/1.jpg")}, "a.csv", "cam2", "1.jpg"),
        ({"a.csv": format_csv("day1/cam/1.jpg")}, "a.csv", "images", "day2/cam/1.jpg"),
        ({"left/1.xml": "<annotation><filename>1.jpg</filename></annotation>"}, ".", "images", "right/1.jpg"),
    ],
)
def test_entry_never_matches_a_photo_of_another_directory(tmp_path, files, path, images, photo_name):
    with pytest.raises(InvalidInputError, match=f" {photo_name}"):
        write_and_read(tmp_path, files | YOLO_CLASS_FILES, [photo_name], path, images)


@pytest.mark.parametrize(
    ("files", "path", "photo_name"),
    [
        ({"export3/labels/1.txt": YOLO_ROW}, "export3", "cats/1.jpg"),
        ({"x/cam1_labels/1.txt": YOLO_ROW}, "x", "cam1_images/1.jpg"),
        ({"x/obj_train_data/1.txt": YOLO_ROW}, "x", "val/1.jpg"),
        ({"a.csv": format_csv("C:\\old\\cats\\1.jpg")}, "a.csv", "cats/1.jpg"),
        ({"a.csv": format_csv("/data/upload/4/0a1b2c3d-1.jpg")}, "a.csv", "cats/1.jpg"),
    ],
)
def test_entry_matches_through_directories_that_tools_add(tmp_path, files, path, photo_name):
    annotations = write_and_read(tmp_path, files | YOLO_CLASS_FILES, [photo_name], path)
    assert get_categories(annotations) == {photo_name: ["cat"]}


def test_annotation_path_selects_among_photos_of_one_filename(tmp_path):
    files = {"val/1.txt": YOLO_ROW, **YOLO_CLASS_FILES}
    assert list(write_and_read(tmp_path, files, ["train/1.jpg", "val/1.jpg"], "val")) == ["val/1.jpg"]


def test_entries_of_absent_photos_are_counted(tmp_path):
    files = {"a.csv": format_csv("cam1/1.jpg", "cam1/2.jpg", "cam1/3.jpg")}
    with pytest.warns(InputWarning, match=r"2 \(cam1/2\.jpg, cam1/3\.jpg\)"):
        annotations = write_and_read(tmp_path, files, ["cam1/1.jpg", "cam2/2.jpg", "cam3/2.jpg", "3.jpg"])
    assert list(annotations) == ["cam1/1.jpg"]


def test_photos_of_one_split_get_only_its_entries(tmp_path):
    with pytest.warns(InputWarning, match=r"2 \(labels/train/1, labels/train/2\)"):
        annotations = write_and_read(tmp_path, SPLIT_FILES, ["1.jpg", "2.jpg"], images="images/val")
    assert get_categories(annotations) == {"1.jpg": ["cat"]}


def test_photos_of_each_split_get_their_own_entries(tmp_path):
    expected = {"train/1.jpg": ["cat", "cat"], "train/2.jpg": ["cat", "cat"], "val/1.jpg": ["cat"]}
    assert get_categories(write_and_read(tmp_path, SPLIT_FILES, list(expected))) == expected
