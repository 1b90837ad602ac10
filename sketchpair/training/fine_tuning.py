"""Initializing a training run from a trained encoder, the `init` argument of `train`."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ..errors import InvalidArgumentError
from ..models.encoders.encoder import Encoder
from ..models.encoders.network import SketchNet, load_weights
from .recipe import Recipe

_WHITENING_KEYS = {"centre", "projection"}


def derive_fine_tuning_recipe(method: str, initial_encoder: Encoder, recipe: Recipe, base_recipe: Recipe) -> Recipe:
    """Return `recipe` with the architecture of `initial_encoder`.

    Args:
        method: The name of the training method.
        initial_encoder: The encoder to fine-tune.
        recipe: The recipe with the user's overrides.
        base_recipe: The recipe without them.

    Raises:
        InvalidArgumentError: If `method` cannot fine-tune that encoder, or an override conflicts with its architecture.
    """
    name, initial, requested = initial_encoder.name, initial_encoder.architecture, recipe.architecture
    if initial_encoder.weights_path is None:
        raise InvalidArgumentError(f"`init` must be a trained encoder, but {name} has no weights to fine-tune.")
    if initial.is_student != requested.is_student or (initial_encoder.head and not requested.photo_backbone):
        raise InvalidArgumentError(
            f"The {method} method cannot start from {name}. The distil and sbir methods need a student as `init`, such "
            "as the encoder distil. Only sbir accepts a student with an adapter, and other methods accept no student."
        )
    if initial.classes:
        raise InvalidArgumentError(
            f"`init` cannot be {name}: an M2 encoder's embedding is tied to the classes that it was trained on."
        )
    if method == "m2":
        raise InvalidArgumentError(f"The m2 method has two networks, so it cannot start from {name}. Use ssvae.")
    initial_values, default_values = asdict(initial), asdict(base_recipe.architecture)
    conflicting_fields = [
        field
        for field, value in asdict(requested).items()
        if value not in (initial_values[field], default_values[field])
    ]
    if conflicting_fields:
        raise InvalidArgumentError(
            f"`init` determines the architecture, so these cannot be set: {', '.join(conflicting_fields)}."
        )
    architecture = replace(initial, adapted=False, photo_backbone=requested.photo_backbone)
    return replace(recipe, architecture=architecture, pretrained=False)


def load_initial_weights(net: SketchNet, initial_encoder: Encoder) -> None:
    """Copy the weights of `initial_encoder` into `net`, except the whitening, which is fitted again after training."""
    initial_net = SketchNet(initial_encoder.architecture)
    load_weights(initial_net, str(initial_encoder.weights_path))  # strictly, to detect a damaged file
    weights = {key: tensor for key, tensor in initial_net.state_dict().items() if key not in _WHITENING_KEYS}
    net.load_state_dict(weights, strict=False)


def merge_training_records(initial_encoder: Encoder, training_record: Mapping[str, Any]) -> dict[str, Any]:
    """Return `training_record`, extended by the sources, categories and label use of `initial_encoder`."""
    initial_record = initial_encoder.training
    return {
        **training_record,
        "init": initial_encoder.name,
        "from_imagenet": initial_encoder.is_imagenet_pretrained,
        "uses_labels": training_record["uses_labels"] or initial_record.get("uses_labels", False),
        "sources": sorted({*training_record["sources"], *initial_record.get("sources", ())}),
        "categories": sorted({*training_record["categories"], *initial_record.get("categories", ())}),
    }
