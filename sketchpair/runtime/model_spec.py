"""The description of a network from which either back end can load it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ..io.storage import compute_digest

if TYPE_CHECKING:
    from torch import nn

# Increment this when a change to `onnx_export` changes the exported files, so that cached ones are exported again.
# It is defined here because importing that module imports torch.
EXPORTER_VERSION = 1

# Maps a uint8 batch [N, *input_shape] to the network's float32 outputs, each [N, ...].
type Network = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """How to build a network, what it takes, and how to quantize it. All fields can be serialized as JSON.

    Attributes:
        module: The absolute name of a Python module that defines `build_network(**arguments)`. That function returns
            a PyTorch module, which takes a uint8 batch and returns a tuple of tensors.
        arguments: The keyword arguments of `build_network`. They are not part of `cache_key`, since they may be paths.
        weights_id: Identifies the weights, and any other data that affects the network, such as calibration inputs.
        version: The version of the code that defines the network.
        input_shape: The shape of one sample.
        dynamic_axes: The axes of `input_shape` whose size may vary.
        int8: Whether matrix products are dynamically quantized on a CPU.
        fp32_modules: Names or glob patterns of the submodules that `int8` leaves in fp32.
        calibrated_module: The name of a ResNet submodule whose convolutions are statically quantized on a CPU, with
            ranges from the batches of `generate_calibration_batches()` in `module`. The feed-forward layers of such
            a network are dynamically quantized.
        cuda_batch_size: The size to which every batch is split or padded on CUDA.
    """

    module: str
    arguments: dict[str, Any]
    weights_id: str
    version: int
    input_shape: tuple[int, ...]
    dynamic_axes: tuple[int, ...] = ()
    int8: bool = False
    fp32_modules: tuple[str, ...] = ()
    calibrated_module: str = ""
    cuda_batch_size: int = 32

    @property
    def is_quantized(self) -> bool:
        """Whether the ONNX network has int8 layers.

        Dynamic quantization takes its scale from the whole batch, so such a network runs one sample at a time.
        """
        return self.int8 or bool(self.calibrated_module)

    @property
    def cache_key(self) -> str:
        """A digest of everything that determines the ONNX file."""
        return compute_digest(
            self.module,
            self.version,
            EXPORTER_VERSION,
            self.weights_id,
            self.input_shape,
            self.dynamic_axes,
            self.int8,
            self.fp32_modules,
            self.calibrated_module,
        )

    def build_module(self) -> nn.Module:
        """Return the PyTorch module in evaluation mode. This imports torch."""
        return import_module(self.module).build_network(**self.arguments).eval()


def concatenate_outputs(chunk_outputs: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Join a network's outputs for consecutive chunks of a batch into its outputs for the whole batch."""
    if len(chunk_outputs) == 1:
        return chunk_outputs[0]
    return [np.concatenate(chunks) for chunks in zip(*chunk_outputs)]
