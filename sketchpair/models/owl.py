"""OWL-ViT in PyTorch, which detects what a phrase describes. Increment `pretrained.OWL_VERSION` if outputs change."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .pretrained import OWL

_MEAN = 255 * torch.tensor([0.48145466, 0.4578275, 0.40821073])
_STD = 255 * torch.tensor([0.26862954, 0.26130258, 0.27577711])
_PIXEL_OFFSET = 128
_MAX_TOKEN_COUNT = 16


class PatchEmbedding(nn.Module):
    """The patch convolution as a matrix product, which int8 quantization covers, with the normalization folded in.

    Args:
        convolution: The pretrained convolution, whose stride equals its kernel size.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        kernel = convolution.weight.detach().permute(0, 2, 3, 1) / _STD
        self.patch_size = kernel.shape[1]
        self.weight = nn.Parameter(kernel.flatten(1))
        self.bias = nn.Parameter((kernel * (_PIXEL_OFFSET - _MEAN)).sum((1, 2, 3)))

    def forward(self, pixels: Tensor) -> Tensor:
        """Map pixel values minus 128, [B, 3, H, W], to embeddings [B, D, H / patch_size, W / patch_size]."""
        rows = pixels.permute(0, 2, 3, 1).flatten(2).unflatten(2, (-1, 3 * self.patch_size))
        patches = rows.unflatten(1, (-1, self.patch_size)).transpose(2, 3).flatten(3)
        return (patches @ self.weight.T + self.bias).permute(0, 3, 1, 2)


class OwlVit(nn.Module):
    """OWL-ViT's image encoder with its box and class heads. It takes no text, so one graph serves every vocabulary."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import OwlViTForObjectDetection

        self.owl = OWL.load_module(OwlViTForObjectDetection)
        embeddings = self.owl.owlvit.vision_model.embeddings
        embeddings.patch_embedding = PatchEmbedding(embeddings.patch_embedding)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Predict a box and a class embedding for each of N patches.

        Args:
            images: uint8 RGB [B, S, S, 3].

        Returns:
            Boxes [B, N, 4] as center x, center y, width and height in fractions of the image, and embeddings
            [B, N, 513]. A phrase's logit is the dot product with the phrase's embedding, extended by a 1.
        """
        pixels = (images.float() - _PIXEL_OFFSET).permute(0, 3, 1, 2)
        feature_map = self.owl.image_embedder(pixels, interpolate_pos_encoding=True)[0]
        patches, head = feature_map.flatten(1, 2), self.owl.class_head
        embeddings = torch.cat([normalize(head.dense0(patches), dim=2), head.logit_shift(patches)], 2)
        boxes = self.owl.box_predictor(patches, feature_map, interpolate_pos_encoding=True)
        return boxes, embeddings * (head.elu(head.logit_scale(patches)) + 1)


def build_network() -> OwlVit:
    """Return the pretrained network. `ModelSpec` calls this."""
    return OwlVit()


@torch.no_grad()
def embed_phrases(phrases: Sequence[str]) -> np.ndarray:
    """Return the text encoder's L2-normalized embeddings, float32 [N, 512], of noun phrases such as "a cat"."""
    from transformers import AutoTokenizer, OwlViTModel

    tokenizer = AutoTokenizer.from_pretrained(OWL.download())
    model = OwlViTModel.from_pretrained(OWL.download())
    prompts = [f"a photo of {phrase}" for phrase in phrases]
    tokens = tokenizer(prompts, padding="max_length", max_length=_MAX_TOKEN_COUNT, truncation=True, return_tensors="pt")
    return normalize(model.text_projection(model.text_model(**tokens).pooler_output)).numpy()
