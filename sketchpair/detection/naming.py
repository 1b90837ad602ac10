"""Name an object from the open vocabulary, and choose the categories that it borrows sketches from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..categories import (
    Vocabulary,
    get_prompts,
    get_related_categories,
    is_in_group,
    is_low_priority,
    load_category_names,
    normalize_label,
)
from ..models.photo_model import PhotoModel
from ..names import Name, find_name, load_names
from .classifiers import compute_confidence
from .config import DetectionConfig


@dataclass(frozen=True)
class Naming:
    """What an image shows.

    Attributes:
        entry: The best name.
        category: The gallery's category that it is, or is a kind of. None if the gallery has no sketches of it.
        name: The word for captions: the entry's, or `category` if a more specific one is in doubt.
        confidence: The probability that `category` is right, or else that the entry or a look-alike is.
        margin: The entry's similarity minus that of its best competitor. It is negative if a competitor is better.
    """

    entry: Name
    category: str | None
    name: str
    confidence: float
    margin: float


class Namer:
    """Chooses among the gallery's categories, Quick, Draw!'s, and the open vocabulary.

    Args:
        photo_model: Embeds the names.
        phrases_by_category: The gallery's categories, each with the phrases that describe it.
        config: The weights and margins.
    """

    def __init__(
        self, photo_model: PhotoModel, phrases_by_category: Mapping[str, Sequence[str]], config: DetectionConfig
    ) -> None:
        self._config = config
        self._vocabulary = Vocabulary(phrases_by_category)
        builtin = {name: get_prompts(name) for name in load_category_names() if not self._vocabulary.get(name)}
        prompts = [
            (Name(category, (category,), category, is_place=is_in_group(category, "places")), phrase)
            for category, phrases in (builtin | dict(phrases_by_category)).items()
            for phrase in phrases
        ]
        prompts += [(entry, phrase) for entry in load_names() for phrase in entry.prompts]

        # Each of these has a row per prompt.
        self._entries = [entry for entry, _ in prompts]
        self._embeddings = photo_model.embed_phrases([phrase for _, phrase in prompts])
        self._names = np.array([entry.name for entry in self._entries])
        self._categories = np.array([self.get_category(entry) or "" for entry in self._entries])
        self._groups = np.array([entry.category or ", ".join(entry.similar_categories) for entry in self._entries])
        self._priors = np.array([self._get_prior(entry) for entry in self._entries])
        self._mean_embedding = self._embeddings.mean(0)
        self._first_rows = {normalize_label(entry.name): row for row, entry in reversed(list(enumerate(self._entries)))}

    def get_category(self, entry: Name) -> str | None:
        """Return the gallery's category for `entry`: the one of that name, or else the one that it is a kind of."""
        return self._vocabulary.get(entry.name) or self._vocabulary.get(entry.category or "")

    def name_image(self, embedding: np.ndarray, *, category: str | None = None, name: str | None = None) -> Naming:
        """Name an image.

        Args:
            embedding: The photo model's embedding [D].
            category: If given, choose among the kinds of this category of the gallery.
            name: If given, score this name of the vocabulary.

        Returns:
            The best name.
        """
        config = self._config
        similarities = self._embeddings @ embedding
        scores = similarities + self._priors
        is_allowed = self._categories == category if category else self._names == name if name else True
        row = int(np.where(is_allowed, scores, -np.inf).argmax())
        entry, best_category = self._entries[row], str(self._categories[row]) or None
        if best_category:
            is_rival = ~np.isin(self._categories, list(get_related_categories(best_category)))
        else:
            is_rival = self._groups != self._groups[row]
        margin = min(float(scores[row] - scores[is_rival].max(initial=-1)), config.max_margin)

        word = entry.name
        if best_category:
            other_kinds = scores[(self._categories == best_category) & (self._names != word)]
            if scores[row] - other_kinds.max(initial=-1) < config.min_kind_margin or margin < 0:
                word = best_category
        return Naming(entry, best_category, word, compute_confidence(float(similarities[row]), margin, config), margin)

    def get_entry(self, name: str | None) -> Name | None:
        """Return the entry of a category or a name of the vocabulary, in any spelling, or None."""
        row = self._find_row(name)
        return None if row is None else self._entries[row]

    def get_name_embedding(self, name: str | None) -> np.ndarray | None:
        """Return the embedding [D] of a name, without the component that all names share, or None if it is unknown."""
        row = self._find_row(name)
        return None if row is None else self._embeddings[row] - self._mean_embedding

    def find_similar_categories(self, entry: Name) -> tuple[str, ...]:
        """Choose the categories that a thing borrows sketches from.

        They are the entry's look-alikes that the gallery has, or else the category that is nearest in meaning.

        Returns:
            At most `config.max_similar_category_count` categories, and at least one if the gallery has any.
        """
        categories = [category for name in entry.similar_categories if (category := self._vocabulary.get(name))]
        embedding = self.get_name_embedding(entry.name)
        assert embedding is not None
        if not categories and self._vocabulary.names:
            scores = np.where(self._categories != "", (self._embeddings - self._mean_embedding) @ embedding, -np.inf)
            categories.append(str(self._categories[scores.argmax()]))
        return tuple(dict.fromkeys(categories))[: self._config.max_similar_category_count]

    def _find_row(self, name: str | None) -> int | None:
        row = self._first_rows.get(normalize_label(name or ""))
        entry = find_name(name or "") if row is None else None
        return self._first_rows[normalize_label(entry.name)] if entry else row

    def _get_prior(self, entry: Name) -> float:
        """Return what is added to an entry's similarity. A name with sketches wins a near tie."""
        config = self._config
        if entry.is_place:
            return -config.place_penalty
        if is_low_priority(entry.name):
            return -config.low_priority_penalty
        return 0.0 if self.get_category(entry) else -config.uncategorized_penalty
