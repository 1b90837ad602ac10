"""Counting the available CPUs, and keeping numpy's threads from competing with the networks for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from ..overrides import share_across_threads

CPU_COUNT_VARIABLE = "LOKY_MAX_CPU_COUNT"


def get_cpu_count() -> int:
    """Return how many CPUs this process may use, given its affinity, its cgroup quota and `CPU_COUNT_VARIABLE`."""
    import loky

    return loky.cpu_count()


@share_across_threads
@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for the whole process, until the last thread leaves its block.

    BLAS's threads busy-wait after each matrix product, which can halve a network's speed.
    """
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Return one controller for the process, since creating one scans every loaded library."""
    return ThreadpoolController()
