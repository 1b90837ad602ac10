"""Sketches as pen strokes: their representation, file formats, rasterization and augmentation.

Modules:
    sketch: The `Sketch` record, its geometric operations and its conversions.
    raster: Rendering sketches to images, and silhouettes.
    tracing: The reverse: binarizing a page and vectorizing its ink.
    readers: One module per file format, and `read_sketches`.
    columns: Sketches as Arrow columns.
    quickdraw: Downloading Quick, Draw!, and the paper's train, validation and test splits.
    provenance: A sketch's source, and attribution.
    synthetic: Generated sketches for the offline demo.
    augmentation: Random changes to strokes.
    transforms: Random changes to rasterized sketches, in PyTorch.
"""

# The number of sketches that a gallery takes from each Quick, Draw! category. It is defined here so that the command
# can show it without importing NumPy.
DEFAULT_PER_CATEGORY = 2000
