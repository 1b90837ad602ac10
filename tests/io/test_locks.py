"""Every test runs with `flock`, and with each error of a file system that lacks it."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import Timeout

from sketchpair.errors import RunLockedError
from sketchpair.io.cache import get_or_build_entry
from sketchpair.io.locks import hold_lock, lock_directory
from sketchpair.io.outputs import replace_directory_atomically

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[None, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP], autouse=True)
def flock_error(request, monkeypatch):
    def raise_error(*_):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", raise_error)


def test_a_lock_is_exclusive_and_reentrant(tmp_path):
    def try_lock():
        with hold_lock(tmp_path / ".lock", blocking=False):
            return True

    with ThreadPoolExecutor(1) as executor:
        with hold_lock(tmp_path / ".lock"):
            assert try_lock()
            assert isinstance(executor.submit(try_lock).exception(), Timeout)
        assert executor.submit(try_lock).result()


def test_a_cache_entry_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
    built_paths = []

    def build(path):
        built_paths.append(path)
        path.write_text("x")

    with ThreadPoolExecutor(4) as executor:
        paths = list(executor.map(lambda _: get_or_build_entry("entry", build), range(4)))
    assert (len(built_paths), [path.read_text() for path in paths]) == (1, ["x"] * 4)


def test_a_locked_directory_is_rejected_under_any_name(tmp_path):
    def try_lock():
        with lock_directory(tmp_path / "link"):
            pass

    (tmp_path / "run").mkdir()
    (tmp_path / "link").symlink_to("run")
    with ThreadPoolExecutor(1) as executor, lock_directory(tmp_path / "run"):
        assert isinstance(executor.submit(try_lock).exception(), RunLockedError)


def test_an_output_directory_is_written_and_its_staging_directory_removed(tmp_path):
    with replace_directory_atomically(tmp_path / "out", "export") as staging:
        (staging.path / "a.txt").write_text("content")
    assert (tmp_path / "out/a.txt").read_text() == "content"
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]
