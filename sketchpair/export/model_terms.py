"""The license terms that a run's models bring to its exports. docs/licences.md is the full list."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from ..models.edges import PIDINET_TERMS
from ..models.encoders.encoder import BUILT_IN_ENCODERS, UNTRAINED_ENCODERS, Encoder, find_encoder
from ..runs.run import Run
from .traced_rows import TRACED_SOURCE

_DEFAULT_PHOTO_MODEL_PREFIX = "google/siglip-"
# Both tables have the fields of ModelUsage as keys.
_STATEMENTS = {
    "pidinet": PIDINET_TERMS,
    "mask_heads": (
        "Boxes and masks were found with sketchpair's subject probe and outliner, which were fitted on photos and "
        "masks that are for research use only (Caltech-101, MSRC v2, SYSU-Shapes, Weizmann horses, Sketchy and COCO)."
    ),
    "shared_space": (
        "The sketch encoder describes drawings in a space that was fitted on Sketchy's photos, which are for research "
        "use only."
    ),
    "imagenet": (
        "The sketch encoder started from timm's ImageNet weights, under Apache 2.0. ImageNet's photos are not for "
        "commercial use."
    ),
}
_TRACED_STATEMENT = (
    "Sketches whose `source` is `traced` were traced from the photos by sketchpair. No person drew them, and the "
    "photos' rights apply to them."
)
_TRACED_PIDINET_STATEMENT = "They were traced from PiDiNet's edges, so its limit to research use applies to them."
_CONDITIONS = {
    "mask_heads": "Unless the run had a `photo_model` of the publisher's own",
    "shared_space": "If the encoder came from `train distil` or `train sbir`",
    "imagenet": "If the encoder came from a ResNet recipe",
}


class ModelUsage(msgspec.Struct, frozen=True):
    """Whether a run used each model that has license terms. None means unknown.

    Attributes:
        pidinet: The PiDiNet edge detector.
        mask_heads: The segmentation heads of the default photo model.
        shared_space: A sketch encoder that was distilled into the descriptor space of photos.
        imagenet: A sketch encoder that was initialized with ImageNet weights.
    """

    pidinet: bool
    mask_heads: bool | None
    shared_space: bool | None
    imagenet: bool | None

    @classmethod
    def from_run(cls, run: Run) -> ModelUsage:
        """Return the usage of `run`. Its encoder is unknown unless built in or still on disk: none is downloaded."""
        manifest, settings = run.manifest, run.manifest.settings
        # The encoder with the recorded name is tried first, as the likeliest to have the fingerprint.
        encoder_names = sorted(BUILT_IN_ENCODERS, key=lambda name: name != manifest.encoder_name)
        if manifest.encoder_path and Path(manifest.encoder_path).is_dir():
            encoder_names.insert(0, manifest.encoder_path)
        uses_mask_heads = (settings.photo_model or "").startswith(_DEFAULT_PHOTO_MODEL_PREFIX)
        return cls.from_models(settings.edges, uses_mask_heads, find_encoder(settings.encoder, encoder_names))

    @classmethod
    def from_models(cls, edge_detector_name: str, uses_mask_heads: bool | None, encoder: Encoder | None) -> ModelUsage:
        """Return the usage of a run with these models. `uses_mask_heads` and `encoder` are None if unknown."""
        uses_shared_space = uses_imagenet = None
        if encoder is not None:
            uses_shared_space = encoder.architecture.is_student
            uses_imagenet = encoder.is_imagenet_pretrained or encoder.architecture == UNTRAINED_ENCODERS["imagenet"]
        return cls(edge_detector_name != "canny", uses_mask_heads, uses_shared_space, uses_imagenet)

    def format_statements(self, sources: Collection[str] = ()) -> list[str]:
        """Return the terms of each model that was used, and of each that may have been, after its condition.

        Args:
            sources: The `source` values of the exported rows. If they include traces, the terms of those come first.
        """
        statements = []
        if TRACED_SOURCE in sources:
            statements.append(f"{_TRACED_STATEMENT} {_TRACED_PIDINET_STATEMENT}" if self.pidinet else _TRACED_STATEMENT)
        for name, statement in _STATEMENTS.items():
            is_used = getattr(self, name)
            if is_used is None:
                statements.append(f"{_CONDITIONS[name]}: {statement}")
            elif is_used:
                statements.append(statement)
        return statements
