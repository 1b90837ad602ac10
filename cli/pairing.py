"""The subcommands that create and review runs: demo, pair, review and fetch."""

import shlex
from typing import Any

import click

import sketchpair

from . import options
from .messages import print_message


@click.command("demo")
@click.option("--out", metavar="DIR", default="sketchpair-demo", help="Run directory.")
@options.device
def run_demo(out: str, device: str) -> None:
    """Pair a few bundled photos."""
    _print_run_summary(sketchpair.demo(out, device))


@click.command("pair")
@click.argument("images")
@click.option("--k", "-k", default=5, help="Number of sketches for each object.")
@click.option("--out", metavar="RUN", help="Run directory. An existing run is resumed.  [default: runs/IMAGES]")
@options.sketches
@click.option(
    "--encoder", metavar="NAME|DIR|HUB_ID", help="Sketch encoder.  [default: distil, or byol with --match edges]"
)
@click.option(
    "--match",
    type=click.Choice(["category", "edges"]),
    default="category",
    help="category detects objects and searches their categories. edges is the paper's method: it compares the whole "
    "edge map with the whole gallery.",
)
@click.option(
    "--fit",
    type=click.Choice(["shape", "box"]),
    default="shape",
    help="shape rotates and deforms each sketch to its object. box only scales it to the object's box, "
    "mirrors it and makes quarter turns.",
)
@click.option(
    "--objects",
    type=click.Choice(["main", "all"]),
    help="Pair each photo's main object, or all its objects.  [default: main, or all with --annotations]",
)
@click.option(
    "--annotations",
    metavar="PATH",
    multiple=True,
    help="Boxes and masks that replace detection: COCO JSON, a directory of YOLO or VOC files, or a CSV. The run keeps "
    "them until `none`.",
)
@click.option(
    "--labels",
    metavar="folders|FILE|none",
    multiple=True,
    help="Take categories from directory names, or a CSV of photo, category and box. The run keeps them until `none`.",
)
@click.option("--label-map", metavar="fox=dog,...|FILE", help="Map custom labels to gallery categories.")
@click.option("--image-column", metavar="NAME", help="Dataset column of photos.  [default: the only one, or image]")
@click.option("--label-column", metavar="NAME", help="Dataset column of categories.")
@click.option(
    "--caption-column", metavar="NAME", help="Dataset column of captions.  [default: caption, text, txt or prompt]"
)
@click.option("--categories", metavar="A,B,...", default="", help="Choose among these categories only.")
@options.edges
@options.per_category
@click.option(
    "--keep", type=float, help="Fraction of Quick, Draw! sketches to keep, most legible first.  [default: 0.4]"
)
@click.option(
    "--splits",
    metavar="train=0.9,test=0.1",
    help="Fraction of photos in each split.  [default: the splits that the input states, or train=1]",
)
@click.option("--group-by", type=click.Choice(["folder"]), help="Keep each directory's photos in one split.")
@options.credit
@options.licence
@click.option(
    "--drop-missing", is_flag=True, help="Delete what the run stores of missing, unreadable or removed photos."
)
@click.option(
    "--upgrade",
    is_flag=True,
    help="Pair a run of another algorithm version again. It keeps its splits, labels and review decisions.",
)
@options.device
@options.precision
@click.option(
    "--workers",
    type=int,
    help="Number of worker processes, which each load the models.  [default: one, or more on a large machine]",
)
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster: its address, auto, or local.")
def run_pair(**arguments: Any) -> None:
    """Find human sketches that match each photo in IMAGES: a directory, WebDataset shards or a Hub dataset's id."""
    _print_run_summary(sketchpair.pair(**arguments))


def _print_run_summary(run: sketchpair.Run) -> None:
    summary = run.summary
    if not (summary.pair_count or summary.rejected_pair_count):
        raise click.ClickException(f"No photo could be paired. The reasons are in {run.folder / 'skipped.csv'}.")
    for line in summary.lines():
        print_message(line)
    quoted_directory = shlex.quote(str(run.folder))
    click.echo(f"Review and correct the pairs: sketchpair review {quoted_directory}")
    click.echo(f"Shareable report: {run.report}")
    scenes_flag = " --scenes" if summary.object_count > summary.photo_count else ""
    unsure_flag = " --include-unsure" if summary.unsure_count == summary.object_count else ""
    click.echo(f"Next: sketchpair export {quoted_directory} --out dataset{scenes_flag}{unsure_flag}")


@click.command("review")
@click.argument("run")
@click.option("--port", default=0, metavar="N", show_default="any free port")
@click.option("--images", metavar="DIR", help="Current location of the photos, if they have moved.")
@options.create_galleries_option("Current location of the run's gallery, if it has moved. Give each of several.")
@click.option("--encoder", metavar="DIR", help="Current location of the run's encoder, if it has moved.")
@options.device
def run_review(**arguments: Any) -> None:
    """Reject, accept and correct the pairs of RUN in a browser, and search its photos with a sketch."""
    with sketchpair.review(**arguments) as server:
        click.echo(f"Open {server.url}\nEach decision is saved as you make it. Ctrl-C ends the review.")
        server.wait()


@click.command("fetch")
@click.option("--categories", metavar="A,B,...", default="", help="Categories to download.  [default: all]")
@options.sketches
@options.per_category
@options.edges
@click.option("--photo-model/--no-photo-model", default=True, help="Download SigLIP and the two detectors, 1.6 GB.")
def run_fetch(categories: str, **arguments: Any) -> None:
    """Download everything that pairing needs, for offline use."""
    sketchpair.fetch([name for name in categories.split(",") if name.strip()], **arguments)
    click.echo("Everything requested is cached.")


COMMANDS = (run_demo, run_pair, run_review, run_fetch)
