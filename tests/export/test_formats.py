"""Each format is read back with the library that its users would use."""

import getpass
import io
import json
from collections import Counter
from dataclasses import replace

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image
from pycocotools.coco import COCO
from support.judged_run import rewrite_rows
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

from sketchpair import export_run
from sketchpair.errors import InputWarning
from sketchpair.export.formats import FORMATS, base, sbir
from sketchpair.geometry import compute_iou, compute_mask_box

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs

LOADABLE_FORMATS = ["parquet", "imagefolder", "webdataset"]  # by `datasets`


def load_export(directory):
    return datasets.load_dataset(str(directory), cache_dir=directory.parent / "cache")


def assert_aligned(photo, sketch, ink="white"):
    assert photo.size == sketch.size == (160, 120)
    is_white = np.asarray(sketch.convert("L")) > 127
    ink_mask = is_white if ink == "white" else ~is_white
    assert ink_mask.mean() < 0.3
    assert compute_iou(compute_mask_box(np.asarray(photo).min(2) < 160), compute_mask_box(ink_mask)) > 0.6


def get_sbir_photo_path(directory, sketch_path):
    photo_stem = sketch_path.stem.split("-")[0]
    return directory / "photo" / sketch_path.relative_to(directory / "sketch").with_name(f"{photo_stem}.jpg")


@pytest.mark.parametrize("format", LOADABLE_FORMATS)
def test_datasets_reads_every_pair(shared_run, tmp_path, format):
    summary = export_run(
        shared_run, tmp_path / "out", format, with_edges=True, with_masks=True, caption="a photo of {a} {category}"
    )
    splits = load_export(tmp_path / "out")
    assert splits.num_rows == summary.pairs
    assert (sum(summary.pairs.values()), summary.unsure) == (27, 1)
    photo_names = set()
    for split, rows in splits.items():
        for row in rows:
            if format == "webdataset":
                images = {"image": row["jpg"], "conditioning_image": row["sketch.png"], "edge_image": row["edges.png"]}
                row = row["json"] | images | {"mask_image": row["mask.png"]}
            assert_aligned(row["image"], row["conditioning_image"])
            assert row["edge_image"].size == row["mask_image"].size == (160, 120)
            assert (row["text"], row["split"]) == (f"a photo of a {row['category']}", split)
            assert len(row["strokes"]) == len(row["placed_strokes"])
            photo_names.add(row["photo"])
    assert len(photo_names) == 9


@pytest.mark.parametrize("format", LOADABLE_FORMATS)
def test_datasets_does_not_load_a_new_export_from_the_cache_of_an_old_one(shared_run, tmp_path, format):
    for size in (80, 40):
        export_run(shared_run, tmp_path / "out", format, size=size)
        row = load_export(tmp_path / "out")["train"][0]
        assert row["jpg" if format == "webdataset" else "image"].width == size


