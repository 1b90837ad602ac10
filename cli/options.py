"""The options that several subcommands share, as decorators."""

from collections.abc import Callable
from typing import Any, override

import click

from sketchpair.models.edge_names import EDGE_DETECTOR_NAMES
from sketchpair.sketches import DEFAULT_PER_CATEGORY


class _ImageSizeType(click.ParamType):
    """A size in pixels, or "native", which converts to 0."""

    name = "N|native"

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return 0 if value == "native" else click.IntRange(min=1).convert(value, param, ctx)


def create_galleries_option(help_text: str) -> Callable[[Any], Any]:
    """Return a `--sketches` that may be repeated. Its value is a tuple, or None if it is absent."""
    return click.option(
        "--sketches", metavar="PATH", multiple=True, callback=lambda _, __, paths: paths or None, help=help_text
    )


def create_single_path_option(name: str, help_text: str) -> Callable[[Any], Any]:
    """Return an option that refuses to be repeated, where click would silently keep only the last value."""

    def get_single_path(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> str | None:
        if len(paths) > 1:
            raise click.BadParameter(f"this command takes one file or directory, got {len(paths)}.")
        return paths[0] if paths else None

    return click.option(name, metavar="PATH", multiple=True, callback=get_single_path, help=help_text)


IMAGE_SIZE = _ImageSizeType()

device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where the networks run."
)
precision = click.option(
    "--precision",
    type=click.Choice(["fast", "fp32"]),
    default="fast",
    help="fast is ONNX Runtime on a CPU and half precision on CUDA. fp32 is plain PyTorch.",
)
edges = click.option(
    "--edges",
    type=click.Choice(EDGE_DETECTOR_NAMES),
    default="pidinet",
    help="Edge detector. PiDiNet's licence allows research use only. Canny has no such limit.",
)
search_edges = click.option(
    "--edges",
    type=click.Choice(EDGE_DETECTOR_NAMES),
    help="Edge detector for --photos.  [default: the run's, or pidinet]",
)
per_category = click.option(
    "--per-category", default=DEFAULT_PER_CATEGORY, help="Number of Quick, Draw! sketches to take from each category."
)
sketches = create_galleries_option(
    "Gallery: a file, a directory, a Hub id or quickdraw. Repeat it to combine several.  [default: quickdraw]"
)
credit = click.option("--credit", metavar="TEXT", help="Who drew the custom sketches, for the Hub card.")
licence = click.option("--licence", "--license", metavar="TEXT", help="Their licence, for the Hub card.")
