"""Progress bars and messages on standard error.

The library logs through `logging` and warns through `warnings`. It prints nothing itself until `show` is called.
"""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, override

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from .errors import InputWarning

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 20  # between the lines that replace a bar when standard error is not a terminal
_LOGGER_NAMES = ("sketchpair", "sketchpair_hub")
_REPEAT_FILTER = ("always", None, InputWarning, None, 0)  # as `warnings.filters` stores it

_console = Console(stderr=True, quiet=True, markup=False, highlight=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    *Progress.get_default_columns()[1:],
    MofNCompleteColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
)
_lock = threading.Lock()
_installed_hooks = ExitStack()


def show(visible: bool = True, *, format_message: Callable[[str], str] = str) -> None:
    """Print progress bars, log messages and each `InputWarning` on standard error, as plain lines.

    This is the one call that configures `logging` and `warnings` for the process.

    Args:
        visible: False hides the output, and restores both modules.
        format_message: Rewrites each log message and warning before it is printed.
    """

    def print_message(message: str) -> None:
        _console.print(format_message(message))  # the bars' console keeps messages above any bar

    with _lock:
        _installed_hooks.close()
        _console.quiet = not visible
        if visible:
            for name in _LOGGER_NAMES:
                _installed_hooks.enter_context(_print_log_records(logging.getLogger(name), print_message))
            _installed_hooks.enter_context(_print_input_warnings(print_message))


def is_shown() -> bool:
    """Return whether `show` is in effect."""
    return not _console.quiet


@contextmanager
def track_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar for the duration of the block. Bars may nest, and may come from several threads.

    Without a terminal, or without `show`, the count is logged every `LOG_INTERVAL_SECONDS` instead.

    Args:
        description: The bar's label.
        total: The number of items, or None if it is unknown.

    Yields:
        A function that advances the bar by a number of items.
    """
    if not is_shown() or not _console.is_terminal:
        yield _ProgressLogger(description, total).advance
        return
    with _lock:
        task_id = _bars.add_task(description, total=total)
        _bars.start()
    try:
        yield lambda count: _bars.advance(task_id, count)
    finally:
        with _lock:
            _bars.remove_task(task_id)
            if not _bars.tasks:
                _bars.stop()


class _ProgressLogger:
    """Logs a count at intervals, so that a task that ends within the first logs nothing."""

    def __init__(self, description: str, total: int | None) -> None:
        self._description = description
        self._total = total
        self._count = 0
        self._last_log_time = time.monotonic()

    def advance(self, count: int) -> None:
        with _lock:
            self._count += count
            if time.monotonic() - self._last_log_time >= LOG_INTERVAL_SECONDS:
                self._last_log_time = time.monotonic()
                suffix = f" of {self._total:,}" if self._total else ""
                logger.info(f"{self._description}: {self._count:,}{suffix}")


class _CallbackHandler(logging.Handler):
    """Passes each record's message to a function."""

    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__(logging.INFO)
        self._callback = callback

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextmanager
def _print_log_records(package_logger: logging.Logger, print_message: Callable[[str], None]) -> Iterator[None]:
    handler = _CallbackHandler(print_message)
    previous_level, previous_propagate = package_logger.level, package_logger.propagate
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False  # a handler on the root logger would print each line again
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


@contextmanager
def _print_input_warnings(print_message: Callable[[str], None]) -> Iterator[None]:
    """Print every `InputWarning` without its source line, unless a filter of the user's matches it first.

    `warnings.catch_warnings` would also discard the filters that others add before the block ends.
    """
    previous_showwarning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, InputWarning) and is_shown():
            print_message(str(message))
        else:
            previous_showwarning(message, category, *args, **kwargs)

    had_filter = _REPEAT_FILTER in warnings.filters
    warnings.simplefilter("always", InputWarning, append=True)
    warnings.showwarning = show_warning
    try:
        yield
    finally:
        if warnings.showwarning is show_warning:
            warnings.showwarning = previous_showwarning
        if not had_filter and _REPEAT_FILTER in warnings.filters:
            warnings.filters.remove(_REPEAT_FILTER)  # type: ignore[attr-defined]
