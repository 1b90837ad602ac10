"""The backbones of sketch encoders. Images are float [B, 1, S, S], with ink 1 on a background of 0.

The names of submodules and parameters are keys of saved weights. Increment `encoder.ENCODER_VERSION` if an output
changes.
"""

import math
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import conv2d, interpolate, normalize

from ...errors import InvalidArgumentError
from ...io import hub
from ..descriptors import GLOBAL_DIM, GRID_CHANNELS, GRID_SIZE
from .architecture import Architecture

_RESNET_STAGE_COUNT = 4


class MomentFrame(nn.Module):
    """Resamples an image around its ink's centroid and standard deviation, as handwriting recognizers do.

    This removes most of the difference between a squat and a tall sketch of one object. A stray stroke hardly affects
    it, whereas that can halve a sketch that is fitted by its bounding box.

    Args:
        size: The side of the output, in pixels.
    """

    RADIUS_IN_STDS = 2.15  # from the centroid to the output's edge
    ASPECT_NORMALIZATION = 0.7  # 0 keeps the aspect ratio, and 1 makes every sketch square

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        """Map images [B, 1, S, S] to [B, 1, size, size]."""
        with torch.autocast(images.device.type, enabled=False):
            input_size = int(images.shape[-1])
            positions = torch.arange(input_size, device=images.device) + 0.5
            # [B, 2, S]: the distribution of ink over the rows, and over the columns.
            marginals = torch.cat([images.sum(3), images.sum(2)], 1) + 1e-6
            marginals = marginals / marginals.sum(2, keepdim=True)
            centroid = (marginals * positions).sum(2, keepdim=True)
            # The added 1% of the side keeps the window's extent positive for a dot or a straight line.
            std = (marginals * (positions - centroid) ** 2).sum(2, keepdim=True).sqrt() + input_size / 100
            std = std**self.ASPECT_NORMALIZATION * std.amax(1, keepdim=True) ** (1 - self.ASPECT_NORMALIZATION)
            offsets = torch.linspace(-self.RADIUS_IN_STDS, self.RADIUS_IN_STDS, self.size, device=images.device)
            bilinear_weights = (1 - ((centroid + std * offsets)[..., None] - positions).abs()).relu()
            return bilinear_weights[:, :1] @ images @ bilinear_weights[:, 1:].transpose(2, 3)


class Backbone(nn.Module):
    """A feature extractor.

    Attributes:
        feature_dim: The number of features per image.
    """

    feature_dim: int

    def forward(self, images: Tensor) -> Tensor:
        """Map images [B, 1, S, S] to features [B, feature_dim]."""
        raise NotImplementedError


class Hog(Backbone):
    """Histograms of oriented gradients on a grid of overlapping cells. It has no trainable parameters.

    Args:
        size: The side of the input, in pixels.
        grid_size: The number of cells along each side.
        orientation_count: The number of bins of each histogram.
        pooling_sigma: The standard deviation of a cell's Gaussian window, in cells.
    """

    def __init__(self, size: int, grid_size: int = 8, orientation_count: int = 6, pooling_sigma: float = 0.5) -> None:
        super().__init__()
        self.feature_dim = orientation_count * grid_size * grid_size
        sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 8
        angles = (torch.arange(orientation_count) * math.pi / orientation_count)[:, None, None, None]
        offsets = (torch.arange(size) + 0.5) * grid_size / size - (torch.arange(grid_size)[:, None] + 0.5)
        self.gradient_kernels = nn.Buffer(angles.cos() * sobel + angles.sin() * sobel.T, persistent=False)
        self.pooling_weights = nn.Buffer(torch.exp(-0.5 * (offsets / pooling_sigma) ** 2), persistent=False)

    @override
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            gradients = conv2d(images.float(), self.gradient_kernels, padding=1)
            energies = gradients * gradients
            squared_magnitude = 2 * energies.mean(1, keepdim=True) + 1e-6
            squared_cosines = energies / squared_magnitude  # between the gradient and each orientation
            votes = squared_cosines * squared_cosines * squared_cosines * squared_magnitude.sqrt()
            return (self.pooling_weights @ votes @ self.pooling_weights.T).sqrt().flatten(1)


