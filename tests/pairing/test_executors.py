"""Worker processes and Ray: their results, their messages, and crashes and signals at any moment."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from contextlib import closing
from multiprocessing.connection import Connection
from types import SimpleNamespace

import psutil
import pytest
from support.commands import run_python
from support.fake_models import FakePhotoModel
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

from sketchpair import Run
from sketchpair.errors import DeviceError, InputWarning
from sketchpair.pairing import executors
from sketchpair.pairing.executors import (
    WORKER_CRASH_REASON,
    BlockResult,
    WorkerCrashLimitError,
    WorkerPool,
    run_with_crash_retry,
)
from sketchpair.runs.jobs import PairingJob, PhotoResult, ResultBatch

posix_only = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")

# It has no `__main__` guard. Any worker that sees the house crashes.
CRASH_SCRIPT = """
import os, signal, sys
from support.fake_models import FakePhotoModel
import sketchpair.pairing.executors
from sketchpair.runtime.cpu import get_cpu_count

images, out, gallery, ray = sys.argv[1:]
expected_cpu_count = max(1, get_cpu_count() // 2)

class CrashingModel(FakePhotoModel):
    def encode_images(self, images):
        assert get_cpu_count() == expected_cpu_count
        encodings = super().encode_images(images)
        if encodings.embeddings[0].argmax() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return encodings

def get_process_state():
    return dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

sketchpair.pairing.executors.MIN_BLOCK_JOBS_PER_THREAD = 2
initial_state = get_process_state()
options = dict(sketches=gallery, edges="canny", photo_model=CrashingModel(), workers=2, ray=ray or None)
sketchpair.pair(images, 3, out, **options)
assert get_process_state() == initial_state, set(os.environ.items()) ^ set(initial_state[0].items())
"""

# Its worker prints its process id, and then stays busy.
BUSY_DRIVER_SCRIPT = """
import os, signal, time
from contextlib import closing
from sketchpair.pairing.executors import WorkerPool

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN

def run_block(block):
    print(os.getpid(), flush=True)
    time.sleep(600)

try:
    with closing(WorkerPool(run_block, 1, 1)) as pool:
        list(pool.run_blocks([None]))
except KeyboardInterrupt:
    pass
"""


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def list_worker_processes():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_lost_blocks_are_retried_singly_and_only_a_photo_lost_twice_is_skipped():
    attempted_blocks = []

    def run_blocks(blocks):
        for block in blocks:
            names = [job.photo.name for job in block]
            attempted_blocks.append("".join(names))
            if "c" not in names and len(attempted_blocks) > 1:  # the first block is lost by chance
                batch = ResultBatch.from_results([PhotoResult(name, skip_reason="done") for name in names])
                yield pickle.dumps(BlockResult([batch], None, [], []))

    jobs = [PairingJob(SimpleNamespace(name=name)) for name in "abcde"]
    batches = run_with_crash_retry(run_blocks, jobs, block_size=2)
    results = sorted(item for batch in batches for item in batch.skip_reasons.items())
    assert results == [("a", "done"), ("b", "done"), ("c", WORKER_CRASH_REASON), ("d", "done"), ("e", "done")]
    assert attempted_blocks == ["ab", "cd", "e", "a", "b", "c", "d"]


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("ray_address", ["", "local"], ids=["processes", "ray"])
def test_workers_give_the_same_rows_and_skip_a_photo_that_crashes_them(pair, gallery_path, tmp_path, ray_address):
    for seed in range(5):
        save_image(draw_photo(["cat", "fish"][seed % 2], seed), tmp_path / f"in/{seed}.png")
    expected_rows = get_sorted_rows(pair(tmp_path / "in", out=tmp_path / "clean"))
    save_image(draw_photo("house"), tmp_path / "in/house.png")  # it shares its block with 4.png
    (tmp_path / "script.py").write_text(CRASH_SCRIPT)
    run_python(tmp_path / "script.py", tmp_path / "in", tmp_path / "run", gallery_path, ray_address)
    run = Run.open(tmp_path / "run")
    assert (get_sorted_rows(run), run.skipped) == (expected_rows, {"house.png": WORKER_CRASH_REASON})


@posix_only
@pytest.mark.slow
def test_too_many_crashes_stop_the_run_and_its_workers(pair, image_directory, tmp_path, monkeypatch):
    class CrashingModel(FakePhotoModel):
        def encode_images(self, images):
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(executors, "MAX_WORKER_CRASHES", 1)
    with pytest.raises(WorkerCrashLimitError):
        pair(image_directory, out=tmp_path / "run", photo_model=CrashingModel(), workers=2)
    assert not list_worker_processes()
    assert not Run.open(tmp_path / "run").manifest.is_complete


@pytest.mark.slow
def test_a_workers_error_warnings_and_log_records_reach_the_driver(pair, image_directory, tmp_path, caplog):
    class FailingModel(FakePhotoModel):
        def encode_images(self, images):
            logging.getLogger("sketchpair.model").info("loaded %d weights", 7)
            warnings.warn("from a worker", InputWarning, stacklevel=1)
            raise DeviceError("no memory")

    caplog.set_level(logging.INFO, "sketchpair")
    with pytest.warns(InputWarning, match="from a worker"), pytest.raises(DeviceError, match="no memory"):
        pair(image_directory, out=tmp_path / "run", photo_model=FailingModel(), workers=2)
    assert "loaded 7 weights" in caplog.messages
    assert not list_worker_processes()
    assert not Run.open(tmp_path / "run").manifest.is_complete


@posix_only
@pytest.mark.slow
def test_a_crash_in_the_middle_of_a_result_loses_only_that_block():
    def run_block(size):
        if size == 2**20:
            send = Connection._send

            def send_part_and_crash(connection, data):
                send(connection, data[:1000])
                if len(data) > 1000:
                    os.kill(os.getpid(), signal.SIGKILL)

            Connection._send = send_part_and_crash
        return bytes(size)

    with closing(WorkerPool(run_block, 1, 1)) as pool:
        assert [len(result) for result in pool.run_blocks([1, 2**20, 3])] == [1, 3]


@posix_only
@pytest.mark.slow
def test_a_worker_that_is_killed_while_idle_loses_no_block():
    with closing(WorkerPool(bytes, 1, 1)) as pool:
        assert list(pool.run_blocks([1])) == [bytes(1)]
        (process,) = list_worker_processes()
        process.kill()
        wait_until(lambda: has_exited(process))
        assert list(pool.run_blocks([2])) == [bytes(2)]


@posix_only
@pytest.mark.slow
def test_a_worker_that_is_killed_before_it_reads_a_large_function_does_not_block_the_driver():
    weights = bytes(2**22)
    with closing(WorkerPool(lambda size: weights[:size], 1, 1)) as pool:
        pool._start_process()
        (process,) = list_worker_processes()
        process.kill()
        wait_until(lambda: has_exited(process))
        assert list(pool.run_blocks([2])) == [bytes(2)]


@posix_only
@pytest.mark.slow
def test_a_starting_worker_ignores_sigint(capfd):
    with closing(WorkerPool(lambda _: os.getpid(), 1, 1)) as pool:
        pool._start_process()
        (process,) = list_worker_processes()
        process.send_signal(signal.SIGINT)
        assert list(pool.run_blocks([None])) == [process.pid]
    assert not capfd.readouterr().err


@pytest.fixture
def busy_driver():
    """A driver in a process group of its own, and its busy worker."""
    with subprocess.Popen(
        [sys.executable, "-c", BUSY_DRIVER_SCRIPT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as driver:
        worker = psutil.Process(int(driver.stdout.readline()))
        yield driver, worker
        driver.kill()
        if not has_exited(worker):
            worker.kill()


@posix_only
@pytest.mark.slow
def test_a_busy_worker_exits_when_its_driver_is_killed(busy_driver):
    driver, worker = busy_driver
    driver.kill()
    wait_until(lambda: has_exited(worker))


@posix_only
@pytest.mark.slow
def test_ctrl_c_stops_a_busy_worker_without_a_traceback(busy_driver):
    driver, worker = busy_driver
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.communicate(timeout=60) == (b"", b"")
    assert driver.returncode == 0
    assert has_exited(worker)
