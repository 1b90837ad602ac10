"""The manual's examples run, its links resolve, and it lists every public name."""

import re
import shlex

import pytest
from PIL import Image
from support.commands import REPOSITORY_ROOT, run_cli
from support.fake_models import install_fake_models
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair.matching import matcher
from sketchpair.models.edges import load_edge_detector
from sketchpair.retrieval import features
from sketchpair.reviewing.server import ReviewServer
from sketchpair.training.methods.distil import Distil

PAGE_PATHS = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
PAGES_WITH_EXAMPLES = [
    "README.md",
    "docs/pairing.md",
    "docs/review.md",
    "docs/python.md",
    "docs/objects.md",
    "docs/sketches.md",
    "docs/search.md",
    "docs/exports.md",
    "docs/training.md",
    "docs/hub.md",
    "docs/licences.md",
]
SHORT_TRAINING_OPTIONS = ["--max-steps", 2, "--batch-size", 4]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """A current directory with the inputs that the examples name, and fake models."""
    monkeypatch.chdir(tmp_path)
    install_fake_models(monkeypatch)
    monkeypatch.setattr(ReviewServer, "wait", lambda _: None)
    for module in (matcher, features):
        monkeypatch.setattr(
            module, "load_edge_detector", lambda _, *args, **kwargs: load_edge_detector("canny", *args, **kwargs)
        )
    small_recipe = Distil.recipes["small"].apply_overrides({"lessons": 8, "pretrained": False})
    monkeypatch.setitem(Distil.recipes, "small", small_recipe)
    monkeypatch.setenv("SKETCHPAIR_DATA", str(tmp_path / "data"))
    for category in ("cat", "fish", "house"):
        sketches = [sketch for sketch in SKETCHES if sketch.category == category]
        write_ndjson(sketches, tmp_path / f"data/quickdraw/{category}.ndjson")
        for seed in range(3):
            save_image(draw_photo(category, seed), tmp_path / f"images/{category}/{seed}.png")
    write_ndjson(SKETCHES, tmp_path / "my-sketches/drawings.ndjson")
    save_image(Image.fromarray(~sketchpair.render(SKETCHES[0])), tmp_path / "drawing.png")
    (tmp_path / "boxes.csv").write_text("photo,class,x0,y0,x1,y1\ncat/0.png,cat,20,20,120,100")


@pytest.mark.slow
@pytest.mark.parametrize("page_name", PAGES_WITH_EXAMPLES)
def test_examples_run(page_name, example_directory):
    """Run every `python` block, and every line of an `sh` block that starts with `sketchpair`."""
    example_count, namespace = 0, {}
    for language, block in re.findall(
        r"```(sh|python)\n(.*?)```", (REPOSITORY_ROOT / page_name).read_text(), re.DOTALL
    ):
        if language == "python":
            exec(block, namespace)
            example_count += 1
            continue
        for line in re.findall(r"^sketchpair (.*)", block, re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            result = run_cli(*arguments, *(SHORT_TRAINING_OPTIONS if arguments[0] == "train" else []))
            assert result.exit_code == 0, f"{line}\n{result.output}"
            example_count += 1
    assert example_count > 0


def get_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page_path.read_text()):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        if not target_path.exists() or (anchor and anchor not in get_anchors(target_path)):
            broken_links.append(link)
    assert broken_links == []


def test_the_python_reference_lists_every_public_name():
    text = (REPOSITORY_ROOT / "docs/python.md").read_text()
    assert [name for name in sketchpair.__all__ if not re.search(rf"`(sketchpair\.)?{name}\b", text)] == []
