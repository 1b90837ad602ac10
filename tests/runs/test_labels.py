"""Labels and annotations stay with their photo until the user replaces them."""

import json

import pytest
from support.run_state import get_categories, list_photos
from support.synthetic import draw_photo, draw_textured_photo, save_image

from sketchpair.errors import CorruptDataError, InputWarning
from sketchpair.runs.schema import IS_FIRST_ROW_OF_PHOTO, table_to_rows

BOX_HEADER = "photo,class,x0,y0,x1,y1\n"


def write_coco(path, image_ids):
    """List the images 1.png to 3.png, with a cat in each of `image_ids`."""
    boxes = [{"id": image_id, "image_id": image_id, "category_id": 1, "bbox": [9, 9, 90, 90]} for image_id in image_ids]
    images = [{"id": image_id, "file_name": f"{image_id}.png"} for image_id in (1, 2, 3)]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}))
    return path


@pytest.mark.slow
def test_labels_persist_until_they_are_withdrawn(pair, image_directory, tmp_path):
    def pair_cats(**options):
        categories = get_categories(pair(image_directory, out=tmp_path / "run", **options))
        return [categories["cat/0.png"], categories["cat/1.png"]]

    (tmp_path / "a.csv").write_text("photo,category\n0.png,clock")
    (tmp_path / "b.csv").write_text("photo,category\n1.png,house")
    assert pair_cats(labels=tmp_path / "a.csv") == pair_cats() == pair_cats(labels="folders") == ["clock", "cat"]
    save_image(draw_photo("cat", 30), image_directory / "cat/0.png")
    assert pair_cats(labels=tmp_path / "b.csv") == pair_cats() == ["clock", "house"]
    (tmp_path / "a.csv").write_text("photo,category\n2.png,fish")
    assert pair_cats(labels=tmp_path / "a.csv") == ["cat", "house"]
    assert pair_cats(labels="none") == pair_cats() == ["cat", "cat"]


def test_boxes_in_the_labels_are_used_and_persist(pair, image_directory, tmp_path):
    (tmp_path / "labels.csv").write_text(
        "photo,category,x0,y0,x1,y1\n0.png,fish,10,10,90,90\n2.png,,40,30,161,100\n3.png,cat,0,0,640,480"
    )
    pair(image_directory, out=tmp_path / "run", labels=tmp_path / "labels.csv")
    run = pair(image_directory, out=tmp_path / "run")
    rows = table_to_rows(run.table().filter(IS_FIRST_ROW_OF_PHOTO))
    assert [(row.category, row.located_by) for row in rows] == [("fish", "user"), ("cat", "model"), ("fish", "user")]
    assert (rows[0].box, rows[2].box) == ([10, 10, 90, 90], [40, 30, 160, 100])
    assert rows[0].placed_strokes.box.min() == pytest.approx(10, abs=8.1)  # a warp may pass the box by a tenth
    assert rows[0].placed_strokes.box.max() == pytest.approx(90, abs=8.1)
    assert "160 x 120" in run.skipped["house/3.png"]


@pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")
def test_labels_follow_a_rename_even_if_their_file_is_passed_again(pair, image_directory, tmp_path):
    def pair_animals(labels):
        categories = get_categories(pair(image_directory, out=tmp_path / "run", labels=labels))
        return [categories["animals/0.png"], categories["animals/1.png"]]

    path = tmp_path / "labels.csv"
    path.write_text("photo,category\ncat/0.png,fish\ncat/1.png,house")
    pair(image_directory, out=tmp_path / "run", labels=path)
    (image_directory / "cat").rename(image_directory / "animals")
    assert pair_animals(None) == pair_animals(path) == ["fish", "house"]
    path.write_text("photo,category\nanimals/0.png,house")
    assert pair_animals(path) == ["house", "cat"]


def test_directory_label_changes_only_with_a_move_to_another_category(pair, image_directory, tmp_path):
    save_image(draw_photo("cat", 9), image_directory / "house/9.png")
    pair(image_directory, out=tmp_path / "run", labels="folders")
    (image_directory / "cat/0.png").rename(image_directory / "fish/0.png")
    (image_directory / "house").rename(image_directory / "2026")
    categories = get_categories(pair(image_directory, out=tmp_path / "run"))
    assert (categories["fish/0.png"], categories["2026/9.png"]) == ("fish", "house")


@pytest.mark.slow
def test_box_is_deleted_by_a_later_file_or_by_editing_its_own(pair, tmp_path):
    def pair_photos(annotations):
        return list_photos(pair(root / "photos", out=root / "run", annotations=annotations))

    root = tmp_path / "project"
    for seed in (1, 2, 3):
        save_image(draw_textured_photo(seed), root / f"photos/{seed}.png")
    pair_photos(write_coco(root / "v1.json", [1, 2, 3]))
    assert pair_photos(write_coco(root / "v2.json", [1, 2])) == ["1.png", "2.png"]
    (root / "v3.csv").write_text(BOX_HEADER + "1.png,cat,9,9,99,99\n2.png,cat,9,9,99,99")
    pair_photos(root / "v3.csv")
    root = root.rename(tmp_path / "moved")
    (root / "v3.csv").write_text(BOX_HEADER + "1.png,cat,9,9,99,99")
    assert pair_photos(root / "v3.csv") == ["1.png"]
    (root / "v4.csv").write_text(BOX_HEADER + "3.png,cat,9,9,99,99")
    with pytest.warns(InputWarning, match="1 photo"):
        assert pair_photos(root / "v4.csv") == ["1.png", "3.png"]
    assert pair_photos(["none", root / "v4.csv"]) == ["3.png"]


def test_missing_labels_file_is_not_replaced_by_predictions(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run", labels="folders")
    (run.folder / "labels.parquet").unlink()
    with pytest.raises(CorruptDataError, match=r"labels\.parquet"):
        pair(image_directory, out=run.folder)
