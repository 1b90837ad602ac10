"""Matching labels and other galleries' category names to Quick, Draw!'s categories, by plural and synonym."""

import re
import tomllib
from functools import cache

from .categories import (
    PERSON,
    find_by_singular_form,
    get_prompts,
    load_category_names,
    normalize_label,
    read_package_text,
)

_ARTICLE_PATTERN = re.compile(r"^an? ")


def find_builtin_category(name: str) -> str | None:
    """Return the Quick, Draw! category, or `person`, that `name`, a label or a gallery's category, means; or None."""
    return find_by_singular_form(_index_spellings(), name)


@cache
def _index_spellings() -> dict[str, str]:
    """Map each normalized spelling to its category. A category's own name takes precedence.

    A prompt counts as a spelling: a category `pigeon` would tie on every photo with `bird`, which has that prompt too.
    """
    categories = (*load_category_names(), PERSON)
    synonyms = tomllib.loads(read_package_text("recognition/synonyms.toml"))
    spellings = [
        *((_ARTICLE_PATTERN.sub("", prompt), category) for category in categories for prompt in get_prompts(category)),
        *((synonym, category) for category, names in synonyms.items() for synonym in names),
        *zip(categories, categories),
    ]
    return {normalize_label(spelling): category for spelling, category in spellings}
