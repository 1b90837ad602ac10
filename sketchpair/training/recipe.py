"""Recipes: the hyperparameters of a training run, and the validation of a user's overrides."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import InvalidArgumentError, InvalidInputError
from ..models.encoders.architecture import Architecture
from ..runs.sketch_mix import DEFAULT_MIX

_RESNET_STAGE_COUNT = 4
_MIN_BATCH_SIZE = 2  # for batch normalization
# Other numeric fields may be 0.
_POSITIVE_FIELDS = (
    "steps",
    "batch_size",
    "learning_rate",
    "size",
    "line_width",
    "width",
    "depth",
    "labelled",
    "clusters",
    "rounds",
    "hops",
    "sharpness",
    "lessons",
)
# Every method reads these and the architecture. It lists any others in `Method.recipe_fields`.
_SHARED_FIELDS = (
    "pretrained",
    "steps",
    "batch_size",
    "optimiser",
    "learning_rate",
    "schedule",
    "weight_decay",
    "seed",
)
_CHOICES = {"reduction": ("mean", "sum"), "schedule": ("triangle", "constant"), "optimiser": ("adamw", "muon")}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run. Field names are stored in checkpoints and configs, and `--set` takes them.

    Attributes:
        architecture: The network. Overrides name its fields directly.
        pretrained: Whether a ResNet backbone starts from ImageNet weights.
        steps: The number of optimizer steps.
        batch_size: The number of sketches per step and process.
        optimiser: "adamw" or "muon".
        learning_rate: The peak learning rate.
        schedule: "triangle" for a linear warm-up over a tenth of the steps and a linear decay to zero, or "constant".
        weight_decay: The optimizer's decoupled weight decay.
        seed: Seeds the initial weights, the batches and the augmentations.
        labelled: For methods that use labels: the fraction of each category that keeps its label.
        balanced: For m2 and ssvae: whether half of each batch is labelled, however few sketches are.
        warp: For methods that distort strokes: the strength of the distortion.
        smoothing: For supervised: label smoothing, the fraction of each label that is spread over all classes.
        transforms: For byol: the augmentations, a comma-separated subset of the default.
        lines: For byol: what line skip removes: "strokes", "segments", "rows" or "ink".
        momentum: For byol: the decay of the target network's moving average.
        hidden: For byol: the hidden width of the projector and the predictor.
        projection: For byol: the output width of the projector and the predictor.
        beta: For the autoencoders: the weight of the KL divergence.
        alpha: For m2 and ssvae: the weight of the classification loss. m2 multiplies it by the number of sketches.
        reduction: For the autoencoders: "mean" or "sum", over pixels and over latent dimensions.
        clusters: For neighbours: the maximum number of k-means clusters.
        rounds: For neighbours: how many times the nearest-neighbor graph is built.
        hops: For neighbours: the length of each random walk.
        sharpness: For neighbours and sbir: the inverse temperature, which scales similarities to logits.
        spare: For neighbours on Quick, Draw!: whether to add the 89 categories that are neither known nor unknown.
        lessons: For distil: the number of augmented sketches that the teacher encodes. For sbir: the approximate
            maximum number of the run's rows.
        mix: For sbir: the weights of human, fitted and traced sketches, as for `parse_mix`.
    """

    architecture: Architecture = field(default_factory=Architecture)
    pretrained: bool = False
    steps: int = 3000
    batch_size: int = 128
    optimiser: str = "adamw"
    learning_rate: float = 3e-3
    schedule: str = "triangle"
    weight_decay: float = 0.05
    seed: int = 0
    labelled: float = 1.0
    balanced: bool = False
    warp: float = 1.5
    smoothing: float = 0.0
    transforms: str = "line_skip,rotation,flip,crop"
    lines: str = "strokes"
    momentum: float = 0.99
    hidden: int = 512
    projection: int = 128
    beta: float = 0.1
    alpha: float = 0.1
    reduction: str = "mean"
    clusters: int = 1024
    rounds: int = 3
    hops: int = 3
    sharpness: float = 12.0
    spare: bool = False
    lessons: int = 40_960
    mix: str = DEFAULT_MIX

    def to_flat_dict(self) -> dict[str, Any]:
        """Return the architecture's fields, followed by the other fields."""
        settings = asdict(self)
        return settings.pop("architecture") | settings

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Recipe:
        """Return a copy with other values.

        Args:
            overrides: Values by the keys of `to_flat_dict`. A string for a number or a bool is parsed as TOML.

        Raises:
            InvalidArgumentError: If a name is unknown, or a value has the wrong type or is out of range.
        """
        settings, values = self.to_flat_dict(), {}
        for name, value in overrides.items():
            if name not in settings:
                raise InvalidArgumentError(f"A recipe has no setting {name!r}. It has: {', '.join(settings)}.")
            values[name] = _parse_value(name, value, type(settings[name]))
        architecture_values = {name: values.pop(name) for name in asdict(self.architecture) if name in values}
        recipe = replace(self, architecture=replace(self.architecture, **architecture_values), **values)
        recipe._check_ranges()
        return recipe

    def check_overrides_apply(self, base: Recipe, method_fields: Collection[str]) -> None:
        """Check that every difference from `base` has an effect.

        Args:
            base: The recipe that this one was derived from.
            method_fields: The method's `recipe_fields`.

        Raises:
            InvalidArgumentError: If the method or the backbone would ignore a changed setting.
        """
        default_settings = base.to_flat_dict()
        if not self.architecture.backbone.startswith("resnet"):
            # A ResNet recipe that is given another backbone must switch these off.
            default_settings |= {"pretrained": False, "stage": 0, "blocks": 0}
        reasons = self._find_ignored_fields(base, method_fields)
        ignored_overrides = [
            f"{name} ({reasons[name]})"
            for name, value in self.to_flat_dict().items()
            if name in reasons and value != default_settings[name]
        ]
        if ignored_overrides:
            raise InvalidArgumentError(f"These settings cannot apply: {'; '.join(ignored_overrides)}.")

    def _check_ranges(self) -> None:
        if self.labelled > 1:
            raise _create_value_error("labelled", "at most 1", self.labelled)
        if self.batch_size < _MIN_BATCH_SIZE:
            raise _create_value_error("batch_size", f"at least {_MIN_BATCH_SIZE}", self.batch_size)
        if self.smoothing >= 1:
            raise _create_value_error("smoothing", "below 1", self.smoothing)
        if self.architecture.stage > _RESNET_STAGE_COUNT:
            raise _create_value_error("stage", f"at most {_RESNET_STAGE_COUNT}", self.architecture.stage)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise _create_value_error(name, " or ".join(map(repr, choices)), getattr(self, name))

    def _find_ignored_fields(self, base: Recipe, method_fields: Collection[str]) -> dict[str, str]:
        """Return the fields that cannot be overridden in this recipe, each with the reason."""
        architecture = self.architecture
        used_fields = {*asdict(architecture), *_SHARED_FIELDS, *method_fields}
        reasons = {name: "this method does not use it" for name in self.to_flat_dict() if name not in used_fields}
        reasons["classes"] = "it follows from the sketches' categories"
        reasons["adapted"] = reasons["photo_backbone"] = "it follows from the method and the recipe"
        if not (architecture.is_student and base.architecture.is_student):
            reasons["attention"] = "it must be positive for distil and sbir, and 0 for other methods"
        if architecture.backbone != "convnet":
            reasons["width"] = reasons["depth"] = "only the convnet backbone uses it"
        if not architecture.backbone.startswith("resnet"):
            reasons["pretrained"] = f"only a ResNet has ImageNet weights, and the backbone is {architecture.backbone}"
            reasons["stage"] = reasons["blocks"] = "only a ResNet has stages"
        if architecture.is_student:
            reasons["blocks"] = "a student has one block per stage"
        if not architecture.dimensions:
            reasons["batch_norm"] = "it follows the linear head, and dimensions is 0"
        if "line_skip" not in self.transforms:
            reasons.setdefault("lines", "line_skip is not among the transforms")
        return reasons


