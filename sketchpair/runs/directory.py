"""The names of the files in a run's directory. docs/formats.md describes their content."""

from pathlib import Path

MANIFEST_FILENAME = "settings.json"
REPORT_FILENAME = "report.html"
REGISTRY_FILENAME = "identities.parquet"
LABELS_FILENAME = "labels.parquet"
REVIEW_FILENAME = "review.sqlite"
SKIPPED_FILENAME = "skipped.csv"
SKIPPED_SKETCHES_FILENAME = "skipped-sketches.csv"

PAIRS_DIRECTORY = "pairs"
PREVIEWS_DIRECTORY = "previews"
SPLITS_DIRECTORY = "splits"

SHARD_PATTERN = "[0-9]*.parquet"


def has_manifest(directory: Path) -> bool:
    """Return whether `directory` has a run's manifest, of any format version."""
    return (directory / MANIFEST_FILENAME).is_file()


def list_shards(directory: Path) -> list[Path]:
    """Return the shards of the run in `directory`, oldest first."""
    return sorted((directory / PAIRS_DIRECTORY).glob(SHARD_PATTERN))