class ConvNet(Backbone):
    """A plain convolutional network of stride 16. Its last feature map is flattened, which keeps the layout.

    Args:
        size: The side of the input, in pixels.
        width: The base number of channels.
        depth: The number of stride-1 convolutions after each downsampling. The last stage has one fewer.
    """

    def __init__(self, size: int, width: int = 32, depth: int = 1) -> None:
        super().__init__()
        channels = width // 2
        layers = _create_conv_block(1, channels, stride=2, kernel_size=5)
        for stage_channels, stage_depth in ((width * 3 // 2, depth), (width * 3, depth), (width * 6, depth - 1)):
            layers += _create_conv_block(channels, stage_channels, stride=2)
            for _ in range(stage_depth):
                layers += _create_conv_block(stage_channels, stage_channels, stride=1)
            channels = stage_channels
        self.layers = nn.Sequential(*layers, nn.Flatten())
        self.feature_dim = channels * math.ceil(size / 16) ** 2

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class ResNet(Backbone):
    """A timm ResNet that sees black ink on white, as in the paper.

    Args:
        name: The timm model's name.
        pretrained: Whether to load its ImageNet weights.
        size: The side of the input, in pixels.
        stage: The stage, from 1 to 4, whose flattened feature map is the output. 0 pools the last stage.
        blocks: The number of blocks to keep in each stage. 0 keeps all.

    Attributes:
        feature_map_shape: The channels, height and width of the output before flattening. It is set only with `stage`.
    """

    def __init__(self, name: str, pretrained: bool, size: int, stage: int = 0, blocks: int = 0) -> None:
        super().__init__()
        self.model = create_timm_model(name, pretrained, num_classes=0)
        self.feature_dim = self.model.num_features
        config = self.model.pretrained_cfg
        mean, std = torch.tensor(config["mean"]), torch.tensor(config["std"])
        # [2, 3]: each normalized RGB channel is `slope * ink + intercept`.
        self.ink_to_rgb = nn.Buffer(torch.stack([-1 / std, (1 - mean) / std]), persistent=False)
        self.stem_weight_name = f"{config['first_conv']}.weight"
        if blocks:
            for stage_number in range(1, _RESNET_STAGE_COUNT + 1):
                del getattr(self.model, f"layer{stage_number}")[blocks:]
        if stage:
            stage_info = self.model.feature_info[stage]
            map_size = math.ceil(size / stage_info["reduction"])
            self.feature_map_shape = (stage_info["num_chs"], map_size, map_size)
            self.feature_dim = math.prod(self.feature_map_shape)
            self.model.global_pool = nn.Flatten()
            for stage_number in range(stage + 1, _RESNET_STAGE_COUNT + 1):
                setattr(self.model, f"layer{stage_number}", nn.Identity())

    @override
    def forward(self, images: Tensor) -> Tensor:
        # With `ink_to_rgb` folded into it, the costly stem needs two input channels, ink and a constant, not three.
        stem_weight = self.model.get_parameter(self.stem_weight_name)
        folded_weight = (stem_weight[:, None] * self.ink_to_rgb[..., None, None]).sum(2)
        inputs = torch.cat([images, torch.ones_like(images)], 1)
        return functional_call(self.model, {self.stem_weight_name: folded_weight}, inputs)


class ResNetTop(nn.Module):
    """The later stages and the pooling that a `ResNet` with `stage` omits.

    Args:
        name: The timm model's name.
        pretrained: Whether to load its ImageNet weights.
        feature_map_shape: That of the truncated `ResNet`.
        stage: The last stage of the truncated `ResNet`.
        blocks: The number of blocks to keep in each stage. 0 keeps all.
    """

    def __init__(
        self, name: str, pretrained: bool, feature_map_shape: tuple[int, ...], stage: int, blocks: int
    ) -> None:
        super().__init__()
        model = create_timm_model(name, pretrained, num_classes=0)
        later_stages = [
            getattr(model, f"layer{stage_number}")[: blocks or None]
            for stage_number in range(stage + 1, _RESNET_STAGE_COUNT + 1)
        ]
        self.layers = nn.Sequential(nn.Unflatten(1, feature_map_shape), *later_stages, model.global_pool)
        self.feature_dim: int = model.num_features

    def forward(self, flat_feature_maps: Tensor) -> Tensor:
        """Map the truncated ResNet's output to pooled features [B, feature_dim]."""
        return self.layers(flat_feature_maps)


class AlexNet(Backbone):
    """AlexNet's convolutions, with one input channel."""

    feature_dim = 256 * 6 * 6

    def __init__(self) -> None:
        super().__init__()
        from torchvision.models import alexnet

        self.layers = alexnet().features
        self.layers[0] = nn.Conv2d(1, 64, 11, stride=4, padding=2)

    @override
    def forward(self, images: Tensor) -> Tensor:
        return interpolate(self.layers(images), (6, 6), mode="bilinear").flatten(1)


class Student(Backbone):
    """A small network that predicts SigLIP's grid descriptor of a sketch. Its features are the global embedding.

    It is the first block of each of a ResNet's first three stages, followed by self-attention among the 7 x 7 cells.

    Args:
        architecture: Names the ResNet, and the number of transformer layers in `attention`.
        pretrained: Whether the ResNet starts from its ImageNet weights.

    Raises:
        InvalidArgumentError: `architecture` has a setting that a student does not support.
    """

    feature_dim = GLOBAL_DIM
    INPUT_SIZE = 16 * GRID_SIZE  # three stages have a stride of 16
    HIDDEN_DIM = 256
    INPUT_SCALE = -4.4  # gives dark ink at the contrast of normalized ImageNet images

    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        if architecture.size != self.INPUT_SIZE:
            raise InvalidArgumentError(
                f"An encoder with attention must have size={self.INPUT_SIZE}, got size={architecture.size}."
            )
        for name in ("frame", "stage", "dimensions", "mirror", "whitened"):
            if value := getattr(architecture, name):
                raise InvalidArgumentError(f"An encoder with attention must have no {name}, got {name}={value}.")
        resnet = create_timm_model(architecture.backbone, pretrained, in_chans=1)
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool
        self.convolutions = nn.Sequential(*stem, resnet.layer1[0], resnet.layer2[0], resnet.layer3[0])
        channels, hidden_dim = resnet.feature_info[3]["num_chs"], self.HIDDEN_DIM
        self.narrow = nn.Identity() if channels == hidden_dim else nn.Linear(channels, hidden_dim)  # input projection
        self.places = nn.Parameter(0.1 * torch.randn(1, GRID_SIZE**2, hidden_dim))  # position embedding
        self.attention = create_transformer(hidden_dim, architecture.attention)
        self.grid = nn.Linear(hidden_dim, GRID_CHANNELS)
        self.meaning = nn.Linear(hidden_dim, GLOBAL_DIM)  # the head of the global embedding

    def compute_descriptors(self, images: Tensor) -> Tensor:
        """Return descriptors [B, GRID_DIM + GLOBAL_DIM], laid out as `GridDescriptor.flat_vector`."""
        cells = self.convolutions(images * self.INPUT_SCALE).flatten(2).transpose(1, 2)
        tokens = self.attention(self.narrow(cells) + self.places)
        flat_grids, global_embeddings = self.grid(tokens).flatten(1), self.meaning(tokens.mean(1))
        return torch.cat([normalize(flat_grids.float()), normalize(global_embeddings.float())], 1)

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.compute_descriptors(images)[:, -GLOBAL_DIM:]


def create_transformer(hidden_dim: int, layer_count: int) -> nn.Sequential:
    """Return pre-norm transformer layers over tokens [B, N, hidden_dim], with a final normalization."""
    layers = [
        nn.TransformerEncoderLayer(
            hidden_dim,
            nhead=4,
            dim_feedforward=2 * hidden_dim,
            dropout=0.0,
            activation="gelu",
            batch_first=True,
            norm_first=True,
        )
        for _ in range(layer_count)
    ]
    return nn.Sequential(*layers, nn.LayerNorm(hidden_dim))


def create_timm_model(name: str, pretrained: bool, **options: int) -> Any:
    """Return the timm model `name`, with its ImageNet weights if `pretrained`."""
    with hub.configure_client():
        from timm import create_model

        return create_model(name, pretrained=pretrained, **options)


def _create_conv_block(input_channels: int, output_channels: int, stride: int, kernel_size: int = 3) -> list[nn.Module]:
    return [
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    ]
