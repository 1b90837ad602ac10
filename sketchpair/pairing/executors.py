"""Runs pairing jobs in this process, on worker processes or on Ray, behind one `Executor` interface.

The calling process is the driver, and it alone writes the run. It sends each worker one block of jobs at a time, so
a crash loses one block. Those jobs are retried one by one, which isolates a photo that crashes its worker.
"""

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from typing import Any, Protocol, override

import cloudpickle
import loky
import psutil
from streamable import stream

from ..errors import InputWarning, InvalidArgumentError, SketchpairError, WorkerError, import_optional
from ..overrides import override_attributes
from ..runs.jobs import PairingJob, PhotoResult, ResultBatch
from ..runtime.backend import Backend
from ..runtime.cpu import CPU_COUNT_VARIABLE, get_cpu_count, limit_blas_threads
from .components import PipelineComponents
from .ray_cluster import allocate_workers, check_ray_address, connect_to_ray

CPU_BATCH_SIZE = 1  # a CPU gains nothing from batches, and a killed process loses less without them
CUDA_BATCH_SIZE = 64
MAX_CUDA_THREADS = 3  # on CUDA a thread mostly holds the GIL, so more would only cost memory
MIN_BLOCK_JOBS_PER_THREAD = 16
MAX_RAY_PARTITIONS = 20_000

# These set the default number of worker processes.
MIN_JOBS_PER_WORKER = 1000  # fewer would not repay its start-up
CPUS_PER_WORKER = 8  # without CUDA, where the networks release the GIL most of the time
MEMORY_BYTES_PER_WORKER = 4 * 2**30  # on the host, and on the GPU

MAX_WORKER_CRASHES = 12
WORKER_CRASH_REASON = "it killed the process that was pairing it"

type Block = Sequence[PairingJob]


class WorkerCrashLimitError(WorkerError):
    """Workers crashed more than `MAX_WORKER_CRASHES` times."""

    def __init__(self) -> None:
        super().__init__(
            f"Workers crashed more than {MAX_WORKER_CRASHES} times, perhaps for lack of memory. "
            "Finished photos are saved: pair again with fewer `workers`."
        )


class Executor(Protocol):
    """Runs the pipeline on jobs."""

    def run_jobs(self, components: PipelineComponents, jobs: Sequence[PairingJob]) -> Generator[ResultBatch]:
        """Yield one result for each of `jobs`, in batches and in any order. Closing the generator stops the work."""
        ...


@dataclass(frozen=True)
class ExecutorConfig:
    """The options that choose an executor.

    Attributes:
        device: The device that runs the jobs: "auto", "cpu" or "cuda".
        ray_address: The Ray cluster, or None for this machine.
        worker_count: The number of workers, or None for as many as suit the machine or the cluster.
    """

    device: str = "auto"
    ray_address: str | None = None
    worker_count: int | None = None

    def __post_init__(self) -> None:
        if self.ray_address:
            check_ray_address(self.ray_address)
        if self.worker_count is not None and self.worker_count < 1:
            raise InvalidArgumentError(f"`workers` must be at least 1, got {self.worker_count}")

    def create_backend(self, precision: str) -> Backend:
        """Return the driver's backend. A Ray driver uses the CPU, since its machine may have no GPU."""
        return Backend("cpu" if self.ray_address and self.device in ("auto", "cuda") else self.device, precision)

    def create_executor(self, components: PipelineComponents, job_count: int) -> Executor:
        """Return the executor for `job_count` jobs."""
        if job_count == 0:
            return InProcessExecutor()
        if self.ray_address:
            return RayExecutor(self.ray_address, self.device, self.worker_count)
        worker_count = self.worker_count or _get_default_worker_count(components, job_count)
        return ProcessExecutor(worker_count) if worker_count > 1 else InProcessExecutor()


