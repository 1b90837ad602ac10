"""Several CPU processes, and the logic for CUDA as far as a CPU can exercise it."""

import socket
from types import SimpleNamespace

import pytest
import torch
from support.commands import run_python
from support.synthetic import SKETCHES, write_ndjson
from torch import nn

from sketchpair import Encoder
from sketchpair.runtime.torch_session import disable_tf32
from sketchpair.training import distributed


@pytest.fixture
def fake_cuda_context():
    context = distributed.DistributedContext(uses_cuda=False)
    context.uses_cuda = True
    return context


@pytest.mark.parametrize(("batch_bytes", "expected"), [(128 * 48**2, 15), (512 * 80**2, 3), (2 * 256 * 224**2, 0)])
def test_loader_workers_fit_the_shared_memory_of_a_container(
    fake_cuda_context, monkeypatch, tmp_path, batch_bytes, expected
):
    monkeypatch.setattr(distributed, "get_cpu_count", lambda: 16)
    monkeypatch.setattr(distributed, "SHARED_MEMORY_DIRECTORY", tmp_path)
    monkeypatch.setattr(distributed.shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    assert fake_cuda_context.get_loader_worker_count(batch_bytes) == expected


def test_several_gpus_synchronize_batch_norm_and_keep_its_parameters(fake_cuda_context, monkeypatch):
    monkeypatch.setattr(distributed, "DistributedDataParallel", lambda model, **_: model)
    fake_cuda_context.process_count = 2
    model = nn.Sequential(nn.Sequential(nn.BatchNorm2d(3)))
    weight = model[0][0].weight
    fake_cuda_context.wrap_model(model)
    assert isinstance(model[0][0], nn.SyncBatchNorm)
    assert model[0][0].weight is weight


def test_cudnn_flags_are_restored_after_an_error(fake_cuda_context):
    def get_flags():
        return torch.backends.cudnn.benchmark, torch.backends.cudnn.conv.fp32_precision

    original_flags = get_flags()
    with pytest.raises(KeyError), fake_cuda_context.enable_cudnn_benchmark(), disable_tf32():
        assert get_flags() == (True, "ieee") != original_flags
        raise KeyError
    assert get_flags() == original_flags


@pytest.mark.slow
def test_two_processes_train_under_torchrun(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    _, loopback_name = socket.if_nameindex()[0]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback_name)
    sketches_path = write_ndjson(SKETCHES[::4], tmp_path / "sketches.ndjson")
    run_python(
        *("-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--master-addr", "127.0.0.1", "--master-port", free_port),
        *("-m", "sketchpair_cli", "train", "neighbours", "--out", tmp_path / "out", "--sketches", sketches_path),
        *("--max-steps", 4, "--batch-size", 8, "--device", "cpu", "--set", "width=4"),
    )
    assert torch.load(tmp_path / "out/checkpoint.pt")["identity"]["processes"] == 2
    assert Encoder.load(tmp_path / "out").training["steps_done"] == 4
