"""Matching new sketches to an object whose category or box is corrected."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import RunMismatchError
from ..geometry import Box
from ..io.storage import PathLike, Paths
from ..models.encoders.encoder import UNTRAINED_ENCODERS, find_encoder
from ..models.photo_model import PhotoModel
from ..pairing.components import PipelineComponents, create_settings
from ..pairing.corrections import create_row_annotation, pair_corrected_object
from ..runs.manifest import ALGORITHM_VERSION
from ..runs.resume_checks import describe_changed_settings
from ..runs.run import Run
from ..runs.schema import Row
from ..runtime.backend import Backend
from ..sources.annotation import Annotation
from ..sources.label_resolver import LabelResolver

# The page and its CSV files round a box to whole pixels, so a box within this many pixels is unchanged.
BOX_TOLERANCE = 0.5

type MatchResult = tuple[list[dict[str, Any]], dict[str, Any]]  # an object's rows and its preview


@dataclass(frozen=True)
class ModelOptions:
    """Where to find the gallery and the models that a run was paired with, and where to run them.

    Attributes:
        sketches: The gallery, if it is no longer at the path that the run records.
        encoder: The encoder, if it is no longer at the path that the run records.
        device: "auto", "cpu" or "cuda".
        photo_model: The custom photo model, if the run had one.
    """

    sketches: Paths = None
    encoder: PathLike | None = None
    device: str = "auto"
    photo_model: PhotoModel | None = None


@dataclass(frozen=True)
class Correction:
    """A new category or box for one object.

    Attributes:
        photo: The photo's name.
        object: The object's number in the photo.
        category: A label, as for `pair`. None keeps the object's category and name.
        box: The box in the photo's pixels. None keeps the current box.
        location: The CSV file and line that it comes from, for error messages.
    """

    photo: str
    object: int
    category: str | None
    box: Box | None
    location: str | None = None


class Corrector:
    """Matches sketches to the corrected objects of a run. It loads nothing until it is used, and is thread-safe.

    Args:
        run: The run whose settings the corrections use.
        options: The locations of its gallery and models.
    """

    def __init__(self, run: Run, options: ModelOptions) -> None:
        self._run = run
        self._options = options
        # Matching may download sketches, so the categories and the cached results must not wait for its lock.
        self._gallery_lock = threading.Lock()
        self._matching_lock = threading.Lock()
        self._results_by_photo: dict[str, dict[Hashable, MatchResult]] = defaultdict(dict)

    def get_label_resolver(self) -> LabelResolver:
        """Return the resolver of the labels that a correction may have.

        It opens the gallery on first use, and loads no model.

        Raises:
            RunMismatchError: The run matches edges, or has another algorithm version.
            SketchpairError: The gallery cannot be opened.
        """
        with self._gallery_lock:
            # The corrections' settings omit `categories`, but a run that has them does not borrow sketches.
            can_borrow = self._components.can_borrow and not self._run.manifest.settings.categories
            return LabelResolver(
                self._components.label_mapper, can_borrow, self._components.gallery.uses_quickdraw_semantics
            )

    def match_object(self, row: Row, correction: Correction, excluded_sketch_ids: Sequence[str]) -> MatchResult:
        """Match sketches to an object after a correction. The result is cached until `discard_results`.

        Args:
            row: The object's best row before `correction`.
            correction: The new category or box.
            excluded_sketch_ids: Sketches that must not be matched.

        Returns:
            The object's new rows, with only OBJECT_COLUMNS, and its new preview.

        Raises:
            UnknownCategoryError: The label is invalid.
            RunMismatchError: The run cannot be corrected, or the gallery or a model is not the run's.
            InvalidInputError: The photo cannot be read, the box is outside it, or too few sketches are left.
        """
        annotation = self._create_annotation(row, correction)
        results = self._results_by_photo[row.photo]
        cache_key = row.object, annotation, tuple(row.box), frozenset(excluded_sketch_ids)
        if cache_key not in results:
            with self._matching_lock:
                components = self._verified_components
                results[cache_key] = pair_corrected_object(components, self._run, row, annotation, excluded_sketch_ids)
        return results[cache_key]

    def discard_results(self, photo_names: Iterable[str]) -> None:
        """Free the cached results of these photos."""
        for name in photo_names:
            self._results_by_photo.pop(name, None)

    def _create_annotation(self, row: Row, correction: Correction) -> Annotation:
        """Return the annotation that is equivalent to `correction`. Without a box, the object keeps its outline."""
        annotation = create_row_annotation(row)
        if correction.category:
            corrected = self.get_label_resolver().resolve_label(correction.category)
            if corrected.label or corrected.category != annotation.category or corrected.category != row.name:
                annotation = corrected
        is_same_box = correction.box is None or np.allclose(correction.box, row.box, rtol=0, atol=BOX_TOLERANCE)
        return annotation if is_same_box else replace(annotation, box=correction.box)

    @cached_property
    def _components(self) -> PipelineComponents:
        """The run's pipeline, set to take annotations. It is not verified, and loads everything on first use."""
        manifest, options = self._run.manifest, self._options
        run_settings = manifest.settings
        if run_settings.match == "edges":
            raise RunMismatchError("A run with `match='edges'` has no categories or boxes to correct.")
        if manifest.algorithm_version != ALGORITHM_VERSION:
            raise RunMismatchError(
                f"The run has algorithm version {manifest.algorithm_version}, and a correction would have version "
                f"{ALGORITHM_VERSION}. Upgrade it first with `sketchpair pair IMAGES --upgrade`."
            )
        settings = create_settings(
            sketches=options.sketches or manifest.sketches_path,
            encoder=options.encoder or self._find_run_encoder(),
            label_map=run_settings.label_map,
            photo_model=options.photo_model,
            annotated=True,
            k=run_settings.k,
            match=run_settings.match,
            fit=run_settings.fit,
            edges=run_settings.edges,
            per_category=run_settings.per_category,
            keep=run_settings.keep,
            splits=run_settings.splits,
        )
        return PipelineComponents(settings, Backend(options.device), options.photo_model)

    @cached_property
    def _verified_components(self) -> PipelineComponents:
        """`_components`, after checking that its gallery and models are the run's. This loads the encoder."""
        with self._gallery_lock:
            components = self._components
            _ = components.gallery  # opened under the lock, so that it is opened once
        changes = describe_changed_settings(
            self._run.manifest.settings, components.resolved_settings, ("sketches", "encoder", "photo_model")
        )
        if changes:
            raise RunMismatchError(
                f"The run was made with {' and '.join(changes)}. To correct it, restart the review with the run's "
                "gallery, encoder or SKETCHPAIR_DATA: `sketchpair review RUN --sketches PATH --encoder DIR`."
            )
        return components

    def _find_run_encoder(self) -> str | None:
        """Return the name or the path of the run's encoder, or None if it is unknown."""
        manifest = self._run.manifest
        # By fingerprint and not by name, because a release may give a shipped encoder's name to other weights.
        if shipped_encoder := find_encoder(manifest.settings.encoder):
            return shipped_encoder.name
        if manifest.encoder_path:
            return manifest.encoder_path
        return manifest.encoder_name if manifest.encoder_name in UNTRAINED_ENCODERS else None
