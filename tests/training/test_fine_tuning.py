import numpy as np
import pytest
from support.commands import run_cli
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import Encoder, train
from sketchpair.errors import InvalidArgumentError, OutputExistsError
from sketchpair.training.data import TrainingData

OPTIONS = {"sketches": TrainingData(SKETCHES[::4], SKETCHES[1::12]), "steps": 2, "batch_size": 8, "device": "cpu"}


@pytest.fixture(scope="module")
def initial_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private") / "initial"
    train("supervised", directory, **OPTIONS | {"width": 4, "steps": 30})
    return directory


def embed_sketches(directory):
    return Encoder.load(directory, "cpu", "fp32").embed(SKETCHES[::10])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["byol", "vae", "ssvae", "supervised", "neighbours", "pose"])
def test_each_method_starts_from_the_initial_weights_and_records_only_their_name(method, initial_directory, tmp_path):
    encoder = train(method, tmp_path, init=initial_directory, learning_rate=1e-9, **OPTIONS)
    cosines = (embed_sketches(initial_directory) * embed_sketches(tmp_path)).sum(1)
    assert cosines.min() > 0.9
    assert (encoder.training["init"], encoder.training["uses_labels"]) == ("initial", True)
    assert "private" not in (tmp_path / "config.json").read_text()


@pytest.mark.slow
def test_a_fine_tuned_shipped_encoder_keeps_its_provenance(tmp_path):
    sketches_path = write_ndjson(SKETCHES[::6], tmp_path / "sketches.ndjson")
    arguments = ["train", "supervised", "--sketches", sketches_path, "--out", tmp_path / "out"]
    arguments += ["--max-steps", 2, "--batch-size", 4]
    assert run_cli(*arguments, "--init", "retrieval").exit_code == 0
    fine_tuned, shipped = Encoder.load(tmp_path / "out", "cpu", "fp32"), Encoder.load("retrieval")
    assert fine_tuned.architecture == shipped.architecture
    assert fine_tuned.categories >= shipped.categories
    assert fine_tuned.is_imagenet_pretrained
    assert not Encoder.load("light").is_imagenet_pretrained
    assert fine_tuned.training["sources"] == ["custom", "quickdraw"]
    assert np.isfinite(fine_tuned.embed(SKETCHES[:2])).all()
    result_without_init = run_cli(*arguments)
    assert result_without_init.exit_code != 0
    assert "init" in result_without_init.output


@pytest.mark.parametrize(
    ("method", "options", "offending_value"),
    [
        ("byol", {"init": "hog"}, "hog"),
        ("byol", {"init": "distil"}, "distil"),
        ("distil", {"init": "retrieval"}, "retrieval"),
        ("m2", {"init": "retrieval"}, "retrieval"),
        ("byol", {"init": "retrieval", "width": 8}, "width"),
    ],
)
def test_an_incompatible_initial_encoder_is_rejected(method, options, offending_value, tmp_path):
    with pytest.raises(InvalidArgumentError, match=offending_value):
        train(method, tmp_path / "out", **OPTIONS | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_initial_encoder_is_never_overwritten(initial_directory):
    with pytest.raises(OutputExistsError, match="`init`"):
        train("byol", initial_directory, init=initial_directory, **OPTIONS)
