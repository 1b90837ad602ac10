"""Time the reference pipeline.

Usage: python benchmarks/reference.py pair|edges PHOTOS COUNT

The reference is what a user would assemble without sketchpair: controlnet_aux's PidiNetDetector at its defaults, a
ResNet-50 and faiss, one photo at a time. It prints photos per second, excluding start-up and one warm-up photo.
"""

import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from sketchpair.models.edges import download_pidinet_checkpoint


def main() -> None:
    import faiss

    torch.jit.script = lambda function: function  # torch has removed it, and controlnet_aux uses it on import
    from controlnet_aux import PidiNetDetector

    task, photo_directory, photo_count = sys.argv[1:]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    detector = PidiNetDetector.from_pretrained(str(download_pidinet_checkpoint("pidinet").parent))
    detector.to(device)
    resnet = timm.create_model("resnet50", num_classes=0).eval().to(device)
    transform = timm.data.create_transform(224)
    index = faiss.IndexFlatIP(2048)
    index.add(np.random.default_rng(0).random((10_000, 2048), np.float32))

    @torch.no_grad()
    def process_photo(path: Path) -> None:
        edge_map = detector(Image.open(path).convert("RGB"))
        if task == "pair":
            index.search(resnet(transform(edge_map)[None].to(device)).cpu().numpy(), 5)

    warmup_path, *paths = sorted(Path(photo_directory).glob("*.jpg"))[: int(photo_count) + 1]
    process_photo(warmup_path)
    start_time = time.perf_counter()
    for path in paths:
        process_photo(path)
    print(len(paths) / (time.perf_counter() - start_time))


if __name__ == "__main__":
    main()
