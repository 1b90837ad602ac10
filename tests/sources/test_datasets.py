"""Pairing datasets, shards and lists of images."""

import io
import json
import shutil
from http.server import BaseHTTPRequestHandler

import datasets
import numpy as np
import pillow_heif
import pytest
from huggingface_hub import constants
from PIL import Image
from support.commands import run_cli
from support.fake_models import install_fake_models
from support.runs import get_sorted_rows
from support.servers import serve_http
from support.shards import write_shard
from support.synthetic import draw_photo, save_image

import sketchpair
from sketchpair.errors import InvalidArgumentError, InvalidInputError, RunMismatchError
from sketchpair.images.decode import load_photo
from sketchpair.images.image_file import InMemoryFile
from sketchpair.io.hub import MAX_TIMEOUT_SECONDS
from sketchpair.sources.datasets import read_dataset
from sketchpair.sources.records import ColumnNames

CATEGORIES = ["cat", "cat", "fish", "house"]
RESULT_COLUMNS = ("object", "rank", "sketch_id", "category", "score", "box", "placed_strokes")


def get_pairs(run):
    """Return the rows without the photos' names, which depend on the source."""
    return sorted(map(str, get_sorted_rows(run, *RESULT_COLUMNS, "photo_sha256")))


@pytest.fixture(scope="module")
def photo_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    return [save_image(draw_photo(name, seed), directory / f"{seed}.png") for seed, name in enumerate(CATEGORIES)]


@pytest.fixture(scope="module")
def reference_run(pair, photo_paths, tmp_path_factory):
    return pair(photo_paths[0].parent, out=tmp_path_factory.mktemp("reference") / "run")


