"""Annotation files as tools write them. Most state the same thing: a cat and a fish in a 400 x 300 photo."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_codec
from support.annotation_files import (
    CSV_HEADER,
    YOLO_CLASS_FILES,
    YOLO_ROW,
    create_label_mapper,
    format_coco,
    format_csv,
    get_categories,
    write_and_read,
)

from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.geometry import compute_iou
from sketchpair.images.decode import Photo
from sketchpair.sources.annotation_files import coco, read_annotations

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")

PHOTO = Photo(np.zeros((3, 4, 3), np.uint8), 400, 300)
CAT_BOX = [40, 30, 200, 150]
FISH_BOX = [240, 180, 360, 270]
YOLO_ROWS = "0 0.3 0.3 0.4 0.4\n1 0.75 0.75 0.3 0.3\n"
YOLO_CAT_POLYGON = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5"
YOLO_CONFIG = {"data.yaml": "names:\n  0: cat\n  1: fish\n"}


def create_coco_files(name="a.jpg", size=(400, 300), scale=1, **cat_fields):
    records = [
        {"image_id": 7, "category_id": 0, "bbox": [scale * value for value in (40, 30, 160, 120)]} | cat_fields,
        {"image_id": 7, "category_id": 5, "bbox": [scale * value for value in (240, 180, 120, 90)], "segmentation": []},
    ]
    images = [{"id": 7, "file_name": name, "width": size[0], "height": size[1]}]
    categories = [{"id": 0, "name": "Cat"}, {"id": 5, "name": "fish"}]
    return {"set.json": json.dumps({"images": images, "annotations": records, "categories": categories})}


def format_bndbox(values):
    elements = (f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), values))
    return f"<bndbox>{''.join(elements)}</bndbox>"


def format_voc(filename="a.jpg", size=(400, 300), cat_box=CAT_BOX, cat_attributes=""):
    part = f"<part><name>hand</name>{format_bndbox([1, 1, 9, 9])}</part>"
    return (
        f"<annotation><filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object>{part}<name> cat </name>{format_bndbox(cat_box)}{cat_attributes}</object>"
        f"<object><name>fish</name>{format_bndbox(map(float, FISH_BOX))}</object></annotation>"
    )


def encode_cat_mask(compressed):
    mask = np.zeros((300, 400), np.uint8, order="F")
    mask[30:150, 40:200] = 1
    if compressed:
        return {"size": [300, 400], "counts": mask_codec.encode(mask)["counts"].decode()}
    run_starts = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    return {"size": [300, 400], "counts": np.diff([0, *run_starts, mask.size]).tolist()}


EQUIVALENT_FILES = {
    "coco": create_coco_files(),
    "coco with a byte-order mark": {"set.json": "\ufeff" + create_coco_files()["set.json"]},
    "coco for a smaller copy": create_coco_files(size=(200, 150), scale=0.5),
    "coco with no sizes": create_coco_files(size=(None, None)),
    "coco polygon with corners in bbox": create_coco_files(
        bbox=CAT_BOX, segmentation=[[40, 30, 200, 30, 200, 150, 40, 150]]
    ),
    "coco mask with no bbox": create_coco_files(bbox=[], segmentation=encode_cat_mask(compressed=True)),
    "cvat's painted mask": create_coco_files(
        segmentation=encode_cat_mask(compressed=False), iscrowd=1, attributes={"occluded": False}
    ),
    "cvat's rotated box": create_coco_files(bbox=[60, 10, 120, 160], attributes={"rotation": 90.0}),
    "label studio": create_coco_files("images/1f2e3d4c-a.jpg"),
    "label studio on windows": create_coco_files("..\\..\\label-studio\\media\\upload\\4\\cb0618f6-a.jpg"),
    "label studio's local files": create_coco_files("/data/local-files/?d=my%20photos/a.jpg"),
    "sahi": {
        "results.json": json.dumps(
            [
                {"image_id": "a", "category_id": 1, "category_name": name, "bbox": box, "score": score}
                for name, box, score in [
                    ("cat", [40, 30, 160, 120], 0.9),
                    ("fish", [240, 180, 120, 90], 0.6),
                    ("dog", [1, 1, 9, 9], 0.1),
                ]
            ]
        )
    },
    "ultralytics": {"labels/train/a.txt": YOLO_ROWS, "train.txt": "images/train/a.jpg", **YOLO_CONFIG},
    "names as a list, on windows": {
        "a.txt": "\ufeff" + YOLO_ROWS.replace("\n", "\r\n\r\n"),
        "x.yml": "names: [cat, fish]",
    },
    "cvat's darknet": {"obj_train_data/a.txt": YOLO_ROWS, "obj.names": "cat\nfish\n", "train.txt": "data/a.jpg"},
    "label studio's yolo": {"labels/0a1b2c3d-a.txt": YOLO_ROWS, "classes.txt": "cat\nfish", "notes.json": "{}"},
    "yolo scores": {"a.txt": YOLO_ROWS.replace("\n", " 0.8\n") + "0 0.5 0.5 0.1 0.1 0.26", **YOLO_CONFIG},
    "yolo scores and tracks": {"a.txt": "0 0.3 0.3 0.4 0.4 0.9 1\n1 0.75 0.75 0.3 0.3 0.9 12", **YOLO_CONFIG},
    "yolo polygons": {"a.txt": f"{YOLO_CAT_POLYGON} 0.9\n1 0.6 0.6 0.9 0.6 0.9 0.9", **YOLO_CONFIG},
    "yolo poses": {
        "a.txt": YOLO_ROWS.replace("\n", " 0.3 0.3 2 0 0 0\n"),
        "d.yaml": "kpt_shape: [2, 3]\nnames: [cat, fish]",
    },
    "voc": {"Annotations/a.xml": format_voc("old name.jpg"), "labelmap.txt": "cat:0,0,0::"},
    "voc named inside, with no size": {"0001.xml": format_voc(size=(0, ""))},
    "cvat's rotated voc": {
        "a.xml": format_voc(
            cat_box=[60, 10, 180, 170],
            cat_attributes="<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>",
        )
    },
    "csv": {"a.csv": "image;label;x;y;w;h\na;cat;40;30;160;120\na;fish;240;180;120;90"},
    "tensorflow's csv, for a smaller copy": {
        "a.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "a.jpg,200,150,cat,20,15,100,75\na.jpg,200,150,fish,120,90,180,135"
    },
    "yolov5's table": {
        "a.csv": "file,xmin,ymin,xmax,ymax,confidence,class,name\n"
        "a.jpg,40,30,200,150,.9,15,cat\na.jpg,240,180,360,270,.7,3,fish"
    },
}


@pytest.mark.parametrize("files", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_every_format_gives_the_same_objects(tmp_path, files):
    annotations = write_and_read(tmp_path, files, warn=False)["a.jpg"]
    assert [annotation.category for annotation in annotations] == ["cat", "fish"]
    boxes = [annotation.to_photo_pixels(PHOTO).box for annotation in annotations]
    assert np.allclose(boxes, [CAT_BOX, FISH_BOX], atol=0.6)


# The files, and a pattern for the location or the value that the error must contain.
INVALID_FILES = {
    "truncated json": ({"a.json": '{"images": ['}, r"a\.json"),
    "json of another format": ({"a.json": '[{"id": 1, "annotations": [], "data": {}}]'}, r"a\.json.*image_id"),
    "unlisted category": (create_coco_files(category_id=9), "category_id 9"),
    "coco box in fractions": (create_coco_files(bbox=[0.1, 0.1, 0.4, 0.4]), r"image 7.*0\.4"),
    "wrong mask counts": (create_coco_files(segmentation={"size": [300, 400], "counts": [5, 10**6]}), "7.*counts"),
    "nan in a box": (create_coco_files(bbox=[0, 0, float("nan"), 5]), "image 7"),
    "no matching photo": (create_coco_files("b.jpg"), r"'b\.jpg'"),
    "unnamed classes": ({"a.txt": YOLO_ROWS}, r"\(0, 1\).*label_map"),
    "class index out of range": ({"a.txt": "2 0.5 0.5 0.1 0.1", **YOLO_CONFIG}, r"class 2.*data\.yaml"),
    "yolo box in pixels": ({"a.txt": "\n0 120 90 160 120", **YOLO_CONFIG}, r"a\.txt, line 2"),
    "conflicting class lists": (
        {"a.txt": YOLO_ROWS, "classes.txt": "fish\ncat", **YOLO_CONFIG},
        r"data\.yaml.*classes\.txt",
    ),
    "two files for a photo": ({"one/a.txt": YOLO_ROWS, "two/a.txt": YOLO_ROWS, **YOLO_CONFIG}, r"one/a.*two/a.*a\.jpg"),
    "xml of another format": ({"annotations.xml": "<annotations><image/></annotations>"}, "<annotations>"),
    "incomplete voc box": ({"a.xml": format_voc(cat_box=[1, 2, 3])}, r"a\.xml.*bndbox"),
    "voc box in fractions": ({"a.xml": format_voc(cat_box=[0.1, 0.1, 0.5, 0.5])}, r"a\.xml.*0\.5"),
    "csv without boxes": ({"a.csv": "photo,class\na.jpg,cat"}, r"a\.csv.*`labels`"),
    "no annotation file": ({"a.jpg": ""}, "COCO.*YOLO"),
    "csv score over 1": ({"a.csv": f"{CSV_HEADER},score\na.jpg,cat,9,9,90,90,3"}, "score.*got 3"),
    "coco score over 1": ({"a.json": format_coco([{"score": 3}])}, "score.*got 3"),
    "negative coco score": ({"a.json": format_coco([{"score": -1.5}])}, r"score.*got -1\.5"),
    "yolo score in percent": ({"a.txt": f"{YOLO_ROW} 97.5", **YOLO_CLASS_FILES}, r"score.*got 97\.5"),
}


@pytest.mark.parametrize(("files", "pattern"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_is_rejected(tmp_path, files, pattern):
    with pytest.raises(InvalidInputError, match=pattern):
        write_and_read(tmp_path, files)


def test_label_map_names_numbered_classes(tmp_path):
    cat, unnamed = write_and_read(tmp_path, {"a.txt": YOLO_ROWS}, label_map={"0": "cat"})["a.jpg"]
    assert (cat.category, unnamed.category) == ("cat", None)


UNUSED_ENTRIES = [
    ({"a.json": format_coco([{}, {"iscrowd": 1}])}, "crowds: 1"),
    ({"a.json": format_coco([{}, {"score": 0.2}, {"score": 0}])}, r"0\.5: 2"),
    ({"a.json": format_coco([{}, {"bbox": [5, 5, 0, 9]}])}, "height: 1"),
    ({"a.csv": format_csv("set/a.jpg", "a")}, r": 1 \(.*a\.csv, a\)"),
    ({"a.csv": format_csv("a.jpg", "b.jpg")}, r": 1 \(b\.jpg\)"),
    ({"a.txt": YOLO_ROW, "b.json": format_coco([]), **YOLO_CLASS_FILES}, r": 1 \(b\.json\)"),
]


@pytest.mark.parametrize(("files", "pattern"), UNUSED_ENTRIES)
def test_unused_entries_are_counted_in_one_warning(tmp_path, files, pattern):
    with pytest.warns(InputWarning, match=pattern) as caught_warnings:
        assert get_categories(write_and_read(tmp_path, files, images="set")) == {"a.jpg": ["cat"]}
    assert len(caught_warnings) == 1


@pytest.mark.parametrize("files", [files for files, _ in UNUSED_ENTRIES])
def test_warnings_can_be_disabled(tmp_path, files):
    assert get_categories(write_and_read(tmp_path, files, images="set", warn=False)) == {"a.jpg": ["cat"]}


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": format_coco([])},
        {"a.txt": "", **YOLO_CLASS_FILES},
        {"a.xml": "<annotation/>"},
        {"a.csv": f"{CSV_HEADER}\na.jpg,,,,,"},
    ],
)
def test_photo_listed_without_objects_has_an_empty_entry(tmp_path, files):
    assert write_and_read(tmp_path, files, ["a.jpg", "b.jpg"]) == {"a.jpg": ()}


def test_memory_error_becomes_an_input_error(tmp_path, monkeypatch):
    def raise_memory_error(path):
        raise MemoryError

    monkeypatch.setattr(coco, "read_file_bytes", raise_memory_error)
    with pytest.raises(InvalidInputError):
        write_and_read(tmp_path, {"a.json": format_coco([])})


@pytest.mark.parametrize("yolo_directory", ["yolo-boxes", "yolo-polygons"])
def test_real_yolo_and_coco_files_agree(data_directory, yolo_directory):
    images = data_directory / "scenes/train"
    names = [path.name for path in images.iterdir()]
    yolo_set, coco_set = (
        read_annotations(images.parent / path, images, names, create_label_mapper(), warn=False)
        for path in (yolo_directory, "train.json")
    )
    agreements = []
    for name, yolo_annotations in yolo_set.annotations_by_photo.items():
        with Image.open(images / name) as image:
            photo = Photo(PHOTO.pixels, *image.size)
        coco_annotations = [annotation.to_photo_pixels(photo) for annotation in coco_set.annotations_by_photo[name]]
        for annotation in yolo_annotations:
            box = np.array(annotation.to_photo_pixels(photo).box)
            coco_boxes = [np.array(other.box) for other in coco_annotations if other.category == annotation.category]
            agreements.append(any(compute_iou(box, coco_box) > 0.5 for coco_box in coco_boxes))
    assert len(agreements) > 700
    assert np.mean(agreements) > 0.93
