"""Searching a run's photos with a sketch, while a background thread indexes them."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..errors import WorkerError, convert_os_error
from ..retrieval.features import PhotoFeatureExtractor
from ..retrieval.items import list_run_items
from ..retrieval.photo_index import PhotoIndex, PhotoMatch, build_index_incrementally
from ..retrieval.queries import QueryEncoder
from ..runs.run import Run
from ..runtime.backend import Backend
from ..runtime.cpu import limit_blas_threads
from ..sketches.sketch import Sketch

MAX_RESULTS = 24


@dataclass
class _IndexingJob:
    """The indexing of one version of a run.

    Attributes:
        version: The version that is indexed. None makes the next request start a new job.
        indexed_count: The number of objects that are processed so far.
        total_count: The number of objects, or None until they are counted.
        error_message: Why the job failed, if it did.
        stop_event: Set to cancel the job.
    """

    version: Hashable
    indexed_count: int = 0
    total_count: int | None = None
    error_message: str | None = None
    stop_event: threading.Event = field(default_factory=threading.Event)


class BackgroundPhotoSearch:
    """Searches the photos that are indexed so far. An earlier index stays in use until a later one has results.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._job = _IndexingJob(version=None)
        self._thread: threading.Thread | None = None
        self._query_encoder: QueryEncoder | None = None
        self._index: PhotoIndex | None = None

    def update_index(self, run: Run, version: Hashable) -> tuple[int, int | None]:
        """Start to index `run` in the background, unless that has already started for this `version`.

        Args:
            run: The run. Its rejected objects are not indexed.
            version: A value that changes whenever the run or its review does.

        Returns:
            The number of objects that are indexed so far, and their total, which is None until they are counted.

        Raises:
            WorkerError: Indexing has failed. The next call starts it again.
        """
        with self._lock:
            if self._job.version != version:
                self.stop_indexing()
                self._job = _IndexingJob(version)
                self._thread = threading.Thread(target=self._build_index, args=(run, self._job), daemon=True)
                self._thread.start()
            job = self._job
            if job.error_message:
                job.version = None
                raise WorkerError(job.error_message)
            return job.indexed_count, job.total_count

    def search_photos(self, sketch: Sketch) -> list[PhotoMatch]:
        """Return up to MAX_RESULTS of the indexed photos, nearest to `sketch` first."""
        index, query_encoder = self._index, self._query_encoder
        if index is None or query_encoder is None:
            return []
        with limit_blas_threads():
            return index.search(query_encoder.describe_sketch(sketch), MAX_RESULTS)

    def stop_indexing(self) -> None:
        """Cancel the indexing, and wait for its thread to end."""
        self._job.stop_event.set()
        if self._thread:
            self._thread.join()

    def _build_index(self, run: Run, job: _IndexingJob) -> None:
        try:
            self._query_encoder = self._query_encoder or QueryEncoder(None, self._device)
            items = list_run_items(run)
            job.total_count = len(items)
            if not items:
                self._index = None
            extractor = PhotoFeatureExtractor(Backend(self._device), run.manifest.settings.edges)
            for indexed_count, features in build_index_incrementally(items, run.folder, extractor, job.stop_event):
                self._index = PhotoIndex(features)
                job.indexed_count = indexed_count
        except Exception as error:  # of any class, because only the page can show this thread's failure
            job.error_message = str(convert_os_error(error) if isinstance(error, OSError) else error)
