import json

import pytest
from PIL import Image
from support.commands import run_cli
from support.fake_models import install_fake_models
from support.synthetic import SKETCHES, draw_photo, save_image

from sketchpair import Sketch, evaluate_search, render, search
from sketchpair.errors import InvalidArgumentError
from sketchpair.evaluation.results import NoGroundTruthError
from sketchpair.evaluation.search import SearchGroundTruth
from sketchpair.retrieval import photo_search


def create_sketches(*sketch_ids):
    """Return placeholder sketches whose category is the directory of their id."""
    return [Sketch.from_strokes([[(0, 0)]], name, name.rpartition("/")[0] or None) for name in sketch_ids]


def save_sketch(path):
    return save_image(Image.fromarray(~render(SKETCHES[0])), path)


def test_metrics_equal_worked_values():
    names = ["hot_dog/1.jpg", "hot_dog/2.jpg", "cat/1.jpg"]
    sketches = create_sketches("hot dog/1-3.png", "cat/1.png", "cat/free.png", "owl/9.png")
    metrics = SearchGroundTruth(names, sketches).compute_metrics([[names[1], names[2], names[0]], names[::-1], names])
    assert metrics == pytest.approx(
        {"sketches": 3, "photos": 3, "recall_at_1": 1 / 2, "recall_at_10": 1, "category_at_1": 2 / 3}
        | {"map": ((1 + 2 / 3) / 2 + 1 + 1 / 3) / 3}
    )


@pytest.mark.parametrize(("rank", "expected"), [(1, (1, 1)), (2, (0, 1)), (10, (0, 1)), (11, (0, 0))])
def test_recall_counts_the_source_photo_up_to_its_cutoff(rank, expected):
    ranking = [f"{number}.jpg" for number in range(1, 13)]
    metrics = SearchGroundTruth(ranking, create_sketches(f"{rank}.png")).compute_metrics([ranking])
    assert (metrics["recall_at_1"], metrics["recall_at_10"]) == expected


def test_without_categories_only_the_source_photo_is_relevant():
    names = ["IMG.jpg", "IMG-2.jpg"]
    metrics = SearchGroundTruth(names, create_sketches("IMG-2.png")).compute_metrics([names])
    assert (metrics["recall_at_1"], metrics["category_at_1"], metrics["map"]) == (0, None, 0.5)


@pytest.mark.slow
def test_command_measures_the_default_and_each_encoder(tmp_path, monkeypatch):
    install_fake_models(monkeypatch)
    photos, sketches = tmp_path / "photos", tmp_path / "sketches"
    for seed in range(12):
        save_image(draw_photo(["cat", "fish", "house"][seed % 3], seed), photos / f"{seed}.png")
    # The same sketch is named after the first, second and last photo that the default search retrieves for it.
    [(_, matches)] = search(save_sketch(sketches / "unrelated.png"), k=12, photos=photos, edges="canny")
    for rank in (1, 2, 12):
        save_sketch(sketches / matches[rank - 1].photo)
    options = ["--photos", photos, "--sketches", sketches, "--edges", "canny", "--json", tmp_path / "a.json"]
    output = run_cli("evaluate", "distil", *options).output
    assert "Recall@10" in output
    assert "Left out 1" in output
    default, distil = json.loads((tmp_path / "a.json").read_text())
    assert (default["encoder"], default["sketches"], default["photos"]) == ("default", 3, 12)
    assert (default["recall_at_1"], default["recall_at_10"]) == pytest.approx((1 / 3, 2 / 3))
    assert (distil["encoder"], distil["sketches"], distil["photos"]) == ("distil", 3, 12)


def test_encoder_that_cannot_search_photos_is_rejected(image_directory, tmp_path, monkeypatch):
    install_fake_models(monkeypatch)
    with pytest.raises(InvalidArgumentError, match="hog"):
        evaluate_search(image_directory, save_sketch(tmp_path / "0.png"), ["hog"], edges="canny")


def test_sketches_without_ground_truth_are_rejected_before_indexing(image_directory, tmp_path, monkeypatch):
    install_fake_models(monkeypatch)
    monkeypatch.setattr(photo_search, "load_features", lambda *_: pytest.fail("indexing started"))
    with pytest.raises(NoGroundTruthError):
        evaluate_search(image_directory, save_sketch(tmp_path / "other.png"), edges="canny")
