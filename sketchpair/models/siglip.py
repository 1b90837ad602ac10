"""SigLIP in PyTorch: its text encoder, and its image encoder with two small mask heads on the tokens.

Increment `pretrained.SIGLIP_VERSION` if its outputs change.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, normalize, pixel_shuffle

from .pretrained import SIGLIP

# Transformer layers, counted from 1.
MASK_LAYERS = (2, 4, 6, 9)  # the input of both mask heads
DESCRIPTOR_LAYERS = (7, 9)  # those at which a sketch and its photo are most similar
TOKEN_GRID_SIZE = 14
MASK_UPSCALE = 4  # mask pixels along the side of one token's patch
_TEXT_TOKEN_COUNT = 64  # SigLIP was trained on captions padded to this length, and embeds any other length badly
_TEXT_BATCH_SIZE = 16


class SegmentationHead(nn.Module):
    """Segments the object that a crop was cut around.

    Unlike the linear subject probe it sees each token's neighbors, so it separates that object from others in the crop.
    The attribute names are keys of outliner.safetensors.

    Args:
        input_dim: The channels of a token.
        hidden_dim: The channels of the convolutions.
    """

    def __init__(self, input_dim: int = 3072, hidden_dim: int = 64) -> None:
        super().__init__()
        self.narrow = nn.Linear(input_dim, hidden_dim)  # input projection
        self.places = nn.Parameter(torch.zeros(hidden_dim, TOKEN_GRID_SIZE, TOKEN_GRID_SIZE))  # position embedding
        self.blocks = nn.ModuleList(
            nn.Conv2d(hidden_dim, hidden_dim, 3, padding=dilation, dilation=dilation) for dilation in (1, 2, 4, 1)
        )
        self.cells = nn.Conv2d(hidden_dim, MASK_UPSCALE**2, 3, padding=1, padding_mode="replicate")  # output layer

    def forward(self, tokens: Tensor) -> Tensor:
        """Map the tokens of MASK_LAYERS, [B, 196, 3072], to mask logits [B, 56, 56]."""
        x = self.narrow(tokens).transpose(1, 2).unflatten(2, (TOKEN_GRID_SIZE, TOKEN_GRID_SIZE)) + self.places
        for block in self.blocks:
            x = x + block(gelu(x))
        return pixel_shuffle(self.cells(gelu(x)), MASK_UPSCALE)[:, 0]


class AttentionPool(nn.Module):
    """SigLIP's attention pooling. Its one query is constant, so the tokens' keys and values are never computed.

    Args:
        head: The pretrained `SiglipMultiheadAttentionPoolingHead`.
    """

    def __init__(self, head: Any) -> None:
        super().__init__()
        attention = head.attention
        weights = attention.in_proj_weight.detach().view(3, attention.num_heads, -1, attention.embed_dim)
        query_weight, key_weight, value_weight = weights
        query_bias, _, value_bias = attention.in_proj_bias.detach().view(3, attention.num_heads, -1)
        query = (query_weight @ head.probe.detach().flatten() + query_bias) / attention.head_dim**0.5
        self.logit_weight: Tensor = nn.Buffer(torch.einsum("hc,hcd->dh", query, key_weight).contiguous())
        self.value_weight: Tensor = nn.Buffer(value_weight.transpose(1, 2).contiguous())
        self.value_bias: Tensor = nn.Buffer(value_bias.flatten())
        self.output_projection = attention.out_proj
        self.norm = head.layernorm
        self.mlp = head.mlp

    def forward(self, tokens: Tensor) -> Tensor:
        """Pool tokens [B, N, D] into [B, D]."""
        pooled = (tokens @ self.logit_weight).transpose(1, 2).softmax(2) @ tokens
        # The token axis is kept: on a 2-D input the quantizer renames each product, and would not leave it in fp32.
        x = self.output_projection((pooled[:, :, None] @ self.value_weight).flatten(1)[:, None] + self.value_bias)
        return (x + self.mlp(self.norm(x)))[:, 0]


class SiglipImageEncoder(nn.Module):
    """SigLIP's image encoder with both mask heads, which `build_network` loads.

    `SiglipPhotoModel` keeps the attributes `pool` and `probe` in fp32, and selects them by those names.
    """

    def __init__(self) -> None:
        super().__init__()
        from transformers import SiglipVisionModel

        model = SIGLIP.load_module(SiglipVisionModel)
        self.embeddings = model.embeddings
        self.layers = model.encoder.layers
        self.norm = model.post_layernorm
        self.pool = AttentionPool(model.head)
        self.probe = nn.Linear(len(MASK_LAYERS) * model.config.hidden_size, MASK_UPSCALE**2)
        self.segmentation_head = SegmentationHead()

    def compute_tokens(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run the transformer.

        Args:
            images: uint8 RGB [B, 224, 224, 3].

        Returns:
            The last layer's tokens [B, 196, 768], those of MASK_LAYERS [B, 196, 3072], and those of
            DESCRIPTOR_LAYERS [B, 196, 1536]. In the last two, each layer is normalized separately.
        """
        x = self.embeddings(images.permute(0, 3, 1, 2).float() / 127.5 - 1)
        normalized = {}
        for layer_number, layer in enumerate(self.layers, 1):
            x = layer(x, None)
            if layer_number in MASK_LAYERS + DESCRIPTOR_LAYERS:
                normalized[layer_number] = layer_norm(x, (int(x.shape[2]),))
        mask_tokens = torch.cat([normalized[layer_number] for layer_number in MASK_LAYERS], 2)
        descriptor_tokens = torch.cat([normalized[layer_number] for layer_number in DESCRIPTOR_LAYERS], 2)
        return x, mask_tokens, descriptor_tokens

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map uint8 RGB images [B, 224, 224, 3] to the four fields of `ImageEncodings`, in order."""
        last_tokens, mask_tokens, descriptor_tokens = self.compute_tokens(images)
        grid_shape = (TOKEN_GRID_SIZE, TOKEN_GRID_SIZE)
        subject_patches = self.probe(mask_tokens).transpose(1, 2).reshape(-1, MASK_UPSCALE**2, *grid_shape)
        subject_masks = pixel_shuffle(subject_patches, MASK_UPSCALE)[:, 0]
        object_masks = self.segmentation_head(mask_tokens).sigmoid()
        embeddings = normalize(self.pool(self.norm(last_tokens)))
        return embeddings, subject_masks, object_masks, descriptor_tokens.unflatten(1, grid_shape)


def build_network(probe_path: str, segmentation_head_path: str) -> SiglipImageEncoder:
    """Return the pretrained image encoder, with its heads loaded from safetensors files. `ModelSpec` calls this."""
    network = SiglipImageEncoder()
    network.probe.load_state_dict(load_file(probe_path))
    network.segmentation_head.load_state_dict(load_file(segmentation_head_path))
    return network


def embed_phrases(phrases: Sequence[str]) -> np.ndarray:
    """Return `embed_texts` of "a photo of PHRASE." for noun phrases such as "a cat"."""
    return embed_texts([f"a photo of {phrase}." for phrase in phrases])


@torch.no_grad()
def embed_texts(texts: list[str]) -> np.ndarray:
    """Return the text encoder's L2-normalized embeddings, float32 [N, 768], of complete captions."""
    from transformers import AutoTokenizer, SiglipTextModel

    tokenizer = AutoTokenizer.from_pretrained(SIGLIP.download())
    model = SiglipTextModel.from_pretrained(SIGLIP.download(), use_safetensors=True)
    tokens = tokenizer(texts, padding="max_length", max_length=_TEXT_TOKEN_COUNT, truncation=True, return_tensors="pt")
    batches = tokens["input_ids"].split(_TEXT_BATCH_SIZE)
    return torch.cat([normalize(model(batch).pooler_output) for batch in batches]).numpy()
