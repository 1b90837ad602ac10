import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from sketchpair.overrides import override_attributes, override_environment, share_across_threads


def test_attributes_are_restored_after_an_exception():
    settings = SimpleNamespace(first=1, second=2)
    with pytest.raises(KeyError), override_attributes(settings, first=3, second=4):
        assert (settings.first, settings.second) == (3, 4)
        raise KeyError
    assert (settings.first, settings.second) == (1, 2)


def test_environment_variables_are_restored_or_unset(monkeypatch):
    monkeypatch.setenv("EXISTING_VARIABLE", "")
    expected = dict(os.environ)
    with override_environment({"EXISTING_VARIABLE": "1", "NEW_VARIABLE": "2"}):
        assert (os.environ["EXISTING_VARIABLE"], os.environ["NEW_VARIABLE"]) == ("1", "2")
    assert os.environ == expected


def test_a_shared_override_lasts_until_the_last_thread_exits():
    settings = SimpleNamespace(limit=1)
    raise_limit = share_across_threads(lambda: override_attributes(settings, limit=2))
    second_entered, first_exited = threading.Event(), threading.Event()

    def read_limit_after_first_exit():
        with raise_limit():
            second_entered.set()
            first_exited.wait(timeout=60)
            return settings.limit

    with ThreadPoolExecutor(1) as executor:
        with raise_limit():
            future = executor.submit(read_limit_after_first_exit)
            second_entered.wait(timeout=60)
        first_exited.set()
        assert future.result() == 2
    assert settings.limit == 1
