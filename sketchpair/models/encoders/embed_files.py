"""`embed`: embed files of sketches, and save the vectors."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ... import progress
from ...io.outputs import check_output_file
from ...io.storage import PathLike, write_atomically
from ...sketches.readers import read_sketches
from ...sketches.sketch import Sketch
from .encoder import Encoder


def embed(
    sketches: PathLike, out: PathLike | None = None, encoder: PathLike = "retrieval", device: str = "auto"
) -> dict[str, np.ndarray]:
    """Embed every sketch in a file or a directory.

    Args:
        sketches: A file or a directory that `read_sketches` accepts.
        out: An .npz file to save the result to, if any.
        encoder: A built-in name, a directory, or USER/NAME[@REVISION] on the Hub.
        device: "auto", "cpu" or "cuda".

    Returns:
        Three arrays with a row per sketch: `embeddings` (float32 [N, D], L2-normalized), `ids`, and `categories`,
        which has "" for a sketch with no category.

    Raises:
        OutputExistsError: `out` exists and is not an earlier file of embeddings.
        InvalidInputError: `sketches` has no readable sketch, or `encoder` is not an encoder.
    """
    if out:
        check_output_file(Path(out), "out", _is_embeddings_file, [sketches])
    ids, categories = [], []
    with progress.track_progress("Embedding") as advance:

        def read_and_record_sketches() -> Iterator[Sketch]:
            for sketch in read_sketches(sketches):
                ids.append(sketch.id)
                categories.append(sketch.category or "")
                advance(1)
                yield sketch

        embeddings = Encoder.load(encoder, device).embed(read_and_record_sketches())
    arrays = {"embeddings": embeddings, "ids": np.array(ids), "categories": np.array(categories)}
    if out:
        with write_atomically(Path(out)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    return arrays


def _is_embeddings_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) == {"embeddings.npy", "ids.npy", "categories.npy"}
    except zipfile.BadZipFile:
        return False
