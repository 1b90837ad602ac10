import logging
import warnings

import pytest

from sketchpair import progress
from sketchpair.errors import InputWarning


@pytest.fixture(autouse=True)
def hide_progress_afterwards():
    yield
    progress.show(False)


def test_without_a_terminal_a_count_is_logged_only_after_the_interval(capsys, monkeypatch):
    progress.show()
    with progress.track_progress("Pairing", 1200) as advance:
        advance(1000)
        monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
        advance(100)
    assert capsys.readouterr().err == "Pairing: 1,100 of 1,200\n"


def test_nothing_is_printed_by_default(capsys):
    logging.getLogger("sketchpair.module").info("Message")
    assert not progress.is_shown()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("logger_name", ["sketchpair.module", "sketchpair_hub.module"])
def test_a_log_message_is_printed_once_and_verbatim(capsys, logger_name):
    progress.show()
    progress.show()
    logging.getLogger(logger_name).info("100% of [bold]")
    assert capsys.readouterr().err == "100% of [bold]\n"


def test_every_input_warning_is_printed_as_a_plain_line(capsys):
    progress.show()
    for _ in range(2):
        warnings.warn("Ignored a file.", InputWarning, stacklevel=1)
    assert capsys.readouterr().err == "Ignored a file.\n" * 2


def test_messages_and_warnings_are_formatted(capsys):
    progress.show(format_message=str.upper)
    logging.getLogger("sketchpair.module").info("message")
    warnings.warn("warning", InputWarning, stacklevel=1)
    assert capsys.readouterr().err == "MESSAGE\nWARNING\n"


def test_other_warnings_are_still_python_warnings():
    with pytest.warns(RuntimeWarning):
        progress.show()
        warnings.warn("Overflow", RuntimeWarning, stacklevel=1)
        progress.show(False)


def test_hiding_restores_logging_and_warnings():
    def get_settings():
        logger = logging.getLogger("sketchpair")
        return logger.level, logger.propagate, list(logger.handlers), list(warnings.filters), warnings.showwarning

    expected = get_settings()
    progress.show()
    progress.show(False)
    assert get_settings() == expected
