"""The source of a sketch and its attribution, neither of which follows from its file format."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from ..categories import get_quickdraw_vocabulary
from ..errors import InvalidArgumentError
from .sketch import SketchSource

QUICKDRAW_LICENSE_URL = "https://creativecommons.org/licenses/by/4.0/"
_QUICKDRAW_STATEMENT = (
    "Sketches from Google's Quick, Draw! dataset (https://github.com/googlecreativelab/quickdraw-dataset), drawn by "
    f"its players and licensed under CC BY 4.0 ({QUICKDRAW_LICENSE_URL}). They were changed: selected, redrawn and in "
    "some cases turned or mirrored, and where placed on a photo also moved, scaled or warped."
)
# This range holds every key_id in a sample of 8,600 from 344 of Google's files.
_QUICKDRAW_KEY_RANGE = range(2**52, 2**52 + 2**51)


def infer_source(sketch_id: str, category: str | None) -> SketchSource:
    """Infer the source of a sketch in a user's file.

    Args:
        sketch_id: The sketch's id.
        category: The sketch's category.

    Returns:
        "quickdraw" if the id is in the range of Google's keys and the category is one of Google's, else "custom".
    """
    has_quickdraw_key = re.fullmatch(r"[0-9]{16}", sketch_id) and int(sketch_id) in _QUICKDRAW_KEY_RANGE
    return "quickdraw" if has_quickdraw_key and get_quickdraw_vocabulary().get(category or "") else "custom"


@dataclass(frozen=True)
class Attribution:
    """The user's attribution for custom sketches. The field names are stored in runs, exports and gallery files.

    Attributes:
        credit: Whom to credit, or None if that was not stated.
        licence: The license, or None if that was not stated.
        galleries: For two or more combined custom galleries, the distinct attributions that they store. `credit` and
            `licence` then apply only to the galleries that store none.
    """

    credit: str | None = None
    licence: str | None = None
    galleries: tuple[Attribution, ...] = ()

    @classmethod
    def combine(cls, attributions: Sequence[Attribution]) -> Attribution:
        """Return the attribution of combined custom galleries, from the one that each stores, which may be empty."""
        if len(attributions) == 1:
            return attributions[0]
        return cls(galleries=tuple(dict.fromkeys(attributions)))

    def with_defaults(self, defaults: Attribution) -> Attribution:
        """Return `defaults` with this `credit` and `licence`, where they are set."""
        return Attribution(self.credit or defaults.credit, self.licence or defaults.licence, defaults.galleries)

    def validate_sources(self, sources: Collection[str]) -> None:
        """Check that there are sketches for this attribution to apply to.

        Args:
            sources: The `SketchSource` values in use.

        Raises:
            InvalidArgumentError: A field is set, and `sources` does not include "custom".
        """
        if (self.credit or self.licence) and "custom" not in sources:
            raise InvalidArgumentError(
                "`credit` and `licence` apply only to custom sketches, and there are none here. Omit them."
            )

    def format_statements(self, sources: Iterable[str], escape: Callable[[str], str] = str) -> list[str]:
        """Format the attribution statements of a dataset card or a report.

        Args:
            sources: The `SketchSource` values in use. Other values are ignored.
            escape: Escapes `credit` and `licence` for the target markup.

        Returns:
            One statement per source, in the sources' alphabetical order.
        """
        statements = {
            "quickdraw": _QUICKDRAW_STATEMENT,
            "practice": "Rows with `human` false hold drawings that sketchpair generated. No person drew them.",
            "custom": self._format_custom_statement(escape),
        }
        return [statements[source] for source in sorted(sources) if source in statements]

    def _format_custom_statement(self, escape: Callable[[str], str]) -> str:
        attributions = [attribution for attribution in self.galleries if attribution != Attribution()]
        if not attributions:
            return f"Sketches from the publisher's own gallery. {self._format_terms(escape)}"
        if self.credit or self.licence or Attribution() in self.galleries:
            attributions.append(self)
        terms = (f"({number}) {item._format_terms(escape)}" for number, item in enumerate(attributions, 1))
        return f"Sketches from the publisher's own galleries, each under its own terms. {' '.join(terms)}"

    def _format_terms(self, escape: Callable[[str], str]) -> str:
        credit_text = f"Credit: {escape(self.credit)}." if self.credit else "No credit was stated."
        license_text = f"Licence: {escape(self.licence)}." if self.licence else "No licence was stated."
        return f"{credit_text} {license_text}"
