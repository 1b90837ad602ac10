"""COCO annotations for sketch-guided localization: a box and a mask for each object, with its query sketches."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, override

import cv2
import numpy as np

from ..rendering import ExportStyle
from ..samples import Sample, SceneSample
from .base import Writer, encode_json


class CocoWriter(Writer):
    """Writes `annotations/SPLIT.json`, and `images/`, `sketches/`, `edges/` and `masks/`. Ids start at 1."""

    default_style = ExportStyle(size=640, placed=False, square_canvas=True, ink="black")
    usage_example = 'from pycocotools.coco import COCO\n\npairs = COCO("{path}/annotations/{split}.json")'

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        self._category_ids: dict[str, int] = {}
        # By split and JSON key. The `images` and `annotations` arrays grow on disk, so memory use stays constant.
        self._array_files: dict[str, dict[str, IO[str]]] = {}

    @override
    def add_sample(self, sample: Sample) -> None:
        subdirectory = self.allocate_subdirectory(len(sample.sketch_pngs))
        sketch_paths = [
            self.write_bytes(f"sketches/{subdirectory}/{key}.png", png)
            for key, png in zip(sample.pair_keys, sample.sketch_pngs)
        ]
        records = sample.to_records()
        if sample.is_first_of_photo:
            self._add_photo(sample, subdirectory, sketch_paths, records)
        mask_fields = {}
        if sample.mask_png:
            mask_fields["mask_file"] = self.write_bytes(f"masks/{subdirectory}/{sample.key}.png", sample.mask_png)
        for object_index, (object_rows, (x0, y0, x1, y1)) in enumerate(zip(sample.objects, sample.boxes)):
            width, height = round(x1 - x0, 2), round(y1 - y0, 2)
            best_row, polygons = object_rows.rows[0], sample.polygons[object_index]
            category = best_row.object_class or "object"
            pairs_by_path = {
                path: pair
                for path, record in zip(sketch_paths, records)
                for pair in record.get("objects", [record])  # a scene's record holds one pair for each object in it
                if pair["object"] == best_row.object
            }
            annotation = {
                "id": sample.index + object_index + 1,
                "image_id": sample.photo.index + 1,
                "category_id": self._category_ids.setdefault(category, len(self._category_ids) + 1),
                "bbox": [x0, y0, width, height],
                "segmentation": [polygon.ravel().round(2).tolist() for polygon in polygons],
                "area": round(sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons), 2),
                "iscrowd": 0,
                "sketches": list(pairs_by_path),
                "pairs": list(pairs_by_path.values()),
                **mask_fields,
            }
            self._append_to_array(sample.split, "annotations", annotation)

    @override
    def finish(self, license_statements: Sequence[str]) -> None:
        (self.directory / "annotations").mkdir()
        header = {
            "info": {"description": " ".join(["Made with sketchpair.", *license_statements])},
            "licenses": [],
            "categories": [{"id": category_id, "name": name} for name, category_id in self._category_ids.items()],
        }
        for split, array_files in self._array_files.items():
            with (self.directory / "annotations" / f"{split}.json").open("w") as file:
                file.write(json.dumps(header).removesuffix("}"))
                for key, array_file in array_files.items():
                    file.write(f',"{key}":[')
                    array_file.seek(0)
                    shutil.copyfileobj(array_file, file)
                    file.write("]")
                file.write("}")

    def _add_photo(
        self, sample: Sample, subdirectory: str, sketch_paths: list[str], records: list[dict[str, Any]]
    ) -> None:
        photo = sample.photo
        image_record = {
            "id": photo.index + 1,
            "width": photo.width,
            "height": photo.height,
            "photo": sample.first_row.photo,
            "file_name": self.write_bytes(f"images/{subdirectory}/{photo.key}.jpg", photo.content),
        }
        if photo.edge_png:
            image_record["edge_file"] = self.write_bytes(f"edges/{subdirectory}/{photo.key}.png", photo.edge_png)
        if isinstance(sample, SceneSample):
            scenes = [{key: record[key] for key in ("rank", "quality", "human", "text")} for record in records]
            image_record |= {"sketches": sketch_paths, "scenes": scenes, "text": sample.captions[0]}
        self._append_to_array(sample.split, "images", image_record)

    def _append_to_array(self, split: str, key: str, record: dict[str, Any]) -> None:
        array_files = self._array_files.setdefault(split, {})
        if key in array_files:
            array_files[key].write(",")
        else:
            array_files[key] = self.exit_stack.enter_context(
                tempfile.TemporaryFile("w+", dir=self.directory)  # noqa: SIM115 - the exit stack closes it
            )
        array_files[key].write(encode_json(record))
