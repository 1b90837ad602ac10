"""The layout of the Sketchy dataset, for sketch-based image retrieval (SBIR)."""

import re
import unicodedata
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import override

from ...errors import InputWarning
from ...io.storage import compute_digest
from ..rendering import ExportStyle
from ..samples import Sample
from .base import Writer, encode_json

# A directory may exceed this by one object's sketches, and also holds its subdirectories. The Hub allows 10,000.
SKETCHES_PER_DIRECTORY = 8500
_MAX_STEM_BYTES = 200
_MAX_CATEGORY_LENGTH = 60
_WINDOWS_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class SbirWriter(Writer):
    """Writes `photo/CATEGORY/STEM.jpg`, `sketch/CATEGORY/STEM-RANK.png`, `pairs.jsonl`, and photo lists `SPLIT.txt`."""

    default_style = ExportStyle(size=256, placed=False, square_canvas=True, ink="black")
    usage_example = 'import json\n\npairs = [json.loads(line) for line in open("{path}/pairs.jsonl")]'

    def __init__(self, directory: Path, exit_stack: ExitStack) -> None:
        super().__init__(directory, exit_stack)
        self._sketch_counts: Counter[str] = Counter()  # by category directory
        # Both mappings have case-folded keys, since file systems may ignore case.
        self._categories_by_directory: dict[str, str] = {}
        self._stem_counts: Counter[str] = Counter()

    @override
    def add_sample(self, sample: Sample) -> None:
        # Loaders look for a sketch's photo under the same category, so the object's class is used for both.
        category_directory = self._allocate_category_directory(sample.category or "uncategorised")
        parent = self._allocate_parent_directory(category_directory, len(sample.sketch_pngs))
        base_path = f"{parent}/{self._allocate_stem(sample.first_row.photo)}"
        photo_fields = {"photo_file": self.write_bytes(f"photo/{base_path}.jpg", sample.photo.content)}
        if sample.photo.edge_png:
            photo_fields["edge_file"] = self.write_bytes(f"edges/{base_path}.png", sample.photo.edge_png)
        if sample.mask_png:
            photo_fields["mask_file"] = self.write_bytes(f"masks/{base_path}.png", sample.mask_png)
        self.append_line(f"{sample.split}.txt", f"{base_path}.jpg")
        for png, record in zip(sample.sketch_pngs, sample.to_records()):
            sketch_fields = {"sketch_file": self.write_bytes(f"sketch/{base_path}-{record['rank']}.png", png)}
            self.append_line("pairs.jsonl", encode_json(photo_fields | sketch_fields | record))

    def _allocate_category_directory(self, category: str) -> str:
        """Return a directory name that is valid on any file system, and that no other category has."""
        name = re.sub(r"[^\w ()-]", "_", category)[:_MAX_CATEGORY_LENGTH].strip() or "_"
        first_category = self._categories_by_directory.setdefault(name.casefold(), category)
        return name if first_category == category else f"{name}_{compute_digest(category)}"

    def _allocate_parent_directory(self, category_directory: str, sketch_count: int) -> str:
        """Return `category_directory` until it is full, and then its numbered subdirectories."""
        previous_index = self._sketch_counts[category_directory] // SKETCHES_PER_DIRECTORY
        self._sketch_counts[category_directory] += sketch_count
        index = self._sketch_counts[category_directory] // SKETCHES_PER_DIRECTORY
        if index == 0:
            return category_directory
        if previous_index == 0:
            message = (
                f"Category {category_directory!r} has reached {SKETCHES_PER_DIRECTORY:,} sketches, the limit for one "
                "directory, so the rest go into numbered subdirectories."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
        return f"{category_directory}/{index:04d}"

    def _allocate_stem(self, photo_name: str) -> str:
        """Return the photo's stem, made valid on any file system, with a suffix if the export already has it.

        Hyphens are replaced too, because loaders split a sketch's filename at its hyphen.
        """
        base_stem = re.sub(r"[^\w.()]", "_", unicodedata.normalize("NFC", PurePosixPath(photo_name).stem))
        base_stem = base_stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip(".") or "_"
        if _WINDOWS_RESERVED_NAME.match(base_stem):
            base_stem = f"_{base_stem}"
        stem = base_stem
        while self._stem_counts[stem.casefold()]:
            self._stem_counts[base_stem.casefold()] += 1
            stem = f"{base_stem}_{self._stem_counts[base_stem.casefold()]}"
        self._stem_counts[stem.casefold()] = 1
        return stem
