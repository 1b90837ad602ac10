import pytest
from support.commands import run_cli
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import Encoder, train
from sketchpair.errors import InvalidArgumentError
from sketchpair.training.recipe import Recipe


def test_text_overrides_are_parsed_as_the_type_of_their_field():
    recipe = Recipe().apply_overrides({"steps": "5", "beta": "1", "mirror": "True", "lines": "rows"})
    assert (recipe.steps, recipe.beta, recipe.architecture.mirror, recipe.lines) == (5, 1.0, True, "rows")
    assert type(recipe.beta) is float


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("colour", 1),
        ("steps", 0),
        ("steps", 1.5),
        ("steps", "many"),
        ("beta", -1),
        ("beta", "nan"),
        ("labelled", 1.5),
        ("batch_size", 1),
        ("smoothing", 1),
        ("stage", 5),
        ("schedule", "cosine"),
    ],
)
def test_an_invalid_override_is_rejected(name, value):
    with pytest.raises(InvalidArgumentError, match=f"'{name}'"):
        Recipe().apply_overrides({name: value})


@pytest.mark.parametrize(
    ("method", "overrides", "ignored_name"),
    [
        ("pose", {"pretrained": True}, "pretrained"),
        ("pose", {"labelled": 0.5}, "labelled"),
        ("vae", {"momentum": 0.5}, "momentum"),
        ("m2", {"classes": 3}, "classes"),
        ("byol", {"warp": 1}, "warp"),
        ("byol", {"attention": 2}, "attention"),
        ("distil", {"attention": 0}, "attention"),
        ("byol", {"lines": "rows", "transforms": "flip"}, "lines"),
        ("supervised", {"width": 8, "backbone": "resnet18"}, "width"),
    ],
)
def test_an_override_that_would_be_ignored_is_rejected(tmp_path, method, overrides, ignored_name):
    with pytest.raises(InvalidArgumentError, match=rf": {ignored_name} \("):
        train(method, tmp_path / "out", **overrides)
    assert not (tmp_path / "out").exists()


def test_the_command_reports_an_unknown_setting(tmp_path):
    result = run_cli("train", "byol", "--out", tmp_path / "out", "--set", "colour=1")
    assert result.exit_code != 0
    assert "'colour'" in result.output


@pytest.mark.slow
def test_flags_override_a_recipe_file_and_a_resume_must_repeat_them(tmp_path):
    unlabeled_path = write_ndjson(SKETCHES[::4], tmp_path / "sketches.ndjson", with_words=False)
    (tmp_path / "recipe.toml").write_text("width = 4\nsteps = 50\nmomentum = 0.5")
    arguments = ["train", "byol", "--out", tmp_path / "out", "--sketches", unlabeled_path]
    arguments += ["--recipe", tmp_path / "recipe.toml", "--max-steps", 2, "--batch-size", 4]
    assert run_cli(*arguments, "--set", "lines=rows").exit_code == 0
    recipe = Encoder.load(tmp_path / "out").training["recipe"]
    assert (recipe["steps"], recipe["momentum"], recipe["lines"]) == (2, 0.5, "rows")
    assert "(lines)" in run_cli(*arguments, "--set", "lines=segments").output
