"""The methods that train on sketches alone. Distillation and adaptation have their own test modules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.learning import MIN_TRAINING_GAIN, SKETCH_ONLY_METHODS, measure_training_gain
from support.synthetic import SKETCHES

from sketchpair import Encoder, train
from sketchpair.models.encoders.network import to_network_input
from sketchpair.training.data import TrainingData
from sketchpair.training.methods import get_method_class

pytestmark = pytest.mark.slow

DATA = TrainingData(SKETCHES[::4], SKETCHES[1::12])


def load_weights(directory):
    return load_file(directory / "model.safetensors")


@pytest.mark.parametrize("method", SKETCH_ONLY_METHODS)
def test_each_method_learns(method, tmp_path):
    assert measure_training_gain(method, tmp_path, "cpu") > MIN_TRAINING_GAIN


@pytest.mark.parametrize("method", SKETCH_ONLY_METHODS)
def test_each_method_resumes_exactly_and_saves_an_encoder(method, tmp_path):
    # Six steps give neighbours two per round, so it resumes both within a round and at the start of one.
    options = {"sketches": DATA, "steps": 6, "batch_size": 8, "width": 4, "device": "cpu"}
    train(method, tmp_path / "uninterrupted", **options)
    for expected_step in (1, 2):
        assert train(method, tmp_path / "resumed", max_minutes=0, **options).training["steps_done"] == expected_step
    train(method, tmp_path / "resumed", **options)
    torch.testing.assert_close(load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"))
    encoder = Encoder.load(tmp_path / "uninterrupted", "cpu", "fp32")
    assert np.allclose(np.linalg.norm(encoder.embed(SKETCHES[:3]), axis=1), 1, atol=1e-4)
    assert encoder.categories == {sketch.category for sketch in SKETCHES}
    assert list((tmp_path / "uninterrupted/curves").iterdir())


@pytest.mark.parametrize(
    ("method", "image_size", "embedding_dim"),
    [("byol", 224, 2048), ("supervised", 224, 2048), ("vae", 256, 32), ("ssvae", 256, 32), ("m2", 256, 160)],
)
def test_each_paper_recipe_takes_a_step(method, image_size, embedding_dim):
    torch.manual_seed(0)
    method_class = get_method_class(method)
    recipe = method_class.recipes["paper"].apply_overrides({"pretrained": False, "labelled": 1})
    model = method_class(recipe, TrainingData([replace(SKETCHES[0], category=str(index)) for index in range(128)], []))
    images = method_class.render_views(SKETCHES[::60], recipe, np.random.default_rng(0))
    views = [to_network_input(torch.from_numpy(view)) for view in images]
    first_parameter = next(model.net.parameters())
    initial_value = first_parameter.detach().clone()
    model(views, torch.arange(2)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.requires_grad)
    torch.optim.Adam([first_parameter], recipe.learning_rate).step()
    assert not torch.equal(first_parameter, initial_value)
    assert views[0].shape[-1] == image_size
    with torch.no_grad():
        assert model.net.embed_images(views[0]).shape == (2, embedding_dim)


def test_byol_trains_a_whole_resnet_and_saves_it_up_to_its_stage(tmp_path):
    train("byol", tmp_path, "resnet18", DATA, "cpu", pretrained=False, steps=2, batch_size=4, size=32, whitened=8)
    weight_names = load_weights(tmp_path).keys()
    assert any("layer3" in name for name in weight_names)
    assert not any("layer4" in name for name in weight_names)
    assert torch.load(tmp_path / "checkpoint.pt")["model"]["projector.1.0.weight"].shape[1] == 512
    assert Encoder.load(tmp_path, "cpu", "fp32").embed(SKETCHES[:2]).shape == (2, 8)


def test_the_thin_recipe_resumes_exactly_with_muon_and_is_mirror_invariant(tmp_path):
    options = {"recipe": "thin", "sketches": DATA, "device": "cpu"}
    options |= {"pretrained": False, "steps": 3, "batch_size": 4, "whitened": 8}
    train("supervised", tmp_path / "uninterrupted", **options)
    train("supervised", tmp_path / "resumed", max_minutes=0, **options)
    train("supervised", tmp_path / "resumed", **options)
    torch.testing.assert_close(load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"))
    assert (tmp_path / "resumed/model.safetensors").stat().st_size < 8e6
    encoder = Encoder.load(tmp_path / "resumed", "cpu", "fp32")
    images = encoder.architecture.render_sketches(SKETCHES[::12])
    embeddings = encoder.embed_images(images)
    assert np.allclose(embeddings, encoder.embed_images(images[:, :, ::-1].copy()), atol=1e-3)
    assert not np.allclose(embeddings, encoder.embed_images(images[:, ::-1].copy()), atol=0.1)
