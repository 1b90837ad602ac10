"""The public `demo`, which pairs the bundled photos with a fallback for whatever cannot be downloaded."""

import json
import logging
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import DownloadError, InputWarning, SketchpairError
from ..io.cache import get_or_build_entry
from ..io.hub import check_reachable
from ..io.locks import lock_directory
from ..io.storage import PACKAGE_DATA_DIRECTORY, PathLike, compute_file_digest, write_file
from ..models.edges import download_pidinet_checkpoint
from ..models.pretrained import PRETRAINED_MODELS
from ..runs.directory import has_manifest
from ..runs.run import Run
from ..sketches import DEFAULT_PER_CATEGORY
from ..sketches.quickdraw import fetch_category_file
from ..sketches.readers.parquet import write_gallery_file
from ..sketches.synthetic import SYNTHETIC_VERSION, generate_synthetic_sketches
from .api import pair

logger = logging.getLogger(__name__)

DEMO_PHOTO_DIRECTORY = PACKAGE_DATA_DIRECTORY / "demo"
# Without the photo model the whole gallery is searched, so the fallback limits it to these.
FALLBACK_CATEGORIES = ("cat", "coffee cup", "clock", "house", "fish")
CHECKSUMS_FILENAME = ".demo.json"  # lists the files that the demo wrote


def demo(out: PathLike = "sketchpair-demo", device: str = "auto") -> Run:
    """Pair every object of the bundled photos, with a warning and a fallback for each download that fails.

    Args:
        out: The run's directory. A run with the same settings is resumed. An earlier demo with other settings is
            replaced, unless a file has since been added to it or changed, as by a review decision.
        device: "auto", "cpu" or "cuda".

    Returns:
        The finished run.

    Raises:
        RunMismatchError: `out` holds another run, or a modified demo with other settings.
        OutputExistsError: `out` holds something other than a run.
    """
    output_directory = Path(out)
    options = {"device": device, **_select_options()}
    try:
        return _pair_demo_photos(output_directory, options)
    except SketchpairError as error:
        if isinstance(error, DownloadError) or not _is_unmodified_demo(output_directory):
            raise
    with lock_directory(output_directory):
        logger.info(f"Replacing the earlier demo in {output_directory}, which cannot be resumed.")
        for path in output_directory.glob("[!.]*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        return _pair_demo_photos(output_directory, options)


def _select_options() -> dict[str, Any]:
    """Return the keyword arguments for `pair` that need only what can be downloaded."""
    options: dict[str, Any] = {"objects": "all"}
    if not _try_download(
        lambda: fetch_category_file("cat", DEFAULT_PER_CATEGORY, attempts=1),
        fallback="generated practice sketches, which are not human",
    ):
        options["sketches"] = get_or_build_entry(
            f"practice-{SYNTHETIC_VERSION}.parquet",
            lambda path: write_gallery_file(generate_synthetic_sketches(), path),
        )
    if not _try_download(lambda: download_pidinet_checkpoint("pidinet", max_attempts=1), fallback="Canny edges"):
        options["edges"] = "canny"
    if not _try_download(_download_models, fallback="`match='edges'`"):
        options |= {"objects": "main", "match": "edges", "categories": FALLBACK_CATEGORIES}
    return options


def _download_models() -> None:
    for model in PRETRAINED_MODELS:
        check_reachable(model.repository, model.revision, "model.safetensors")
        model.download()


def _try_download(download: Callable[[], object], fallback: str) -> bool:
    """Return whether `download` succeeded. If not, warn that `fallback` is used."""
    try:
        download()
    except DownloadError as error:
        warnings.warn(f"{error.problem} The demo continues with {fallback}.", InputWarning, stacklevel=2)
        return False
    return True


def _pair_demo_photos(output_directory: Path, options: dict[str, Any]) -> Run:
    # The checksums are updated only if the demo wrote every file, so that they never cover a user's changes.
    is_demo_output = not _list_files(output_directory) or _is_unmodified_demo(output_directory)
    try:
        return pair(DEMO_PHOTO_DIRECTORY, out=output_directory, **options)
    finally:
        if is_demo_output and has_manifest(output_directory):
            write_file(output_directory / CHECKSUMS_FILENAME, _format_checksums(output_directory))


def _is_unmodified_demo(directory: Path) -> bool:
    checksums_path = directory / CHECKSUMS_FILENAME
    return checksums_path.is_file() and checksums_path.read_bytes() == _format_checksums(directory)


def _format_checksums(directory: Path) -> bytes:
    checksums = {path.relative_to(directory).as_posix(): compute_file_digest(path) for path in _list_files(directory)}
    return json.dumps(checksums, indent=2).encode()


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("[!.]*") if path.is_file())
