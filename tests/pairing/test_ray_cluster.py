import pytest

from sketchpair.errors import DeviceError, InvalidArgumentError
from sketchpair.pairing.ray_cluster import WorkerAllocation, allocate_workers


@pytest.mark.parametrize(
    ("resources", "device", "worker_count", "expected"),
    [
        ({"CPU": 32, "GPU": 2}, "auto", None, WorkerAllocation(8, 1, 0.25)),
        ({"CPU": 32, "GPU": 2}, "cpu", 4, WorkerAllocation(4, 8, 0)),
        ({"CPU": 3, "GPU": 2}, "cuda", None, WorkerAllocation(3, 1, 0.5)),
    ],
)
def test_cpus_and_gpus_are_divided_among_workers(resources, device, worker_count, expected):
    assert allocate_workers(resources, device, worker_count) == expected


def test_cuda_needs_a_gpu_in_the_cluster():
    with pytest.raises(DeviceError):
        allocate_workers({"CPU": 2}, "cuda", None)


def test_a_ray_client_address_is_rejected_before_the_run_is_created(pair, image_directory, tmp_path):
    with pytest.raises(InvalidArgumentError, match="ray://"):
        pair(image_directory, out=tmp_path / "run", ray="ray://127.0.0.1:10001")
    assert not (tmp_path / "run").exists()
