from dataclasses import replace

import pytest
import torch
from support.commands import run_python
from support.synthetic import SKETCHES

from sketchpair import Encoder, train
from sketchpair.errors import InvalidInputError, TrainingError
from sketchpair.training.data import TrainingData
from sketchpair.training.methods.supervised import Supervised

DATA = TrainingData(SKETCHES[::6], SKETCHES[1::12])
OPTIONS = {"steps": 3, "batch_size": 4, "width": 4, "device": "cpu"}
SCRIPT_WITHOUT_MAIN_GUARD = f"""
import sys
import sketchpair
from sketchpair.sketches.synthetic import generate_synthetic_sketches
from sketchpair.training.data import TrainingData
from sketchpair.training.distributed import DistributedContext

print("started")
DistributedContext.get_loader_worker_count = lambda *_: 1
sketches = generate_synthetic_sketches(24)
sketchpair.train("supervised", sys.argv[1], sketches=TrainingData(sketches[::6], sketches[1::12]), **{OPTIONS})
"""


def load_model_state(directory):
    return torch.load(directory / "checkpoint.pt")["model"]


def test_training_leaves_the_global_state_of_torch_unchanged(tmp_path):
    def get_settings():
        return torch.get_num_threads(), torch.initial_seed(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark

    torch.manual_seed(123)
    rng_state, settings = torch.get_rng_state(), get_settings()
    train("vae", tmp_path, sketches=DATA, **OPTIONS)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert get_settings() == settings


def test_the_weights_do_not_depend_on_the_seed_of_the_caller(tmp_path):
    for seed in (1, 2):
        torch.manual_seed(seed)
        train("vae", tmp_path / str(seed), sketches=DATA, **OPTIONS)
    torch.testing.assert_close(load_model_state(tmp_path / "1"), load_model_state(tmp_path / "2"))


def test_an_encoder_with_fewer_features_than_its_whitened_length_is_loadable(tmp_path):
    train("supervised", tmp_path, sketches=DATA, dimensions=8, whitened=16, **OPTIONS)
    assert Encoder.load(tmp_path, "cpu", "fp32").embed(SKETCHES[:2]).shape == (2, 16)


def test_a_method_that_uses_labels_rejects_unlabeled_sketches(tmp_path):
    data = replace(DATA, train=[replace(sketch, category=None) for sketch in DATA.train])
    with pytest.raises(InvalidInputError, match="`sketches`"):
        train("supervised", tmp_path, sketches=data, **OPTIONS)


def test_training_stops_on_a_non_finite_loss(tmp_path):
    with pytest.raises(TrainingError, match=r"\b(nan|inf)\b"):
        train("vae", tmp_path, sketches=DATA, learning_rate=1e30, **OPTIONS)


@pytest.mark.parametrize(
    "duration", [pytest.param({"steps": 100}, marks=pytest.mark.slow), {"steps": 3}, {"max_minutes": 0}], ids=str
)
def test_training_stops_on_collapsed_features_however_short_the_run(tmp_path, monkeypatch, duration):
    def collapse_features(self, step):
        self.net.head[1].weight.zero_()
        self.net.head[1].bias.fill_(1)

    monkeypatch.setattr(Supervised, "on_step_start", collapse_features)
    with pytest.raises(TrainingError, match="`batch_size`"):
        train("supervised", tmp_path, sketches=DATA, **OPTIONS | duration)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.slow
def test_loader_workers_need_no_main_guard_and_give_the_same_weights(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    assert run_python(tmp_path / "script.py", tmp_path / "with-workers") == "started\n"
    train("supervised", tmp_path / "in-process", sketches=DATA, **OPTIONS)
    torch.testing.assert_close(load_model_state(tmp_path / "with-workers"), load_model_state(tmp_path / "in-process"))
