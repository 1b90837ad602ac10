"""`publish`: uploading a publication to a repository that is new, or that holds an earlier publication."""

import glob
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from sketchpair import progress
from sketchpair.errors import InvalidArgumentError, PublishError, SketchpairError, format_truncated_list
from sketchpair.export.card import CARD_FILENAME, PREVIEW_FILENAME
from sketchpair.gallery.gallery import HUB_FILENAME
from sketchpair.io.hub import REPOSITORY_PATTERN, configure_client
from sketchpair.io.outputs import check_inputs_outside, replace_directory_atomically
from sketchpair.io.storage import PathLike, compute_file_digest
from sketchpair.io.walking import list_relative_paths
from sketchpair.sketches.provenance import Attribution

from .contents import Publication, create_publication, detect_publication_kind
from .http_errors import convert_upload_error, retry_on_rate_limit

if TYPE_CHECKING:
    from huggingface_hub import HfApi, RepoFile

logger = logging.getLogger(__name__)

COMMIT_MESSAGE = "Publish with sketchpair"
MAX_LISTED_FILES = 3  # in an error message
_GIT_ATTRIBUTES_FILENAME = ".gitattributes"  # the Hub creates it in every new repository


def publish(
    path: PathLike,
    repo: str,
    public: bool = False,
    dry_run: PathLike | None = None,
    credit: str | None = None,
    licence: str | None = None,
) -> str:
    """Upload an encoder, a gallery or an export to the Hugging Face Hub, with a card.

    After a failure, the same call sends only what is missing.

    Args:
        path: A training directory, the name of a shipped encoder, sketch files, or an export.
        repo: The repository, as USER/NAME. It is created if it does not exist.
        public: Whether a new repository is public, and whether an existing public one may be used.
        dry_run: A directory to which the same files are written instead. Nothing is sent, and no token is needed.
        credit: Who drew the custom sketches of an encoder or a gallery, for the card.
        licence: Their license, for the card.

    Returns:
        The repository's URL, or the `dry_run` directory.

    Raises:
        InvalidArgumentError: `repo` is malformed, or `credit` or `licence` does not apply to `path`.
        InvalidInputError: `path` is missing, or is not an encoder, a gallery or an export.
        CorruptDataError: The export has lost a file.
        OutputExistsError: `dry_run` contains `path`, or files that no dry run wrote.
        PublishError: There is no token, `repo` holds other content or is unexpectedly public, or the upload failed.
    """
    repo_match = REPOSITORY_PATTERN.fullmatch(repo)
    if not repo_match or repo_match[2]:  # the second group is a revision
        raise InvalidArgumentError(f"`repo` must have the form USER/NAME, got {repo!r}.")
    kind = detect_publication_kind(Path(path))
    if dry_run:
        check_inputs_outside(Path(dry_run), "dry_run", [path])
    else:
        _check_token()
    with tempfile.TemporaryDirectory() as temporary_directory:
        attribution = Attribution(credit, licence)
        publication = create_publication(Path(path), kind, repo, attribution, Path(temporary_directory))
        if dry_run:
            _write_dry_run(publication, Path(dry_run))
            return str(dry_run)
        try:
            with configure_client():
                return retry_on_rate_limit(lambda: _upload_publication(publication, repo, public))
        except SketchpairError:
            raise
        except Exception as error:
            raise convert_upload_error(error, repo) from error


def _check_token() -> None:
    from huggingface_hub import get_token

    with configure_client():
        if not get_token():
            raise PublishError("No Hugging Face token. Run `hf auth login` or set HF_TOKEN, or try `dry_run`.")


