import numpy as np
import pytest
from PIL import ExifTags, Image
from support.annotation_files import format_coco, write_and_read

from sketchpair.errors import InputWarning
from sketchpair.images.decode import load_photo

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")

INFO = {"contributor": "Label Studio"}


@pytest.mark.parametrize("is_on_disk", [True, False])
@pytest.mark.parametrize(("orientation", "stated_size"), [(6, (400, 300)), (8, (400, 300)), (6, (300, 400))])
def test_coordinates_are_of_the_upright_photo(tmp_path, orientation, stated_size, is_on_disk):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (400, 300)).save(tmp_path / "a.jpg", exif=exif)
    polygon = (np.array([[0.1, 0.1], [0.5, 0.1], [0.5, 0.9]]) * stated_size).ravel().tolist()
    records = [{"bbox": [30, 40, 120, 320]}, {"bbox": [], "segmentation": [polygon]}]
    files = {"a.json": format_coco(records, size=stated_size, info=INFO)}
    annotations = write_and_read(tmp_path, files, images="." if is_on_disk else "shards")["a.jpg"]
    boxes = [annotation.to_photo_pixels(load_photo(tmp_path / "a.jpg")).box for annotation in annotations]
    assert np.allclose(boxes, [(30, 40, 150, 360)] * 2)


def test_annotations_of_one_task_are_merged(tmp_path):
    records = [{}, {"category_id": 1, "bbox": [200, 100, 50, 50]}, {"image_id": 1, "bbox": [11, 20, 30, 40]}]
    with pytest.warns(InputWarning, match=r": 1\.$"):
        annotations = write_and_read(tmp_path, {"a.json": format_coco(records, ["a.jpg"] * 2, info=INFO)})["a.jpg"]
    assert [(annotation.category, annotation.box[0]) for annotation in annotations] == [("horse", 200), ("cat", 11)]
