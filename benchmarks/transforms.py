"""Compare augmentation throughput with torchvision on one PIL image at a time.

Usage: python benchmarks/transforms.py

Both start from rasterized sketches and end with a float batch, and both use every core: sketchpair through torch's
threads, and torchvision through a DataLoader's workers. Both resample bilinearly and skip pixel rows.
"""

import time

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

from sketchpair.models.encoders.network import to_network_input
from sketchpair.runtime.cpu import get_cpu_count
from sketchpair.sketches.raster import render_batch
from sketchpair.sketches.synthetic import generate_synthetic_sketches
from sketchpair.sketches.transforms import SketchTransforms

BATCH_SIZE = 128
WARMUP_BATCH_COUNT = 2


class TorchvisionDataset(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, sample_count: int) -> None:
        self.images, self.sample_count = images, sample_count
        self.transform = v2.Compose(
            [
                v2.RandomApply([v2.RandomRotation(30, InterpolationMode.BILINEAR)]),
                v2.RandomHorizontalFlip(),
                v2.RandomResizedCrop(images.shape[1], scale=(0.09, 1), ratio=(1, 1)),
                v2.PILToTensor(),
            ]
        )

    def __len__(self) -> int:
        return self.sample_count

    def __getitem__(self, index: int) -> torch.Tensor:
        image = self.images[index % len(self.images)]
        if np.random.random() < 0.5:
            image = image * (np.random.random((len(image), 1)) > 0.1)
        return self.transform(Image.fromarray(image))


def time_torchvision(images: np.ndarray, batch_count: int) -> float:
    dataset = TorchvisionDataset(images, BATCH_SIZE * (batch_count + WARMUP_BATCH_COUNT))
    batches = iter(torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=get_cpu_count()))
    for _ in range(WARMUP_BATCH_COUNT):
        next(batches)
    start_time = time.perf_counter()
    for batch in batches:
        batch / 255
    return time.perf_counter() - start_time


def time_sketchpair(images: np.ndarray, batch_count: int) -> float:
    transform = SketchTransforms()
    start_time = time.perf_counter()
    for _ in range(batch_count):
        transform(to_network_input(torch.from_numpy(images)))
    return time.perf_counter() - start_time


def main() -> None:
    for size, batch_count in ((48, 100), (224, 30)):
        images = render_batch(generate_synthetic_sketches()[:BATCH_SIZE], size, max(1.1, size / 75))
        baseline_rate = BATCH_SIZE * batch_count / time_torchvision(images, batch_count)
        rate = BATCH_SIZE * batch_count / time_sketchpair(images, batch_count)
        print(f"{size} px: {rate:,.0f} against {baseline_rate:,.0f} views/s, {rate / baseline_rate:.1f}x", end="; ")


if __name__ == "__main__":
    main()
