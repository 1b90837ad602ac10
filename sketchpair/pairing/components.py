"""Builds the gallery, the models and the pipeline from the settings. The driver and every worker do so alike."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, get_protocol_members

from ..categories import LabelMapper
from ..detection.config import DetectionConfig
from ..detection.factory import create_label_mapper, create_locator, find_similar_categories
from ..detection.locators import FrameLocator, Locator
from ..errors import InvalidArgumentError
from ..gallery.gallery import Gallery, normalize_gallery_paths, open_gallery
from ..io.storage import PathLike, Paths
from ..matching.config import RankingConfig
from ..matching.matcher import EdgeMapMatcher, Matcher, RerankingMatcher
from ..matching.pool import PoolSettings, SketchPoolCache
from ..models.encoders.encoder import BUILT_IN_ENCODERS, Encoder
from ..models.factory import create_photo_model
from ..models.photo_model import PhotoModel
from ..runs.jobs import PairingJob
from ..runs.settings import PairingSettings, ResolvedSettings
from ..runtime.backend import Backend
from ..sources.label_resolver import LabelResolver
from ..sources.labels import read_label_map
from .pipeline import PairingPipeline

# Embeds edge maps when a student encoder matches parts, and is the default where no student can be used.
EDGE_ENCODER = "pose"


@dataclass(frozen=True)
class MatchMethod:
    """One value of the `match` option.

    Attributes:
        detects_objects: If False, the whole frame is the object and no photo model is used.
        matcher_class: Ranks and places the sketches.
        default_encoder: The default of the `encoder` option.
        default_keep_fraction: The default of the `keep` option.
    """

    detects_objects: bool
    matcher_class: type[Matcher]
    default_encoder: str
    default_keep_fraction: float


MATCH_METHODS = {
    "category": MatchMethod(
        detects_objects=True, matcher_class=RerankingMatcher, default_encoder="distil", default_keep_fraction=0.4
    ),
    "edges": MatchMethod(
        detects_objects=False, matcher_class=EdgeMapMatcher, default_encoder="byol", default_keep_fraction=1.0
    ),
}


def create_settings(
    *,
    sketches: Paths = None,
    encoder: PathLike | None = None,
    match: str = "category",
    categories: str | Sequence[str] = (),
    label_map: PathLike | Mapping[str, str] | None = None,
    photo_model: PhotoModel | None = None,
    **fields: Any,
) -> PairingSettings:
    """Convert the options of `pair` to settings.

    Args:
        sketches: One or more of a path, a Hub id and "quickdraw".
        encoder: An encoder's name, path or Hub id.
        match: A key of `MATCH_METHODS`.
        categories: A sequence, or one string with commas.
        label_map: A mapping, "fox=dog,..." or the path of a CSV.
        photo_model: The user's model, if any. It changes the default encoder, since parts need SigLIP's tokens.
        **fields: The other fields of `PairingSettings`, which need no conversion.

    Returns:
        Settings whose paths are absolute, since a worker may start in another directory.

    Raises:
        InvalidArgumentError: A value is invalid.
        InvalidInputError: The file of `label_map` cannot be read.
    """
    missing_members = [name for name in sorted(get_protocol_members(PhotoModel)) if not hasattr(photo_model, name)]
    if photo_model is not None and match == "category" and missing_members:
        raise InvalidArgumentError(
            f"`photo_model` must implement PhotoModel, but {type(photo_model).__name__} has no "
            f"{', '.join(missing_members)}."
        )
    names = categories.split(",") if isinstance(categories, str) else categories
    default_encoder = EDGE_ENCODER if photo_model and match == "category" else None
    return PairingSettings(
        sketches=normalize_gallery_paths(sketches),
        encoder=_make_absolute(encoder) or default_encoder,
        match=match,
        categories=tuple(name.strip() for name in names if name.strip()),
        label_map=read_label_map(label_map or {}),
        **fields,
    )


def _make_absolute(name: PathLike | None) -> str | None:
    """Return the absolute form of an existing path. A built-in encoder's name or a Hub id stays as it is."""
    if name is None:
        return None
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() and name not in BUILT_IN_ENCODERS else os.fspath(name)


