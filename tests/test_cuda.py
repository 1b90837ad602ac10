"""CUDA tests. They use no fixture of conftest.py and no export library, so that they run on a minimal GPU machine."""

import numpy as np
import pytest
import torch
from support.learning import MIN_TRAINING_GAIN, SKETCH_ONLY_METHODS, measure_training_gain

import sketchpair
from sketchpair.models.encoders.encoder import SHIPPED_ENCODERS
from sketchpair.sketches.synthetic import generate_synthetic_sketches
from sketchpair.sketches.transforms import SketchTransforms

SKETCHES = generate_synthetic_sketches(24)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize("method", SKETCH_ONLY_METHODS)
def test_each_method_learns_in_mixed_precision(method, tmp_path):
    assert measure_training_gain(method, tmp_path, "cuda") > MIN_TRAINING_GAIN


@pytest.mark.parametrize("name", SHIPPED_ENCODERS)
def test_fp16_embeddings_match_the_cpu_and_are_independent_of_the_batch(name):
    encoder = sketchpair.Encoder.load(name, "cuda")
    embeddings = encoder.embed(SKETCHES)
    expected_embeddings = sketchpair.Encoder.load(name, "cpu", "fp32").embed(SKETCHES)
    assert (embeddings * expected_embeddings).sum(1).min() > 0.995
    assert np.array_equal(encoder.embed(SKETCHES[:1])[0], embeddings[0])


def test_transforms_keep_the_batch_on_the_device():
    result = SketchTransforms()(torch.ones(8, 1, 32, 32, device="cuda"))
    assert result.is_cuda
    assert 0.5 < result.mean() <= 1
