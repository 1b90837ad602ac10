"""The paper's sketch retrieval protocol, on Quick, Draw!'s known and unknown categories or on the user's sketches."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Final

import numpy as np

from ..categories import load_category_names, normalize_label
from ..errors import InputWarning, InvalidArgumentError, InvalidInputError
from ..io.storage import PathLike
from ..metrics import compute_retrieval_scores
from ..models.encoders.encoder import Encoder
from ..sketches.quickdraw import ProtocolSplit, load_protocol_splits
from ..sketches.readers import read_sketches
from ..sketches.sketch import Sketch
from .figures import SketchEmbeddings, write_figures
from .results import format_markdown_table

PROTOCOL_SUBSETS: Final = ("known", "unknown")
CUSTOM_SUBSET = "own"  # the key of the results on the user's sketches
MAX_CUSTOM_SKETCHES = 200_000
_METRIC_TITLES = {"knn": "kNN-5", "map": "mAP@5", "precision": "P@5"}
# The paper's tables 2 and 3, by training method and labeled fraction: kNN accuracy and mAP@5 on each subset.
_PAPER_RESULTS = {
    ("vae", None): {"known": (0.338, 0.307), "unknown": (0.330, 0.310)},
    ("m2", 0.1): {"known": (0.528, 0.492), "unknown": (0.291, 0.267)},
    ("m2", 0.5): {"known": (0.663, 0.624), "unknown": (0.318, 0.298)},
    ("ssvae", 0.1): {"known": (0.490, 0.449), "unknown": (0.403, 0.358)},
    ("ssvae", 0.5): {"known": (0.672, 0.648), "unknown": (0.422, 0.390)},
    ("byol", None): {"known": (0.634, 0.597), "unknown": (0.627, 0.590)},
    ("supervised", 1.0): {"known": (0.687, 0.655), "unknown": (0.575, 0.528)},
}


def evaluate_encoders(
    encoders: Sequence[Encoder | PathLike],
    part: ProtocolSplit = "test",
    figures: PathLike | None = None,
    device: str = "auto",
    *,
    sketches: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Measure how well encoders retrieve sketches of the same category, with each sketch querying all the others.

    Args:
        encoders: Encoders, or their names or directories.
        part: The split of Quick, Draw!'s sketches to use: `"test"` or `"validation"`.
        figures: A directory for t-SNE plots and retrieval grids.
        device: `"auto"`, `"cpu"` or `"cuda"`, for the encoders that are not loaded yet.
        sketches: A file or directory of sketches with categories, to use instead of Quick, Draw!'s.

    Returns:
        One record for each encoder. It has the `encoder`'s name, a summary of its `training`, the `paper`'s results
        for the same method or None, and an entry for each subset: `known` and `unknown` or, with `sketches`, `own`.
        An entry has `knn`, `map`, `precision` and the number of `categories`, or is None if there are fewer than two.
        The categories that an encoder was trained on are excluded from its `unknown` subset.

    Raises:
        InvalidArgumentError: If `sketches` is given with a `part` other than `"test"`.
        InvalidInputError: If `sketches` has fewer than two categories, or over `MAX_CUSTOM_SKETCHES` sketches.
    """
    loaded_encoders = [item if isinstance(item, Encoder) else Encoder.load(item, device) for item in encoders]
    results: list[dict[str, Any]] = [
        {
            "encoder": encoder.name,
            "training": _describe_training(encoder),
            "paper": _get_paper_results(encoder) if sketches is None else None,
        }
        for encoder in loaded_encoders
    ]
    for subset, subset_sketches in _load_subsets(part, sketches):
        plotted_embeddings = []
        for encoder, result in zip(loaded_encoders, results):
            queries = _exclude_trained_categories(subset_sketches, encoder) if subset == "unknown" else subset_sketches
            categories, labels = np.unique([sketch.category or "" for sketch in queries], return_inverse=True)
            result[subset] = None
            if len(categories) > 1:
                vectors = encoder.embed(queries)
                result[subset] = compute_retrieval_scores(vectors, labels) | {"categories": len(categories)}
                plotted_embeddings.append(SketchEmbeddings(encoder.name, queries, vectors))
        if figures and plotted_embeddings:
            write_figures(plotted_embeddings, Path(figures), subset)
    return results


