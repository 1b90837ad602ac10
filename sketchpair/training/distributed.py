"""The device and precision of this training process, and its communication with the others that torchrun started."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..overrides import override_attributes
from ..runtime.cpu import get_cpu_count

SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_MAX_SHARED_MEMORY_FRACTION = 0.5  # of the free space, for all processes of a machine
_BATCHES_PER_WORKER = 3  # two prefetched, and one in progress
_MAX_CORES_PER_PROCESS = 16  # for the training loop and its loader workers


def has_cpu_bf16() -> bool:
    """Return whether the CPU has bfloat16 instructions."""
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


class DistributedContext:
    """This process's part in a training run. Without torchrun, it is rank 0 of one process.

    Under torchrun it initializes torch's default process group. That is left initialized, for later calls to reuse.

    Args:
        uses_cuda: Whether to train on the GPU with the index LOCAL_RANK.

    Attributes:
        device: The device that this process trains on.
        rank: This process's index.
        process_count: The number of processes on all machines.
        gradient_scaler: Enabled only for fp16, on a GPU without bf16.
    """

    def __init__(self, uses_cuda: bool) -> None:
        self.uses_cuda = uses_cuda
        self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if uses_cuda else torch.device("cpu")
        with self._select_device():
            if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
                distributed.init_process_group("nccl" if uses_cuda else "gloo")
            needs_fp16 = uses_cuda and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.process_count = distributed.get_world_size() if distributed.is_initialized() else 1
        self.gradient_scaler = torch.amp.GradScaler(self.device.type, enabled=needs_fp16)
        self._autocast_dtype = torch.float16 if needs_fp16 else torch.bfloat16

    @property
    def is_main_process(self) -> bool:
        """Whether this is the one process that writes files and logs."""
        return self.rank == 0

    @contextmanager
    def isolate_global_state(self) -> Iterator[None]:
        """Make `device` current. Afterwards, restore the previous device and the generators that `set_seed` seeds."""
        cuda_devices = [self.device] if self.uses_cuda else []
        with self._select_device(), torch.random.fork_rng(cuda_devices, device_type="cuda"):
            yield

    def set_seed(self, seed: int) -> None:
        """Seed the CPU's generator and the current GPU's. `torch.manual_seed` would seed every other device too."""
        torch.default_generator.manual_seed(seed)
        if self.uses_cuda:
            torch.cuda.manual_seed(seed)

    def enable_cudnn_benchmark(self) -> AbstractContextManager[object]:
        """Return a context in which cuDNN selects kernels by timing them, which pays since shapes are constant."""
        return override_attributes(torch.backends.cudnn, benchmark=True) if self.uses_cuda else nullcontext()

    def enable_autocast(self) -> AbstractContextManager[object]:
        """Return a context with mixed precision, if the device supports it."""
        if self.uses_cuda or has_cpu_bf16():
            return torch.autocast(self.device.type, self._autocast_dtype)
        return nullcontext()

    def wrap_model(self, model: nn.Module) -> nn.Module:
        """Return `model` with its gradients averaged over the processes.

        On CUDA its batch norm layers are also replaced, in place, by ones that share their statistics between the
        processes. torch has no such layer for CPUs.
        """
        if self.process_count == 1:
            return model
        if self.uses_cuda:
            nn.SyncBatchNorm.convert_sync_batchnorm(model)
        return DistributedDataParallel(model, broadcast_buffers=False)

    def get_loader_worker_count(self, batch_bytes: int) -> int:
        """Return how many loader workers fit the cores and the shared memory, which may be 64 MB in a container.

        Training on a CPU gets none, since it has no idle core.
        """
        if not self.uses_cuda:
            return 0
        local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        core_limit = min(_MAX_CORES_PER_PROCESS, get_cpu_count() // local_process_count) - 1
        free_bytes = shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free if SHARED_MEMORY_DIRECTORY.is_dir() else math.inf
        available_bytes = free_bytes * _MAX_SHARED_MEMORY_FRACTION / local_process_count
        memory_limit = available_bytes / (_BATCHES_PER_WORKER * max(batch_bytes, 1))
        return int(max(min(core_limit, memory_limit), 0))

    def reduce_mean(self, value: Tensor | float) -> float:
        """Return the mean of a scalar over the processes, each of which must call this."""
        total = torch.as_tensor(value, dtype=torch.float32).detach().clone()
        if self.process_count > 1:  # in a single process, a value from the host need not wait for the GPU
            total = total.to(self.device)
            distributed.all_reduce(total)
        return total.item() / self.process_count

    def wait_at_barrier(self) -> None:
        """Block until every process has called this."""
        if self.process_count > 1:
            distributed.barrier()

    def describe_hardware(self) -> str:
        """Return the number and kind of processors that all processes use, such as `2 x CPU core`."""
        if self.uses_cuda:
            return f"{self.process_count} x {torch.cuda.get_device_name(self.device)}"
        return f"{self.process_count * torch.get_num_threads()} x CPU core"

    def _select_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.device) if self.uses_cuda else nullcontext()
