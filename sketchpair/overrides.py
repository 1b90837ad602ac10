"""Temporary changes to process-global settings, for dependencies that take no per-call option.

Other threads see an override while it lasts, so keep its block short.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager


@contextmanager
def override_attributes(target: object, **values: object) -> Iterator[None]:
    """Set existing attributes of `target`, such as a module's flags, and restore them when the block ends."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore or unset them when the block ends."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def share_across_threads(
    create_context: Callable[[], AbstractContextManager[None]],
) -> Callable[[], AbstractContextManager[None]]:
    """Make an override thread-safe and re-entrant by counting the blocks that use it.

    Without this, a thread that left its block would restore the setting under another thread. That thread would
    later "restore" the overridden value, permanently.

    Args:
        create_context: Returns the context manager that applies the override.

    Returns:
        An equivalent function. The first block to start enters the context, and the last to end exits it.
    """
    lock = threading.RLock()  # the garbage collector can end a block in a generator while this is held
    stack = ExitStack()
    reference_count = 0

    @functools.wraps(create_context)
    @contextmanager
    def enter_shared_context() -> Iterator[None]:
        nonlocal reference_count
        with lock:
            if reference_count == 0:
                stack.enter_context(create_context())
            reference_count += 1
        try:
            yield
        finally:
            with lock:
                reference_count -= 1
                if reference_count == 0:
                    stack.close()

    return enter_shared_context
