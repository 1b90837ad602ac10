"""Category names: the built-in lists, mapping users' labels to them, and their prompts for zero-shot models.

A category is a name in a sketch gallery, such as Quick, Draw!'s `hot dog`. A label is what a user calls something,
and a class name is a label from a detection dataset.
"""

import csv
import difflib
import re
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import Any, Literal, get_args

from .errors import InvalidArgumentError

PERSON = "person"

type CategorySubset = Literal["categories", "known", "unknown", "trainable"]
# Keys of data/recognition/meanings.toml, which describes each group.
type CategoryGroup = Literal["always_whole", "passed_over", "places", "supports", "with_heads"]
type PromptGroup = Literal["bodies", "company", "details", "heads", "several", "surfaces", "things", "writing"]
# Maps each label to the categories that are most similar in meaning, the most similar first.
type SimilarCategoryFinder = Callable[[Sequence[str]], Mapping[str, Sequence[str]]]

_CACHE_SIZE = 4096
_MAX_LABELS_WITH_SUGGESTIONS = 8  # an error only lists any further unknown labels
_SUGGESTION_COUNT = 3
_MIN_TYPO_SIMILARITY = 0.8  # difflib's ratio
# A plural's suffix and the singular's, in order of precedence: `skies` is `sky` rather than `ski`.
_PLURAL_SUFFIXES = (
    ("s", ""),
    ("ies", "y"),
    ("es", ""),
    ("ves", "f"),
    ("ves", "fe"),
    ("cacti", "cactus"),
    ("children", "child"),
    ("feet", "foot"),
    ("geese", "goose"),
    ("men", "man"),
    ("mice", "mouse"),
    ("octopi", "octopus"),
    ("oxen", "ox"),
    ("teeth", "tooth"),
)
_MAX_NAME_WORD_COUNT = 6  # a longer label is a caption
_REMARK_PATTERN = re.compile(r"(?<=[^\s_])[\s_]*\(.*\)\s*$")  # as in "beech (tree)" and LVIS's "bat_(animal)"
_TEXT_PATTERN = re.compile(r"\b(\w|\d+|(letter|digit|number|numeral|text|word|sign|logo|clock|watch)(e?s)?)\b")
_SURFACE_PATTERN = re.compile(r"\b(wall|brick|gradient|texture|pattern|background)s?\b")


class UnknownCategoryError(InvalidArgumentError):
    """A label matches no category of the gallery, and cannot borrow sketches."""


# Package data


def read_package_text(path: str) -> str:
    """Return the text of the file at `path`, which is relative to the package's data directory."""
    return resources.files("sketchpair").joinpath("data", path).read_text(encoding="utf-8")


@cache
def _load_meanings() -> dict[str, Any]:
    return tomllib.loads(read_package_text("recognition/meanings.toml"))


@cache
def _load_classes() -> dict[str, Any]:
    return tomllib.loads(read_package_text("recognition/classes.toml"))


@cache
def load_category_names(subset: CategorySubset = "categories") -> tuple[str, ...]:
    """Load the names of Quick, Draw!'s categories.

    Args:
        subset: `categories` for all 345, `known` or `unknown` for the 128 in that half of the evaluation protocol, or
            `trainable` for the 217 that are not unknown.

    Returns:
        The names, in a fixed order.
    """
    if subset == "trainable":
        return tuple(name for name in load_category_names() if name not in load_category_names("unknown"))
    return tuple(read_package_text(f"protocol/{subset}.txt").splitlines())


def load_coco_class_names() -> list[str]:
    """Return COCO's class names, indexed by category id. An unused id has an empty name."""
    return _load_classes()["coco_ids"]


@cache
def load_coco_category_map() -> dict[str, tuple[str, ...]]:
    """Map each COCO class that Quick, Draw! has sketches of to its matching categories, the most generic first."""
    rows = csv.DictReader(read_package_text("protocol/coco-names.tsv").splitlines(), delimiter="\t")
    return {row["coco"]: tuple(row["quickdraw"].split(",")) for row in rows}


@cache
def _load_canonical_class_names() -> dict[str, str]:
    """Map each normalized alias to a COCO class or a Quick, Draw! category."""
    names = {normalize_label(alias): name for name, aliases in _load_classes()["aliases"].items() for alias in aliases}
    return names | {normalize_label(name): name for name in load_coco_category_map()}


# Mapping labels to categories


def normalize_label(label: str) -> str:
    """Return a key for comparing labels, which is equal for `Hot_Dog`, `hot-dog`, `hotdog` and `hot dog`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", label).casefold())


def list_singular_forms(label: str) -> list[str]:
    """Return the normalized `label`, followed by each singular that it may be the plural of. Not all are words."""
    key = normalize_label(label)
    return [
        key,
        *(key.removesuffix(plural) + singular for plural, singular in _PLURAL_SUFFIXES if key.endswith(plural)),
    ]


def find_by_singular_form[T](values_by_spelling: Mapping[str, T], label: str) -> T | None:
    """Return the value for the first of `list_singular_forms(label)` that is a key of `values_by_spelling`, or None."""
    return next((values_by_spelling[form] for form in list_singular_forms(label) if form in values_by_spelling), None)


def remove_remark(label: str) -> str:
    """Return `label` without its final remark in parentheses, if it has one."""
    return _REMARK_PATTERN.sub("", label)


def has_remark(label: str) -> bool:
    """Return whether `label` ends in a remark in parentheses, which disambiguates it and is not part of the name."""
    return bool(_REMARK_PATTERN.search(label))


def is_object_name(label: str) -> bool:
    """Return whether `label` can name an object, unlike an id such as `0` or `n02119789`, a sign or a sentence."""
    has_letter = any(character.isalpha() for character in label)
    return has_letter and not _is_id(label) and len(label.split()) <= _MAX_NAME_WORD_COUNT


def _is_id(label: str) -> bool:
    return bool(re.search(r"\d", label))


def get_homonym_meaning(class_name: str) -> str | None:
    """Return the meaning of `class_name` other than Quick, Draw!'s, such as `computer mouse` for `mouse`, or None."""
    sense = find_by_singular_form(_load_classes()["other_senses"], class_name)
    return sense["means"] if sense else None


class Vocabulary:
    """The categories of one gallery, looked up by any spelling that `normalize_label` equates.

    Args:
        names: The categories.
        find_similar: Suggests categories by meaning in errors. Without it, suggestions are by spelling only.
    """

    def __init__(self, names: Iterable[str], find_similar: SimilarCategoryFinder | None = None) -> None:
        self.names = tuple(names)
        self._find_similar = find_similar
        self._names_by_spelling = {normalize_label(name): name for name in self.names}
        self._names_by_spelling |= {name: name for name in self.names}

    def get(self, label: str) -> str | None:
        """Return the category that `label` spells, or None."""
        return self._names_by_spelling.get(label) or self._names_by_spelling.get(normalize_label(label))

    def resolve_labels(self, locations: Mapping[str, str]) -> dict[str, str]:
        """Return the category of each label.

        Args:
            locations: Maps each label to where it was given, such as a parameter or a file and line.

        Raises:
            UnknownCategoryError: If any label is not a category. One error reports all of them.
        """
        categories = {label: category for label in locations if (category := self.get(label))}
        if unknown := {label: location for label, location in locations.items() if label not in categories}:
            raise self.create_unknown_labels_error(unknown)
        return categories

    def is_probable_typo(self, label: str) -> bool:
        """Return whether `label` is spelled almost like a category."""
        return bool(self._find_close_spellings(label, _MIN_TYPO_SIMILARITY))

    def create_unknown_labels_error(self, locations: Mapping[str, str], advice: str = "") -> UnknownCategoryError:
        """Return the error for the labels of `locations`, with the nearest categories. It ends with `advice`."""
        unknown_labels = sorted(locations)
        sentences = [
            f"{locations[label]}: the gallery has no category {label!r}. Nearest: {', '.join(names) or 'it has none'}."
            for label, names in self._suggest_categories(unknown_labels[:_MAX_LABELS_WITH_SUGGESTIONS]).items()
        ]
        if remaining_labels := unknown_labels[_MAX_LABELS_WITH_SUGGESTIONS:]:
            sentences.append(f"Also unknown: {', '.join(map(repr, remaining_labels))}.")
        return UnknownCategoryError(" ".join([*sentences, advice]).strip())

    def _suggest_categories(self, labels: Sequence[str]) -> dict[str, Sequence[str]]:
        """Suggest by spelling for a probable typo, and otherwise by meaning."""
        suggestions: dict[str, Sequence[str]] = {label: self._find_close_spellings(label, 0) for label in labels}
        if self._find_similar and self.names:
            non_typos = [label for label in labels if label and not self.is_probable_typo(label)]
            if non_typos:
                suggestions |= self._find_similar(non_typos)
        return suggestions

    def _find_close_spellings(self, label: str, min_similarity: float) -> list[str]:
        spellings = map(normalize_label, self.names)
        matches = difflib.get_close_matches(normalize_label(label), spellings, _SUGGESTION_COUNT, min_similarity)
        return [self._names_by_spelling[spelling] for spelling in matches]


@cache
def get_quickdraw_vocabulary() -> Vocabulary:
    """Return the vocabulary of Quick, Draw!'s 345 categories."""
    return Vocabulary(load_category_names())


class LabelMapper:
    """Maps a user's labels to a gallery's categories: through the label map, or else by spelling.

    Args:
        vocabulary: The gallery's categories.
        label_map: The category of each label that is not one itself, such as `{"fox": "dog"}`.

    Raises:
        UnknownCategoryError: If a value of `label_map` is not a category.
    """

    def __init__(self, vocabulary: Vocabulary, label_map: Mapping[str, str]) -> None:
        self.vocabulary = vocabulary
        self._mapped_labels = tuple(label_map)
        categories = vocabulary.resolve_labels(dict.fromkeys(label_map.values(), "`label_map`"))
        self._mapped_categories = {normalize_label(label): categories[target] for label, target in label_map.items()}

    def list_labels(self) -> list[str]:
        """Return the gallery's categories and the label map's keys, sorted."""
        return sorted({*self.vocabulary.names, *self._mapped_labels})

    def get_mapped_category(self, label: str) -> str | None:
        """Return the category that the label map gives `label`, or None."""
        return self._mapped_categories.get(normalize_label(label))

    def get_category(self, label: str) -> str | None:
        """Return the category of `label`, or None if it is neither mapped nor a category."""
        return self.get_mapped_category(label) or self.vocabulary.get(label)

    def resolve_labels(self, locations: Mapping[str, str]) -> dict[str, str]:
        """Return the category of each label.

        Args:
            locations: Maps each label to where it was given, such as a parameter or a file and line.

        Raises:
            UnknownCategoryError: If any label is neither mapped nor a category. One error reports all of them.
        """
        categories = {label: category for label in locations if (category := self.get_category(label))}
        if unknown := {label: location for label, location in locations.items() if label not in categories}:
            raise self.create_unknown_labels_error(unknown)
        return categories

    def create_unknown_labels_error(self, locations: Mapping[str, str], advice: str = "") -> UnknownCategoryError:
        """Return the error for the labels of `locations`. It ends with `advice`, by default on how to map them."""
        advice = advice or "Pass `label_map` to use another category's sketches, or `sketches` to use your own gallery."
        return self.vocabulary.create_unknown_labels_error(locations, advice)

    def create_unknown_label_error(self, label: str, advice: str = "") -> UnknownCategoryError:
        """Return the error for one label, for interactive use. It ends with `advice`.

        Suggestions are by spelling only, because those by meaning need a text model, which takes many seconds to load.
        """
        suggestions = difflib.get_close_matches(label.casefold(), self.list_labels(), _SUGGESTION_COUNT)
        hint = f"Nearest: {', '.join(suggestions)}." if suggestions else "Choose one of its categories."
        return UnknownCategoryError(f"The gallery has no category {label!r}. {hint} {advice}".strip())


class ClassMapper:
    """Maps the class names of a detection dataset to a gallery's categories, allowing for plurals and synonyms.

    Args:
        label_mapper: The gallery's categories and the user's label map, which takes precedence.
        class_names: Every class of the dataset. They disambiguate homonyms: beside `keyboard`, `mouse` is a device.
        uses_quickdraw_semantics: Whether the gallery's categories mean what Quick, Draw!'s players drew.
    """

    def __init__(self, label_mapper: LabelMapper, class_names: Collection[str], uses_quickdraw_semantics: bool) -> None:
        self._label_mapper = label_mapper
        normalized_names = set(map(normalize_label, class_names))
        homonyms = _load_classes()["other_senses"] if uses_quickdraw_semantics else {}
        self._homonym_meanings = {
            homonym: sense["means"] for homonym, sense in homonyms.items() if normalized_names & set(sense["beside"])
        }

    def get_matching_categories(self, class_name: str) -> tuple[str, ...]:
        """Return every category that is correct for `class_name`: none if the gallery has no sketches of it."""
        if mapped_category := self._label_mapper.get_mapped_category(class_name):
            return (mapped_category,)
        for spelling in list_singular_forms(class_name):
            meaning = self._homonym_meanings.get(spelling, spelling)
            canonical_name = _load_canonical_class_names().get(normalize_label(meaning), meaning)
            names = (meaning, canonical_name, *load_coco_category_map().get(canonical_name, ()))
            categories = [category for name in names if (category := self._label_mapper.vocabulary.get(name))]
            if categories:
                return tuple(dict.fromkeys(categories))
        return ()

    def get_candidate_categories(self, class_name: str) -> tuple[str, ...]:
        """Return the categories to take sketches from: one for `car`, but four kinds of boat for `boat`."""
        categories = self.get_matching_categories(class_name)
        coco_map = load_coco_category_map()
        is_superclass = categories in coco_map.values() and categories[0] not in coco_map
        return categories if is_superclass else categories[:1]


@cache
def get_object_name(label: str | None, category: str | None) -> str | None:
    """Return an object's name for captions: the user's `label`, or `category` if the label adds nothing to it.

    A label with a digit, such as `0` or `n02119789`, is an id. `Hot_Dogs` is a spelling of the category `hot dog`.
    A remark in parentheses is removed.
    """
    if not label or _is_id(label):
        return category
    label = remove_remark(label)
    if category and normalize_label(category) in list_singular_forms(label):
        return category
    coco_spellings = {normalize_label(name): name for name in load_coco_class_names()}
    return coco_spellings.get(normalize_label(label)) or " ".join(label.replace("_", " ").split())


# Prompts. The shipped text embeddings are keyed by these strings: after any change, run tools/embed_phrases.py.


def _create_default_prompt(name: str) -> str:
    name = name.replace("_", " ")
    article = "an" if name[0].lower() in "aeiou" else "a"
    return f"{article} {name}"


def get_prompts(category: str, uses_quickdraw_semantics: bool = True) -> list[str]:
    """Return the text prompts that describe `category` to a zero-shot model.

    Args:
        category: A category or a user's label.
        uses_quickdraw_semantics: Whether the name means what Quick, Draw!'s players drew. In a custom gallery, `mouse`
            may be the device.

    Returns:
        One or more prompts, such as `["a cat"]`.
    """
    if uses_quickdraw_semantics and (prompts := _load_meanings()["phrases"].get(category)):
        return prompts
    return [_create_default_prompt(category)]


def get_prompt_group(group: PromptGroup) -> list[str]:
    """Return one of the lists of prompts in meanings.toml that describe no category."""
    return _load_meanings()[group]


def get_distractor_prompts() -> list[str]:
    """Return prompts for everyday objects that have no Quick, Draw! category."""
    return [_create_default_prompt(name.strip()) for name in _load_meanings()["others"].split(",")]


def add_distractor_prompts(prompts_by_category: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Extend a classifier's prompts with all the built-in ones, so that an object of another category scores low.

    Args:
        prompts_by_category: The prompts of the categories that may be predicted.

    Returns:
        `(category, prompt)` pairs: those of `prompts_by_category`, then the remaining ones of Quick, Draw!'s
        categories, then those of `get_distractor_prompts` with an empty category.
    """
    entries = [(category, prompt) for category, prompts in prompts_by_category.items() for prompt in prompts]
    used_prompts = {prompt for _, prompt in entries}
    distractors = [(category, prompt) for category in load_category_names() for prompt in get_prompts(category)]
    distractors += [("", prompt) for prompt in get_distractor_prompts()]
    return entries + [(category, prompt) for category, prompt in distractors if prompt not in used_prompts]


def get_builtin_prompts() -> set[str]:
    """Return every prompt whose text embedding is shipped with the package."""
    prompts = set(get_distractor_prompts())
    for category in (*load_category_names(), PERSON):
        prompts.update(get_prompts(category))
    for group in get_args(PromptGroup.__value__):
        prompts.update(get_prompt_group(group))
    return prompts


# Properties of categories


@lru_cache(_CACHE_SIZE)
def is_in_group(category: str | None, group: CategoryGroup) -> bool:
    """Return whether `category`, in any spelling, is in one of the lists of categories in meanings.toml."""
    return get_quickdraw_vocabulary().get(category or "") in _load_meanings()[group]


def is_ignored_by_detection(category: str) -> bool:
    """Return whether `category` is a body part, clothing, a scene or the like, which counts only as a main subject."""
    return is_in_group(category, "passed_over") or is_in_group(category, "places")


def is_builtin_category(category: str) -> bool:
    """Return whether `category` is `person` or one of Quick, Draw!'s, which the models are known to recognize."""
    return category == PERSON or get_quickdraw_vocabulary().get(category) is not None


def is_low_priority(category: str) -> bool:
    """Return whether `category` loses near ties: it is the narrower of two synonyms, or it surrounds a subject."""
    return category in _load_meanings()["second_choices"]


@lru_cache(_CACHE_SIZE)
def is_text_or_surface(category: str) -> bool:
    """Return whether `category` is a custom one that names text or a surface, such as `letter a` or `brick wall`."""
    if get_quickdraw_vocabulary().get(category) is not None:
        return False
    return _contains_word(_TEXT_PATTERN, category) or _contains_word(_SURFACE_PATTERN, category)


@lru_cache(_CACHE_SIZE)
def is_mirrorable(category: str | None) -> bool:
    """Return False for sketches that show text or a dial, and for those with no category, which may show either."""
    if category is None or normalize_label(category) in map(normalize_label, _load_meanings()["unmirrored"]):
        return False
    return get_quickdraw_vocabulary().get(category) is not None or not _contains_word(_TEXT_PATTERN, category)


@lru_cache(_CACHE_SIZE)
def get_related_categories(category: str) -> frozenset[str]:
    """Return `category` and its near-synonyms, such as `cup`, `mug` and `coffee cup`."""
    quickdraw_name = get_quickdraw_vocabulary().get(category)
    synonym_groups = (group for group in _load_meanings()["related"] if quickdraw_name in group)
    return frozenset({category, quickdraw_name or category}).union(*synonym_groups)


def _contains_word(pattern: re.Pattern[str], category: str) -> bool:
    return bool(pattern.search(category.lower().replace("_", " ")))