@pytest.fixture
def dataset(photo_paths):
    features = {
        "picture": datasets.Image(),
        "kind": datasets.ClassLabel(names=["house", "fish"]),
        "text": datasets.Value("string"),
    }
    columns = {
        "picture": [{"bytes": path.read_bytes(), "path": None} for path in photo_paths],
        "kind": [1, 1, 0, -1],
        "text": ["first", "second", "", None],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.fixture
def shard_directory(photo_paths, tmp_path):
    for index, paths in enumerate([photo_paths[:2], photo_paths[2:]]):
        members = []
        for path in paths:
            members.append((path.name, path.read_bytes()))
            members.append((f"{path.stem}.json", json.dumps({"kind": "fish"})))
            members.append((f"{path.stem}.txt", f"photo {path.stem}"))
        write_shard(tmp_path / "shards" / f"part-{index}.tar", members)
    return tmp_path / "shards"


@pytest.fixture
def sources(photo_paths, dataset, shard_directory, tmp_path):
    """The same four photos as each kind of input."""
    return {
        "dataset": dataset,
        "iterable dataset": dataset.to_iterable_dataset(),
        "pil images": map(Image.open, photo_paths),
        "paths": map(str, photo_paths),
        "shard directory": shard_directory,
        "braces": str(shard_directory / "part-{0..1}.tar"),
        "wildcard": str(shard_directory / "*.tar"),
        "gzip": write_shard(tmp_path / "all.tar.gz", [(path.name, path.read_bytes()) for path in photo_paths]),
    }


@pytest.mark.parametrize(
    "kind", ["dataset", "iterable dataset", "pil images", "paths", "shard directory", "braces", "wildcard", "gzip"]
)
def test_every_source_gives_the_pairs_of_the_files(pair, sources, kind, reference_run, tmp_path):
    run = pair(sources[kind], out=tmp_path / "run")
    assert get_pairs(run) == get_pairs(reference_run)
    assert len(sketchpair.to_dataset(run.folder)) == 12


def test_images_in_memory_give_the_pairs_of_their_files(pair, reference_run, tmp_path):
    images = [draw_photo(category, seed) for seed, category in enumerate(CATEGORIES)]
    run = pair([*images[:3], np.asarray(images[3])], out=tmp_path / "run")
    assert get_sorted_rows(run, *RESULT_COLUMNS) == get_sorted_rows(reference_run, *RESULT_COLUMNS)


def test_opened_image_is_paired_with_its_edits(pair, photo_paths, tmp_path):
    image = Image.open(photo_paths[0])
    image.paste(draw_photo("fish"))
    assert get_sorted_rows(pair([image], out=tmp_path / "run"))[0]["category"] == "fish"


def test_dataset_columns_give_labels_and_captions(pair, dataset, tmp_path):
    run = pair(dataset, out=tmp_path / "run", label_column="kind")
    best_rows = [(row["category"], row["caption"]) for row in get_sorted_rows(run) if row["rank"] == 1]
    assert best_rows == [("fish", "first"), ("fish", "second"), ("house", None), ("house", None)]
    assert sketchpair.to_dataset(run)["text"][0] == "first"


def test_run_remembers_its_label_column(pair, dataset, tmp_path):
    expected = get_sorted_rows(pair(dataset, out=tmp_path / "run", label_column="kind"))
    assert get_sorted_rows(pair(dataset, out=tmp_path / "run")) == expected


def test_shard_columns_give_labels_and_captions(pair, shard_directory, tmp_path):
    rows = get_sorted_rows(pair(shard_directory, out=tmp_path / "run", label_column="kind"))
    assert {row["category"] for row in rows} == {"fish"}
    assert rows[0]["caption"] == "photo 0"


def test_list_of_one_class_label_gives_its_name(pair, photo_paths, tmp_path):
    features = {"image": datasets.Image(), "labels": datasets.List(datasets.ClassLabel(names=["house", "fish"]))}
    dataset = datasets.Dataset.from_dict({"image": [str(photo_paths[0])], "labels": [[1]]}, datasets.Features(features))
    assert get_sorted_rows(pair(dataset, out=tmp_path / "run", label_column="labels"))[0]["category"] == "fish"


def test_extended_dataset_resumes_its_run(pair, dataset, tmp_path):
    first_shard = pair(dataset.select(range(3)), out=tmp_path / "run").shards[0].read_bytes()
    run = pair(dataset, out=tmp_path / "run")
    assert (run.summary.photo_count, run.shards[0].read_bytes()) == (4, first_shard)


def test_another_dataset_is_rejected_and_leaves_the_copies_unchanged(pair, dataset, tmp_path):
    run = pair(dataset, out=tmp_path / "run")
    copies = sorted(run.folder.glob("photos/*/*"))
    with pytest.raises(RunMismatchError, match="4 of the 4"):
        pair([draw_photo("fish", seed) for seed in range(10, 14)], out=run.folder)
    assert sorted(run.folder.glob("photos/*/*")) == copies


def test_run_with_copies_can_be_moved(pair, dataset, tmp_path):
    run = pair(dataset, out=tmp_path / "run")
    assert len(sketchpair.to_dataset(shutil.move(run.folder, tmp_path / "moved"))) == 12


def test_dataset_dict_keys_are_the_splits(pair, dataset, tmp_path):
    dataset_dict = datasets.DatasetDict(train=dataset.select([0, 1]), test=dataset.select([2, 3]))
    rows = get_sorted_rows(pair(dataset_dict, out=tmp_path / "run"))
    assert [row["split"] for row in rows] == ["test"] * 6 + ["train"] * 6


def test_shards_are_read_in_place_and_an_omitted_one_keeps_its_pairs(pair, shard_directory, tmp_path):
    run = pair(str(shard_directory / "*.tar"), out=tmp_path / "run")
    assert not (run.folder / "photos").exists()
    summary = pair(shard_directory / "part-0.tar", out=run.folder).summary
    assert (summary.photo_count, summary.missing_counts) == (4, {"part-1.tar": 2})


def test_command_accepts_shards(shard_directory, gallery_path, tmp_path, monkeypatch):
    install_fake_models(monkeypatch)
    options = ["--sketches", gallery_path, "--edges", "canny", "--encoder", "pose", "--k", 2, "--label-column", "kind"]
    result = run_cli("pair", shard_directory / "part-{0..1}.tar", "--out", tmp_path / "run", *options)
    assert "4 photos" in result.output


def test_invalid_source_is_rejected_and_leaves_no_run(pair, dataset, shard_directory, image_directory, tmp_path):
    truncated_shard = tmp_path / "truncated.tar"
    truncated_shard.write_bytes((shard_directory / "part-0.tar").read_bytes()[:1200])
    cases = [
        (dataset, {"label_column": "class"}, InvalidArgumentError, "label_column.*'class'"),
        (shard_directory, {"caption_column": "alt"}, InvalidArgumentError, "caption_column.*'alt'"),
        (image_directory, {"label_column": "kind"}, InvalidArgumentError, "column"),
        (truncated_shard, {}, InvalidInputError, r"truncated\.tar"),
        (str(shard_directory / "part-{0..2}.tar"), {}, InvalidInputError, r"part-2\.tar"),
        ([1.5], {}, InvalidArgumentError, "float"),
        (7, {}, InvalidArgumentError, r"\bint\b"),
    ]
    for source, options, error_type, pattern in cases:
        with pytest.raises(error_type, match=pattern):
            pair(source, out=tmp_path / "run", **options)
        assert not (tmp_path / "run").exists()


def test_url_is_rejected_without_a_request(pair, tmp_path):
    requested_paths = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with serve_http(RecordingHandler) as url, pytest.raises(InvalidArgumentError):
        pair([f"{url}/cat.jpg"], out=tmp_path / "run")
    assert not requested_paths
    assert not (tmp_path / "run").exists()


def test_unreadable_cells_are_skipped(pair, photo_paths, tmp_path):
    run = pair([photo_paths[0].read_bytes(), b"<html>", None], out=tmp_path / "run")
    assert (run.summary.photo_count, list(run.skipped)) == (1, ["00000001", "00000002"])


@pytest.mark.parametrize("features", [None, datasets.Features({"image": datasets.Value("binary")})])
def test_streaming_dataset_is_read_without_telemetry_and_with_capped_timeouts(features, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10**9)

    def generate_rows():
        for _ in range(2):
            assert constants.HF_HUB_DISABLE_TELEMETRY
            assert constants.HF_HUB_DOWNLOAD_TIMEOUT == MAX_TIMEOUT_SECONDS
            yield {"image": b"content"}

    dataset = datasets.IterableDataset.from_generator(generate_rows, features)
    assert [record.content for record in read_dataset(dataset, ColumnNames(), None)] == [b"content"] * 2
    assert (constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DOWNLOAD_TIMEOUT) == (False, 10**9)


@pytest.mark.parametrize("is_streaming", [False, True])
def test_heic_cell_is_decoded_without_registering_the_plugin(is_streaming):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), "red")).save(buffer)
    columns = {"image": [{"bytes": buffer.getvalue(), "path": None}]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features({"image": datasets.Image()}))
    (record,) = read_dataset(dataset.to_iterable_dataset() if is_streaming else dataset, ColumnNames(), None)
    assert load_photo(InMemoryFile(record.content)).pixels.shape == (48, 64, 3)
