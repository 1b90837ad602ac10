"""The public names, the wheel, and the scripts that accompany the package."""

import inspect
import os
import re
import runpy
import shutil
import tomllib
from http.server import BaseHTTPRequestHandler

import pytest
from support.commands import REPOSITORY_ROOT, run_python
from support.runs import get_sorted_rows
from support.servers import serve_http

import sketchpair

SCRIPT_PATHS = sorted([*REPOSITORY_ROOT.glob("benchmarks/*.py"), *REPOSITORY_ROOT.glob("tools/*.py")])
MUTATIONS = tomllib.loads((REPOSITORY_ROOT / "benchmarks/mutations.toml").read_text())


class NotFoundHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    do_HEAD = do_GET


def get_public_callables():
    """Return the exported functions and classes, and the public methods that those classes define."""
    exported = [getattr(sketchpair, name) for name in sketchpair.__all__]
    methods = [
        getattr(cls, name)
        for cls in filter(inspect.isclass, exported)
        for name in vars(cls)
        if not name.startswith("_") and callable(getattr(cls, name))
    ]
    return exported + methods


def test_importing_the_command_loads_no_heavy_library():
    code = "import sys, sketchpair_cli; print({'numpy', 'torch', 'rich', 'pyarrow'} & set(sys.modules))"
    assert run_python("-c", code).strip() == "set()"


def test_every_public_name_is_callable():
    assert [name for name in sketchpair.__all__ if not callable(getattr(sketchpair, name))] == []


def test_every_public_parameter_is_documented():
    undocumented = [
        f"{function.__qualname__}({name})"
        for function in get_public_callables()
        if function is not sketchpair.SketchpairError
        for name in inspect.signature(function).parameters
        if name != "self" and not name.startswith("_") and not re.search(f"{name}:|`{name}`", inspect.getdoc(function))
    ]
    assert undocumented == []


@pytest.mark.slow
@pytest.mark.parametrize("path", SCRIPT_PATHS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_script_imports_without_running(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    assert callable(runpy.run_path(str(path))["main"])


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_matches_the_source_once(name):
    mutation = MUTATIONS[name]
    assert (REPOSITORY_ROOT / mutation["file"]).read_text().count(mutation["old"]) == 1


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_when_every_download_fails(tmp_path):
    source_directory, site_directory = tmp_path / "source", tmp_path / "site"
    for name in ("sketchpair", "cli", "hub"):
        shutil.copytree(REPOSITORY_ROOT / name, source_directory / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source_directory)
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source_directory)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site_directory, "zip")
    packages = {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"}
    assert packages == {"sketchpair", "sketchpair_cli", "sketchpair_hub"}
    installed_modules = {path.relative_to(site_directory) for path in site_directory.glob("sketchpair/**/*.py")}
    assert installed_modules == {
        path.relative_to(REPOSITORY_ROOT) for path in REPOSITORY_ROOT.glob("sketchpair/**/*.py")
    }

    with serve_http(NotFoundHandler) as hub_url:
        variables = {"PYTHONPATH": str(site_directory), "HF_ENDPOINT": hub_url, "HF_HUB_CACHE": str(tmp_path / "hf")}
        first_output, second_output = (
            run_python("-m", "sketchpair_cli", "demo", cwd=tmp_path, env=os.environ | variables) for _ in range(2)
        )
    assert second_output == first_output
    assert "not human" in first_output
    assert "Next: sketchpair export sketchpair-demo" in first_output
    run = sketchpair.Run.open(tmp_path / "sketchpair-demo")
    assert run.images.is_relative_to(site_directory.resolve())
    assert [row["human"] for row in get_sorted_rows(run)] == [False] * 20
    assert "not human" in run.report.read_text()