def _write_dry_run(publication: Publication, output_directory: Path) -> None:
    with replace_directory_atomically(output_directory, "dry run") as staging:
        (staging.path / CARD_FILENAME).write_bytes(publication.card.encode())
        for name in publication.filenames:
            (staging.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(publication.directory / name, staging.path / name)


def _upload_publication(publication: Publication, repo: str, public: bool) -> str:
    """Make one attempt, and return the repository's URL."""
    from huggingface_hub import HfApi

    api = HfApi()
    repo_type = publication.repo_type
    url = api.create_repo(repo, repo_type=repo_type, private=not public, exist_ok=True)
    remote_files = _list_remote_files(api, repo, repo_type)
    if not _is_replaceable(api, repo, remote_files, publication):
        raise PublishError(
            f"{repo} holds other content ({format_truncated_list(sorted(remote_files), MAX_LISTED_FILES)}), and not an "
            "earlier publication of this kind with `sketchpair` in its card's metadata. Choose another `repo`."
        )
    is_private = api.repo_info(repo, repo_type=repo_type).private
    if not is_private and not public:
        raise PublishError(f"{repo} already exists and is public. Pass `public=True` to publish there.")
    if is_private and public:
        logger.info("%s already exists and stays private. Its settings page can change that.", repo)

    filenames = set(publication.filenames)
    unpublished_names = [name for name in list_relative_paths(publication.directory) if name not in filenames]
    # The shards of an earlier, larger export would otherwise be loaded together with the new ones.
    directories = publication.replaced_directories
    has_stale_files = any(name.startswith(directories) and name not in filenames for name in remote_files)
    with progress.track_progress("Uploading"):
        api.upload_folder(
            repo_id=repo,
            repo_type=repo_type,
            commit_message=COMMIT_MESSAGE,
            folder_path=publication.directory,
            ignore_patterns=[glob.escape(name) for name in unpublished_names],
            delete_patterns=[f"{directory}*" for directory in directories] if has_stale_files else None,
        )
        # The card goes last, so that a repository with a new card has all its files.
        api.upload_file(
            repo_id=repo,
            repo_type=repo_type,
            commit_message=COMMIT_MESSAGE,
            path_or_fileobj=publication.card.encode(),
            path_in_repo=CARD_FILENAME,
        )
    return str(url)


def _list_remote_files(api: HfApi, repo: str, repo_type: str) -> dict[str, RepoFile]:
    """Return the files that were uploaded to `repo`, by path."""
    from huggingface_hub import RepoFile

    tree = api.list_repo_tree(repo, repo_type=repo_type, recursive=True)
    return {file.path: file for file in tree if isinstance(file, RepoFile) and file.path != _GIT_ATTRIBUTES_FILENAME}


def _is_replaceable(api: HfApi, repo: str, remote_files: Mapping[str, RepoFile], publication: Publication) -> bool:
    """Return whether `repo` is empty, has part of `publication`, or has an earlier publication of the same kind."""
    filenames = set(publication.filenames)
    if CARD_FILENAME not in remote_files:  # as after an interrupted upload
        return all(
            name in filenames and _is_same_file(file, publication.directory / name)
            for name, file in remote_files.items()
        )
    # Galleries and exports are both datasets. Only a gallery has HUB_FILENAME.
    is_same_kind = PREVIEW_FILENAME in remote_files and (HUB_FILENAME in remote_files) == (HUB_FILENAME in filenames)
    if not is_same_kind:
        return False
    with tempfile.TemporaryDirectory() as cache_directory:
        card_path = Path(
            api.hf_hub_download(repo, CARD_FILENAME, repo_type=publication.repo_type, cache_dir=cache_directory)
        )
        return card_path.read_bytes() == publication.card.encode() or _has_sketchpair_tag(card_path)


def _has_sketchpair_tag(card_path: Path) -> bool:
    from huggingface_hub import metadata_load

    try:
        metadata = metadata_load(card_path) or {}
    except ValueError, yaml.YAMLError:
        return False
    return metadata.get("library_name") == "sketchpair" or "sketchpair" in (metadata.get("tags") or ())


def _is_same_file(remote_file: RepoFile, path: Path) -> bool:
    """Compare the sizes, and the SHA-256 of an LFS file. The Hub lists no SHA-256 for other files."""
    if remote_file.size != path.stat().st_size:
        return False
    return not remote_file.lfs or remote_file.lfs.sha256 == compute_file_digest(path)
