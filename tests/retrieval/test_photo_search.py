"""Searching photos with a sketch. The tests that request `data_directory` use the real networks."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support.commands import run_cli
from support.run_state import copy_fixture
from support.runs import overwrite_rows
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair.errors import InputWarning
from sketchpair.pairing.demo import DEMO_PHOTO_DIRECTORY
from sketchpair.retrieval.features import PhotoFeatureExtractor

CAT_SKETCH = next(sketch for sketch in SKETCHES if sketch.category == "cat")
CUP_SKETCH = next(sketch for sketch in SKETCHES if sketch.category == "coffee cup")


def get_scores(photos):
    return {match.photo: match.score for match in sketchpair.Searcher(photos=photos, edges="canny")(CAT_SKETCH, 9)}


def test_only_new_photos_are_indexed_and_no_score_depends_on_the_others(fake_models, image_directory, monkeypatch):
    initial_scores = get_scores(image_directory)
    described_names, describe_photo = [], PhotoFeatureExtractor.describe_photo

    def record_name(extractor, photo, annotation):
        described_names.append(photo.name)
        return describe_photo(extractor, photo, annotation)

    monkeypatch.setattr(PhotoFeatureExtractor, "describe_photo", record_name)
    save_image(draw_photo("fish", 9), image_directory / "new.png")
    (image_directory / "cat/1.png").unlink()
    (image_directory / "house/3.png").write_text("<html>")
    with pytest.warns(InputWarning, match=r"house/3\.png"):
        scores = get_scores(image_directory)
    assert sorted(described_names) == ["house/3.png", "new.png"]
    assert scores.keys() == {"cat/0.png", "fish/2.png", "new.png"}
    for name in ("cat/0.png", "fish/2.png"):
        assert scores[name] == pytest.approx(initial_scores[name], abs=1e-5)


def test_named_thing_in_a_directory_is_found_without_a_category(fake_models, tmp_path):
    directory = save_image(draw_photo("fox"), tmp_path / "photos/fox.png").parent
    [match] = sketchpair.Searcher(photos=directory, edges="canny")(CAT_SKETCH, 9)
    assert (match.photo, match.category) == ("fox.png", None)


def test_object_with_borrowed_sketches_is_found_without_a_category(fake_models, tmp_path):
    run = sketchpair.Run.open(copy_fixture("v4", tmp_path / "project") / "run")
    overwrite_rows(run, "1.jpg", name="fox", borrowed=True)
    categories = {match.photo: match.category for match in sketchpair.Searcher(photos=run)(CAT_SKETCH, 9)}
    assert categories["1.jpg"] is None and categories["0.jpg"]


def test_indexed_photos_that_are_deleted_or_replaced_are_skipped_and_named(fake_models, tmp_path):
    run = sketchpair.Run.open(copy_fixture("v4", tmp_path / "project") / "run")
    assert get_scores(run).keys() == {"0.jpg", "1.jpg", "2.jpg"}
    (run.images / "0.jpg").unlink()
    save_image(draw_photo("house", 9), run.images / "1.jpg")
    (run.images / "2.jpg").touch()
    with pytest.warns(InputWarning, match=r"0\.jpg \(cannot be read.*1\.jpg \(has changed"):
        assert get_scores(run).keys() == {"2.jpg"}
    shutil.rmtree(run.images)
    with pytest.warns(InputWarning, match=r"2\.jpg"):
        assert not get_scores(run)


@pytest.mark.parametrize("length", [0, 1000, -3])
def test_truncated_index_file_is_rebuilt(fake_models, image_directory, tmp_path, length):
    expected_scores = get_scores(image_directory)
    [path] = tmp_path.glob("cache/photos/*/*.arrow")
    content = path.read_bytes()
    path.unlink()  # the first search may still have it mapped
    path.write_bytes(content[:length])
    assert get_scores(image_directory) == expected_scores
    assert path.stat().st_size == len(content)


def test_run_gives_one_of_its_objects_for_each_photo(annotated_run, fake_models):
    searcher = sketchpair.Searcher(photos=annotated_run)
    objects = {(row["photo"], row["category"], tuple(row["box"])) for row in annotated_run.table().to_pylist()}
    matches = searcher(CAT_SKETCH, 9)
    assert sorted(match.photo for match in matches) == ["lone.png", "street.png"]
    assert {(match.photo, match.category, match.box) for match in matches} < objects


def test_command_prints_and_renders_the_photos(annotated_run, fake_models, tmp_path):
    query_path = write_ndjson([CAT_SKETCH], tmp_path / "query.ndjson")
    [(_, matches)] = sketchpair.search(query_path, 2, photos=annotated_run)
    result = run_cli("search", query_path, "--photos", annotated_run.folder, "--k", 2, "--picture", tmp_path / "a.png")
    header, *rows = (line.split("\t") for line in result.stdout.splitlines())
    assert header == ["query", "rank", "score", "category", "photo"]
    assert [row[3:] for row in rows] == [[match.category, match.photo] for match in matches]
    assert Image.open(tmp_path / "a.png").size == (480, 160)


def test_synthetic_sketches_find_real_photos_of_their_category(data_directory):
    searcher = sketchpair.Searcher(photos=DEMO_PHOTO_DIRECTORY)
    best_match = searcher(CAT_SKETCH)[0]
    assert (best_match.photo, best_match.category) == ("cat.jpg", "cat")
    cup_ranking = [match.photo for match in searcher(CUP_SKETCH)]
    assert cup_ranking.index("coffee.jpg") < cup_ranking.index("cat.jpg")


def test_human_sketches_find_the_photos_that_they_were_drawn_from(data_directory, tmp_path):
    for kind in ("photos", "sketches"):
        (tmp_path / kind).mkdir()
        for path in sorted((data_directory / "shoes/test" / kind).iterdir())[:25]:
            shutil.copy(path, tmp_path / kind)
    results = sketchpair.search(tmp_path / "sketches", 3, photos=tmp_path / "photos")
    hits = np.array([[query.id[:3] == match.photo[:3] for match in matches] for query, matches in results])
    # Some shoes nearly tie for rank 1, and int8 breaks those ties differently on AVX2 and AVX-512.
    assert hits[:, 0].mean() >= 0.6
    assert hits.any(1).mean() >= 0.92
