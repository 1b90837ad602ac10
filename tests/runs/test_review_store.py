import json
import sqlite3
from contextlib import closing

import pytest
from support.run_state import copy_fixture

from sketchpair.errors import CorruptDataError
from sketchpair.runs.review import PhotoReview
from sketchpair.runs.review_store import ReviewStep, ReviewStore, StaleVersionError

REVIEWS = {"photo-id": PhotoReview(is_rejected=True)}


def test_reviews_are_serialized_as_they_were_stored(tmp_path):
    with closing(sqlite3.connect(copy_fixture("v4", tmp_path / "project") / "run/review.sqlite")) as database:
        stored_texts = [text for (text,) in database.execute("SELECT marks FROM marks")]
    assert len(stored_texts) == 4
    assert [json.dumps(PhotoReview.from_json(json.loads(text)).to_json()) for text in stored_texts] == stored_texts


def test_empty_file_is_an_empty_review(tmp_path):
    (tmp_path / "review.sqlite").touch()
    store = ReviewStore(tmp_path)
    assert (store.read_reviews(), store.read_last_step()) == ({}, ReviewStep())
    store.add_step(0, "reject", REVIEWS)
    assert (store.read_reviews(), store.read_last_step()) == (REVIEWS, ReviewStep(1, "reject"))


def test_step_after_an_outdated_one_is_refused(tmp_path):
    store = ReviewStore(tmp_path)
    store.add_step(0, "reject", REVIEWS)
    with pytest.raises(StaleVersionError):
        store.add_step(0, "restore", {"photo-id": PhotoReview()})
    assert store.read_reviews() == REVIEWS


def test_corrupt_database_is_named(tmp_path):
    (tmp_path / "review.sqlite").write_text("not a database" * 100)
    with pytest.raises(CorruptDataError, match=r"review\.sqlite"):
        ReviewStore(tmp_path).read_reviews()
