"""Distillation, with a fake photo model as the teacher."""

import pytest
import torch
from safetensors.torch import load_file
from support.fake_models import FakePhotoModel, install_fake_models
from support.synthetic import SKETCHES

from sketchpair import train
from sketchpair.training.data import TrainingData

pytestmark = pytest.mark.slow

OPTIONS = {
    "sketches": TrainingData(SKETCHES[::2], SKETCHES[1::30]),
    "lessons": 8,
    "batch_size": 4,
    "attention": 1,
    "pretrained": False,
    "device": "cpu",
}


@pytest.fixture(autouse=True)
def fake_models(monkeypatch):
    install_fake_models(monkeypatch)


def test_the_student_approaches_its_teacher(tmp_path):
    baseline = train("distil", tmp_path / "baseline", steps=1, learning_rate=1e-12, **OPTIONS)
    trained = train("distil", tmp_path / "trained", steps=12, learning_rate=3e-3, **OPTIONS)
    assert trained.training["validation"]["grid_cosine"] > baseline.training["validation"]["grid_cosine"] + 0.2


def test_distillation_resumes_exactly_and_caches_the_descriptors_of_the_teacher(tmp_path, monkeypatch):
    train("distil", tmp_path / "uninterrupted", steps=2, **OPTIONS)
    monkeypatch.delattr(FakePhotoModel, "encode_images")
    for max_minutes in (0, None):
        train("distil", tmp_path / "resumed", steps=2, max_minutes=max_minutes, **OPTIONS)
    actual, expected = (load_file(tmp_path / name / "model.safetensors") for name in ("resumed", "uninterrupted"))
    torch.testing.assert_close(actual, expected)
