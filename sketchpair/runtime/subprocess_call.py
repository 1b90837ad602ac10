"""Calling a function in a subprocess, so that the caller pays for neither its imports nor its memory."""

import json
import subprocess
import sys
from pkgutil import resolve_name
from typing import Any

from .. import errors
from ..io.hub import configure_client

# The subprocess reports an error as one line of standard error: this prefix, the class's name and the message.
_ERROR_PREFIX = "sketchpair-error:"
_MAX_STDERR_LENGTH = 4000  # characters that are quoted after a crash


def call_in_subprocess(function: str, **arguments: Any) -> None:
    """Call a function in a new Python process, and wait for it.

    Args:
        function: Its name, as `package.module:function`. It must write any result to a file.
        **arguments: Its keyword arguments, which must be serializable as JSON.

    Raises:
        SketchpairError: The subclass that the function raised, or FileSystemError for an OSError.
        WorkerError: The function raised any other exception, or the process crashed.
    """
    result = subprocess.run(
        [sys.executable, "-P", "-m", __name__, function], input=json.dumps(arguments), capture_output=True, text=True
    )
    if result.returncode == 0:
        return
    if _ERROR_PREFIX in result.stderr:
        class_name, _, message = result.stderr.rpartition(_ERROR_PREFIX)[2].splitlines()[0].partition(" ")
        raise getattr(errors, class_name)(message)
    raise errors.WorkerError(
        f"{function} exited with status {result.returncode}:\n{result.stderr[-_MAX_STDERR_LENGTH:]}"
    )


def main() -> None:
    """Call the function that the command line names, with the arguments on standard input."""
    try:
        with configure_client():
            resolve_name(sys.argv[1])(**json.load(sys.stdin))
    except (errors.SketchpairError, OSError) as cause:
        error = errors.convert_os_error(cause) if isinstance(cause, OSError) else cause
        error_class = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
        print(f"{_ERROR_PREFIX}{error_class.__name__}", *str(error).split(), file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
