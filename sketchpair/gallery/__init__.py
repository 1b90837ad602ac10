"""Galleries: the sketches that a photo can be paired with, and everything that is cached about them.

Modules:
    gallery: `open_gallery`, for Quick, Draw!, the user's files, or several combined.
    sketch_set: A memory-mapped sequence of sketches, with its embeddings.
    features: Silhouettes and grid descriptors.
    legibility: How recognizable each Quick, Draw! sketch is.
    index: Nearest-neighbor search.
    near_duplicates: Finding copies of a sketch.
    splits: Assigning sketches to splits.

Each cache has a version constant beside the code that fills it, and a test in tests/gallery/test_cache_versions.py.
"""
