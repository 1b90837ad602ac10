"""Training never overwrites an encoder with the result of other settings or data."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from support.synthetic import SKETCHES

from sketchpair import train
from sketchpair.errors import CorruptDataError, FormatVersionError, OutputExistsError, RunLockedError
from sketchpair.training.checkpoint import FORMAT_VERSION, Checkpoint, lock_output_directory
from sketchpair.training.data import TrainingData
from sketchpair.training.recipe import Recipe

DATA = TrainingData(SKETCHES[::6], SKETCHES[1::12])
OPTIONS = {"steps": 2, "batch_size": 8, "width": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    train("supervised", directory, sketches=DATA, **OPTIONS)
    return directory


@pytest.fixture
def encoder_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "encoder")


def assert_rejected_and_unchanged(directory, error_class, pattern, method="supervised", sketches=DATA.train):
    def read_files():
        return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    expected_files = read_files()
    with pytest.raises(error_class, match=pattern):
        train(method, directory, sketches=replace(DATA, train=sketches), **OPTIONS)
    assert read_files() == expected_files


def test_other_labels_are_rejected(encoder_directory):
    relabeled = [replace(sketch, category=other.category) for sketch, other in zip(DATA.train, reversed(DATA.train))]
    assert_rejected_and_unchanged(encoder_directory, OutputExistsError, r"\(labels\)", sketches=relabeled)


def test_other_strokes_are_rejected(encoder_directory):
    mirrored = [sketch.mirrored() for sketch in DATA.train]
    assert_rejected_and_unchanged(encoder_directory, OutputExistsError, r"\(strokes\)", sketches=mirrored)


def test_other_categories_are_rejected_if_the_checkpoint_has_no_label_digest(encoder_directory):
    state = torch.load(encoder_directory / "checkpoint.pt")
    del state["identity"]["labels"]
    torch.save(state, encoder_directory / "checkpoint.pt")
    renamed = [replace(sketch, category=sketch.category.upper()) for sketch in DATA.train]
    assert_rejected_and_unchanged(encoder_directory, OutputExistsError, "CAT", sketches=renamed)


@pytest.mark.parametrize("truncated_size", [5000, 0])
def test_an_encoder_with_a_damaged_checkpoint_is_not_overwritten(encoder_directory, truncated_size):
    os.truncate(encoder_directory / "checkpoint.pt", truncated_size)
    assert_rejected_and_unchanged(encoder_directory, CorruptDataError, r"checkpoint\.pt")


@pytest.mark.parametrize("method", ["byol", "supervised"])
def test_an_encoder_without_a_checkpoint_is_not_overwritten(encoder_directory, method):
    (encoder_directory / "checkpoint.pt").unlink()
    assert_rejected_and_unchanged(encoder_directory, OutputExistsError, r"checkpoint\.pt", method)


def test_a_checkpoint_of_a_newer_format_is_rejected(encoder_directory):
    torch.save({"format_version": FORMAT_VERSION + 1}, encoder_directory / "checkpoint.pt")
    assert_rejected_and_unchanged(encoder_directory, FormatVersionError, r"checkpoint\.pt")


def test_a_locked_directory_is_rejected(tmp_path):
    with lock_output_directory(tmp_path), ThreadPoolExecutor(1) as executor, pytest.raises(RunLockedError):
        executor.submit(train, "byol", tmp_path, sketches=DATA, **OPTIONS).result()


def test_the_stored_keys_do_not_change(trained_directory):
    state = torch.load(trained_directory / "checkpoint.pt")
    assert state.keys() == {"model", "optimiser", "scaler", "format_version", "identity", "step", "seconds"}
    assert {key.partition(".")[0] for key in state["model"]} == {"net", "classifier"}


def test_a_checkpoint_restores_the_gradient_scale(tmp_path):
    identity = Recipe().to_flat_dict() | {"init": None}
    Checkpoint(tmp_path, identity, {"scaler": torch.amp.GradScaler("cpu", init_scale=8.0)}).save()
    restored_scaler = torch.amp.GradScaler("cpu")
    Checkpoint(tmp_path, identity, {"scaler": restored_scaler}).restore()
    assert restored_scaler.get_scale() == 8
