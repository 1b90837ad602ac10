"""The aligned layout of junyanz's pix2pix: the sketch on the left and the photo on the right of one image."""

from typing import override

from ..rendering import ExportStyle
from ..samples import Sample
from .base import Writer, encode_json


class Pix2PixWriter(Writer):
    """Writes `SPLIT/*.png` and `pairs.jsonl`."""

    default_style = ExportStyle(size=256, ink="black")
    usage_example = (
        "# In pytorch-CycleGAN-and-pix2pix:\n# python train.py --dataroot {path} --model pix2pix --direction AtoB"
    )
    supports_extra_images = False
    image_encoding = "side_by_side"

    @override
    def add_sample(self, sample: Sample) -> None:
        # pix2pix's loader is recursive, so a large export can use subdirectories to stay under the Hub's file limit.
        subdirectory = self.allocate_subdirectory(len(sample.sketch_pngs))
        parent = sample.split if int(subdirectory) == 0 else f"{sample.split}/{subdirectory}"
        for key, png, record in zip(sample.pair_keys, sample.sketch_pngs, sample.to_records()):
            path = self.write_bytes(f"{parent}/{key}.png", png)
            self.append_line("pairs.jsonl", encode_json({"file": path} | record))
