"""The settings that, with the photo itself, determine a photo's pairs."""

from typing import Any, override

import msgspec
import numpy as np

from ..categories import normalize_label
from ..errors import InvalidArgumentError
from ..sketches import DEFAULT_PER_CATEGORY
from ..sources.stated_splits import TRAIN_SPLIT
from .splits import parse_splits

MAX_K = 1000
MATCH_METHOD_NAMES = ("category", "edges")
FIT_METHOD_NAMES = ("shape", "box")


class PairingSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `pair` that affect its results. docs/pairing.md explains them. Change one with `copy.replace`.

    Attributes:
        k: The number of sketches for each object.
        sketches: The result of `normalize_gallery_paths`.
        encoder: The encoder's name or path, or None for the default of `match`.
        match: One of MATCH_METHOD_NAMES.
        fit: One of FIT_METHOD_NAMES.
        objects: "main" or "all".
        annotated: Whether the objects come from the user's annotations.
        edges: The edge detector's name.
        categories: The categories to choose from. Empty allows all.
        label_map: The gallery category for each of the user's labels.
        per_category: The number of Quick, Draw! sketches to load for each category.
        keep: The fraction of a category's sketches that pass the legibility filter, or None for the default of `match`.
        splits: Each split's fraction, sorted by name. The constructor accepts whatever `parse_splits` does.
        group_by: "folder" to keep the photos of each directory in one split, or None.
        uses_stated_splits: Whether photos take the split that the input states. `splits` then divides only sketches.

    Raises:
        InvalidArgumentError: A value is out of range, or `group_by` can have no effect.
    """

    k: int = 5
    sketches: str | tuple[str, ...] | None = None
    encoder: str | None = None
    match: str = "category"
    fit: str = "shape"
    objects: str = "main"
    annotated: bool = False
    edges: str = "pidinet"
    categories: tuple[str, ...] = ()
    label_map: dict[str, str] = msgspec.field(default_factory=dict)
    per_category: int = DEFAULT_PER_CATEGORY
    keep: float | None = None
    splits: dict[str, float] = msgspec.field(default_factory=lambda: {TRAIN_SPLIT: 1.0})
    group_by: str | None = None
    uses_stated_splits: bool = msgspec.field(default=False, name="split_folders")

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "splits", parse_splits(self.splits))
        if not 1 <= self.k <= MAX_K:
            raise InvalidArgumentError(f"`k` must be between 1 and {MAX_K}, got {self.k}.")
        if self.per_category < 1:
            raise InvalidArgumentError(f"`per_category` must be at least 1, got {self.per_category}.")
        for name, choices in {"match": MATCH_METHOD_NAMES, "fit": FIT_METHOD_NAMES, "objects": ("main", "all")}.items():
            if (value := getattr(self, name)) not in choices:
                raise InvalidArgumentError(f"`{name}` must be {' or '.join(map(repr, choices))}, got {value!r}.")
        if self.group_by not in (None, "folder"):
            raise InvalidArgumentError(f"`group_by` must be 'folder' or omitted, got {self.group_by!r}.")
        if self.group_by and (len(self.splits) == 1 or self.uses_stated_splits):
            raise InvalidArgumentError("`group_by` has no effect without `splits` that names two or more splits.")
        if self.keep is not None and not 0 < self.keep <= 1:
            raise InvalidArgumentError(f"`keep` must be in (0, 1], got {self.keep}.")

    def resolve(
        self, *, gallery_identity: str, encoder_fingerprint: str, keep: float, photo_model_name: str | None
    ) -> ResolvedSettings:
        """Return these settings as a run stores them, with each path and default replaced by what it refers to.

        Args:
            gallery_identity: The digest of the gallery's content.
            encoder_fingerprint: The digest of the encoder's weights.
            keep: `self.keep`, or else the default of `match`.
            photo_model_name: None if `match` uses no photo model.
        """
        resolved_fields: dict[str, Any] = {
            "sketches": gallery_identity,
            "encoder": encoder_fingerprint,
            "categories": tuple(sorted(map(normalize_label, self.categories))),
            "keep": keep,
            "photo_model": photo_model_name,
        }
        return ResolvedSettings(**(msgspec.structs.asdict(self) | resolved_fields))

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, under their stored names."""
        return convert_to_json(self)


class ResolvedSettings(PairingSettings, frozen=True, kw_only=True):
    """A run's identity: the settings that a call must share to resume it, by content rather than by path.

    Attributes:
        sketches: The digest of the gallery's content.
        encoder: The encoder's fingerprint.
        keep: The fraction that was applied.
        photo_model: The photo model's name, or None if `match` uses none.
    """

    sketches: str
    encoder: str
    keep: float
    photo_model: str | None

    @override
    def __post_init__(self) -> None:
        """Skip validation, so that a run still opens after a release narrows a setting's range."""


def convert_to_json(record: msgspec.Struct) -> dict[str, Any]:
    """Return the fields of `record` as JSON values, under their stored names.

    A user's option may be a NumPy scalar, such as `keep` from `np.linspace`, which msgspec alone refuses.

    Raises:
        InvalidArgumentError: A value has no JSON form.
    """
    return msgspec.to_builtins(record, enc_hook=_convert_scalar)


def _convert_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):  # a subclass
        return str(value)
    raise InvalidArgumentError(f"An option must be a string or a number, got {value!r}.")
