"""The subcommands that write and upload datasets: export, edges and publish."""

from typing import Any

import click

import sketchpair
from sketchpair.export import SQUARE_MODES, TRACED_MODES
from sketchpair.export.formats import FORMATS
from sketchpair.runs.quality import DEFAULT_MIN_QUALITY

from . import options
from .messages import print_message

_DIFFUSERS_FORMATS = ("parquet", "imagefolder", "webdataset")


@click.command("export")
@click.argument("run")
@click.option("--out", metavar="DIR", required=True, help="Output directory.")
@click.option("--format", type=click.Choice(list(FORMATS)), default="parquet", help="Dataset format.")
@click.option(
    "--splits",
    metavar="train=0.9,test=0.1",
    help="Split a single-split run by photo. Near-duplicates share a split.",
)
@click.option("--include-unsure", is_flag=True, help="Include the objects that are not confident.")
@click.option(
    "--min-quality",
    type=float,
    metavar="Q",
    help=f"Leave out pairs and scenes of lower quality.  [default: {DEFAULT_MIN_QUALITY}, or 0 with --include-unsure]",
)
@click.option(
    "--traced",
    type=click.Choice(TRACED_MODES),
    default="none",
    help="Export traced sketches, which are not human: fill for objects with no other pair, add for all.",
)
@click.option(
    "--exclude", metavar="FILE", multiple=True, help="Exclude the pairs in this CSV, as saved from the report."
)
@click.option("--size", type=options.IMAGE_SIZE, help="Maximum length of a photo's longer side, in pixels.")
@click.option(
    "--line-width", metavar="N|MIN-MAX", help="Stroke width in pixels, or a range from which each pair gets one."
)
@click.option("--ink", type=click.Choice(["white", "black"]), help="Stroke colour.")
@click.option("--placed/--centred", default=None, help="Place each sketch on its object, or centre it.")
@click.option("--scenes", is_flag=True, help="Draw each photo's objects together, in k scene sketches.")
@click.option(
    "--square",
    type=click.Choice(SQUARE_MODES),
    help="Crop photo and sketch to a square that holds the ink: photo for the largest, subject for a tight one.",
)
@click.option(
    "--caption",
    metavar="TEMPLATE",
    help="Such as: a photo of {a} {category}.  [default: the photo's caption, or a description]",
)
@click.option("--captions", metavar="FILE", multiple=True, help="A CSV of photo and caption.")
@click.option("--with-edges", is_flag=True, help="Add each photo's edge map.")
@click.option("--with-masks", is_flag=True, help="Add each object's mask.")
@click.option("--images", metavar="DIR", help="Current location of the photos, if they have moved.")
@options.credit
@options.licence
@options.device
def run_export(**arguments: Any) -> None:
    """Write RUN's pairs as a dataset. Each format's defaults are what its trainers expect."""
    summary = sketchpair.export_run(warn=False, **arguments)
    noun = "scenes" if arguments["scenes"] else "pairs"
    split_counts = ", ".join(f"{split} {count:,}" for split, count in summary.pairs.items())
    total_count = sum(summary.pairs.values())
    click.echo(f"Exported {total_count:,} {noun} of {summary.photos:,} photos to {summary.folder} ({split_counts}).")
    if summary.traced:
        click.echo(f"{summary.traced:,} of them have a traced sketch, and are marked as not human.")
    if len(summary.pairs) == 1 and summary.max_rows_per_photo > 1:
        click.echo(
            f"A photo has up to {summary.max_rows_per_photo:,} rows, so a split by row, such as train_test_split, puts "
            "test photos in train. To split by photo, export with --splits train=0.9,test=0.1."
        )
    if arguments["format"] in _DIFFUSERS_FORMATS:
        if summary.off_center:
            click.echo(
                f"A centre crop, as in diffusers' training scripts, would cut {summary.off_center:,} of the sketches. "
                "To keep them whole, export with --square photo."
            )
        if len(summary.pairs) == 1 and "train" not in summary.pairs:
            click.echo(
                "diffusers' training scripts need a split named train. To rename this one, pass --splits train=1."
            )
    for omission in summary.omissions:
        print_message(omission)


@click.command("edges")
@click.argument("images")
@click.option("--out", metavar="DIR", required=True, help="Output directory.")
@options.edges
@click.option("--size", type=options.IMAGE_SIZE, default=512, help="Length of the longer side, in pixels.")
@options.device
@options.precision
def run_edges(size: int, **arguments: Any) -> None:
    """Write each photo's edge map as a PNG, white on black."""
    summary = sketchpair.write_edges(size=size or None, **arguments)
    click.echo(f"Wrote {len(summary.written):,} edge maps to {arguments['out']}.")
    if not summary.written:
        raise click.ClickException("No photo could be read. The reasons are in skipped.csv.")
    if summary.skipped:
        click.echo(f"{len(summary.skipped):,} files were skipped: see skipped.csv.")


@click.command("publish")
@click.argument("path")
@click.option("--repo", metavar="USER/NAME", required=True, help="Hub repository.")
@click.option("--public", is_flag=True, help="Make the repository public. The default is private.")
@click.option(
    "--dry-run",
    metavar="[DIR]",
    is_flag=False,
    flag_value="sketchpair-upload",
    help="Write exactly what would be uploaded to DIR, and upload nothing.  [DIR: sketchpair-upload]",
)
@options.credit
@options.licence
def run_publish(**arguments: Any) -> None:
    """Publish an encoder, a gallery of sketches or an export to the Hugging Face Hub."""
    from sketchpair_hub import publish

    location = publish(**arguments)
    if arguments["dry_run"]:
        click.echo(f"Nothing was uploaded. The files are in {location}.")
    else:
        click.echo(f"Published {location}")


COMMANDS = (run_export, run_edges, run_publish)
