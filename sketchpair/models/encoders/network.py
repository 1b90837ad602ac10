"""The network of every sketch encoder. Increment `encoder.ENCODER_VERSION` if its outputs change."""

from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...errors import CorruptDataError, InvalidArgumentError
from ..pretrained import is_timm_resnet
from .architecture import Architecture
from .backbones import AlexNet, Backbone, ConvNet, Hog, MomentFrame, ResNet, Student
from .retrieval_head import HEAD_PREFIX, PHOTO_NETWORK_PREFIX, SKETCH_ADAPTER_PREFIX


class SketchNet(nn.Module):
    """A backbone and a head, with the optional parts that `Architecture` describes.

    Its methods take float images [B, 1, size, size] with ink 1 on a background of 0: see `to_network_input`. The names
    of submodules and buffers are keys of saved weights.

    Args:
        architecture: The network's configuration.
        pretrained: Whether a ResNet backbone starts from its ImageNet weights.

    Attributes:
        feature_dim: The size of the output of `forward`.
        centre: The mean that whitening subtracts, if `architecture.whitened`.
        projection: The whitening matrix, if `architecture.whitened`.

    Raises:
        InvalidArgumentError: The backbone is unknown, or does not support another setting.
    """

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.frame = MomentFrame(architecture.frame) if architecture.frame else nn.Identity()
        self.backbone = _create_backbone(architecture, pretrained)
        self.feature_dim = architecture.dimensions or self.backbone.feature_dim
        self.head = nn.Sequential()
        if architecture.dimensions:
            self.head.append(nn.Linear(self.backbone.feature_dim, self.feature_dim, bias=not architecture.batch_norm))
            if architecture.batch_norm:
                self.head.append(nn.BatchNorm1d(self.feature_dim))
        if architecture.classes:
            self.classifier = nn.Sequential(
                _create_backbone(architecture, pretrained), nn.Linear(self.backbone.feature_dim, architecture.classes)
            )
        self.hog = Hog(architecture.frame or architecture.size)
        if architecture.whitened:
            joint_dim = self.feature_dim + architecture.classes + (self.hog.feature_dim if architecture.hog else 0)
            self.centre: Tensor = nn.Buffer(torch.zeros(joint_dim))
            self.projection: Tensor = nn.Buffer(torch.eye(joint_dim, architecture.whitened))

    @property
    def device(self) -> torch.device:
        """The device that the network is on. It is read from a buffer, because a network may have no parameters."""
        return self.hog.gradient_kernels.device

    def forward(self, images: Tensor) -> Tensor:
        """Return the learned features [B, feature_dim], to which training losses apply."""
        return self.head(self.backbone(self.frame(images)))

    def compute_descriptors(self, images: Tensor) -> Tensor:
        """Return a student's descriptors, laid out as `GridDescriptor.flat_vector`, before any adapter."""
        assert isinstance(self.backbone, Student)
        return self.backbone.compute_descriptors(images)

    def compute_joint_features(self, images: Tensor) -> Tensor:
        """Return the input of whitening: the learned features, joined with any class probabilities and HOG features."""
        features = self(images)
        if self.architecture.classes:
            features = torch.cat([features, self.classifier(self.frame(images)).softmax(1)], 1)
        if self.architecture.mirror:
            features = normalize(features) + normalize(self(images.flip(3)))
        features = normalize(features)
        if self.architecture.hog:
            hog_features = normalize(self.hog(self.frame(images)))
            features = torch.cat([features, self.architecture.hog * hog_features], 1)
        return features

    def embed_images(self, images: Tensor) -> Tensor:
        """Return the final embeddings [B, D], L2-normalized."""
        features = self.compute_joint_features(images)
        if self.architecture.whitened:
            features = (features - self.centre) @ self.projection
        return normalize(features)


class _InferenceNetwork(nn.Module):
    """A `SketchNet` with the uint8 input and the tuple of outputs that `runtime` expects."""

    def __init__(self, network: SketchNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map uint8 images [B, S, S] to embeddings and, for a student, also to flat descriptors."""
        if self.network.architecture.is_student:
            descriptors = self.network.compute_descriptors(to_network_input(images))
            return descriptors[:, -self.network.feature_dim :], descriptors
        return (self.network.embed_images(to_network_input(images)),)


def to_network_input(images: Tensor) -> Tensor:
    """Convert rendered sketches, uint8 [B, S, S] with ink 255, to float [B, 1, S, S] with ink 1."""
    return images[:, None].float() / 255


def build_network(architecture: dict[str, Any], weights_path: str | None) -> nn.Module:
    """Return an encoder's network for inference. `ModelSpec` calls this.

    Args:
        architecture: The fields of an `Architecture`.
        weights_path: The safetensors file. If None, a ResNet gets its ImageNet weights.
    """
    network = SketchNet(Architecture(**architecture), pretrained=weights_path is None)
    if weights_path:
        load_weights(network, weights_path)
    return _InferenceNetwork(network)


def load_weights(network: nn.Module, weights_path: str, prefix: str = "") -> None:
    """Load one part of an encoder's safetensors file into `network`.

    Args:
        network: The module to load into.
        weights_path: The file.
        prefix: That of the part's keys. The default selects the `SketchNet`, whose keys have none.

    Raises:
        CorruptDataError: The file is unreadable, or its tensors do not match the architecture.
    """
    other_prefixes = tuple({HEAD_PREFIX, PHOTO_NETWORK_PREFIX, SKETCH_ADAPTER_PREFIX} - {prefix})
    try:
        with safe_open(weights_path, "torch") as file:
            keys = [key for key in file.offset_keys() if key.startswith(prefix) and not key.startswith(other_prefixes)]
            network.load_state_dict({key.removeprefix(prefix): file.get_tensor(key) for key in keys})
    except (OSError, RuntimeError, SafetensorError) as error:
        raise CorruptDataError(f"{weights_path} is damaged, or does not match its config.json.") from error


def _create_backbone(architecture: Architecture, pretrained: bool) -> Backbone:
    name, size = architecture.backbone, architecture.frame or architecture.size
    if name == "convnet":
        return ConvNet(size, architecture.width, architecture.depth)
    if name == "hog":
        return Hog(size)
    if name == "alexnet":
        return AlexNet()
    if not is_timm_resnet(name):
        raise InvalidArgumentError(f"The backbone must be convnet, alexnet, hog or a timm ResNet, got {name!r}.")
    if architecture.is_student:
        return Student(architecture, pretrained)
    return ResNet(name, pretrained, size, architecture.stage, architecture.blocks)
