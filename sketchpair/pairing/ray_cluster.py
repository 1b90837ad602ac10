"""Connects to a Ray cluster or starts a local one, and divides its CPUs and GPUs among workers."""

import math
import os
import signal
import site
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType

from ..errors import DeviceError, InvalidArgumentError, WorkerError, import_optional
from ..io.cache import get_cache_directory, get_data_directory
from ..io.storage import write_file
from ..overrides import override_attributes, override_environment

LOCAL_ADDRESS = "local"  # starts a cluster on loopback
WORKERS_PER_GPU = 4


@dataclass(frozen=True)
class WorkerAllocation:
    """The number of workers on a cluster, and the resources that each reserves."""

    worker_count: int
    cpus_per_worker: int
    gpus_per_worker: float


def check_ray_address(address: str) -> None:
    """Raise InvalidArgumentError for a Ray Client address, which Ray Data cannot use."""
    if address.startswith("ray://"):
        raise InvalidArgumentError(
            f"`ray` cannot be a ray:// address, which Ray Data does not support, got {address!r}. Pass `ray='auto'` on "
            "one of the cluster's machines, or use `ray job submit`."
        )


def allocate_workers(resources: Mapping[str, float], device: str, worker_count: int | None) -> WorkerAllocation:
    """Divide a cluster among workers.

    Args:
        resources: The result of `ray.cluster_resources()`.
        device: The workers' device: "auto", "cpu" or "cuda".
        worker_count: The number of workers, or None for `WORKERS_PER_GPU` for each GPU, or else one for each CPU.

    Returns:
        An allocation with at most one worker for each CPU.

    Raises:
        DeviceError: `device` is "cuda" and the cluster has no GPU.
    """
    cpu_count = max(1, int(resources.get("CPU", 1)))
    gpu_count = 0 if device == "cpu" else int(resources.get("GPU", 0))
    if device == "cuda" and not gpu_count:
        raise DeviceError("The Ray cluster has no GPU. Pass `device='cpu'`.")
    worker_count = min(cpu_count, worker_count or WORKERS_PER_GPU * gpu_count or cpu_count)
    if not gpu_count:
        return WorkerAllocation(worker_count, cpus_per_worker=cpu_count // worker_count, gpus_per_worker=0)
    # A GPU's workers must fit on its machine, which may have few of the cluster's CPUs.
    return WorkerAllocation(worker_count, cpus_per_worker=1, gpus_per_worker=1 / math.ceil(worker_count / gpu_count))


@contextmanager
def connect_to_ray(address: str, max_failed_blocks: int) -> Iterator[ModuleType]:
    """Connect to Ray for the duration of the block. If the caller is already connected, use that connection.

    Args:
        address: A cluster's address, "auto" or `LOCAL_ADDRESS`.
        max_failed_blocks: The number of blocks that a Ray Data execution may lose before it raises an error.

    Yields:
        The `ray` module, with `ray.data` imported and its progress output turned off.

    Raises:
        MissingDependencyError: Ray is not installed.
        WorkerError: The connection failed.
    """
    with _restore_process_state(), ExitStack() as stack:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if address == LOCAL_ADDRESS:
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on every system, this binds Ray to loopback
        ray = import_optional("ray", "ray")
        import_optional("ray.data", "ray")
        if not ray.is_initialized():
            _initialize_ray(ray, address)
            stack.callback(ray.shutdown)
        with override_attributes(
            ray.data.DataContext.get_current(),
            enable_progress_bars=False,
            print_on_execution_start=False,
            max_errored_blocks=max_failed_blocks,
        ):
            yield ray


def _initialize_ray(ray: ModuleType, address: str) -> None:
    try:
        if address == LOCAL_ADDRESS:
            with override_environment(prepare_local_home()):
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level="error")
        else:
            runtime_env = {"env_vars": _get_worker_variables()}
            ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise WorkerError(f"Could not connect to Ray at {address}: {str(error).splitlines()[0]}") from error


def _get_worker_variables() -> dict[str, str]:
    """Return the environment variables that give remote workers the driver's default gallery."""
    variables = {}
    if "SKETCHPAIR_QUICKDRAW_URL" in os.environ:
        variables["SKETCHPAIR_QUICKDRAW_URL"] = os.environ["SKETCHPAIR_QUICKDRAW_URL"]
    if data_directory := get_data_directory():
        variables["SKETCHPAIR_DATA"] = str(data_directory.resolve())
    return variables


def prepare_local_home() -> dict[str, str]:
    """Create a home directory for a local cluster, and return the environment variables that select it.

    A head node queries cloud metadata addresses, even with usage statistics off, unless ~/ray_bootstrap_config.yaml
    exists. This home has that file, and the other variables keep the real caches and packages.
    """
    from huggingface_hub.constants import HF_HOME

    cache_directory = get_cache_directory().absolute()
    home_directory = cache_directory / "ray-home"
    write_file(home_directory / "ray_bootstrap_config.yaml", "{}\n")
    return {
        "HOME": str(home_directory),
        "USERPROFILE": str(home_directory),
        "SKETCHPAIR_CACHE": str(cache_directory),
        "HF_HOME": HF_HOME,
        "PYTHONUSERBASE": site.getuserbase(),
    }


@contextmanager
def _restore_process_state() -> Iterator[None]:
    """Undo the changes that importing and starting Ray make to the environment, `sys.excepthook` and SIGTERM.

    The configuration of Ray's own loggers and its native crash handler remain, since it cannot remove them.
    """
    environment, excepthook = dict(os.environ), sys.excepthook
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        sys.excepthook = excepthook
        # Only the main thread can set a handler. None stands for one that was not installed from Python.
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
