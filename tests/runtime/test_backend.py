import pytest
import torch

import sketchpair
from sketchpair.errors import DeviceError, InputWarning, InvalidArgumentError
from sketchpair.runtime import backend
from sketchpair.runtime.backend import Backend, has_kernels

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def install_fake_gpu(monkeypatch):
    def clear_caches():
        backend._is_cuda_usable.cache_clear()
        backend.describe_incompatibility.cache_clear()

    monkeypatch.setattr(backend, "has_cuda", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    clear_caches()
    yield lambda capability: monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    clear_caches()


@pytest.mark.parametrize(("parameter", "value"), [("device", "gpu"), ("precision", "fp16")])
def test_an_invalid_value_is_rejected(parameter, value):
    with pytest.raises(InvalidArgumentError, match=f"{parameter}.*{value}"):
        Backend(**{parameter: value})


def test_cuda_is_rejected_without_a_gpu(monkeypatch):
    monkeypatch.setattr(backend, "has_cuda", lambda: False)
    with pytest.raises(DeviceError):
        Backend("cuda")


def test_a_supported_gpu_is_selected(install_fake_gpu):
    install_fake_gpu((9, 0))
    assert [Backend(device).uses_cuda for device in ("auto", "cuda", "cpu")] == [True, True, False]


def test_auto_falls_back_to_the_cpu_on_an_unsupported_gpu(install_fake_gpu):
    install_fake_gpu((6, 1))
    with pytest.warns(InputWarning, match=r"6\.1.*sm_75"):
        assert not Backend("auto").uses_cuda


@pytest.mark.slow
def test_training_on_an_unsupported_gpu_is_rejected(install_fake_gpu, tmp_path):
    install_fake_gpu((6, 1))
    with pytest.raises(DeviceError, match=r"6\.1.*sm_75"):
        sketchpair.train("byol", tmp_path, device="cuda")


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((9, 0), ARCHITECTURES, True),
        ((8, 9), ARCHITECTURES, True),
        ((13, 0), ARCHITECTURES, True),
        ((7, 0), ARCHITECTURES, False),
        ((6, 1), ARCHITECTURES, False),
        ((12, 0), ["sm_80", "sm_90"], False),
        ((9, 0), ["sm_90a"], True),
        ((10, 3), ["sm_100a"], False),
        ((10, 3), ["sm_100f"], True),
        ((12, 0), ["compute_100f"], False),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_binary_and_ptx_compatibility(capability, architectures, expected):
    assert has_kernels(capability, architectures) is expected
