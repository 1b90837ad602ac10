"""The metrics of a reviewed run are reported separately from the model's."""

import pytest
from support.commands import run_cli
from support.fake_models import install_fake_models
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import evaluate_run, evaluate_search
from sketchpair.evaluation.search import format_search_results
from sketchpair.runs.review import PhotoReview
from sketchpair.runs.review_store import ReviewStore


def review_photos(run, photo_names, **fields):
    rows = [row for row in run.table().to_pylist() if row["photo"] in photo_names]
    reviews = {row["photo_id"]: PhotoReview(**fields, sha256=row["photo_sha256"]) for row in rows}
    ReviewStore(run.folder).add_step(0, "a decision", reviews)


@pytest.fixture
def run(pair, image_directory, tmp_path):
    return pair(image_directory, out=tmp_path / "run")


@pytest.fixture
def labels_path(tmp_path):
    (tmp_path / "labels.csv").write_text("0.png,cat\n1.png,fish")
    return tmp_path / "labels.csv"


def test_rejecting_errors_raises_only_the_reviewed_metrics(run, labels_path):
    before = evaluate_run(run, labels_path)
    review_photos(run, ["cat/1.png"], is_rejected=True)
    after = evaluate_run(run, labels_path)
    assert after.keys() == {prefix + name for name in before for prefix in ("", "reviewed_")}
    assert after.items() > before.items()
    assert (after["category_precision"], after["reviewed_category_precision"]) == (0.5, 1)
    lines = run_cli("evaluate", run.folder, "--labels", labels_path).stdout.splitlines()
    assert {name: float(value) for name, value in map(str.split, lines)} == pytest.approx(after, abs=1e-3)


@pytest.mark.parametrize("fields", [{"is_checked": True}, {"is_rejected": True}])
def test_review_that_changes_nothing_or_rejects_every_labeled_photo_adds_no_category_metrics(run, labels_path, fields):
    before = evaluate_run(run, labels_path)
    review_photos(run, ["cat/0.png", "cat/1.png"], **fields)
    after = evaluate_run(run, labels_path)
    assert after.items() >= before.items()
    assert "reviewed_category_precision" not in after
    assert ("reviewed_usable_share" in after) == ("is_rejected" in fields)


@pytest.mark.slow
def test_search_is_measured_before_and_after_the_review(run, tmp_path, monkeypatch):
    install_fake_models(monkeypatch)
    sketches = write_ndjson([sketch for sketch in SKETCHES if sketch.category == "cat"][:2], tmp_path / "cats.ndjson")
    [before] = evaluate_search(run, sketches)
    review_photos(run, ["fish/2.png", "house/3.png"], is_rejected=True)
    [after] = evaluate_search(run, sketches)
    assert before.items() < after.items()
    assert (after["photos"], after["reviewed_photos"], after["reviewed_category_at_1"]) == (4, 2, 1)
    assert "(reviewed)" not in format_search_results([before])
    assert "(reviewed)" in format_search_results([after])
