"""DETR in PyTorch, which detects COCO's 80 classes. Increment `pretrained.DETR_VERSION` if its outputs change."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ..images.decode import load_photo
from ..images.pixels import resize_image
from .detectors import CALIBRATION_PHOTO_PATHS
from .pretrained import DETR

_CALIBRATION_WIDTH, _CALIBRATION_HEIGHT = 512, 384


class Detr(nn.Module):
    """DETR with its input normalization. `CocoDetector` selects the layers to calibrate by the attribute `detr`."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import DetrForObjectDetection

        self.detr = DETR.load_module(DetrForObjectDetection)
        self.mean = nn.Buffer(255 * torch.tensor([0.485, 0.456, 0.406]))
        self.std = nn.Buffer(255 * torch.tensor([0.229, 0.224, 0.225]))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Detect objects.

        Args:
            images: uint8 RGB [B, H, W, 3].

        Returns:
            Boxes [B, 100, 4] as center x, center y, width and height in fractions of the image, and class
            probabilities [B, 100, 91] by COCO id.
        """
        outputs = self.detr(((images.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        return outputs.pred_boxes, outputs.logits.softmax(2)[..., :-1]  # the last class is "no object"


def build_network() -> Detr:
    """Return the pretrained network. `ModelSpec` calls this."""
    return Detr()


def generate_calibration_batches() -> Iterator[np.ndarray]:
    """Yield the uint8 batches [1, H, W, 3] on which int8 quantization measures each convolution's range."""
    for path in CALIBRATION_PHOTO_PATHS:
        yield resize_image(load_photo(path).pixels, _CALIBRATION_WIDTH, _CALIBRATION_HEIGHT)[None]
