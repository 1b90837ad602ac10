"""Files, caches and downloads.

- `storage`: digests, atomic writes and versioned JSON. `parquet` and `csv_files` read and write tables.
- `outputs`: output files and directories that never overwrite a user's data. `locks` makes them exclusive.
- `cache`: entries that are built once, and rebuilt if they are truncated.
- `download` and `hub`: downloads over HTTP and from the Hugging Face Hub.
- `walking`: listing a user's directory. `directory_layout` reads splits and categories from the paths in it.
"""
