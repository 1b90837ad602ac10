"""How the command reports errors, warnings and log messages."""

import logging
import os
import warnings

import pytest
from support.commands import run_cli, run_python
from support.synthetic import SKETCHES, write_ndjson

import sketchpair
from sketchpair.errors import InputWarning


@pytest.fixture
def noisy_fetch(monkeypatch):
    """Makes `fetch` log one message, and issue one warning twice."""

    def fetch(*_, **__):
        logging.getLogger("sketchpair.test").info("Using `edges='canny'`.")
        for _ in range(2):
            warnings.warn("Raise `per_category`.", InputWarning, stacklevel=1)

    monkeypatch.setitem(vars(sketchpair), "fetch", fetch)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["missing"], "missing"),
        (["empty"], "empty"),
        (["images", "--k", 0], "--k"),
        (["images", "--workers", 0], "--workers"),
        (["images", "--splits", "train=2"], "--splits"),
        (["images", "--sketches", "three.ndjson", "--match", "edges"], "--k"),
        (["images", "--categories", "catt"], "Nearest: cat"),
        (["images", "--categories", "cat", "--match", "edges"], "SKETCHPAIR_QUICKDRAW_URL"),
        (["images", "--group-by", "folder"], "--group-by"),
        (["images", "--sketches", "three.ndjson", "--keep", 0.5], "--keep 0.5"),
        (["images", "--sketches", "three.ndjson", "--per-category", 9], "--per-category"),
        (["images", "--match", "edges", "--label-map", "lynx=cat"], "--label-map"),
        (["images", "--credit", "me"], "--credit"),
        (["images", "--encoder", "nonsense"], "nonsense"),
        (["images", "--out", "images"], "images"),
    ],
)
def test_an_invalid_pair_call_prints_one_line(image_directory, tmp_path, monkeypatch, arguments, expected_text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_ndjson(SKETCHES[:3] * 2, tmp_path / "three.ndjson")
    result = run_cli("pair", *arguments, "--edges", "canny")
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert expected_text in line


def test_log_messages_and_every_input_warning_are_plain_lines_with_flags(noisy_fetch):
    assert run_cli("fetch").stderr.splitlines() == ["Using --edges canny.", *["Raise --per-category."] * 2]


def test_quiet_hides_log_messages_but_not_input_warnings(noisy_fetch):
    assert set(run_cli("-q", "fetch").stderr.splitlines()) == {"Raise --per-category."}


def test_a_repeated_option_is_a_usage_error():
    result = run_cli("pair", "images", "--k", 1, "--k", 2)
    assert result.exit_code == 2
    assert "--k" in result.stderr


def test_only_running_the_program_changes_the_environment():
    script = (
        "import os; initial_environment = dict(os.environ); import sketchpair_cli;"
        "assert os.environ == initial_environment;"
        "sketchpair_cli.main(['--version'], standalone_mode=False);"
        "print(os.environ['ARROW_DEFAULT_MEMORY_POOL'])"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ARROW_DEFAULT_MEMORY_POOL"}
    assert run_python("-c", script, env=environment).splitlines()[-1] == "system"
