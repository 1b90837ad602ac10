"""Running the command in this process, and Python in a subprocess."""

import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from sketchpair_cli import main

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_python(*arguments, **options):
    """Return the standard output of `python *arguments`, which must succeed. `options` go to `subprocess.run`."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout
