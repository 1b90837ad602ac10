"""The open vocabulary: the names of everyday things, most of which are not categories.

data/recognition/names.toml lists them, and describes its syntax.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from .categories import find_by_singular_form, get_prompts, normalize_label, read_package_text, remove_remark


@dataclass(frozen=True)
class Name:
    """One entry of the vocabulary.

    Attributes:
        name: What captions call the thing.
        spellings: The words that are recognized as it, starting with its own. One may end in a remark in parentheses.
        category: The Quick, Draw! category that it is a kind of, `person`, or None.
        similar_categories: If it has no category, those whose sketches most often pass for it.
        is_animal: Whether it is an animal with no category.
        is_place: Whether it is a scene, which has no box.
    """

    name: str
    spellings: tuple[str, ...]
    category: str | None = None
    similar_categories: tuple[str, ...] = ()
    is_animal: bool = False
    is_place: bool = False

    @property
    def prompts(self) -> list[str]:
        """The text prompts that describe it to a zero-shot model."""
        return [get_prompts(spelling, uses_quickdraw_semantics=False)[0] for spelling in self.spellings]


@cache
def load_names() -> tuple[Name, ...]:
    """Load the vocabulary, in the file's order."""
    text = read_package_text("recognition/names.toml")
    names = []
    for section, entries_by_key in tomllib.loads(text).items():
        for key, entries in entries_by_key.items():
            for spellings in _parse_entries(entries):
                name = remove_remark(spellings[0])
                if section == "kinds":
                    names.append(Name(name, spellings, category=key))
                else:
                    similar_categories = tuple(key.split(", "))
                    names.append(
                        Name(name, spellings, None, similar_categories, section == "animals", section == "places")
                    )
    return tuple(names)


def find_name(label: str) -> Name | None:
    """Return the entry that `label` spells, in the singular or the plural, or None."""
    return find_by_singular_form(_index_spellings(), label)


def _parse_entries(entries: str) -> Iterator[tuple[str, ...]]:
    for entry in entries.split(","):
        yield tuple(" ".join(spelling.split()) for spelling in entry.split("/"))


@cache
def _index_spellings() -> dict[str, Name]:
    """Map each normalized spelling to its entry. An entry's own name takes precedence over another's spelling."""
    spellings = {normalize_label(remove_remark(spelling)): name for name in load_names() for spelling in name.spellings}
    return spellings | {normalize_label(name.name): name for name in load_names()}
