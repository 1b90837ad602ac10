"""The configuration of a sketch encoder's network and of its input images."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...sketches.raster import emphasize_outline, render_batch
from ...sketches.sketch import Sketch

# The values of `Architecture.photo_backbone`.
FROZEN_BACKBONE = "siglip"
TUNED_BACKBONE = "tuned-siglip"
COMPACT_BACKBONE = "mobilenet"


@dataclass(frozen=True)
class Architecture:
    """A sketch encoder's architecture. The field names are keys of config.json and of `train --set`.

    Attributes:
        backbone: "convnet", "alexnet", "hog", or the name of a timm ResNet.
        size: The side of the input image, in pixels.
        line_width: The width of rendered strokes, in pixels.
        inner_ink: Below 1, a sketch is rendered as a bold outline with inner lines of this intensity.
        frame: The size in pixels to which the image is resampled around its ink's moments. 0 disables that.
        width: The convnet's base number of channels.
        depth: The convnet's number of extra convolutions per stage.
        dimensions: The output size of the linear head. 0 uses the backbone's features with no head.
        batch_norm: Whether batch normalization follows the head.
        classes: For M2, the number of class probabilities that a second backbone appends to the embedding.
        mirror: Whether to add the mirror image's embedding, which makes the result invariant to horizontal flips.
        hog: The weight of the HOG features that are appended to the learned ones. 0 appends none.
        whitened: The embedding size after a final whitening projection. 0 disables whitening.
        stage: The ResNet stage whose feature map is the output, which keeps the layout. 0 pools the last stage.
        blocks: The number of blocks to keep in each ResNet stage. 0 keeps all.
        attention: The number of transformer layers after the ResNet. With any, the encoder is a student.
        adapted: Whether a student has an adapter for sketches alone. No method trains one, but stored encoders have it.
        photo_backbone: For an encoder from `train sbir`, the network under its photo side: SigLIP as published or
            fine-tuned, which then also describes queries, or MobileNet. Empty for any other encoder.
    """

    backbone: str = "convnet"
    size: int = 48
    line_width: float = 1.1
    inner_ink: float = 1.0
    frame: int = 0
    width: int = 32
    depth: int = 1
    dimensions: int = 256
    batch_norm: bool = True
    classes: int = 0
    mirror: bool = False
    hog: float = 0.0
    whitened: int = 0
    stage: int = 0
    blocks: int = 0
    attention: int = 0
    adapted: bool = False
    photo_backbone: str = ""

    @property
    def is_student(self) -> bool:
        """Whether the network is distilled from SigLIP, and predicts descriptors in the space that photos share."""
        return self.attention > 0

    def render_sketches(self, sketches: Iterable[Sketch]) -> np.ndarray:
        """Return the network's input images for inference: uint8 [N, size, size], with ink 255 on 0."""
        images = render_batch(sketches, self.size, self.line_width)
        if self.inner_ink == 1:
            return images
        return np.stack([emphasize_outline(image, self.inner_ink) for image in images])
