"""Check that the quick tests detect faults in the core.

Usage: python benchmarks/mutations.py [NAME ...]

Each mutation in mutations.toml replaces one piece of source text, in a temporary copy of the repository. It is killed
if a test of the mutated package fails, without real data or pretrained weights. The exit status is 1 if one survives.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parent.parent.resolve()
# Golden-output tests fail on any change, so they would say nothing about the tests of behavior.
PYTEST_OPTIONS = ["-x", "-q", "-n", "0", "-m", "not slow", "--ignore-glob=*/test_cache_versions.py", "--tb=no"]


@dataclass(frozen=True)
class Mutation:
    """A fault: `new` replaces `old`, which occurs once in `file`."""

    name: str
    file: str
    old: str
    new: str


def load_mutations() -> list[Mutation]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [Mutation(name, **fields) for name, fields in table.items()]


def find_failing_test(mutation: Mutation, checkout: Path) -> str | None:
    """Return the first test that fails with `mutation` applied to `checkout`, or None if all pass."""
    path = checkout / mutation.file
    source = path.read_text()
    path.write_text(source.replace(mutation.old, mutation.new))
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, f"tests/{Path(mutation.file).parts[1]}"],
        cwd=checkout,
        env=os.environ | {"SKETCHPAIR_TEST_CACHE": "", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    path.write_text(source)
    if process.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"pytest exited with status {process.returncode} for {mutation.name}:\n{process.stdout}")
    failures = re.findall(r"^(?:FAILED|ERROR) ([^\s\[]+)", process.stdout, re.MULTILINE)
    return failures[0] if failures else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mutations_by_name = {mutation.name: mutation for mutation in load_mutations()}
    parser.add_argument("names", nargs="*", choices=mutations_by_name, metavar="NAME", help="default: all")
    mutations = [mutations_by_name[name] for name in parser.parse_args().names or mutations_by_name]
    killed_count = 0
    with tempfile.TemporaryDirectory() as checkout:
        for directory in ("sketchpair", "tests"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY_ROOT / directory, Path(checkout) / directory, ignore=ignore)
        shutil.copy(REPOSITORY_ROOT / "pyproject.toml", checkout)
        for mutation in mutations:
            failing_test = find_failing_test(mutation, Path(checkout))
            killed_count += failing_test is not None
            print(f"| {mutation.name} | {failing_test or 'SURVIVED'} |", flush=True)
    print(f"{killed_count} of {len(mutations)} killed")
    sys.exit(killed_count < len(mutations))


if __name__ == "__main__":
    main()
