"""The exporter's golden outputs. If a change to it fails these, increment EXPORTER_VERSION and update them."""

from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest
from support import tiny_network

from sketchpair.runtime import onnx_session
from sketchpair.runtime.model_spec import EXPORTER_VERSION, ModelSpec
from sketchpair.runtime.onnx_export import export_onnx

HINT = "The exported files have changed: increment EXPORTER_VERSION"
SPEC = ModelSpec(
    module=tiny_network.__name__, arguments={}, weights_id="tiny", version=1, input_shape=tiny_network.INPUT_SHAPE
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quantization", "expected_op_counts", "tolerance"),
    [
        ({}, (2, 0, 0), 1e-4),
        ({"int8": True, "fp32_modules": ("head",)}, (1, 1, 0), 0.03),
        ({"calibrated_module": "backbone"}, (1, 1, 2), 0.03),
    ],
    ids=["fp32", "dynamic", "calibrated"],
)
def test_exporter_version(tmp_path, monkeypatch, quantization, expected_op_counts, tolerance):
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
    monkeypatch.setattr(onnx_session, "call_in_subprocess", lambda _, **arguments: export_onnx(**arguments))
    network = onnx_session.load_onnx_network(replace(SPEC, **quantization), 1, lambda: None)
    (outputs,) = network(np.concatenate(tiny_network.generate_calibration_batches()[:3]))

    model = onnx.load(next(tmp_path.glob("networks/*.onnx")))
    counts = Counter(node.op_type for node in model.graph.node)
    # The fp32 products, the int8 products, and the tensors that are quantized statically.
    op_counts = counts["MatMul"] + counts["Gemm"], counts["MatMulInteger"], counts["QuantizeLinear"]
    assert (EXPORTER_VERSION, model.opset_import[0].version, op_counts) == (1, 20, expected_op_counts), HINT
    assert outputs[:, 0] == pytest.approx([0.8926, 0.88581, 0.8842], abs=tolerance), HINT


@pytest.mark.parametrize("quantization", [{"int8": True, "fp32_modules": ("pool",)}, {"calibrated_module": "pool"}])
def test_a_name_that_matches_no_submodule_fails_the_export(tmp_path, quantization):
    with pytest.raises(ValueError, match="pool"):
        export_onnx(asdict(replace(SPEC, **quantization)), str(tmp_path / "network.onnx"))
