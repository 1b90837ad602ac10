"""Turn a folder of photos into a sketch-photo dataset of real human sketches.

>>> run = sketchpair.pair("./images", k=5)
>>> dataset = sketchpair.to_dataset(run)

Public names are imported on first use, so that importing this package loads no dependency.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import SketchpairError as SketchpairError
    from .evaluation.encoders import evaluate_encoders as evaluate_encoders
    from .evaluation.runs import evaluate_run as evaluate_run
    from .evaluation.search import evaluate_search as evaluate_search
    from .export.edge_maps import write_edges as write_edges
    from .export.exporter import export_run as export_run
    from .export.exporter import to_dataset as to_dataset
    from .export.torch_dataset import PairDataset as PairDataset
    from .models.encoders.embed_files import embed as embed
    from .models.encoders.encoder import Encoder as Encoder
    from .pairing.api import fetch as fetch
    from .pairing.api import pair as pair
    from .pairing.api import pair_image as pair_image
    from .pairing.demo import demo as demo
    from .retrieval.search import Searcher as Searcher
    from .retrieval.search import search as search
    from .reviewing.server import review as review
    from .runs.run import Run as Run
    from .sketches.raster import render as render
    from .sketches.readers import read_sketches as read_sketches
    from .sketches.sketch import Sketch as Sketch
    from .training.trainer import train as train

__version__ = "0.12.0"

_MODULE_BY_NAME = {
    "Encoder": "models.encoders.encoder",
    "PairDataset": "export.torch_dataset",
    "Run": "runs.run",
    "Searcher": "retrieval.search",
    "Sketch": "sketches.sketch",
    "SketchpairError": "errors",
    "demo": "pairing.demo",
    "embed": "models.encoders.embed_files",
    "evaluate_encoders": "evaluation.encoders",
    "evaluate_run": "evaluation.runs",
    "evaluate_search": "evaluation.search",
    "export_run": "export.exporter",
    "fetch": "pairing.api",
    "pair": "pairing.api",
    "pair_image": "pairing.api",
    "read_sketches": "sketches.readers",
    "render": "sketches.raster",
    "review": "reviewing.server",
    "search": "retrieval.search",
    "to_dataset": "export.exporter",
    "train": "training.trainer",
    "write_edges": "export.edge_maps",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
