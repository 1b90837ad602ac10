"""PiDiNet (Su et al., ICCV 2021) in PyTorch, with its pixel-difference kernels converted to plain ones on loading.

Increment `edges.EDGE_VERSION` if its outputs change.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

_KERNEL_TYPES = ("central", "angular", "radial", "plain")  # the layers cycle through these
_RING_INDICES = [0, 1, 2, 5, 8, 7, 6, 3]  # a flat 3 x 3 kernel's outer weights, clockwise from the top left
_NEIGHBOR_OFFSETS = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
_STAGE_COUNT = 4
# Each block's stage and position, counted from 1 as in the checkpoint. The first stage has 3 blocks, and the others 4.
_BLOCK_NUMBERS = [(stage, block) for stage in (1, 2, 3, 4) for block in range(1, 4 if stage == 1 else 5)]


class PiDiNet(nn.Module):
    """The edge detector.

    Args:
        state_dict: The tensors of a published checkpoint. Their shapes determine every layer's width.
    """

    def __init__(self, state_dict: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.std = nn.Buffer(255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        stages = [nn.Sequential() for _ in range(_STAGE_COUNT)]
        stages[0].append(_load_convolution(state_dict, "init_block", _KERNEL_TYPES[0]))
        for layer_index, (stage, block) in enumerate(_BLOCK_NUMBERS, 1):
            kernel_type = _KERNEL_TYPES[layer_index % len(_KERNEL_TYPES)]
            downsamples = stage > 1 and block == 1
            stages[stage - 1].append(_ResidualBlock(state_dict, f"block{stage}_{block}", kernel_type, downsamples))
        self.stages = nn.ModuleList(stages)
        self.side_outputs = nn.ModuleList(_SideOutput(state_dict, index) for index in range(_STAGE_COUNT))
        self.classifier = _load_convolution(state_dict, "classifier")

    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Map uint8 RGB images [B, H, W, 3] to edge probabilities [B, H, W]."""
        x = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        logit_maps = []
        for stage, side_output in zip(self.stages, self.side_outputs):
            x = stage(x)
            logit_maps.append(interpolate(side_output(x), images.shape[1:3], mode="bilinear", align_corners=False))
        return (self.classifier(torch.cat(logit_maps, 1)).sigmoid()[:, 0],)


class _ResidualBlock(nn.Module):
    """A depthwise-separable residual block, which first halves the resolution if it `downsamples`."""

    def __init__(self, state_dict: Mapping[str, Tensor], name: str, kernel_type: str, downsamples: bool) -> None:
        super().__init__()
        self.downsamples = downsamples
        self.depthwise = _load_convolution(state_dict, f"{name}.conv1", kernel_type, is_depthwise=True)
        self.pointwise = _load_convolution(state_dict, f"{name}.conv2")
        self.shortcut = _load_convolution(state_dict, f"{name}.shortcut") if downsamples else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(x, 2) if self.downsamples else x
        return self.pointwise(self.depthwise(x).relu()) + self.shortcut(x)


class _SideOutput(nn.Module):
    """One stage's edge logits: dilated convolutions, spatial attention, and a reduction to one channel."""

    def __init__(self, state_dict: Mapping[str, Tensor], stage_index: int) -> None:
        super().__init__()
        self.projection = _load_convolution(state_dict, f"dilations.{stage_index}.conv1")
        self.dilated = nn.ModuleList(
            _load_convolution(state_dict, f"dilations.{stage_index}.conv2_{number}", dilation=3 + 2 * number)
            for number in (1, 2, 3, 4)
        )
        self.attention = nn.Sequential(
            nn.ReLU(),
            _load_convolution(state_dict, f"attentions.{stage_index}.conv1"),
            _load_convolution(state_dict, f"attentions.{stage_index}.conv2"),
            nn.Sigmoid(),
        )
        self.reduction = _load_convolution(state_dict, f"conv_reduces.{stage_index}.conv")
        # Attention is one value per pixel, so it can scale the one channel after the reduction instead of every
        # channel before it. The bias must then be added last.
        self.bias, self.reduction.bias = self.reduction.bias, None

    def forward(self, x: Tensor) -> Tensor:
        x = self.projection(x.relu())
        first_branch, *other_branches = (layer(x) for layer in self.dilated)
        x = sum(other_branches, first_branch)
        return self.reduction(x) * self.attention(x) + self.bias


def build_network(checkpoint_path: str) -> PiDiNet:
    """Return the network of a published checkpoint. `ModelSpec` calls this."""
    return PiDiNet(torch.load(checkpoint_path, map_location="cpu", weights_only=True)["state_dict"])


def _load_convolution(
    state_dict: Mapping[str, Tensor],
    name: str,
    kernel_type: str = "plain",
    dilation: int = 1,
    is_depthwise: bool = False,
) -> nn.Conv2d:
    """Return the checkpoint's layer `name` as a plain convolution that keeps the resolution."""
    weight = _convert_to_plain_kernel(state_dict[f"module.{name}.weight"], kernel_type)
    bias = state_dict.get(f"module.{name}.bias")
    output_channels, channels_per_group, kernel_size, _ = weight.shape
    group_count = output_channels if is_depthwise else 1
    layer = nn.Conv2d(
        channels_per_group * group_count,
        output_channels,
        kernel_size,
        padding=dilation * (kernel_size // 2),
        dilation=dilation,
        groups=group_count,
        bias=bias is not None,
    )
    layer.load_state_dict({"weight": weight} if bias is None else {"weight": weight, "bias": bias})
    return layer


def _convert_to_plain_kernel(weight: Tensor, kernel_type: str) -> Tensor:
    """Return the plain kernel that is equivalent to a pixel-difference kernel of `kernel_type`."""
    flat_weight = weight.flatten(2)
    if kernel_type == "radial":
        kernel = weight.new_zeros(*weight.shape[:2], 5, 5)
        for index, (dy, dx) in enumerate(_NEIGHBOR_OFFSETS, 1):
            kernel[..., 2 + 2 * dy, 2 + 2 * dx] = flat_weight[..., index]
            kernel[..., 2 + dy, 2 + dx] = -flat_weight[..., index]
        return kernel
    kernel = flat_weight.clone()
    if kernel_type == "central":
        kernel[..., 4] -= flat_weight.sum(2)
    elif kernel_type == "angular":
        kernel[..., _RING_INDICES] -= flat_weight[..., _RING_INDICES[-1:] + _RING_INDICES[:-1]]
        kernel[..., 4] = 0
    return kernel.view_as(weight)
