"""English captions, with the article and number that each noun needs."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..errors import InvalidArgumentError
from ..runs.schema import Row

# Each of these is matched against a phrase's head noun, or against the whole phrase.
_PAIR_NOUNS = re.compile(
    r"binoculars|chopsticks|earbuds|(ear|head)phones|(eye|sun)?glasses|flops|goggles|handcuffs|jeans|leggings|overalls"
    r"|pajamas|pants|pliers|(roller)?skates|scissors|shears|shorts|skis|spectacles|tongs|trousers|tweezers"
)
_DRINKING_GLASSES = re.compile(r"(beer|champagne|drinking|shot|wine) glasses")
_MASS_NOUNS = re.compile(
    r"asparagus|bacon|baggage|bread|broccoli|butter|camouflage|cattle|celery|cheese|clothing|coffee|corn|cutlery"
    r"|equipment|foliage|food|footwear|furniture|garbage|garlic|grass|gravel|hair|hay|ice|jewel(le)?ry|juice|lettuce"
    r"|lightning|litter|luggage|machinery|meat|milk|money|moss|mud|pasta|popcorn|rain|rice|sand|seafood|smoke|snow"
    r"|soup|spaghetti|spinach|sushi|tableware|tea|toast|toilet paper|toothpaste|traffic|trash|underwear|vegetation"
    r"|water|wheat|wildlife|wine|wood|yoga|aloe|bamboo|coral|cotton candy|curry|dough|fried chicken|guacamole|ivy"
    r"|lasagna|lavender|mascara|mashed potato|polish|seaweed"
)
_PLURAL_NOUNS = re.compile(
    r"\w+[^\W\disu]s|(bikini|emu|kiwi|menu|taxi)s|cacti|children|dice|feet|geese|(wo)?men|mice|people|teeth"
)
_SINGULAR_NOUNS_IN_S = re.compile(
    r"atlas|biceps|canvas|cosmos|gas|lens|pancreas|rhinoceros|series|species|thermos|triceratops"
)
# The plurals that inflect gets wrong.
_IRREGULAR_PLURALS = {
    "banjo": "banjos",
    "bison": "bison",
    "burrito": "burritos",
    "gazebo": "gazebos",
    "gecko": "geckos",
    "thermos": "thermoses",
    "triceratops": "triceratops",
}
_DETERMINER = re.compile(r"(an?|the|my|our|some|one|two|three) ", re.IGNORECASE)
_MODIFIER = re.compile(r" (of|with|in|on) .*| ?\(.*")  # follows the head noun
# Spellings whose article is certain. The others need inflect, which takes seconds to import.
_CONSONANT_SOUND = re.compile(
    r"(?i:[bcdgjkpqtvwz])|[FLMNRSflmnrs][a-z]*[aeiouy]|[Yy][aeiou]|[Hh](?!eir|on|our)[aeiouy]"
)
_VOWEL_SOUND = re.compile(r"[ai]|e(?![uw])|o(?!n[ce])|u[mp]|suv\b", re.IGNORECASE)
_ARTICLE_PLACEHOLDER = "\0"


def validate_template(template: str) -> None:
    """Check that `format_caption` can fill `template`.

    Raises:
        InvalidArgumentError: If it is malformed, or has a field other than `{a}`, `{category}` and `{stem}`.
    """
    values = {"a": "", "category": "", "stem": ""}
    message = f"`caption` may have the fields {{a}}, {{category}} and {{stem}}, and no other braces, got {template!r}."
    try:
        field_names = {name for _, name, _, _ in string.Formatter().parse(template) if name is not None}
        if not field_names <= values.keys():
            raise InvalidArgumentError(message)
        template.format(**values)
    except ValueError, KeyError, IndexError:
        raise InvalidArgumentError(message) from None


def format_caption(template: str, rows: Sequence[Row], is_scene: bool = False) -> str:
    """Fill the `{a}`, `{category}` and `{stem}` fields of `template`.

    Args:
        template: A format string. `{a}` agrees with the word after it, and is omitted where the noun takes no article.
        rows: One row for each object that the caption describes.
        is_scene: Whether `{category}` is a list of all the objects, which includes their articles.
    """
    nouns = [row.name or "object" for row in rows]
    category = format_noun_list(nouns) if is_scene else nouns[0]
    stem = rows[0].photo.rpartition("/")[2].rpartition(".")[0]

    def replace_placeholder(match: re.Match[str]) -> str:
        article = "" if is_scene else get_article(category, match[2])
        return article and article + match[1]

    text = template.format(a=_ARTICLE_PLACEHOLDER, category=category, stem=stem)
    return re.sub(rf"{_ARTICLE_PLACEHOLDER}( ?)(?=\W*(.*))", replace_placeholder, text)


def format_noun_list(nouns: Sequence[str]) -> str:
    """Count and list `nouns`, as in `two zebras, a giraffe and a pair of scissors`."""
    return join_phrases([format_noun_phrase(noun, count) for noun, count in Counter(nouns).items()])


def join_phrases(phrases: Sequence[str]) -> str:
    """Join one or more `phrases` with commas and a final `and`."""
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}" if len(phrases) > 1 else phrases[0]


@cache
def format_noun_phrase(noun: str, count: int = 1) -> str:
    """Return `count` of `noun`: `an hourglass`, `two pairs of scissors`, `drums`."""
    article = get_article(noun)
    if count == 1 or not article:
        return f"{article} {noun}".lstrip()
    engine = _load_inflect_engine()
    plural = f"pairs of {noun}" if _has_head_noun(_PAIR_NOUNS, noun) else engine.plural_noun(noun)
    return f"{engine.number_to_words(str(count))} {plural}"


def get_article(noun: str, following_text: str = "") -> str:
    """Return `a`, `an`, `a pair of`, or "" for a mass noun, a plural or a phrase that has its own determiner.

    `following_text` is what comes directly after the article, if that is not `noun`.
    """
    if _DETERMINER.match(noun) or _has_head_noun(_MASS_NOUNS, noun):
        return ""
    if _has_head_noun(_PAIR_NOUNS, noun) and not _has_head_noun(_DRINKING_GLASSES, noun):
        return "a pair of"
    if _has_head_noun(_PLURAL_NOUNS, noun) and not _has_head_noun(_SINGULAR_NOUNS_IN_S, noun):
        return ""
    return _choose_a_or_an((following_text.split() or noun.split() or ["object"])[0])


@cache
def _choose_a_or_an(word: str) -> str:
    if _CONSONANT_SOUND.match(word):
        return "a"
    if _VOWEL_SOUND.match(word) or re.match(r"8|1[18](?!\d)", word):  # inflect does not pronounce numerals
        return "an"
    return _load_inflect_engine().a(word).partition(" ")[0]


def _has_head_noun(pattern: re.Pattern[str], noun: str) -> bool:
    phrase = _MODIFIER.sub("", " ".join(re.split(r"[\s_-]+", noun.lower()))).strip()
    return any(pattern.fullmatch(text) for text in (phrase, phrase.rpartition(" ")[2]))


@cache
def _load_inflect_engine() -> Any:
    import inflect

    engine = inflect.engine()
    engine.classical(names=False)  # a capitalized label is not a surname: Butterflies, not Butterflys
    for singular, plural in _IRREGULAR_PLURALS.items():
        engine.defnoun(singular, plural)
    return engine