@dataclass(frozen=True)
class PipelineComponents:
    """Creates each component on first use. `dataclasses.replace` gives a copy with none, which can be pickled.

    Attributes:
        settings: The user's options.
        backend: Where the networks run.
        photo_model: The user's model, or None for SigLIP and the detectors.
        detection_config: The thresholds and weights of detection.
        ranking_config: The thresholds and weights of ranking and placement.
    """

    settings: PairingSettings
    backend: Backend
    photo_model: PhotoModel | None = None
    detection_config: DetectionConfig = field(default_factory=DetectionConfig)
    ranking_config: RankingConfig = field(default_factory=RankingConfig)

    @property
    def match_method(self) -> MatchMethod:
        """The method that `settings.match` names."""
        return MATCH_METHODS[self.settings.match]

    @property
    def keep_fraction(self) -> float:
        """The fraction of Quick, Draw! sketches to use."""
        return self.settings.keep or self.match_method.default_keep_fraction

    @property
    def matches_parts(self) -> bool:
        """Whether sketches are compared with an object part by part, which needs a student encoder."""
        return self.match_method.detects_objects and self.encoder.architecture.is_student

    @property
    def can_borrow(self) -> bool:
        """Whether an object with no category can get sketches of other categories."""
        uses_open_vocabulary = self.match_method.detects_objects and not (self.photo_model or self.settings.categories)
        return uses_open_vocabulary and bool(self._gallery_categories)

    @property
    def resolved_settings(self) -> ResolvedSettings:
        """The settings with content digests in place of names, which a resumed run must share."""
        return self.settings.resolve(
            gallery_identity=self.gallery.identity,
            encoder_fingerprint=self.encoder.fingerprint,
            keep=self.keep_fraction,
            photo_model_name=self.pipeline.locator.model_name,
        )

    @cached_property
    def gallery(self) -> Gallery:
        """The sketches to choose from."""
        return open_gallery(self.settings.sketches, self.settings.per_category)

    @cached_property
    def encoder(self) -> Encoder:
        """The sketch encoder."""
        return Encoder.from_backend(self.backend, self.settings.encoder or self.match_method.default_encoder)

    @cached_property
    def label_mapper(self) -> LabelMapper:
        """Maps the user's labels to gallery categories."""
        return create_label_mapper(
            self._gallery_categories, self.settings.label_map, self._text_model, self.gallery.uses_quickdraw_semantics
        )

    @cached_property
    def label_resolver(self) -> LabelResolver:
        """Converts the user's labels to annotations."""
        return LabelResolver(self.label_mapper, self.can_borrow, self.gallery.uses_quickdraw_semantics)

    @cached_property
    def locator(self) -> Locator:
        """Finds the objects of a photo."""
        if not self.match_method.detects_objects:
            return FrameLocator()
        return create_locator(
            self.backend,
            self._gallery_categories,
            uses_quickdraw_semantics=self.gallery.uses_quickdraw_semantics,
            categories=self.settings.categories,
            label_map=self.settings.label_map,
            photo_model=self.photo_model,
            annotated=self.settings.annotated,
            all_objects=self.settings.objects == "all",
            match_parts=self.matches_parts,
            config=self.detection_config,
        )

    @cached_property
    def pipeline(self) -> PairingPipeline:
        """The locator and the matcher, joined."""
        pools = SketchPoolCache(
            self.gallery,
            self._selected_categories,
            PoolSettings(self.settings.k, self.settings.splits, self.keep_fraction),
            self.ranking_config,
            edge_encoder=Encoder.from_backend(self.backend, EDGE_ENCODER) if self.matches_parts else self.encoder,
            part_encoder=self.encoder if self.matches_parts else None,
        )
        return PairingPipeline(
            self.locator,
            self.match_method.matcher_class(pools, self.settings.edges, warps=self.settings.fit == "shape"),
        )

    def check_options(self, has_labels: bool) -> None:
        """Reject options that conflict or could have no effect.

        Args:
            has_labels: Whether the call gives labels or boxes other than through `annotations`.

        Raises:
            InvalidArgumentError: The message names the options.
        """
        settings, accepts_labels = self.settings, self.pipeline.locator.accepts_labels
        requirement = "`match='category'` and a gallery whose sketches have categories"
        if (settings.objects == "all" or settings.annotated) and not accepts_labels:
            raise InvalidArgumentError(f"`objects='all'` and `annotations` need {requirement}.")
        if settings.objects == "all" and self.photo_model and not settings.annotated:
            raise InvalidArgumentError(
                "A custom `photo_model` has no detectors, so `objects='all'` needs `annotations`."
            )
        if self.matches_parts and self.photo_model:
            raise InvalidArgumentError(
                f"The encoder {self.encoder.name} shares SigLIP's embedding space, so it cannot be used with a custom "
                f"`photo_model`. Pass `encoder={EDGE_ENCODER!r}`."
            )
        if settings.annotated and (has_labels or settings.categories):
            raise InvalidArgumentError(
                "`labels` and `categories` have no effect on a run with `annotations`, which give the categories."
            )
        if has_labels and not accepts_labels:
            raise InvalidArgumentError(f"`labels` needs {requirement}.")
        if settings.label_map and not (accepts_labels or settings.categories):
            raise InvalidArgumentError(
                "`label_map` has no effect with `match='edges'`, unless `categories` uses its labels."
            )
        if settings.fit == "box" and settings.match == "edges":
            raise InvalidArgumentError(
                "`fit='box'` has no effect with `match='edges'`, which only scales a sketch to the frame. Omit `fit`."
            )
        if settings.keep is not None and settings.keep < 1 and "quickdraw" not in self.gallery.sources:
            raise InvalidArgumentError(
                f"`keep={settings.keep}` has no effect: it filters only Quick, Draw! sketches, and there are none."
            )

    def load_models(self, jobs: Sequence[PairingJob] = ()) -> None:
        """Download and load the networks, and the categories that `jobs` and `settings.categories` name.

        Any other category is downloaded in mid-run, when an object is first recognized as it or borrows from it.
        """
        labeled_categories = {
            annotation.category for job in jobs for annotation in job.annotations if annotation.category
        }
        self.pipeline.matcher.prepare(sorted({*labeled_categories, *self._selected_categories}))
        self.pipeline.locator.prepare()

    def find_similar_categories(self, labels: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """Return the gallery categories nearest in meaning to each of `labels`, or nothing if there is no model."""
        if not labels or self._text_model is None:
            return {}
        return find_similar_categories(
            self._text_model, labels, self._gallery_categories, self.gallery.uses_quickdraw_semantics
        )

    @cached_property
    def _text_model(self) -> PhotoModel | None:
        """The model that compares labels by meaning. `match="edges"` uses none."""
        if not self.match_method.detects_objects:
            return None
        return self.photo_model or create_photo_model(self.backend)

    @property
    def _gallery_categories(self) -> tuple[str, ...]:
        return self.gallery.object_categories if self.match_method.detects_objects else self.gallery.categories

    @property
    def _selected_categories(self) -> list[str]:
        """The gallery categories that `settings.categories` names."""
        return list(self.label_mapper.resolve_labels(dict.fromkeys(self.settings.categories, "`categories`")).values())
