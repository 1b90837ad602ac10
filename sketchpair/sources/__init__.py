"""Reading a user's input: photos, and the labels, annotations, captions and splits that come with them.

Photos:
    source: The `Source` and `SourcePhoto` protocols, through which the pipeline reads photos.
    directory: Photos that are files in a directory.
    indexed: Photos that are byte ranges of tar shards, or copies stored in a run.
    records: `DatasetRecord`, the common form of a sample from `datasets` or `shards`.
    datasets: Hugging Face datasets, and images in memory.
    shards, tar_members: WebDataset shards.

What the input states about photos:
    annotation: `Annotation`, one object's category, box and outline.
    annotation_files: COCO, YOLO, Pascal VOC and CSV files with every object of a photo.
    labels: One label for each photo, from a CSV file or from directory names. Also label maps.
    label_resolver: Whether a label or a class has a category, borrows sketches, or is invalid.
    captions: Captions from a CSV file, from metadata files and from sidecar files.
    stated_splits: Splits in directory names, filenames and columns.

Parsing:
    tables: CSV files whose headings and layout vary.
    photo_names: Looking photos up by inexact paths.
"""
