import json
import tracemalloc

import pytest
from support.annotation_files import format_coco, write_and_read

from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.sources.annotation_files import coco

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")


def read_results(directory, category_ids, photo_name="000000000042.jpg", **options):
    """Read a detector's bare list of results, with one object for each of `category_ids`."""
    records = [{"image_id": 42, "category_id": value, "bbox": [1, 1, 9, 9], "score": 0.7} for value in category_ids]
    return write_and_read(directory, {"a.json": json.dumps(records)}, [photo_name], **options)[photo_name]


@pytest.mark.parametrize("category_ids", [(17, 18, 88), (16, 17, 1, 26), (16, 17, 66, 80), (15, 16, 0)])
def test_class_numbering_is_inferred_from_the_ids(tmp_path, category_ids):
    assert [annotation.category for annotation in read_results(tmp_path, category_ids)[:2]] == ["cat", "dog"]


def test_result_keeps_its_score(tmp_path):
    [annotation] = read_results(tmp_path, [88])
    assert (annotation.category, annotation.confidence) == ("teddy-bear", 0.7)


def test_class_numbering_is_inferred_only_for_cocos_photos(tmp_path):
    with pytest.raises(InvalidInputError, match=r"\(88\)"):
        read_results(tmp_path, [88], "042.jpg")


def test_ambiguous_class_numbering_is_rejected_with_each_reading(tmp_path):
    with pytest.raises(InvalidInputError, match=r"bird, cat .* 1 to 90; cat, dog"):
        read_results(tmp_path, (16, 17))


def test_label_map_resolves_an_ambiguous_class_numbering(tmp_path):
    annotations = read_results(tmp_path, (16, 17), label_map={"16": "cat", "17": "dog"})
    assert [annotation.category for annotation in annotations] == ["cat", "dog"]


def test_file_may_be_utf16_and_have_nan_in_unused_fields(tmp_path):
    content = format_coco([{"area": float("nan")}]).encode("utf-16")
    assert len(write_and_read(tmp_path, {"a.json": content})["a.jpg"]) == 1


def test_records_of_absent_photos_are_not_expanded_in_memory(tmp_path):
    record = {"image_id": 1, "segmentation": [[index * 1.25 for index in range(40)]]}
    content = format_coco([record] * 10_000, ["a.jpg", "b.jpg"]).encode()
    tracemalloc.start()
    try:
        with pytest.warns(InputWarning, match=r"b\.jpg"):
            write_and_read(tmp_path, {"a.json": content})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * len(content)


def test_image_with_too_many_records_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "MAX_RECORDS_PER_IMAGE", 2)
    with pytest.raises(InvalidInputError, match="3 annotations"):
        write_and_read(tmp_path, {"a.json": format_coco([{}] * 3)})