def test_webdataset_reads_its_shards(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out", "webdataset")
    shard_paths = [str(path) for path in tmp_path.glob("out/data/*.tar")]
    samples = list(webdataset.WebDataset(shard_paths, shardshuffle=False))
    assert len(samples) == 27
    for sample in samples:
        assert_aligned(Image.open(io.BytesIO(sample["jpg"])), Image.open(io.BytesIO(sample["sketch.png"])))


def test_pix2pix_has_the_sketch_on_the_left(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out", "pix2pix")
    paths = [*tmp_path.glob("out/train/*"), *tmp_path.glob("out/test/*")]
    assert len(paths) == 27
    for image in map(Image.open, paths):
        assert_aligned(photo=image.crop((160, 0, 320, 120)), sketch=image.crop((0, 0, 160, 120)), ink="black")


@pytest.mark.parametrize("files_per_directory", [5000, 4])
def test_img2img_turbo_has_rgb_squares_under_each_key_of_its_prompts(
    shared_run, tmp_path, monkeypatch, files_per_directory
):
    monkeypatch.setattr(base, "FILES_PER_DIRECTORY", files_per_directory)
    summary = export_run(shared_run, tmp_path / "out", "img2img-turbo", size=64, caption='"{stem}"')
    for split in ("train", "test"):
        prompts = json.loads((tmp_path / f"out/{split}_prompts.json").read_text("ascii"))
        assert len(prompts) == summary.pairs[split]
        for filename in prompts:
            sketch, photo = (Image.open(tmp_path / f"out/{split}_{side}" / filename) for side in "AB")
            assert (sketch.mode, sketch.size) == (photo.mode, photo.size) == ("RGB", (64, 64))
            assert np.median(sketch) == 0 < np.median(photo)


def test_img2img_turbo_divides_a_run_that_has_no_test_split(judged_run, tmp_path):
    assert export_run(judged_run, tmp_path / "out", "img2img-turbo", size=32).pairs.keys() == {"train", "test"}


def test_img2img_turbo_warns_of_splits_that_its_trainer_cannot_open(judged_run, tmp_path):
    with pytest.warns(InputWarning):
        export_run(judged_run, tmp_path / "out", "img2img-turbo", size=32, splits="train=0.5,val=0.5", warn=False)


@pytest.mark.parametrize("format", ["sbir", "img2img-turbo"])
def test_each_record_names_its_mask(judged_run, tmp_path, format):
    export_run(judged_run, tmp_path / "out", format, size=32, with_masks=True)
    for record in map(json.loads, (tmp_path / "out/pairs.jsonl").read_text().splitlines()):
        mask = np.asarray(Image.open(tmp_path / "out" / record["mask_file"])) > 0
        assert np.allclose(compute_mask_box(mask), record["image_box"], atol=1.1)


def test_sbir_sketch_filenames_identify_their_photos(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out", "sbir")
    sketch_paths = list(tmp_path.glob("out/sketch/*/*.png"))
    assert (len(sketch_paths), len(list(tmp_path.glob("out/photo/*/*")))) == (27, 9)
    for path in sketch_paths:
        assert get_sbir_photo_path(tmp_path / "out", path).is_file()
        image = Image.open(path)
        assert (image.size, image.getpixel((0, 0))) == ((256, 256), 255)


def test_sbir_keeps_photo_stems_unique_across_the_subdirectories_of_a_full_category(shared_run, tmp_path, monkeypatch):
    monkeypatch.setattr(sbir, "SKETCHES_PER_DIRECTORY", 7)
    with pytest.warns(InputWarning, match="'cat'"):
        export_run(shared_run, tmp_path / "out", "sbir", warn=False)
    stems = {path.stem for path in tmp_path.glob("out/photo/**/*.jpg")}
    assert len(stems) == 9
    assert {"train", "test", "turned", "x", "x_2", "x_3"} < stems
    sketch_paths = list(tmp_path.glob("out/sketch/**/*.png"))
    assert max(Counter(path.parent for path in sketch_paths).values()) <= 9
    assert all(get_sbir_photo_path(tmp_path / "out", path).is_file() for path in sketch_paths)


def test_coco_boxes_fit_the_resized_photos(shared_run, tmp_path):
    export_run(shared_run, tmp_path / "out", "coco", size=80)
    splits = [COCO(path) for path in tmp_path.glob("out/annotations/*")]
    assert sum(len(coco.anns) for coco in splits) == 9
    for coco in splits:
        for annotation in coco.anns.values():
            pixels = np.asarray(Image.open(tmp_path / "out" / coco.imgs[annotation["image_id"]]["file_name"]))
            x, y, width, height = annotation["bbox"]
            assert compute_iou(np.array([x, y, x + width, y + height]), compute_mask_box(pixels.min(2) < 160)) > 0.75
            assert [(tmp_path / "out" / path).is_file() for path in annotation["sketches"]] == [True] * 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from pycocotools
@pytest.mark.parametrize("square", ["none", "photo"])
def test_coco_segmentation_agrees_with_its_area_and_its_mask_file(judged_run, copy_run, tmp_path, square):
    def get_columns(row):
        x0, y0, x1, y1 = row.box
        return {"outline": [[x0, y0, x1, y1, x0, y1]]}

    run = rewrite_rows(copy_run(judged_run), get_columns)
    export_run(run, tmp_path / "out", "coco", size=200, square=square, with_masks=True)
    coco = COCO(tmp_path / "out/annotations/train.json")
    for annotation in coco.anns.values():
        mask, (_, _, width, height) = coco.annToMask(annotation) > 0, annotation["bbox"]
        assert annotation["area"] == pytest.approx(mask.sum(), rel=0.05) == width * height / 2
        file_mask = np.asarray(Image.open(tmp_path / "out" / annotation["mask_file"])) > 0
        assert (mask & file_mask).sum() / (mask | file_mask).sum() > 0.85


@pytest.mark.parametrize("scenes", [False, True])
def test_coco_has_each_photo_once_with_all_its_objects(annotated_run, tmp_path, scenes):
    export_run(annotated_run, tmp_path / "out", "coco", scenes=scenes, caption="{stem}")
    coco = COCO(tmp_path / "out/annotations/train.json")
    annotation_counts = {image["photo"]: len(coco.imgToAnns[image_id]) for image_id, image in coco.imgs.items()}
    assert annotation_counts == {"lone.png": 1, "street.png": 4}
    assert len(coco.anns) == 5
    assert len(list(tmp_path.glob("out/images/**/*.jpg"))) == 2
    for annotation in coco.anns.values():
        assert {record["category"] for record in annotation["pairs"]} == {coco.cats[annotation["category_id"]]["name"]}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        pytest.param({}, 15, id="objects"),
        pytest.param({"scenes": True}, 6, id="scenes", marks=pytest.mark.slow),  # imports inflect
        pytest.param({"square": "subject"}, 15, id="square"),
    ],
)
def test_every_format_exports_photos_with_several_objects(annotated_run, tmp_path, format, options, expected_count):
    summary = export_run(annotated_run, tmp_path / "out", format, size=32, splits="train=1", **options)
    assert (sum(summary.pairs.values()), summary.photos) == (expected_count, 2)
    if format in LOADABLE_FORMATS:
        assert len(load_export(tmp_path / "out")["train"].to_list()) == expected_count
    else:
        sketch_paths = set(tmp_path.glob("out/*/**/*.png")) - set(tmp_path.glob("out/train_B/*"))
        assert len(sketch_paths) == expected_count


@pytest.mark.parametrize("format", FORMATS)
def test_no_local_path_or_exif_data_is_exported(shared_run, tmp_path, format):
    export_run(shared_run, tmp_path / "out", format)
    content = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    if format == "parquet":
        content += repr([pq.read_table(path).to_pylist() for path in tmp_path.glob("out/data/*")]).encode()
    for secret in ("private-user", f"/{getpass.getuser()}/", str(tmp_path.parent), "secret-artist", "Exif\0"):
        assert secret.encode() not in content


def test_categories_that_are_unsafe_as_directory_names_lose_no_rows(pair, tmp_path):
    categories = ["train", "../up", "A", "a"]
    sketches = [replace(sketch, category=category) for category in categories for sketch in SKETCHES[:3]]
    for index in range(len(categories)):
        save_image(draw_photo(seed=index), tmp_path / f"in/{index}.png")
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("".join(f"{index}.png,{category}\n" for index, category in enumerate(categories)))
    gallery_path = write_ndjson(sketches, tmp_path / "gallery.ndjson")
    run = pair(tmp_path / "in", out=tmp_path / "run", sketches=gallery_path, labels=labels_path)
    export_run(run, tmp_path / "sbir", "sbir")
    assert len({path.name.lower() for path in tmp_path.glob("sbir/photo/*")}) == 4
    export_run(run, tmp_path / "imagefolder", "imagefolder")
    assert load_export(tmp_path / "imagefolder").num_rows == {"train": 12}