def read_overrides(path: Path) -> dict[str, Any]:
    """Return the settings in a recipe file.

    Raises:
        InvalidInputError: If it is not valid TOML.
    """
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InvalidInputError(f"{path} is not TOML: {error}.") from error


def _parse_value(name: str, value: Any, expected_type: type) -> Any:
    """Return `value` as `expected_type`, after checking its type and its sign."""
    if isinstance(value, str) and expected_type is not str:
        try:
            value = tomllib.loads(f"value = {value.lower()}")["value"]
        except ValueError:
            raise _create_value_error(name, f"of type {expected_type.__name__}", value) from None
    is_int_for_float = expected_type is float and type(value) is int
    if type(value) is not expected_type and not is_int_for_float:
        raise _create_value_error(name, f"of type {expected_type.__name__}", value)
    # The comparisons are negated so that NaN fails them.
    if name in _POSITIVE_FIELDS and not value > 0:
        raise _create_value_error(name, "above 0", value)
    if expected_type in (int, float) and not value >= 0:
        raise _create_value_error(name, "at least 0", value)
    return expected_type(value)


def _create_value_error(name: str, expected: str, value: object) -> InvalidArgumentError:
    # No backticks: the command would take a field such as `size` for the flag of that name.
    return InvalidArgumentError(f"The recipe setting {name!r} must be {expected}, got {value!r}.")
