"""Selecting the device and the precision on which networks run, and checking that torch supports the GPU."""

import ctypes
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from ..errors import DeviceError, InputWarning, InvalidArgumentError
from .model_spec import ModelSpec, Network

_ARCHITECTURE_PATTERN = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


@dataclass(frozen=True)
class Backend:
    """A device and a precision.

    Attributes:
        device: "cpu", "cuda", or "auto" for CUDA if it is usable.
        precision: "fast" for ONNX Runtime on a CPU and fp16 on CUDA, or "fp32" for PyTorch in fp32 on either.

    Raises:
        InvalidArgumentError: `device` or `precision` has another value.
        DeviceError: `device` is "cuda", and torch cannot use a GPU.
    """

    device: str = "auto"
    precision: str = "fast"

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise InvalidArgumentError(f"`device` must be 'auto', 'cpu' or 'cuda', got {self.device!r}")
        if self.precision not in ("fast", "fp32"):
            raise InvalidArgumentError(f"`precision` must be 'fast' or 'fp32', got {self.precision!r}")
        if self.device == "cuda":
            if not has_cuda():
                raise DeviceError("No CUDA device is available. Use `device='cpu'`.")
            if incompatibility := describe_incompatibility():
                raise DeviceError(f"{incompatibility} Otherwise, use `device='cpu'`.")

    @property
    def uses_cuda(self) -> bool:
        """Whether networks run on the GPU."""
        return self.device != "cpu" and _is_cuda_usable()

    def load_network(
        self, spec: ModelSpec, thread_count: int = 1, fetch_weights: Callable[[], object] = lambda: None
    ) -> Network:
        """Load a network for inference.

        Args:
            spec: The network.
            thread_count: The number of threads that each call uses in ONNX Runtime.
            fetch_weights: Downloads the weights before the PyTorch module is built. It runs in this process, where
                its progress is visible, and not at all if the ONNX file is cached.

        Returns:
            A function that several threads may call at once.
        """
        if self.uses_cuda or self.precision == "fp32":
            from .torch_session import load_torch_network

            fetch_weights()
            return load_torch_network(spec, "cuda" if self.uses_cuda else "cpu", use_fp16=self.precision == "fast")
        from .onnx_session import load_onnx_network

        return load_onnx_network(spec, thread_count, fetch_weights)


@cache
def _is_cuda_usable() -> bool:
    """Return whether torch has kernels for a GPU. If there is a GPU and it has none, warn once."""
    if not has_cuda():
        return False
    if incompatibility := describe_incompatibility():
        warnings.warn(f"Using the CPU. {incompatibility}", InputWarning, stacklevel=2)
    return not incompatibility


@cache
def has_cuda() -> bool:
    """Return whether torch sees a CUDA device, whether or not it has kernels for it."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False  # known without the cost of importing torch
    import torch

    return torch.cuda.is_available()


@cache
def describe_incompatibility() -> str | None:
    """Return why torch cannot run on the current CUDA device, or None if it can. Requires `has_cuda()`."""
    import torch

    capability, architectures = torch.cuda.get_device_capability(), torch.cuda.get_arch_list()
    if has_kernels(capability, architectures):
        return None
    return (
        f"The GPU has compute capability {capability[0]}.{capability[1]}, and torch {torch.__version__} has kernels "
        f"only for {', '.join(architectures)}. To use this GPU, install a build of torch that supports it."
    )


def has_kernels(capability: tuple[int, int], architectures: Iterable[str]) -> bool:
    """Return whether code built for `architectures`, such as sm_80 or compute_90, runs at `capability` (major, minor).

    A binary (sm) runs on the same major version, at the same or a later minor one. PTX (compute) runs on any later
    version. The suffix `a` restricts either to the exact version, and `f` to the same major version.
    """
    targets = [match.groups() for name in architectures if (match := _ARCHITECTURE_PATTERN.fullmatch(name))]
    for kind, major, minor, suffix in targets:
        version = int(major), int(minor)
        is_forward_compatible = suffix != "a" and (version[0] == capability[0] or (kind == "compute" and not suffix))
        if version == capability or (version < capability and is_forward_compatible):
            return True
    return not targets  # a build that lists no CUDA target cannot be checked
