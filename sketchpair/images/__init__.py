"""Decoding, resizing and comparing raster images, for photos and scanned sketches alike.

- `discovery`: which files of a directory are photos.
- `decode`: from a file to a `Photo`. It uses `image_file` to open it, `metadata` and `color`.
- `pixels`: resizing and encoding arrays. `tagged_png` writes figures for the user.
- `region`: an object's mask and box in a photo.
- `near_duplicates`: detecting copies. It uses `registration` and then `aligned_comparison`.
"""
