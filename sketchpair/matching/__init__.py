"""Matching objects in photos with sketches, fitting the sketches to them, and tracing them.

`matcher` is the entry point. It runs these modules in turn:
    query_features: Detect each object's edges, and call the next four.
    outline: Sharpen its mask along those edges.
    tracing: Trace its own sketch.
    people: Reduce a person's mask to the stick figure that sketches are fitted to.
    views: Turn the object for each orientation in which sketches are tried.
    borrowing: Choose the categories of a thing that has none.
    ranking: Retrieve candidates from their pools, score them, and rerank the best by parts.
    placement: Put candidates on the `target`, warp them (`warping`), as far as their `legibility` holds.
    quality: Judge each of the k selected pairs.

The other modules:
    config: `RankingConfig`, `FittingConfig` and `TracingConfig`, which have every weight and threshold.
    records: The inputs and outputs of the matcher and of its steps.
    pool: The legible sketches of a category, by split, with their indexes.
"""
