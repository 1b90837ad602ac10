from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sketchpair.runtime.cpu import CPU_COUNT_VARIABLE, get_cpu_count, limit_blas_threads

BLAS_NAME = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]


def get_numpy_thread_count():
    """Fail unless exactly one BLAS library is numpy's: its wheel's copy, or else the only one loaded."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    (pool,) = [pool for pool in pools if "numpy" in pool["filepath"]] or pools
    return pool["num_threads"]


@pytest.mark.skipif(BLAS_NAME == "accelerate", reason="threadpoolctl cannot control Apple's BLAS")
def test_blas_has_one_thread_until_the_last_block_ends():
    with threadpool_limits(2, "blas"), ExitStack() as first, ExitStack() as second:
        assert get_numpy_thread_count() == 2
        first.enter_context(limit_blas_threads())
        second.enter_context(limit_blas_threads())
        first.close()
        assert get_numpy_thread_count() == 1
        second.close()
        assert get_numpy_thread_count() == 2


def test_the_environment_limits_the_cpu_count(monkeypatch):
    monkeypatch.setenv(CPU_COUNT_VARIABLE, "1")
    assert get_cpu_count() == 1
