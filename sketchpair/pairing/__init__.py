"""Pairs photos with sketches, and keeps a run up to date with its photos.

A call to `pair` passes through four modules, in this order:

- `api`: the public `pair`, `pair_image` and `fetch`.
- `update`: plans the changes to the run, and applies them.
- `executors`: runs the jobs in this process, on worker processes or on Ray (`ray_cluster` connects to it).
- `pipeline`: decodes a batch of photos, detects their objects, matches and places sketches, and builds the rows.

The others prepare their inputs or build on them:

- `inputs`, `labels`, `splits`: the photos of one call, their labels and their splits.
- `components`: the gallery, the models and the pipeline that the settings describe.
- `corrections`: pairs one object again with a category or box from a review.
- `demo`: the public `demo`.
"""
