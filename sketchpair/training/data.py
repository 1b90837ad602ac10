"""The training and validation sets, and the user's inputs that they are loaded from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..categories import CategorySubset, load_category_names
from ..errors import InvalidArgumentError, InvalidInputError
from ..io.storage import PathLike
from ..models.encoders.encoder import Encoder
from ..sketches.quickdraw import load_protocol_splits
from ..sketches.readers import read_sketches
from ..sketches.sketch import Sketch
from .holdout import split_sketches

if TYPE_CHECKING:
    from ..runs.run import Run

MIN_SKETCH_COUNT = 10
UNLABELED = -1


@dataclass(frozen=True)
class TrainingData:
    """The sketches of a training run. A method that needs more than sketches subclasses this.

    Attributes:
        train: The sketches that batches are sampled from.
        validation: The held-out sketches.
    """

    train: Sequence[Sketch]
    validation: Sequence[Sketch]

    @classmethod
    def load(cls, path: PathLike | None, category_list: CategorySubset = "known") -> TrainingData:
        """Load the user's sketches, or Quick, Draw!'s.

        Args:
            path: A file or directory of sketches, which `split_sketches` divides. None selects Quick, Draw!.
            category_list: Which categories of Quick, Draw! to load.

        Raises:
            InvalidInputError: If `path` is unreadable, or has too few distinct sketches.
        """
        if path is None:
            return cls(*load_protocol_splits(load_category_names(category_list), "train", "validation"))
        sketches = list(read_sketches(path, only_recognised=True))
        if len(sketches) < MIN_SKETCH_COUNT:
            raise InvalidInputError(
                f"Training needs at least {MIN_SKETCH_COUNT} sketches, but {path} has {len(sketches)}."
            )
        return cls(*split_sketches(sketches))

    @property
    def categories(self) -> list[str]:
        """The sorted distinct categories of `train`."""
        return sorted({sketch.category for sketch in self.train if sketch.category is not None})

    def sample_labels(self, labeled_fraction: float, seed: int) -> np.ndarray:
        """Return int [len(train)]: indices into `categories`, or UNLABELED.

        A random `labeled_fraction` of each category, and at least one sketch, keeps its label.
        """
        class_indices = {name: index for index, name in enumerate(self.categories)}
        labels = np.array([class_indices.get(sketch.category or "", UNLABELED) for sketch in self.train])
        rng = np.random.default_rng(seed)
        for class_index in class_indices.values():
            members = rng.permutation(np.flatnonzero(labels == class_index))
            labeled_count = max(1, round(labeled_fraction * len(members)))
            labels[members[labeled_count:]] = UNLABELED
        return labels


@dataclass(frozen=True)
class TrainingInputs:
    """The `sketches`, `run`, `min_quality` and `init` arguments of `train`, from which a method loads its data."""

    sketches: PathLike | TrainingData | None
    run: PathLike | Run | None
    min_quality: float | None = None
    initial_encoder: Encoder | None = None

    def load_sketches(self, category_list: CategorySubset = "known") -> TrainingData:
        """Return the data of a method that trains on sketches alone, as `TrainingData.load` does.

        Raises:
            InvalidArgumentError: If there is a `run` or a `min_quality`.
        """
        if self.run is not None:
            raise InvalidArgumentError("`run` is only for the sbir method. Other methods train on `sketches`.")
        if self.min_quality is not None:
            raise InvalidArgumentError("`min_quality` is only for the sbir method, which trains on the pairs of `run`.")
        if isinstance(self.sketches, TrainingData):
            return self.sketches
        return TrainingData.load(self.sketches, category_list)
