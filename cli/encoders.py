"""The subcommands that train, evaluate and apply encoders: train, evaluate, embed and search."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import sketchpair
from sketchpair.runs.quality import DEFAULT_MIN_QUALITY
from sketchpair.training.methods import METHODS

from . import options

DEFAULT_EVALUATED_ENCODERS = ("retrieval", "byol", "hog", "imagenet")
VALIDATION_METRIC_TITLES = {
    "knn": "kNN-5",
    "grid_cosine": "cosine similarity to SigLIP",
    "own_object_first": "top-1 object retrieval",
}
MIN_METRIC_COLUMN_WIDTH = 36
_TSV_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


@click.command("train")
@click.argument("method", type=click.Choice(list(METHODS)))
@click.option("--out", metavar="DIR", required=True, help="Encoder directory. Unfinished training there is resumed.")
@click.option(
    "--recipe",
    metavar="NAME|FILE",
    default="small",
    help="Hyperparameters, such as paper, or large or compact for sbir.",
)
@options.create_single_path_option(
    "--sketches", "Custom sketches.  [default: Quick, Draw!, or for sbir the run's gallery]"
)
@click.option("--run", metavar="RUN", help="For sbir: the run whose pairs it trains on.")
@click.option(
    "--min-quality",
    type=float,
    metavar="Q",
    help=f"For sbir: leave out pairs of lower quality.  [default: {DEFAULT_MIN_QUALITY}]",
)
@click.option("--init", metavar="NAME|DIR|HUB_ID", help="Fine-tune this encoder.  [default: none, or distil for sbir]")
@click.option("--batch-size", type=int, help="[default: the recipe's]")
@click.option("--max-steps", "steps", type=int, help="Number of steps. The learning rate schedule is scaled to it.")
@click.option("--max-minutes", type=float, help="Stop after this time. The same command resumes.")
@click.option("--labelled", type=float, help="Fraction of the labels that m2, ssvae and supervised may use.")
@click.option("--seed", type=int, help="Random seed.")
@click.option("--set", "overrides", metavar="NAME=VALUE", multiple=True, help="Override any other recipe setting.")
@options.device
def run_train(overrides: tuple[str, ...], **arguments: Any) -> None:
    """Train a sketch encoder or, with sbir, both sides of a photo search."""
    keywords: dict[str, Any] = {}
    for override in overrides:
        name, _, value = override.partition("=")
        keywords[name] = value
    keywords |= {name: value for name, value in arguments.items() if value is not None}
    training = sketchpair.train(**keywords).training
    click.echo(f"Saved the encoder in {arguments['out']} after {training['steps_done']:,} steps.")
    for metric, title in VALIDATION_METRIC_TITLES.items():
        if metric in training["validation"]:
            click.echo(f"Validation {title}: {training['validation'][metric]:.3f}")


@click.command("evaluate")
@click.argument("targets", metavar="[ENCODER]... | RUN", nargs=-1)
@click.option("--json", "json_path", metavar="FILE", help="Also write the metrics as JSON.")
@click.option("--figures", metavar="DIR", help="Encoders: write t-SNE plots and retrieval grids here.")
@click.option("--part", type=click.Choice(["test", "validation"]), default="test", help="Encoders: which split.")
@options.create_single_path_option("--sketches", "Encoders: evaluate on custom sketches.")
@click.option("--photos", metavar="IMAGES|RUN", help="Encoders: evaluate how well --sketches retrieve these photos.")
@options.search_edges
@click.option("--annotations", metavar="PATH", help="A run: ground-truth objects, in a format that `pair` reads.")
@click.option("--labels", metavar="folders|FILE", help="A run: ground-truth categories.")
@click.option("--masks", metavar="DIR", help="A run: ground-truth subject masks, named like the photos.")
@click.option("--human-pairs", is_flag=True, help="A run: its gallery's STEM-N was drawn from the photo STEM.")
@options.device
def run_evaluate(
    targets: tuple[str, ...],
    json_path: str | None,
    figures: str | None,
    part: Any,
    sketches: str | None,
    photos: str | None,
    edges: str | None,
    device: str,
    **ground_truth: Any,
) -> None:
    """Evaluate encoders, photo search, or a run against annotations, labels, masks or human pairs.

    With no argument it evaluates shipped encoders, and the untrained hog and imagenet, by the paper's protocol.
    With --photos it evaluates the default search, and then each ENCODER.
    """
    if edges and not photos:
        raise click.UsageError("--edges has no effect without --photos.")
    if json_path:
        from sketchpair.evaluation.results import check_results_path

        input_paths = [*targets, sketches, photos, ground_truth["annotations"], ground_truth["labels"]]
        check_results_path(Path(json_path), input_paths)

    results: Any
    has_ground_truth = any(ground_truth.values())
    if photos:
        if not sketches or figures or part != "test" or has_ground_truth:
            raise click.UsageError("--photos needs --sketches, and takes only encoders, --edges, --json and --device.")
        from sketchpair.evaluation.search import format_search_results

        results = sketchpair.evaluate_search(photos, sketches, (None, *targets), edges, device)
        click.echo(format_search_results(results))
    elif has_ground_truth or any((Path(target) / "pairs").is_dir() for target in targets):
        if len(targets) != 1:
            raise click.UsageError(f"Expected one run, got {len(targets)} arguments.")
        if figures or sketches or part != "test":
            raise click.UsageError("--figures, --sketches and --part apply to encoders, not to a run.")
        results = sketchpair.evaluate_run(targets[0], **ground_truth)
        _print_run_metrics(results)
    else:
        from sketchpair.evaluation.encoders import format_encoder_results

        encoders = targets or DEFAULT_EVALUATED_ENCODERS
        results = sketchpair.evaluate_encoders(encoders, part, figures, device, sketches=sketches)
        click.echo(format_encoder_results(results))

    if json_path:
        from sketchpair.io.storage import write_json

        write_json(Path(json_path), results)


def _print_run_metrics(metrics: Mapping[str, float]) -> None:
    column_width = max(MIN_METRIC_COLUMN_WIDTH, *(len(name) + 2 for name in metrics))
    for name, value in metrics.items():
        decimals = 0 if isinstance(value, int) else 3
        click.echo(f"{name:{column_width}}{value:.{decimals}f}")


@click.command("embed")
@click.argument("sketches")
@click.option("--out", metavar="FILE.npz", required=True, help="Gets the arrays embeddings, ids and categories.")
@click.option("--encoder", metavar="NAME|DIR|HUB_ID", default="retrieval", help="Sketch encoder.")
@options.device
def run_embed(**arguments: Any) -> None:
    """Embed every sketch in a file or directory."""
    sketch_count, dimension_count = sketchpair.embed(**arguments)["embeddings"].shape
    click.echo(f"Wrote {sketch_count:,} embeddings of {dimension_count} dimensions to {arguments['out']}.")


@click.command("search")
@click.argument("query")
@click.option("--k", "-k", default=5, help="Number of results for each query.")
@click.option("--photos", metavar="IMAGES|RUN", help="Search these photos instead of a gallery of sketches.")
@options.search_edges
@options.sketches
@click.option(
    "--encoder", metavar="NAME|DIR|HUB_ID", help="Sketch encoder.  [default: retrieval, or SigLIP with --photos]"
)
@options.per_category
@click.option("--picture", metavar="FILE.png", help="Also render the first 50 queries beside their results.")
@options.device
def run_search(**arguments: Any) -> None:
    """Find the gallery sketches, or the photos, nearest to each sketch in QUERY."""
    results = sketchpair.search(**arguments)
    searches_photos = arguments["photos"] is not None
    click.echo(f"query\trank\tscore\tcategory\t{'photo' if searches_photos else 'sketch_id'}")
    for query, matches in results:
        for rank, match in enumerate(matches, 1):
            if searches_photos:
                category, name = match.category, match.photo
            else:
                category, name = match.sketch.category, match.sketch.id
            cells = query.id, str(rank), f"{match.score:.3f}", category or "", name
            click.echo("\t".join(cell.translate(_TSV_ESCAPES) for cell in cells))


COMMANDS = (run_train, run_evaluate, run_embed, run_search)
