"""Downloads from the Hugging Face Hub, and the settings under which its client runs."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ..errors import (
    DISK_FULL_ERRNOS,
    LOCK_UNSUPPORTED_ERRNOS,
    DownloadError,
    FileSystemError,
    InputWarning,
    InvalidInputError,
    SketchpairError,
)
from ..overrides import override_attributes, share_across_threads
from .cache import is_complete

REPOSITORY_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)  # USER/NAME[@REVISION]
# Mirrors set timeouts of years to mean "none". The client passes them to epoll, which overflows at 24 days.
MAX_TIMEOUT_SECONDS = 86_400
PROBE_TIMEOUT_SECONDS = 10
_MAX_MESSAGE_LENGTH = 600


def parse_repository(name: str) -> tuple[str, str | None] | None:
    """Split USER/NAME[@REVISION] into the repository and the revision.

    Returns:
        None if `name` has another form, or if USER is a local directory, which makes `name` a path.
    """
    match = REPOSITORY_PATTERN.fullmatch(name)
    return (match[1], match[2]) if match and not Path(name).parent.is_dir() else None


@share_across_threads
@contextmanager
def configure_client() -> Iterator[None]:
    """Cap the Hub client's timeouts, and disable its telemetry unless the user has set HF_HUB_DISABLE_TELEMETRY.

    The client has these settings only for the whole process, so they last for the duration of the block. Every call
    that can reach the Hub belongs in one. The other functions of this module enter it themselves.

    `get_hf_file_metadata` binds its default timeout at import, so pass it `timeout`, and avoid `HfApi.file_exists`.
    """
    from huggingface_hub import constants

    settings = {
        name: min(getattr(constants, name), MAX_TIMEOUT_SECONDS)
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    }
    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        settings["HF_HUB_DISABLE_TELEMETRY"] = True
    with override_attributes(constants, **settings):
        yield


def check_reachable(repository: str, revision: str | None, filename: str, offline_advice: str = "") -> None:
    """Check that a model's file is cached or can be downloaded.

    This sends at most one request, whereas a download retries for half a minute.

    Args:
        repository: USER/NAME.
        revision: A commit or a branch, or None for the default branch.
        filename: The file's path in the repository.
        offline_advice: How to work without this download, for the error message.

    Raises:
        SketchpairError: The subclasses that `guard_download` lists.
    """
    with configure_client(), _convert_errors(repository, offline_advice):
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

        if not try_to_load_from_cache(repository, filename, revision=revision):
            url = hf_hub_url(repository, filename, revision=revision)
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)


def download_snapshot(
    repository: str,
    revision: str | None,
    filenames: list[str],
    offline_advice: str,
    repo_type: str = "model",
    is_valid: Callable[[Path], bool] = is_complete,
) -> Path:
    """Download files into the Hub's cache. Offline, or for a cached commit, no request is sent.

    Args:
        repository: USER/NAME.
        revision: A commit or a branch, or None for the default branch.
        filenames: At least one name in the repository's root directory.
        offline_advice: How to work without this download, for the error message.
        repo_type: "model" or "dataset".
        is_valid: A file that fails this check is downloaded once more.

    Returns:
        The directory that holds the files.

    Raises:
        SketchpairError: The subclasses that `guard_download` lists.
    """
    url_path = repository if repo_type == "model" else f"{repo_type}s/{repository}"
    with configure_client(), _convert_errors(url_path, offline_advice):
        from huggingface_hub import hf_hub_download

        for filename in filenames:
            path = Path(hf_hub_download(repository, filename, revision=revision, repo_type=repo_type))
            revision = path.parent.name  # the same commit for every file, even if the branch moves meanwhile
            if not is_valid(path):
                warnings.warn(f"{path} is damaged. Downloading it again.", InputWarning, stacklevel=2)
                hf_hub_download(repository, filename, revision=revision, repo_type=repo_type, force_download=True)
    return path.parent


@contextmanager
def guard_download(repository: str, offline_advice: str) -> Iterator[None]:
    """Configure the Hub client for a block that downloads through another library, and convert its exceptions.

    For a dataset, this also keeps `datasets` from contacting any host but the Hub.

    Args:
        repository: USER/NAME for a model, or datasets/USER/NAME.
        offline_advice: How to work without this download, for the error message.

    Raises:
        DownloadError: The Hub was unreachable or refused the request, or HF_HUB_OFFLINE is set.
        FileSystemError: The Hub's cache is unusable.
        InvalidInputError: SSL_CERT_FILE is invalid, or the block raised any other exception.
    """
    is_dataset = repository.startswith("datasets/")
    with (
        configure_client(),
        _disable_dataset_services() if is_dataset else nullcontext(),
        _convert_errors(repository, offline_advice),
    ):
        yield


@share_across_threads
@contextmanager
def _disable_dataset_services() -> Iterator[None]:
    """Keep `load_dataset` from sending the dataset's name to a counter on Amazon S3 and to datasets-server.ENDPOINT."""
    from datasets import config

    with override_attributes(config, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False):
        yield


@contextmanager
def _convert_errors(repository: str, offline_advice: str) -> Iterator[None]:
    from huggingface_hub import constants

    from .download import check_trust_store, redact_urls

    try:
        yield
    except SketchpairError:
        raise
    except Exception as error:
        cache_errnos = (*DISK_FULL_ERRNOS, *LOCK_UNSUPPORTED_ERRNOS)
        if isinstance(error, OSError) and (error.filename or error.errno in cache_errnos):
            raise FileSystemError(
                f"Could not use the Hugging Face cache for {repository}: {error.strerror}: "
                f"{error.filename or constants.HF_HUB_CACHE}. Fix that, or set HF_HOME to another directory."
            ) from error
        check_trust_store()
        url = f"{constants.ENDPOINT}/{repository}"
        if reason := _describe_download_failure(error, url):
            raise DownloadError(redact_urls(f"Could not download {url}: {reason}."), offline_advice) from error
        detail = " ".join(str(error).split())
        message = redact_urls(f"Could not load {url}: {type(error).__name__}: {detail}")
        raise InvalidInputError(message[:_MAX_MESSAGE_LENGTH]) from error


def _describe_download_failure(error: Exception, url: str) -> str | None:
    """Return why the request to the Hub failed, or None if `error` has another cause."""
    import httpx2
    from huggingface_hub import constants, get_session
    from huggingface_hub.errors import FileMetadataError

    from .download import describe_http_failure, list_causes

    if not isinstance(error, OSError | ValueError | httpx2.HTTPError):
        return None
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, and it is not cached"
    if any(isinstance(cause, FileMetadataError) for cause in list_causes(error)):
        return "the response lacks the Hub's headers, so a proxy or HF_ENDPOINT may be misconfigured"
    reason = describe_http_failure(error)
    if reason or not isinstance(error, ConnectionError):
        return reason
    try:  # `datasets` discards the cause of a ConnectionError, so another request has to reproduce it
        get_session().head(url, timeout=PROBE_TIMEOUT_SECONDS)
    except httpx2.HTTPError as probe_error:
        return describe_http_failure(probe_error)
    return str(error).rstrip(".")
