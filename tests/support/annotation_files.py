"""Writing small annotation files, and reading them back."""

import json

from sketchpair.categories import PERSON, LabelMapper, Vocabulary, load_category_names
from sketchpair.sources.annotation_files import read_annotations

YOLO_ROW = "0 0.5 0.5 0.5 0.5"
YOLO_CLASS_FILES = {"classes.txt": "cat\nhorse"}
CSV_HEADER = "photo,class,x0,y0,x1,y1"


def create_label_mapper(label_map=()):
    return LabelMapper(Vocabulary([*load_category_names(), PERSON]), dict(label_map))


def write_files(directory, files):
    """Write `files`, which maps relative paths to text or bytes."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_and_read(directory, files, photo_names=("a.jpg",), path=".", images="images", label_map=(), **options):
    """Write `files`, and return their annotations by photo name. `path` and `images` are relative to `directory`."""
    write_files(directory, files)
    label_mapper = create_label_mapper(label_map)
    return read_annotations(
        directory / path, directory / images, photo_names, label_mapper, **options
    ).annotations_by_photo


def get_categories(annotations_by_photo):
    return {name: [item.category for item in annotations] for name, annotations in annotations_by_photo.items()}


def format_coco(records, image_names=("a.jpg",), size=(400, 300), **extra_keys):
    """Return a COCO dataset of cats and horses. Each of `records` overrides fields of a cat in the first image."""
    images = [
        {"id": index, "file_name": name, "width": size[0], "height": size[1]} for index, name in enumerate(image_names)
    ]
    annotations = [{"image_id": 0, "category_id": 0, "bbox": [10, 20, 30, 40]} | record for record in records]
    categories = [{"id": 0, "name": "cat"}, {"id": 1, "name": "horse"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories, **extra_keys})


def format_csv(*photo_names):
    """Return a table with a cat in each photo."""
    return "\n".join([CSV_HEADER, *(f"{name},cat,10,10,90,90" for name in photo_names)])
