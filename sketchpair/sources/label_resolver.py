"""Deciding what a user's label or an annotated class is paired with: a category's sketches, or borrowed ones.

An `Annotation` with a label and no category borrows sketches from any category.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..categories import (
    ClassMapper,
    LabelMapper,
    get_homonym_meaning,
    has_remark,
    is_object_name,
    load_coco_class_names,
    normalize_label,
)
from ..names import find_name
from ..synonyms import find_builtin_category
from .annotation import Annotation

_ID_ADVICE = "An id or a sentence cannot name an object: rename it, or give it a category with `label_map`."
_TYPO_ADVICE = (
    "If that spelling is intended, add a remark in parentheses, as in 'beech (tree)', and it will borrow sketches."
)


class LabelResolver:
    """Converts labels to annotations.

    Args:
        label_mapper: The gallery's categories and the user's label map, which takes precedence.
        can_borrow: Whether the pipeline can pair an object that has no category. If False, a label must be a category
            or a key of the label map.
        uses_quickdraw_semantics: Whether the gallery's categories mean what Quick, Draw!'s players drew, so that the
            synonyms of synonyms.toml apply.
    """

    def __init__(self, label_mapper: LabelMapper, can_borrow: bool, uses_quickdraw_semantics: bool = False) -> None:
        self.label_mapper = label_mapper
        self.can_borrow = can_borrow
        self._uses_quickdraw_semantics = uses_quickdraw_semantics
        self._class_mapper = ClassMapper(label_mapper, class_names=(), uses_quickdraw_semantics=False)

    def find_category(self, label: str) -> str | None:
        """Return the category that `label` is mapped to, spells, or is a plural, a synonym or a kind of; or None."""
        category = self.label_mapper.get_category(label)
        if category or not self.can_borrow:
            return category
        category = self._find_known_category(label)
        if category or find_name(label):
            return category
        candidates = self._class_mapper.get_candidate_categories(label)
        return candidates[0] if len(candidates) == 1 else None  # `boat` has several, and may borrow from all of them

    def is_known(self, label: str) -> bool:
        """Return whether `label` has a category, or can borrow and is a word of the built-in vocabularies."""
        if self.find_category(label):
            return True
        return self.can_borrow and bool(
            find_name(label)
            or self._class_mapper.get_matching_categories(label)
            or normalize_label(label) in map(normalize_label, filter(None, load_coco_class_names()))
        )

    def resolve_label(self, label: str) -> Annotation:
        """Return the annotation for one label. It loads no model, so it suits interactive use.

        Raises:
            UnknownCategoryError: As for `resolve_labels`.
        """
        if (advice := self._find_rejection_advice(label)) is not None:
            raise self.label_mapper.create_unknown_label_error(label, advice)
        return self._create_annotation(label)

    def resolve_labels(self, locations: Mapping[str, str]) -> dict[str, Annotation]:
        """Return the annotation for each label.

        Args:
            locations: Maps each label to where it was given, such as a parameter or a file and line.

        Raises:
            UnknownCategoryError: If a label has no category, and it is an id or a probable typo of a category, or
                `can_borrow` is False. One error reports all such labels.
        """
        advice_by_label = {
            label: advice for label in locations if (advice := self._find_rejection_advice(label)) is not None
        }
        if advice_by_label:
            rejected_locations = {label: locations[label] for label in advice_by_label}
            advice = " ".join(dict.fromkeys(advice_by_label.values()))
            raise self.label_mapper.create_unknown_labels_error(rejected_locations, advice)
        return {label: self._create_annotation(label) for label in locations}

    def resolve_class(self, annotation: Annotation) -> Annotation | None:
        """Return an object of `read_annotations` as it is paired, or None if it has no category and cannot borrow."""
        label = annotation.label
        if annotation.category or label is None:
            return annotation
        if not (self.can_borrow and is_object_name(label)):
            return None
        # A class that spells a category and was not given it is a homonym, such as `mouse` beside `keyboard`.
        if (homonym := get_homonym_meaning(label)) and self.find_category(label):
            return replace(annotation, label=homonym)
        return replace(annotation, category=self._find_known_category(label))

    def _find_known_category(self, label: str) -> str | None:
        """Return the gallery's category for `label` by the open vocabulary or else by synonym, or None."""
        category = self._find_vocabulary_category(label)
        if category or not self._uses_quickdraw_semantics:
            return category
        return self.label_mapper.vocabulary.get(find_builtin_category(label) or "")

    def _find_vocabulary_category(self, label: str) -> str | None:
        """Return the gallery's category for the open vocabulary's entry that `label` spells, or None."""
        name = find_name(label)
        if name is None:
            return None
        return self.label_mapper.get_category(name.name) or self.label_mapper.vocabulary.get(name.category or "")

    def _find_rejection_advice(self, label: str) -> str | None:
        """Return None if `label` is valid, and otherwise a sentence for the error message, which may be empty."""
        if self.is_known(label):
            return None
        if not self.can_borrow:
            return ""
        if not is_object_name(label):
            return _ID_ADVICE
        is_typo = not has_remark(label) and self.label_mapper.vocabulary.is_probable_typo(label)
        return _TYPO_ADVICE if is_typo else None

    def _create_annotation(self, label: str) -> Annotation:
        """Return an annotation that keeps `label`, unless that is only a spelling of its category."""
        category = self.find_category(label)
        is_category_name = category is not None and normalize_label(label) == normalize_label(category)
        return Annotation(category, label=None if is_category_name else label)
