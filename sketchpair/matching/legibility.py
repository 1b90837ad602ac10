"""Judge whether sketches are still legible once they are placed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..categories import PERSON, get_quickdraw_vocabulary
from ..gallery.gallery import STICK_FIGURE_CATEGORY
from ..gallery.legibility import compute_legibility_scores
from ..models.encoders.encoder import Encoder
from ..sketches.sketch import Sketch
from .config import RankingConfig
from .pool import compute_legibility


@dataclass(frozen=True)
class LegibilityResult:
    """The embeddings and the legibility of N sketches.

    Attributes:
        embeddings: float32 [N, D], unit vectors.
        legibilities: float [N], as in `Legibility.scores`. NaN for a sketch that is not from Quick, Draw!
    """

    embeddings: np.ndarray
    legibilities: np.ndarray


@dataclass(frozen=True)
class LegibilityScorer:
    """Scores sketches as the pools' legibility filter does.

    Attributes:
        encoder: The encoder that `LEGIBILITY_ENCODER` names.
        config: The terms of legibility.
    """

    encoder: Encoder
    config: RankingConfig

    def score_sketches(self, sketches: Sequence[Sketch]) -> LegibilityResult:
        """Embed one or more sketches, and score each as its own category."""
        embeddings = self.encoder.embed_images(self.encoder.architecture.render_sketches(sketches))
        indices_by_category = defaultdict[str | None, list[int]](list)
        for index, sketch in enumerate(sketches):
            if sketch.source == "quickdraw":
                indices_by_category[sketch.category].append(index)
        legibilities = np.full(len(sketches), np.nan)
        for category, indices in indices_by_category.items():
            if category == PERSON:
                scores = compute_legibility_scores(embeddings[indices], STICK_FIGURE_CATEGORY)
                legibilities[indices] = np.minimum(
                    scores.person - self.config.person_score_offset, self.config.max_person_legibility
                )
            elif name := get_quickdraw_vocabulary().get(category or ""):
                scores = compute_legibility_scores(embeddings[indices], name)
                legibilities[indices] = compute_legibility(scores, self.config).scores
        return LegibilityResult(embeddings, legibilities)
