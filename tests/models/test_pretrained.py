from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sketchpair.models import pretrained
from sketchpair.models.pretrained import SIGLIP, is_timm_resnet


def test_only_new_phrases_run_the_text_encoder_and_only_once(monkeypatch, tmp_path):
    requests = []

    def embed_in_subprocess(function, module, phrases, path):
        requests.append(phrases)
        with Path(path).open("wb") as file:
            np.save(file, np.ones((len(phrases), 768)))

    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
    monkeypatch.setattr(pretrained.PretrainedModel, "download", lambda _: tmp_path)
    monkeypatch.setattr(pretrained, "call_in_subprocess", embed_in_subprocess)
    for _ in range(2):
        widget, cat = SIGLIP.embed_phrases(["a widget", "a cat"])
    assert requests == [["a widget"]]
    assert widget == pytest.approx(np.full(768, 768**-0.5))
    assert np.array_equal(cat, SIGLIP.embed_phrases(["a cat"])[0])


@pytest.mark.parametrize(("name", "expected"), [("resnet18.a1_in1k", True), ("convnet", False), ("resnet:x/y", False)])
def test_a_backbone_name_cannot_choose_a_location(name, expected):
    assert is_timm_resnet(name) is expected


def test_loading_a_module_prints_nothing_and_restores_the_verbosity(monkeypatch, tmp_path, capfd):
    from transformers.utils import logging

    def from_pretrained(directory, **options):
        list(logging.tqdm(range(2)))
        return logging.get_verbosity()

    monkeypatch.setattr(pretrained.PretrainedModel, "download", lambda _: tmp_path)
    initial_verbosity = logging.get_verbosity()
    assert SIGLIP.load_module(SimpleNamespace(from_pretrained=from_pretrained)) == logging.ERROR
    assert capfd.readouterr().err == ""
    assert logging.get_verbosity() == initial_verbosity
