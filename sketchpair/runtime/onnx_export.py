"""Exporting a network's PyTorch module to ONNX, and quantizing it.

Increment `model_spec.EXPORTER_VERSION` with any change to the exported files.
"""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any

import numpy as np
import onnx
import torch

from ..overrides import override_environment
from .model_spec import ModelSpec
from .onnx_session import NO_TELEMETRY_ENVIRONMENT

with override_environment(NO_TELEMETRY_ENVIRONMENT):
    from onnxruntime import quantization

_OPSET_VERSION = 20
_FEED_FORWARD_MODULES = ("*.fc1", "*.fc2")  # as transformers names those layers


def export_onnx(spec_fields: dict[str, Any], output_path: str) -> None:
    """Export a network whose input is called `input`, and quantize it as its spec says.

    Args:
        spec_fields: The fields of a `ModelSpec`, which reach the exporting subprocess as JSON.
        output_path: The ONNX file to write.

    Raises:
        ValueError: `fp32_modules` or `calibrated_module` names no submodule.
    """
    spec = ModelSpec(**spec_fields)
    model = _trace_module(spec)
    if spec.int8:
        node_names = [node.name for node in model.graph.node if not _is_in_modules(node, spec.fp32_modules)]
        _quantize_matmuls(model, node_names, output_path)
    elif spec.calibrated_module:
        _quantize_with_calibration(model, spec, output_path)
    else:
        onnx.save(model, output_path)


def _trace_module(spec: ModelSpec) -> onnx.ModelProto:
    # A quantized network runs one sample at a time. Others are traced on two, since a size of 1 is taken as static.
    example_batch = torch.zeros(1 if spec.is_quantized else 2, *spec.input_shape, dtype=torch.uint8)
    dynamic_axes = [axis + 1 for axis in spec.dynamic_axes] + ([] if spec.is_quantized else [0])
    with torch.no_grad():
        module = spec.build_module()
        _check_submodule_names(module, spec)
        program = torch.onnx.export(
            module,
            (example_batch,),
            input_names=["input"],
            dynamic_shapes=(dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC),),
            opset_version=_OPSET_VERSION,
            dynamo=True,
        )
    assert program is not None
    return program.model_proto


def _check_submodule_names(module: torch.nn.Module, spec: ModelSpec) -> None:
    """Raise ValueError for a name that matches no submodule. A renamed one would otherwise be quantized silently."""
    names = [name for name, _ in module.named_modules()]
    for pattern in (*spec.fp32_modules, spec.calibrated_module):
        if pattern and not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"The network of {spec.module} has no submodule {pattern!r}")


def _is_in_modules(node: onnx.NodeProto, patterns: Sequence[str]) -> bool:
    """Return whether `node` was traced inside a submodule whose name matches one of the glob `patterns`."""
    # The exporter records the enclosing modules as `: Outer/pool: Head/...`.
    namespace = next((entry.value for entry in node.metadata_props if entry.key == "namespace"), "")
    return any(fnmatchcase(namespace, f"*/{pattern}: *") for pattern in patterns)


def _quantize_matmuls(model: onnx.ModelProto, node_names: Collection[str], output_path: str) -> None:
    """Dynamically quantize the matrix products among `node_names`."""
    del model.graph.value_info[:]  # the quantizer transposes some weights, and infers the shapes again
    quantization.quantize_dynamic(
        model,
        output_path,
        op_types_to_quantize=["MatMul"],
        nodes_to_exclude=[node.name for node in model.graph.node if node.name not in node_names],
        per_channel=True,
        reduce_range=True,  # AVX2 sums int8 products in 16 bits, which full-range weights overflow
    )


def _quantize_with_calibration(model: onnx.ModelProto, spec: ModelSpec, output_path: str) -> None:
    """Quantize `spec.calibrated_module` statically, and the feed-forward layers dynamically."""
    backbone_nodes = [node for node in model.graph.node if _is_in_modules(node, [spec.calibrated_module])]
    # The stem's convolution has three channels and its pooling is large, and int8 is slower on both.
    stem_length = [node.op_type for node in backbone_nodes].index("MaxPool") + 1
    static_names = [node.name for node in backbone_nodes[stem_length:] if node.op_type in ("Conv", "Add", "Relu")]
    dynamic_names = [node.name for node in model.graph.node if _is_in_modules(node, _FEED_FORWARD_MODULES)]
    _quantize_matmuls(model, dynamic_names, output_path)
    # This folds each batch norm into its convolution.
    quantization.quant_pre_process(output_path, output_path, skip_symbolic_shape=True)
    quantization.quantize_static(
        output_path,
        output_path,
        _CalibrationReader(import_module(spec.module).generate_calibration_batches()),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_quantize=static_names,
    )


class _CalibrationReader(quantization.CalibrationDataReader):
    """Adapts an iterable of input batches to the quantizer's interface."""

    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._inputs = ({"input": batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)
