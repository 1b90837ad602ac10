"""`review`: serving one run to a browser on this machine."""

import secrets
import socket
import threading
from contextlib import suppress
from typing import Any, Self, override

from werkzeug.serving import WSGIRequestHandler, make_server

from ..errors import InvalidArgumentError, RunLockedError
from ..io.locks import lock_directory
from ..io.storage import PathLike, Paths
from ..models.photo_model import PhotoModel
from ..runs.report.page import write_report
from ..runs.review_store import ReviewStore
from ..runs.run import Run
from .app import create_app
from .corrector import ModelOptions
from .photo_search import BackgroundPhotoSearch

LOOPBACK_HOST = "127.0.0.1"
SECRET_BYTES = 16
POLL_INTERVAL_SECONDS = 0.1  # for a shutdown, and for Ctrl-C


class _SilentRequestHandler(WSGIRequestHandler):
    """Logs nothing, because every line would contain the secret."""

    @override
    def log(self, *arguments: Any) -> None:
        pass


class ReviewServer:
    """An HTTP server on a background thread, which starts at once. As a context manager, it closes on exit.

    Args:
        run: A complete run.
        port: The port on the loopback interface, or 0 for any free one.
        options: The locations of the run's gallery and models.

    Attributes:
        url: The page's URL. Its path is a secret that is new for each server.

    Raises:
        InvalidArgumentError: `port` is in use or not allowed.
        RunMismatchError: The run is incomplete.
    """

    def __init__(self, run: Run, port: int, options: ModelOptions) -> None:
        self._run = run
        self._photo_search = BackgroundPhotoSearch(options.device)
        secret = secrets.token_urlsafe(SECRET_BYTES)
        app = create_app(run, options, self._photo_search, secret)
        # The socket is bound here because Werkzeug exits the process if it cannot bind one.
        try:
            listener = socket.create_server((LOOPBACK_HOST, port))
        except (OSError, OverflowError) as error:
            raise InvalidArgumentError(
                f"`port` must be a free port that this user may open, got {port}. Choose another, or omit it."
            ) from error
        with listener:  # Werkzeug duplicates the descriptor
            self._server = make_server(
                LOOPBACK_HOST, 0, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
            )
            self.url = f"http://{LOOPBACK_HOST}:{listener.getsockname()[1]}/{secret}/"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(POLL_INTERVAL_SECONDS,), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until Ctrl-C, or until another thread calls `close`."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Stop the server, free its port, and update report.html if the run has a review."""
        self._server.shutdown()
        self._thread.join()  # the thread closes the socket as it ends
        self._photo_search.stop_indexing()
        self._update_report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ReviewServer at {self.url}>"

    def _update_report(self) -> None:
        directory = self._run.folder
        # A read-only run of an earlier format has a migrated copy as its `state_directory`, and gets no new report.
        if self._run.state_directory != directory or not ReviewStore(directory).exists:
            return
        # A `pair` that holds the lock writes the report when it ends.
        with suppress(RunLockedError), lock_directory(directory):
            run = Run.open(self._run)
            if run.manifest.is_complete:
                write_report(run)


def review(
    run: Run | PathLike,
    port: int = 0,
    *,
    images: PathLike | None = None,
    sketches: Paths = None,
    encoder: PathLike | None = None,
    device: str = "auto",
    photo_model: PhotoModel | None = None,
) -> ReviewServer:
    """Serve the page on which a run is reviewed, and return at once. Each decision is saved in the run.

    Args:
        run: A complete run, or its directory.
        port: The port on 127.0.0.1, or 0 for any free one.
        images: The location of the run's photos, if they have moved.
        sketches: The location of the run's gallery, if it has moved.
        encoder: The location of the run's encoder, if it has moved.
        device: "auto", "cpu" or "cuda", for corrections and for the search.
        photo_model: The custom photo model, if the run was paired with one.

    Returns:
        The running server. Open its `url`, and call its `close` when the review is over.

    Raises:
        InvalidArgumentError: `port` is in use or not allowed.
        InvalidInputError: `run` is not a run.
        RunMismatchError: The run is incomplete.
    """
    options = ModelOptions(sketches, encoder, device, photo_model)
    return ReviewServer(Run.open(run, images, for_writing=True), port, options)
