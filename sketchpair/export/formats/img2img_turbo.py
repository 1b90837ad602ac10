"""The paired layout of GaParmar/img2img-turbo, from which pix2pix-turbo trains."""

import json
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import override

from ...errors import InputWarning
from ..rendering import ExportStyle
from ..samples import Sample
from .base import Writer, encode_json

_REQUIRED_SPLITS = ("train", "test")  # the trainer opens both before its first step


class Img2ImgTurboWriter(Writer):
    """Writes sketches to `SPLIT_A/`, photos to `SPLIT_B/`, `SPLIT_prompts.json` and `pairs.jsonl`.

    The loader opens the same filename in both directories and does not convert its mode, so both are RGB PNGs.
    """

    default_style = ExportStyle(square="photo")  # the loader crops the center
    default_splits = "train=0.9,test=0.1"
    usage_example = (
        "# In img2img-turbo:\n"
        "# accelerate launch src/train_pix2pix_turbo.py --dataset_folder {path} --output_dir output \\\n"
        "#   --pretrained_model_name_or_path stabilityai/sd-turbo"
    )
    image_encoding = "rgb_png"

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        self._splits: set[str] = set()

    @override
    def add_sample(self, sample: Sample) -> None:
        split, subdirectory = sample.split, self.allocate_subdirectory(len(sample.sketch_pngs))
        # The loader joins each key of the prompts to its directories, so a large export can use subdirectories.
        prefix = "" if int(subdirectory) == 0 else f"{subdirectory}/"
        for key, png, record in zip(sample.pair_keys, sample.sketch_pngs, sample.to_records()):
            filename = f"{prefix}{key}.png"
            images = {
                "sketch_file": ("A", png),
                "photo_file": ("B", sample.photo.content),
                "edge_file": ("edges", sample.photo.edge_png),
                "mask_file": ("masks", sample.mask_png),
            }
            paths = {
                field: self.write_bytes(f"{split}_{suffix}/{filename}", content)
                for field, (suffix, content) in images.items()
                if content
            }
            self.append_line("pairs.jsonl", encode_json(paths | record))
            # The prompts are one JSON object, which is written a line at a time so that memory use stays constant.
            separator = "," if split in self._splits else "{"
            self.append_line(f"{split}_prompts.json", f'{separator}"{filename}":{json.dumps(record["text"])}')
            self._splits.add(split)

    @override
    def finish(self, license_statements: Sequence[str]) -> None:
        for split in self._splits:
            self.append_line(f"{split}_prompts.json", "}")
        if not self._splits.issuperset(_REQUIRED_SPLITS):
            message = (
                f"img2img-turbo needs the splits train and test, but the export has {', '.join(sorted(self._splits))}. "
                "Pass `splits='train=0.9,test=0.1'` if the run has one split. Otherwise rename a split's SPLIT_A, "
                "SPLIT_B and SPLIT_prompts.json."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
