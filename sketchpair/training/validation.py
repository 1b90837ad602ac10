"""Measuring a network on held-out sketches, and saving it as an encoder with those metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from ..errors import TrainingError
from ..io.storage import write_file, write_json
from ..metrics import compute_embedding_spread, compute_retrieval_scores
from ..models.encoders.encoder import CONFIG_FILENAME, ENCODER_FORMAT_VERSION, WEIGHTS_FILENAME
from ..models.encoders.network import SketchNet
from ..sketches.sketch import Sketch
from .data import TrainingData
from .features import extract_features, fit_whitening, get_subsample_slice, recalibrate_batch_norm
from .methods.base import Method

# Before this step, batch norm's running statistics are near their initial values, and make all sketches look alike.
_BATCH_NORM_WARMUP_STEPS = 100
_CALIBRATION_SKETCH_COUNT = 256
_WHITENING_SKETCH_COUNT = 20_000
_MIN_EMBEDDING_SPREAD = 0.02  # healthy runs have 0.7 or more


def prepare_evaluation_network(model: Method, data: TrainingData, step: int) -> SketchNet:
    """Return `model.net`, or a copy with recalibrated batch norm if `step` is too early for its running statistics.

    Every process must call this, because synchronized batch norm waits for all of them.
    """
    if step >= _BATCH_NORM_WARMUP_STEPS or model.is_fine_tuning:
        return model.net
    calibration_sketches = data.train[get_subsample_slice(len(data.train), _CALIBRATION_SKETCH_COUNT)]
    return recalibrate_batch_norm(model.net, calibration_sketches)


def validate_model(model: Method, data: TrainingData, step: int) -> dict[str, float]:
    """Return the metrics after `step` steps: `spread`, retrieval scores if there are labels, and the method's.

    Raises:
        TrainingError: If the features have collapsed.
    """
    net = prepare_evaluation_network(model, data, step)
    features = extract_features(net, net.compute_joint_features, data.validation).cpu().numpy()
    # Any HOG features are left out: they always differ, and would hide a collapse.
    spread = compute_embedding_spread(features[:, : net.feature_dim + net.architecture.classes])
    if len(features) > 1 and not spread > _MIN_EMBEDDING_SPREAD:  # negated so that NaN counts as collapsed
        raise TrainingError(
            f"The features have collapsed by step {step}: every sketch gets the same vector. "
            "Lower `learning_rate`, or raise `batch_size`."
        )
    return {"spread": spread} | _compute_category_scores(features, data.validation) | model.compute_metrics(net)


def save_encoder(
    model: Method, net: SketchNet, data: TrainingData, training_record: Mapping[str, Any], directory: Path
) -> None:
    """Fit the whitening of `net`, if it has one, and write its weights and config to `directory`.

    Args:
        model: The trained method, which gives its metrics.
        net: The result of `prepare_evaluation_network`.
        data: The data that it was trained on.
        training_record: The config's `training` entry, to which the final metrics are added as `validation`.
        directory: The encoder's directory.
    """
    if net.architecture.whitened:
        sketches = data.train[get_subsample_slice(len(data.train), _WHITENING_SKETCH_COUNT)]
        features = extract_features(net, net.compute_joint_features, sketches)
        net.centre, projection = fit_whitening(features, net.architecture.whitened)
        # A narrow network has fewer features than `whitened`. Zero columns give the shape that its config implies.
        net.projection = nn.functional.pad(projection, (0, net.architecture.whitened - projection.shape[1]))
    embeddings = extract_features(net, net.embed_images, data.validation).cpu().numpy()
    metrics = _compute_category_scores(embeddings, data.validation) | model.compute_metrics(net)
    tensors = net.state_dict() | model.get_extra_tensors()
    tensors = {name: _to_storage_dtype(tensor.cpu().contiguous()) for name, tensor in tensors.items()}
    write_file(directory / WEIGHTS_FILENAME, safetensors.torch.save(tensors))
    config = {
        "format_version": ENCODER_FORMAT_VERSION,
        "architecture": asdict(net.architecture),
        "training": {**training_record, "validation": metrics},
    }
    write_json(directory / CONFIG_FILENAME, config)


def _compute_category_scores(embeddings: np.ndarray, sketches: Sequence[Sketch]) -> dict[str, float]:
    """Return the retrieval scores among the `sketches` that have a category, or none if fewer than two do."""
    labeled_indices = [index for index, sketch in enumerate(sketches) if sketch.category is not None]
    if len(labeled_indices) < 2:
        return {}
    categories = np.array([sketches[index].category for index in labeled_indices])
    return compute_retrieval_scores(embeddings[labeled_indices], categories)


def _to_storage_dtype(tensor: Tensor) -> Tensor:
    """Halve the file with fp16. Vectors keep their dtype, since batch statistics can overflow fp16."""
    return tensor.half() if tensor.ndim > 1 and tensor.is_floating_point() else tensor
