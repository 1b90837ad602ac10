"""Turning a run into a dataset.

- `exporter`: `export_run` and `to_dataset`, the entry points.
- `selection` and `exclusions`: which of a run's pairs are exported.
- `traced_rows` and `scenes`: the rows of traced sketches, and which rows each scene draws.
- `photo_splits` and `grouped_dataset`: splitting by photo, with near-duplicates together.
- `rendering`, `masks` and `samples`: from rows to encoded images.
- `captions`, `descriptions` and `colors`: caption templates and grammar, and the default description of a photo.
- `formats`: one writer per output format.
- `manifest`, `card` and `model_terms`: the export's metadata, dataset card and licence statements.
- `torch_dataset`: `PairDataset`, which reads a run without exporting it.
- `edge_maps`: `write_edges`, which converts a directory of photos to edge maps.
"""

# These are here so that the command's help needs no heavy import.
TRACED_MODES = ("none", "fill", "add")
SQUARE_MODES = ("none", "photo", "subject")
