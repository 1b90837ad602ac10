"""Everything that release 0.1.0 stored still opens. tests/runs/test_migration.py covers its runs."""

import numpy as np
import pytest
from support.run_state import copy_fixture
from support.synthetic import SKETCHES, compute_chamfer_distance

import sketchpair
from sketchpair import Encoder, export_run, read_sketches
from sketchpair_hub.upload import publish


@pytest.fixture
def v1_directory(tmp_path):
    return copy_fixture("v1", tmp_path / "v1")


def test_real_encoder_opens(data_directory):
    assert Encoder.load(data_directory / "v1/encoder", "cpu", "fp32").embed(SKETCHES[:2]).shape[0] == 2


@pytest.mark.slow
def test_export_is_published(v1_directory, tmp_path):
    import datasets

    publish(v1_directory / "export", "me/pairs", dry_run=tmp_path / "upload")
    dataset = datasets.load_dataset(str(tmp_path / "upload"), cache_dir=tmp_path / "cache")
    assert dataset.num_rows == {"train": 2, "test": 6}


def test_export_is_replaced_by_a_new_one(v1_directory):
    assert export_run(v1_directory / "run", v1_directory / "export", "sbir").photos == 4


def test_gallery_keeps_its_sketches(v1_directory):
    expected = {sketch.id: sketch for sketch in SKETCHES}
    sketches = list(read_sketches(v1_directory / "gallery.parquet"))
    assert len(sketches) == 24
    for sketch in sketches:
        assert sketch.source == "practice"
        assert compute_chamfer_distance(sketch, expected[sketch.id]) < 0.1


@pytest.mark.slow
def test_encoder_gives_the_same_embeddings(v1_directory):
    embeddings = Encoder.load(v1_directory / "encoder", "cpu", "fp32").embed(
        read_sketches(v1_directory / "gallery.parquet")
    )
    assert np.allclose(embeddings, np.load(v1_directory / "embeddings.npy"), atol=2e-3)


@pytest.mark.slow
def test_checkpoint_resumes(v1_directory):
    options = {"steps": 3, "batch_size": 8, "width": 2, "dimensions": 8, "device": "cpu", "max_minutes": 0}
    resumed = sketchpair.train(
        "supervised", v1_directory / "encoder", sketches=v1_directory / "gallery.parquet", **options
    )
    assert resumed.training["steps_done"] == 2


def test_default_encoder_keeps_the_fingerprint_that_runs_store():
    assert Encoder.load("pose").fingerprint == "350b4d16e40674218f78"
