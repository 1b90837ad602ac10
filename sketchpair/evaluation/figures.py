"""The paper's figures: t-SNE plots (figures 5 and 6) and retrieval grids (figures 7 to 10)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import import_optional
from ..images.tagged_png import write_tagged_png
from ..metrics import get_top_k_indices
from ..sketches.provenance import QUICKDRAW_LICENSE_URL
from ..sketches.raster import render
from ..sketches.sketch import Sketch

_QUERY_CATEGORIES = {"known": ("snorkel", "car"), "unknown": ("television", "flower")}  # as in the paper
_TSNE_CATEGORY_COUNT = 8
_MAX_TSNE_PERPLEXITY = 30
_MAX_TSNE_COLUMNS = 3
_TSNE_PANEL_INCHES = 3.6
_LEGEND_WIDTH_INCHES = 2
_NEIGHBOR_COUNT = 8  # in a row of a retrieval grid
_GRID_ROW_INCHES = 1.15
_GRID_MARGIN_INCHES = 0.3
_UNSAFE_FILENAME_CHARACTER = re.compile(r"[^\w -]")
_MAX_FILENAME_CATEGORY_LENGTH = 80
_QUICKDRAW_CREDIT = f"Redrawn from Google's Quick, Draw! and its players, CC BY 4.0: {QUICKDRAW_LICENSE_URL}"

type _Figure = Any  # matplotlib.figure.Figure, which only an extra installs


@dataclass(frozen=True)
class SketchEmbeddings:
    """One encoder's embeddings of some sketches.

    Attributes:
        encoder_name: The encoder's name.
        sketches: N sketches that have categories.
        vectors: Their unit vectors [N, D].
    """

    encoder_name: str
    sketches: Sequence[Sketch]
    vectors: np.ndarray


def write_figures(embeddings: Sequence[SketchEmbeddings], directory: Path, subset: str) -> None:
    """Write `tsne-SUBSET.png` and `retrieval-SUBSET-CATEGORY.png`, for categories that every encoder has embedded.

    Args:
        embeddings: One item for each encoder.
        directory: The output directory, which is created if it is missing.
        subset: The name of the subset that the sketches are from.

    Raises:
        MissingDependencyError: If the `evaluate` extra is not installed.
        OutputExistsError: If a file of one of those names exists, and sketchpair did not write it.
    """
    directory.mkdir(parents=True, exist_ok=True)
    category_sets = [{str(sketch.category) for sketch in item.sketches} for item in embeddings]
    categories = sorted(set.intersection(*category_sets))
    if not categories:
        return
    tsne_categories = np.random.default_rng(0).permutation(categories)[:_TSNE_CATEGORY_COUNT].tolist()
    _save_figure(_plot_tsne(embeddings, tsne_categories), directory / f"tsne-{subset}.png")
    query_categories = [name for name in _QUERY_CATEGORIES.get(subset, ()) if name in categories] or categories[:1]
    for category in query_categories:
        safe_name = _UNSAFE_FILENAME_CHARACTER.sub("_", category)[:_MAX_FILENAME_CATEGORY_LENGTH]
        _save_figure(_plot_retrieval_grid(embeddings, category), directory / f"retrieval-{subset}-{safe_name}.png")


def _create_figure(embeddings: Sequence[SketchEmbeddings], width: float, height: float) -> _Figure:
    """Return an empty figure of that size in inches, which credits Quick, Draw! if it will show its sketches."""
    figure = import_optional("matplotlib.figure", "evaluate").Figure(figsize=(width, height), layout="constrained")
    if any(sketch.source == "quickdraw" for item in embeddings for sketch in item.sketches):
        figure.supxlabel(_QUICKDRAW_CREDIT, fontsize=7)
    return figure


def _save_figure(figure: _Figure, path: Path) -> None:
    canvas = import_optional("matplotlib.backends.backend_agg", "evaluate").FigureCanvasAgg(figure)
    canvas.draw()
    write_tagged_png(path, np.asarray(canvas.buffer_rgba()), "figures")


def _plot_tsne(embeddings: Sequence[SketchEmbeddings], categories: list[str]) -> _Figure:
    """Plot the sketches of `categories`, with a panel for each encoder."""
    manifold = import_optional("sklearn.manifold", "evaluate")
    column_count = min(len(embeddings), _MAX_TSNE_COLUMNS)
    row_count = math.ceil(len(embeddings) / column_count)
    width = _TSNE_PANEL_INCHES * column_count + _LEGEND_WIDTH_INCHES
    figure = _create_figure(embeddings, width, _TSNE_PANEL_INCHES * row_count)
    for panel_number, item in enumerate(embeddings, 1):
        labels = np.array([sketch.category for sketch in item.sketches])
        is_plotted = np.isin(labels, categories)
        perplexity = min(_MAX_TSNE_PERPLEXITY, is_plotted.sum() / 3)
        tsne = manifold.TSNE(metric="cosine", perplexity=perplexity, random_state=0)
        points = tsne.fit_transform(item.vectors[is_plotted])
        axes = figure.add_subplot(row_count, column_count, panel_number, xticks=[], yticks=[])
        axes.set_title(item.encoder_name, parse_math=False)
        handles = [axes.scatter(*points[labels[is_plotted] == category].T, s=6) for category in categories]
    for text in figure.legend(handles, categories, loc="outside right center", markerscale=2).get_texts():
        text.set_parse_math(False)
    return figure


def _plot_retrieval_grid(embeddings: Sequence[SketchEmbeddings], category: str) -> _Figure:
    """Plot the first sketch of `category` and its nearest neighbors, with a row for each encoder."""
    figure = _create_figure(embeddings, _NEIGHBOR_COUNT + 2, _GRID_ROW_INCHES * len(embeddings) + _GRID_MARGIN_INCHES)
    grid = figure.subplots(len(embeddings), _NEIGHBOR_COUNT + 1, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for axes_row, item in zip(grid, embeddings):
        query_index = next(index for index, sketch in enumerate(item.sketches) if sketch.category == category)
        top_indices = get_top_k_indices(item.vectors @ item.vectors[query_index], _NEIGHBOR_COUNT + 1)
        neighbor_indices = [index for index in top_indices if index != query_index]
        axes_row[0].set_ylabel(item.encoder_name, parse_math=False, fontsize=8)
        for axes, index in zip(axes_row, [query_index, *neighbor_indices]):
            sketch = item.sketches[index]
            axes.imshow(render(sketch, size=128, line_width=2), cmap="gray_r")
            color = "black" if sketch.category == category else "red"
            title = "query" if index == query_index else sketch.category
            axes.set_title(title, fontsize=7, color=color, pad=2, parse_math=False)
    return figure
