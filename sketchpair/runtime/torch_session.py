"""Running a network in PyTorch: on CUDA, or in fp32 on a CPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from ..overrides import override_attributes
from .model_spec import ModelSpec, Network, concatenate_outputs

_gpu_lock = threading.Lock()  # one network runs at a time, since `disable_tf32` affects the whole process
_build_lock = threading.RLock()  # one network is built at a time, since torch has one default random generator


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Use full fp32 on CUDA within the block. By default, convolutions keep only 10 bits of the mantissa."""
    backends: Any = torch.backends
    with (
        override_attributes(backends.cudnn.conv, fp32_precision="ieee"),
        override_attributes(backends.cuda.matmul, fp32_precision="ieee"),
    ):
        yield


def load_torch_network(spec: ModelSpec, device: str, use_fp16: bool) -> Network:
    """Build a network's PyTorch module for inference.

    Args:
        spec: The network.
        device: "cpu" or "cuda".
        use_fp16: Whether to run under fp16 autocast.

    Returns:
        A thread-safe function.
    """
    with _build_lock, torch.random.fork_rng(devices=[]):  # layers draw initial weights before the real ones load
        module: Any = spec.build_module()
    module = module.to(device, memory_format=torch.channels_last)
    enable_fused_attention(module)
    lock = _gpu_lock if device == "cuda" else threading.Lock()
    precision_context = disable_tf32 if device == "cuda" and not use_fp16 else nullcontext

    def run_network(batch: np.ndarray) -> list[np.ndarray]:
        # CUDA selects kernels by batch size, so batches are padded to one size: a sample's result
        # must not depend on how many others are in its batch.
        chunk_size = spec.cuda_batch_size if device == "cuda" else len(batch)
        chunk_outputs = []
        with lock, precision_context(), torch.inference_mode(), torch.autocast(device, torch.float16, enabled=use_fp16):
            for chunk in torch.tensor(batch, device=device).split(chunk_size):
                padded = torch.cat([chunk, chunk.new_zeros(chunk_size - len(chunk), *chunk.shape[1:])])
                chunk_outputs.append([output[: len(chunk)].float().cpu().numpy() for output in module(padded)])
        return concatenate_outputs(chunk_outputs)

    return run_network


def enable_fused_attention(module: torch.nn.Module) -> None:
    """Switch transformers' layers to SDPA. Their exportable attention is slower, and stores every attention weight."""
    for submodule in module.modules():
        config = getattr(submodule, "config", None)
        if config is not None and hasattr(config, "_attn_implementation"):
            config._attn_implementation = "sdpa"