def _get_default_worker_count(components: PipelineComponents, job_count: int) -> int:
    uses_cuda = components.backend.uses_cuda
    max_count_by_cpus = get_cpu_count() if uses_cuda else get_cpu_count() // CPUS_PER_WORKER
    worker_count = min(job_count // MIN_JOBS_PER_WORKER, max_count_by_cpus)
    if components.photo_model or worker_count < 2:  # a custom model stays in the caller's process
        return 1
    free_bytes = psutil.virtual_memory().available
    if uses_cuda:
        import torch

        free_bytes = min(free_bytes, torch.cuda.mem_get_info()[0])
    return max(1, min(worker_count, free_bytes // MEMORY_BYTES_PER_WORKER))


def get_batch_size_and_thread_count(uses_cuda: bool, cpu_count: int) -> tuple[int, int]:
    """Return how one process with `cpu_count` CPUs divides its jobs."""
    if uses_cuda:
        return CUDA_BATCH_SIZE, min(cpu_count + 1, MAX_CUDA_THREADS)
    return CPU_BATCH_SIZE, cpu_count


def _get_block_size(uses_cuda: bool, cpu_count: int) -> int:
    """Return a number of jobs that takes a worker a few seconds."""
    batch_size, thread_count = get_batch_size_and_thread_count(uses_cuda, cpu_count)
    return thread_count * max(2 * batch_size, MIN_BLOCK_JOBS_PER_THREAD)


class InProcessExecutor(Executor):
    """Runs batches on threads, so that some are decoded while others are in the networks. Workers use it too."""

    @override
    def run_jobs(self, components: PipelineComponents, jobs: Sequence[PairingJob]) -> Generator[ResultBatch]:
        batch_size, thread_count = get_batch_size_and_thread_count(components.backend.uses_cuda, get_cpu_count())
        pipeline = components.pipeline
        batches = stream(jobs).group(batch_size)
        yield from batches.map(
            lambda batch: ResultBatch.from_results(pipeline.pair_batch(batch)), concurrency=thread_count
        )


@dataclass(frozen=True)
class ProcessExecutor(Executor):
    """Runs blocks on `worker_count` local processes, since the GIL serializes the work between the networks."""

    worker_count: int

    @override
    def run_jobs(self, components: PipelineComponents, jobs: Sequence[PairingJob]) -> Generator[ResultBatch]:
        cpus_per_worker = max(1, get_cpu_count() // self.worker_count)
        block_size = _get_block_size(components.backend.uses_cuda, cpus_per_worker)
        with closing(WorkerPool(Worker(components).run_block, self.worker_count, cpus_per_worker)) as pool:
            yield from run_with_crash_retry(pool.run_blocks, jobs, block_size)


@dataclass(frozen=True)
class RayExecutor(Executor):
    """Runs blocks on Ray Data. Its attributes are as in `ExecutorConfig`."""

    address: str
    device: str
    worker_count: int | None

    @override
    def run_jobs(self, components: PipelineComponents, jobs: Sequence[PairingJob]) -> Generator[ResultBatch]:
        with connect_to_ray(self.address, max_failed_blocks=MAX_WORKER_CRASHES) as ray:
            allocation = allocate_workers(ray.cluster_resources(), self.device, self.worker_count)

            def run_blocks(blocks: list[Block]) -> Iterator[bytes]:
                items = [{"block": pickle.dumps(block)} for block in blocks]
                dataset = ray.data.from_items(items, override_num_blocks=min(len(items), MAX_RAY_PARTITIONS))
                results = dataset.map_batches(
                    _RayActor,
                    batch_size=1,
                    fn_constructor_args=(Worker(components), self.device),
                    # With one block in flight on each actor, a crash loses no other.
                    compute=ray.data.ActorPoolStrategy(
                        size=min(len(items), allocation.worker_count), max_tasks_in_flight_per_actor=1
                    ),
                    num_cpus=allocation.cpus_per_worker,
                    num_gpus=allocation.gpus_per_worker,
                    max_task_retries=0,
                )
                try:
                    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                        yield from batch["result"]
                except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                    raise WorkerCrashLimitError from error

            block_size = _get_block_size(allocation.gpus_per_worker > 0, allocation.cpus_per_worker)
            yield from run_with_crash_retry(run_blocks, jobs, block_size)


class _RayActor:
    """Runs a worker with the CPU count and the device that Ray assigned to this actor."""

    def __init__(self, worker: Worker, device: str) -> None:
        resources = import_optional("ray", "ray").get_runtime_context().get_assigned_resources()
        os.environ[CPU_COUNT_VARIABLE] = str(max(1, int(resources.get("CPU", 1))))
        worker.device = device if resources.get("GPU") else "cpu"
        self._worker = worker

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"result": [self._worker.run_block(pickle.loads(block)) for block in batch["block"]]}


def run_with_crash_retry(
    run_blocks: Callable[[list[Block]], Iterable[bytes]], jobs: Sequence[PairingJob], block_size: int
) -> Iterator[ResultBatch]:
    """Run `jobs` in blocks, and then retry the jobs of lost blocks one by one.

    Args:
        run_blocks: Yields the result of `Worker.run_block` for each block, except those whose worker crashed.
        jobs: Jobs with distinct photo names.
        block_size: The number of jobs in a block, on the first attempt.

    Yields:
        The results. A photo that is lost twice is skipped, with `WORKER_CRASH_REASON`.
    """
    remaining_jobs = {job.photo.name: job for job in jobs}
    for size in (block_size, 1):
        if not remaining_jobs:
            return
        queued_jobs = list(remaining_jobs.values())
        for pickled_result in run_blocks([queued_jobs[i : i + size] for i in range(0, len(queued_jobs), size)]):
            result: BlockResult = pickle.loads(pickled_result)
            result.emit_messages()
            if result.error:
                raise result.error
            for batch in result.batches:
                for name in batch.names:
                    del remaining_jobs[name]
                yield batch
    yield ResultBatch.from_results([PhotoResult(name, skip_reason=WORKER_CRASH_REASON) for name in remaining_jobs])


@dataclass(frozen=True)
class BlockResult:
    """What a worker sends to the driver for one block.

    Attributes:
        batches: The photos' results.
        error: The exception that stopped the block. As a value, it cannot be mistaken for a crash.
        warnings: The warnings that the worker issued.
        log_records: What the worker logged.
    """

    batches: list[ResultBatch]
    error: Exception | None
    warnings: list[Warning]
    log_records: list[logging.LogRecord]

    def emit_messages(self) -> None:
        """Repeat the worker's messages in this process, where the user's handlers and filters apply."""
        for record in self.log_records:
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=2)


class Worker:
    """Runs blocks with its own copy of the models. The driver creates it, and can pickle it until its first block.

    Attributes:
        device: The device to load the models on. It starts as the driver's.
    """

    def __init__(self, components: PipelineComponents) -> None:
        self.device = components.backend.device
        self._components = replace(components)
        self._driver_settings = components.resolved_settings
        self._is_loaded = False

    def run_block(self, jobs: Block) -> bytes:
        """Return a pickled `BlockResult`. The driver unpickles it itself, so that a failure there is not a crash."""
        batches: list[ResultBatch] = []
        error: Exception | None = None
        with warnings.catch_warnings(record=True) as caught_warnings, _capture_log_records() as log_records:
            warnings.simplefilter("always", InputWarning)
            try:
                self._load_models()
                with limit_blas_threads():
                    batches = list(InProcessExecutor().run_jobs(self._components, jobs))
            except SketchpairError as expected_error:
                error = expected_error
            except Exception as unexpected_error:
                unexpected_error.add_note(f"In a worker process:\n{traceback.format_exc()}")  # pickle drops tracebacks
                error = unexpected_error
        picklable_warnings = [_to_picklable_warning(caught) for caught in caught_warnings]
        return cloudpickle.dumps(BlockResult(batches, error, picklable_warnings, log_records))

    def _load_models(self) -> None:
        if self._is_loaded:
            return
        components = replace(self._components, backend=replace(self._components.backend, device=self.device))
        if components.resolved_settings != self._driver_settings:
            raise WorkerError("A worker has another gallery or encoder than the driver. Give all nodes the same files.")
        components.load_models()
        self._components, self._is_loaded = components, True


def _to_picklable_warning(caught: warnings.WarningMessage) -> Warning:
    """Replace another library's warning class, which might fail to unpickle, with its built-in base class."""
    category = next(
        base
        for base in caught.category.__mro__
        if issubclass(base, Warning) and base.__module__ in ("builtins", InputWarning.__module__)
    )
    return category(str(caught.message))


@contextmanager
def _capture_log_records() -> Iterator[list[logging.LogRecord]]:
    """Divert the package's log records to a list, which is filled when the block ends. They can be pickled."""
    records: list[logging.LogRecord] = []
    record_queue = queue.SimpleQueue[logging.LogRecord]()
    package_logger = logging.getLogger("sketchpair")
    package_logger.setLevel(logging.DEBUG)  # the driver applies the user's level
    with override_attributes(package_logger, handlers=[QueueHandler(record_queue)], propagate=False):
        yield records
    while not record_queue.empty():
        records.append(record_queue.get())


class WorkerPool:
    """Calls one function on blocks in several processes, and replaces each process that crashes.

    loky starts a process without running the caller's script again, so the script needs no `__main__` guard. A crash
    fails every task of a loky executor, so each process has an executor of its own.

    Args:
        function: Each process gets one copy of it, by cloudpickle.
        process_count: The maximum number of processes.
        cpus_per_process: What `get_cpu_count` returns in each.
    """

    def __init__(self, function: Callable[[Any], bytes], process_count: int, cpus_per_process: int) -> None:
        self._pickled_function = cloudpickle.dumps(function)
        self._process_count = process_count
        self._environment = {
            CPU_COUNT_VARIABLE: str(cpus_per_process),
            # loky would take the growth of a worker's caches for a leak, and restart the process.
            "LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize),
            # loky would print a traceback for a crash that is handled here.
            "PYTHONFAULTHANDLER": os.environ.get("PYTHONFAULTHANDLER", ""),
        }
        self._executors: list[loky.ProcessPoolExecutor] = []
        self._crash_count = 0
        # Nothing is sent on this pipe. Workers read the end of file when the driver exits, even by SIGKILL.
        self._liveness_reader, self._liveness_writer = loky.backend.get_context("loky").Pipe(duplex=False)

    def run_blocks(self, blocks: Iterable[Any]) -> Iterator[bytes]:
        """Yield the function's result for each block, in any order. A block whose process crashes gives none.

        Raises:
            WorkerCrashLimitError: Processes crashed more than `MAX_WORKER_CRASHES` times since the pool was created.
        """
        queued_blocks = deque(blocks)
        running: dict[Future[bytes], loky.ProcessPoolExecutor] = {}
        while queued_blocks or running:
            results = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                executor = running.pop(future)
                try:
                    results.append(future.result())
                except BrokenProcessPool:
                    self._handle_crash(executor)
            while queued_blocks and len(running) < self._process_count:
                executor = self._acquire_executor(busy_executors=running.values())
                try:
                    running[executor.submit(_call_function, queued_blocks[0])] = executor
                except BrokenProcessPool:  # it crashed before it got the block, which stays queued
                    self._handle_crash(executor)
                else:
                    queued_blocks.popleft()
            yield from results  # last, so that the workers are busy while the driver writes

    def close(self) -> None:
        """Kill the processes, and wait until they have exited."""
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)
        self._liveness_reader.close()
        self._liveness_writer.close()

    def _acquire_executor(self, busy_executors: Collection[loky.ProcessPoolExecutor]) -> loky.ProcessPoolExecutor:
        """Return an idle executor or a new one. One that crashed while idle is replaced, so no photo is blamed."""
        for executor in [executor for executor in self._executors if executor not in busy_executors]:
            try:
                executor.submit(os.getpid).result()  # a ping, since loky accepts tasks for a moment after a crash
            except BrokenProcessPool:
                self._handle_crash(executor)
            else:
                return executor
        return self._start_process()

    def _start_process(self) -> loky.ProcessPoolExecutor:
        executor = loky.ProcessPoolExecutor(
            max_workers=1,
            context=loky.backend.get_context("loky"),
            initializer=_initialize_process,
            initargs=(self._liveness_reader,),
            env=self._environment,
        )
        self._executors.append(executor)
        with _block_sigint():
            # The first task starts the process. In `initargs`, a function larger than a pipe's buffer would block
            # the driver forever if the process crashed before reading it.
            executor.submit(_store_function, self._pickled_function)
            # loky leaves the driver's copy of the result pipe open, and has no option to close it. A crash in the
            # middle of a result would then give no end of file, and the executor would wait forever.
            executor._result_queue._writer.close()
        return executor

    def _handle_crash(self, executor: loky.ProcessPoolExecutor) -> None:
        self._executors.remove(executor)
        executor.shutdown(kill_workers=True)
        self._crash_count += 1
        if self._crash_count > MAX_WORKER_CRASHES:
            raise WorkerCrashLimitError


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Defer SIGINT. A child process inherits the mask, so Ctrl-C cannot interrupt its imports with a traceback."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


# The rest of this module runs in the processes of a `WorkerPool`.
_function: bytes | Callable[[Any], bytes]


def _initialize_process(liveness_reader: Connection) -> None:
    def exit_with_driver() -> None:
        with suppress(EOFError, OSError):
            liveness_reader.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    threading.Thread(target=exit_with_driver, daemon=True).start()


def _store_function(pickled_function: bytes) -> None:
    global _function
    _function = pickled_function


def _call_function(block: Any) -> bytes:
    global _function
    if isinstance(_function, bytes):  # unpickled here, so that an error reaches the driver through a block's future
        _function = pickle.loads(_function)
    return _function(block)
