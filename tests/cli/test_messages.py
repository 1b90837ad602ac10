import click
import pytest

from sketchpair_cli import main
from sketchpair_cli.messages import rewrite_parameters


def rewrite_for_command(command_name, message):
    context = click.Context(main)
    context.invoked_subcommand = command_name
    return rewrite_parameters(message, context)


@pytest.mark.parametrize(
    ("command_name", "message", "expected"),
    [
        ("pair", "Lower `k`, or raise `per_category`.", "Lower --k, or raise --per-category."),
        ("pair", "`drop_missing=True`", "--drop-missing"),
        ("pair", "`match='edges'`", "--match edges"),
        ("pair", "`keep=0.5`", "--keep 0.5"),
        ("pair", "`label_map='hot dog=cat'`", "--label-map 'hot dog=cat'"),
        ("pair", "`splits={'train': 0.9, 'test': 0.1}`", "--splits train=0.9,test=0.1"),
        ("pair", "`categories=['cat', 'fish']`", "--categories cat,fish"),
        ("pair", "`labels=['none', 'a.csv']`", "--labels none --labels a.csv"),
        ("pair", "`sketches=PATH`", "--sketches PATH"),
        ("pair", "`group_by=None`", "no --group-by"),
        ("pair", "`images`", "IMAGES"),
        ("export", "`placed=False`", "--centred"),
        ("train", "`steps`", "--max-steps"),
    ],
)
def test_a_parameter_of_the_command_becomes_its_flag(command_name, message, expected):
    assert rewrite_for_command(command_name, message) == expected


def test_the_current_command_takes_precedence_over_pair():
    assert rewrite_for_command("export", "`images`") == "--images"


def test_parameters_of_pair_and_export_are_rewritten_for_any_command():
    assert rewrite_for_command("review", "`upgrade=True`, `line_width`") == "--upgrade, --line-width"


@pytest.mark.parametrize("message", ["`photo_model`", "`steps=3`", "`sketchpair review RUN`", "k=3 and out", "`k"])
def test_other_text_is_unchanged(message):
    assert rewrite_for_command("pair", message) == message
