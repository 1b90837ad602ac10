import pytest

from sketchpair.models.photo_model import SEGMENTATION_HEAD_PATH

pytestmark = pytest.mark.slow  # importing torch and transformers takes seconds


def test_attention_pooling_equals_the_transformers_implementation():
    import torch
    from transformers.models.siglip.modeling_siglip import SiglipMultiheadAttentionPoolingHead, SiglipVisionConfig

    from sketchpair.models.siglip import AttentionPool

    torch.manual_seed(0)
    head = SiglipMultiheadAttentionPoolingHead(SiglipVisionConfig(hidden_size=24, num_attention_heads=3))
    torch.nn.init.normal_(head.attention.in_proj_bias)
    tokens = torch.randn(2, 10, 24)
    torch.testing.assert_close(AttentionPool(head)(tokens), head(tokens))


def test_the_shipped_segmentation_head_loads():
    import torch
    from safetensors.torch import load_file

    from sketchpair.models.siglip import SegmentationHead

    head = SegmentationHead()
    head.load_state_dict(load_file(SEGMENTATION_HEAD_PATH))
    assert head(torch.zeros(1, 196, 3072)).shape == (1, 56, 56)
