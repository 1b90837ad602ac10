from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from sketchpair.runtime.torch_session import load_torch_network


class TinyTransformer(torch.nn.Module):
    def __init__(self):
        from transformers import SiglipVisionConfig, SiglipVisionModel

        super().__init__()
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        self.model = SiglipVisionModel(SiglipVisionConfig(**sizes, image_size=32, attn_implementation="eager"))

    def forward(self, images):
        return (self.model(images / 255).last_hidden_state,)


@pytest.mark.slow
def test_attention_is_fused_and_gives_the_same_output(monkeypatch):
    module, images = TinyTransformer().eval(), np.random.default_rng(0).integers(0, 255, (2, 3, 32, 32), np.uint8)
    fused_attention = Mock(wraps=torch.nn.functional.scaled_dot_product_attention)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fused_attention)
    with torch.no_grad():
        (expected,) = module(torch.from_numpy(images))
    unfused_call_count = fused_attention.call_count
    fused_attention.reset_mock()
    network = load_torch_network(SimpleNamespace(build_module=lambda: module), "cpu", use_fp16=False)
    assert np.allclose(network(images)[0], expected, atol=1e-4)
    assert fused_attention.call_count == unfused_call_count + 1


def test_loading_leaves_the_random_state_unchanged():
    expected = torch.get_rng_state()
    load_torch_network(SimpleNamespace(build_module=lambda: torch.nn.Linear(2, 2)), "cpu", use_fp16=False)
    assert torch.equal(torch.get_rng_state(), expected)
