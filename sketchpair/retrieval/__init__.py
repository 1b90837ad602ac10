"""Sketch-based retrieval of sketches or photos.

Modules:
    search: `search` and `Searcher`, and the search of a gallery of sketches.
    photo_search: The search of a directory of photos, or of a run's objects.
    items: Listing what a photo index contains.
    queries: The descriptors of query sketches.
    features: Locating and describing an object, by default.
    trained_features: The same with an encoder from `train sbir`.
    scoring: The corrections to a similarity, for hubness and for sketches' style.
    photo_index: The cache of photo features, and the index over them.
"""
