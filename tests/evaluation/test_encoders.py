import json
from dataclasses import replace

import pytest
from support.commands import run_cli
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import Encoder, evaluate_encoders
from sketchpair.categories import load_category_names
from sketchpair.errors import InvalidInputError
from sketchpair.evaluation import encoders


@pytest.fixture
def synthetic_protocol(monkeypatch):
    def load_synthetic_split(categories, split):
        return [[sketch for sketch in SKETCHES if sketch.category in categories]]

    subsets = {"known": ("cat", "fish"), "unknown": ("clock", "house", "coffee cup")}
    monkeypatch.setattr(encoders, "load_category_names", subsets.get)
    monkeypatch.setattr(encoders, "load_protocol_splits", load_synthetic_split)


@pytest.mark.slow
def test_command_writes_a_table_json_and_figures(synthetic_protocol, tmp_path):
    output = run_cli("evaluate", "hog", "--json", tmp_path / "a.json", "--figures", tmp_path).output
    assert "| hog | 1.000 |" in output
    assert json.loads((tmp_path / "a.json").read_text())[0]["unknown"]["categories"] == 3
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_trained_categories_are_excluded_from_the_unknown_subset(synthetic_protocol):
    encoder = Encoder.load("pose")
    trained_on_one, trained_on_two = evaluate_encoders(
        [
            replace(encoder, training=encoder.training | {"categories": names})
            for names in (["Clock"], ["clock", "house"])
        ]
    )
    assert trained_on_one["unknown"]["categories"] == 2
    assert trained_on_two["unknown"] is None


def test_shipped_encoder_keeps_its_accuracy_on_unknown_categories(data_directory, monkeypatch):
    """On every fourth unknown category, kNN accuracy is 0.840. On all 128 it is 0.746."""
    subsets = {"known": (), "unknown": load_category_names("unknown")[::4]}
    monkeypatch.setattr(encoders, "load_category_names", subsets.get)
    [result] = evaluate_encoders(["retrieval"])
    assert result["unknown"]["categories"] == 32
    assert result["unknown"]["knn"] >= 0.834


@pytest.mark.slow
def test_command_measures_encoders_on_custom_sketches(gallery_path, tmp_path):
    assert "own kNN-5" in run_cli("evaluate", "hog", "--sketches", gallery_path, "--json", tmp_path / "a.json").output
    [result] = json.loads((tmp_path / "a.json").read_text())
    assert result["own"]["categories"] == 5
    assert result["own"]["knn"] > 0.9


def test_custom_sketches_need_categories(tmp_path):
    path = write_ndjson(SKETCHES, tmp_path / "unlabeled.ndjson", with_words=False)
    with pytest.raises(InvalidInputError, match=r"unlabeled\.ndjson"):
        evaluate_encoders(["hog"], sketches=path)
