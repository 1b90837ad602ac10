"""Running a network in ONNX Runtime, on a CPU."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import cachetools
import numpy as np

from ..io.cache import get_or_build_entry
from ..overrides import override_environment
from .model_spec import ModelSpec, Network, concatenate_outputs
from .subprocess_call import call_in_subprocess

# ONNX Runtime reads this once, as it is imported, and then creates no telemetry for the life of the process.
NO_TELEMETRY_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}
with override_environment(NO_TELEMETRY_ENVIRONMENT):
    import onnxruntime

logger = logging.getLogger(__name__)

_MAX_BATCHED_SAMPLE_SIZE = 50_000  # elements. Batching larger samples only costs memory
_DISABLED_OPTIMIZERS = ["QDQPropagationTransformer"]  # it moves pooling into int8, where that takes ten times as long
_ERROR_LOG_LEVEL = 3


def load_onnx_network(spec: ModelSpec, thread_count: int, fetch_weights: Callable[[], object]) -> Network:
    """Load a network's ONNX file, and export it first if it is not cached.

    Args:
        spec: The network.
        thread_count: The number of threads that each call uses.
        fetch_weights: Downloads the weights. It is called only before an export.

    Returns:
        A thread-safe function.
    """

    def export_network(output_path: Path) -> None:
        fetch_weights()
        logger.info(f"Preparing {spec.module.rpartition('.')[2]} for this CPU. This happens once.")
        call_in_subprocess(
            "sketchpair.runtime.onnx_export:export_onnx", spec_fields=asdict(spec), output_path=str(output_path)
        )

    path = get_or_build_entry(f"networks/{spec.cache_key}.onnx", export_network)

    # The session is created at the first call, since a run of easy photos never calls the detectors.
    @cachetools.cached({}, condition=threading.Condition())
    def get_session() -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = _ERROR_LOG_LEVEL
        options.enable_mem_pattern = not spec.dynamic_axes
        return onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=_DISABLED_OPTIMIZERS
        )

    def run_network(batch: np.ndarray) -> list[np.ndarray]:
        is_batched = not spec.is_quantized and batch[0].size <= _MAX_BATCHED_SAMPLE_SIZE
        chunks = [batch] if is_batched else np.split(batch, len(batch))
        session = get_session()
        return concatenate_outputs([session.run(None, {"input": np.ascontiguousarray(chunk)}) for chunk in chunks])

    return run_network
