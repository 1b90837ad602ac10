"""Running a network in training over many sketches, and whitening the features."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..models.encoders.network import SketchNet, to_network_input
from ..sketches.sketch import Sketch

_CPU_BATCH_SIZE, _CUDA_BATCH_SIZE = 64, 512
_CALIBRATION_BATCH_SIZE = 32
# Full whitening (1) amplifies noise to the level of shape, and none (0) lets a few axes dominate.
_WHITENING_POWER = 0.5
_RELATIVE_VARIANCE_FLOOR = 1e-4  # of the largest variance


@torch.no_grad()
def extract_features(net: SketchNet, function: Callable[[Tensor], Tensor], sketches: Sequence[Sketch]) -> Tensor:
    """Apply `function` to the unaugmented `sketches` in batches, with `net` in evaluation mode.

    Args:
        net: Gives the rendering and the device.
        function: A part of `net`, from float [B, 1, S, S] with ink 1 to [B, ...].
        sketches: N sketches.

    Returns:
        float32 [N, ...], on the device of `net`.
    """
    batch_size = _CUDA_BATCH_SIZE if net.device.type == "cuda" else _CPU_BATCH_SIZE
    was_training = net.training
    net.eval()
    features = torch.empty(0)
    for start in range(0, len(sketches), batch_size):
        images = torch.from_numpy(net.architecture.render_sketches(sketches[start : start + batch_size]))
        batch_features = function(to_network_input(images.to(net.device)))
        if start == 0:  # allocated once, since small results kept between large activations would fragment the heap
            features = batch_features.new_empty(len(sketches), *batch_features.shape[1:], dtype=torch.float32)
        features[start : start + batch_size] = batch_features
    net.train(was_training)
    return features


def recalibrate_batch_norm(net: SketchNet, sketches: Sequence[Sketch]) -> SketchNet:
    """Return a copy of `net` whose batch normalization layers have the means and variances of `sketches`."""
    calibrated_net = copy.deepcopy(net).train()
    for layer in calibrated_net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm):
            layer.reset_running_stats()
            layer.momentum = None  # a cumulative average
    images = torch.from_numpy(net.architecture.render_sketches(sketches)).to(net.device)
    with torch.no_grad():
        for batch in images.tensor_split(max(1, len(images) // _CALIBRATION_BATCH_SIZE)):
            calibrated_net.compute_joint_features(to_network_input(batch))
    return calibrated_net


def fit_whitening(features: Tensor, output_dim: int) -> tuple[Tensor, Tensor]:
    """Fit a partial PCA whitening to `features` [N, D], to be applied as `(features - mean) @ projection`.

    Returns:
        The mean [D], and the float32 projection [D, min(D, output_dim)] onto the principal axes.
    """
    mean = features.mean(0)
    variances, axes = torch.linalg.eigh(torch.cov(features.T.double()))  # in ascending order
    regularized_variances = variances[-output_dim:] + _RELATIVE_VARIANCE_FLOOR * variances[-1] + 1e-12
    scales = regularized_variances ** (-_WHITENING_POWER / 2)
    return mean, (axes[:, -output_dim:] * scales / scales.max()).float()


def get_subsample_slice(length: int, target_count: int) -> slice:
    """Return a strided slice that selects about `target_count` of `length` items: fewer than twice as many."""
    return slice(None, None, max(1, length // target_count))
