"""Copying the stored runs of tests/fixtures, and reading the state of a run."""

import shutil

from support.commands import REPOSITORY_ROOT
from support.fake_models import FakePhotoModel
from support.runs import get_sorted_rows

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures"


class UnusablePhotoModel(FakePhotoModel):
    """Fails the test if any photo is paired."""

    def encode_images(self, images):
        raise AssertionError("no photo should be paired again")


def copy_fixture(name, target_directory):
    """Copy a fixture, and add the marker file that its run lacks."""
    shutil.copytree(FIXTURE_DIRECTORY / name, target_directory)
    (target_directory / "run/.sketchpair").write_text("run")
    return target_directory


def read_files(directory):
    """Return the content of each file under `directory` that is not hidden, by path."""
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def list_photos(run):
    """Return the sorted names of the photos that the review has not rejected."""
    return sorted({row["photo"] for row in get_sorted_rows(run)})


def get_categories(run):
    return {row["photo"]: row["category"] for row in get_sorted_rows(run)}


def get_splits(run):
    """Return the split of each paired photo, rejected or not, by name."""
    return {row["photo"]: row["split"] for _, table in run.read_raw_tables() for row in table.to_pylist()}
