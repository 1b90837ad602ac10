"""A network with one layer of each kind that the ONNX exporter treats specially. It is a `ModelSpec.module`."""

import numpy as np
import torch
from torch import nn

INPUT_SHAPE = (3, 8, 8)


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(4, 6)

    def forward(self, tokens):
        return self.fc1(tokens).relu()


class TinyNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.ReLU())
        self.mlp = FeedForward()
        self.head = nn.Linear(6, 2)

    def forward(self, images):
        tokens = self.backbone(images / 255).flatten(2).transpose(1, 2)
        return (self.head(self.mlp(tokens)).mean(1),)


def build_network():
    network, rng = TinyNetwork(), np.random.default_rng(0)
    for parameter in network.parameters():
        parameter.data = torch.tensor(rng.normal(0.1, 0.3, parameter.shape), dtype=torch.float32)
    return network


def generate_calibration_batches():
    return np.random.default_rng(1).integers(0, 256, (4, 1, *INPUT_SHAPE), np.uint8)
