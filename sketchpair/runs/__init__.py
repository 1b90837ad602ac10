"""A run: the directory in which `pair` stores its pairs, and the state that keeps them valid as the photos change.

Reading and writing:
    run: `Run`, which reads the rows with the review applied.
    writer, jobs: `RunWriter`, and the records that it exchanges with the pairing workers.
    schema: `Row`, the one definition of the columns.
    quality: The threshold under which pairs are neither exported nor trained on.
    sketch_mix: The kinds of sketch of an object, and the weights with which training samples them.
    directory, manifest, settings: The filenames, and the typed content of settings.json.
    previews, summary, report: The thumbnails, the counts and report.html.
    migration: Conversion from earlier formats.

Updating:
    diff, resume_checks: What has changed in the source, and whether the run may be resumed.
    registry, photo_identity, object_identity: Stable ids for photos and objects.
    labels: The user's labels and annotations.
    review, review_store: The review's decisions, and their database.
    splits, split_store: Split fractions, and each photo's split.
    duplicate_groups: Grouping near-duplicates, so that no group spans two splits.
"""
