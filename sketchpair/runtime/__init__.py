"""Inference back ends. Each network is defined once, in PyTorch, and is described to this package by a `ModelSpec`.

On a CPU a network runs in ONNX Runtime, from a file that a subprocess exports once. The calling process never imports
torch, which saves seconds at every start. On CUDA, or with `precision="fp32"`, the PyTorch module itself runs.

- `backend`: the entry point, which selects a back end and loads a `model_spec` into it.
- `onnx_session` and `torch_session`: the two back ends.
- `onnx_export`: export and quantization. It runs through `subprocess_call`.
- `cpu`: the CPU count and BLAS threads.
"""