def format_encoder_results(results: Sequence[dict[str, Any]]) -> str:
    """Return the records of `evaluate_encoders` as a Markdown table, with the paper's results in parentheses."""
    subsets = (CUSTOM_SUBSET,) if CUSTOM_SUBSET in results[0] else PROTOCOL_SUBSETS
    metric_headings = [f"{subset} {title}" for subset in subsets for title in _METRIC_TITLES.values()]
    rows, notes = [], []
    for result in results:
        cells = [_format_metric(result, subset, metric) for subset in subsets for metric in _METRIC_TITLES]
        rows.append([result["encoder"], *cells, result["training"]])
        if "unknown" in subsets:
            category_count = result["unknown"]["categories"] if result["unknown"] else 0
            if category_count < len(load_category_names("unknown")):
                notes.append(
                    f"\n{result['encoder']} is measured on {category_count} unknown categories: "
                    "it trained on the others."
                )
    return "\n".join([format_markdown_table(["Encoder", *metric_headings, "Training"], rows), *notes])


def _format_metric(result: dict[str, Any], subset: str, metric: str) -> str:
    text = f"{result[subset][metric]:.3f}" if result[subset] else "-"
    paper_metrics = (result["paper"] or {}).get(subset, {})
    return f"{text} ({paper_metrics[metric]:.3f})" if metric in paper_metrics else text


def _load_subsets(split: ProtocolSplit, custom_path: PathLike | None) -> Iterator[tuple[str, list[Sketch]]]:
    """Yield the name and the sketches of each subset."""
    if custom_path is None:
        for subset in PROTOCOL_SUBSETS:
            [sketches] = load_protocol_splits(load_category_names(subset), split)
            yield subset, sketches
    elif split != "test":
        raise InvalidArgumentError(
            f"`part={split!r}` selects Quick, Draw! sketches, and has no effect with `sketches`."
        )
    else:
        yield CUSTOM_SUBSET, _load_custom_sketches(custom_path)


def _load_custom_sketches(path: PathLike) -> list[Sketch]:
    """Load the sketches that have a category."""
    sketches = list(islice(read_sketches(path), MAX_CUSTOM_SKETCHES + 1))
    if len(sketches) > MAX_CUSTOM_SKETCHES:
        raise InvalidInputError(
            f"{path} has over {MAX_CUSTOM_SKETCHES:,} sketches, and every pair of them is compared. Use fewer."
        )
    labeled_sketches = [sketch for sketch in sketches if sketch.category]
    if len({sketch.category for sketch in labeled_sketches}) < 2:
        raise InvalidInputError(
            f"{path} needs sketches of two or more categories. Put each category in a subdirectory."
        )
    if unlabeled_count := len(sketches) - len(labeled_sketches):
        warnings.warn(f"Left out {unlabeled_count:,} sketches that have no category.", InputWarning, stacklevel=2)
    return labeled_sketches


def _exclude_trained_categories(sketches: Sequence[Sketch], encoder: Encoder) -> list[Sketch]:
    trained_categories = set(map(normalize_label, encoder.categories))
    return [sketch for sketch in sketches if normalize_label(sketch.category or "") not in trained_categories]


def _describe_training(encoder: Encoder) -> str:
    training = encoder.training
    if not training:
        return "none"
    steps = f"{training['steps_done']:,} steps of {training['recipe']['batch_size']}"
    return f"{training['method']}, {steps}, {training['seconds'] / 60:.0f} min on {training['hardware']}"


def _get_paper_results(encoder: Encoder) -> dict[str, dict[str, float]] | None:
    """Return the paper's results by subset, if it has a model that was trained as `encoder` was."""
    training = encoder.training
    if not training:
        return None
    labeled_fraction = training["recipe"]["labelled"] if training["uses_labels"] else None
    paper_results = _PAPER_RESULTS.get((training["method"], labeled_fraction))
    if paper_results is None:
        return None
    return {subset: {"knn": knn, "map": mean_ap} for subset, (knn, mean_ap) in paper_results.items()}
