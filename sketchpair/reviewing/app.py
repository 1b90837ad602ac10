"""The Flask application of the review page. server_store.js and photo_search.js are its only clients.

Every route is under a secret URL prefix. A POST must come from the page's own origin, and the Host header must be a
loopback name, which defeats DNS rebinding. Errors that the page should show are plain text.
"""

import secrets
import threading
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

import msgspec
from flask import Blueprint, Flask, Response, abort, request

from ..errors import InvalidArgumentError, SketchpairError, convert_os_error
from ..images.pixels import encode_image
from ..runs.report.page import get_page_context, load_template
from ..runs.review_store import StaleVersionError
from ..runs.run import Run
from ..sketches.sketch import Sketch
from .corrector import Correction, ModelOptions
from .photo_search import BackgroundPhotoSearch
from .session import PhotoChange, ReviewSession

MAX_REQUEST_BYTES = 64 * 2**20
PHOTO_SIZES = {"small": 320, "large": 1600}  # the longer side, in pixels
PHOTO_JPEG_QUALITY = 88
# Content security policies, for the page and for every other response.
_PAGE_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_DEFAULT_POLICY = "default-src 'none'; frame-ancestors 'none'"


class _DecisionRequest(msgspec.Struct, frozen=True, rename="camel"):
    last_step: int
    description: str
    changes: list[tuple[str, PhotoChange]]
    corrections: list[Correction]


class _UndoRequest(msgspec.Struct, frozen=True, rename="camel"):
    last_step: int


class _CorrectionsRequest(msgspec.Struct, frozen=True):
    corrections: list[Correction]


class _SearchRequest(msgspec.Struct, frozen=True):
    strokes: list[list[tuple[float, float]]]


class _SessionCache:
    """Holds the session of a run's current version, and replaces it after `pair` has changed the run."""

    def __init__(self, run: Run, options: ModelOptions) -> None:
        self._session = ReviewSession(run, options)
        self._options = options
        self._lock = threading.Lock()

    def get_current_session(self) -> ReviewSession:
        with self._lock:
            if self._session.is_stale():
                self._session = ReviewSession(Run.open(self._session.run), self._options)
            return self._session

    def get_request_session(self) -> ReviewSession:
        """Return the current session, or raise StaleVersionError if the requesting page shows another version."""
        session = self.get_current_session()
        if request.args.get("version") != session.run_version:
            raise StaleVersionError
        return session


def create_app(run: Run, options: ModelOptions, photo_search: BackgroundPhotoSearch, secret: str) -> Flask:
    """Create the application that serves the review page of a run.

    Args:
        run: A complete run.
        options: The locations of its gallery and models, for corrections.
        photo_search: The search of "Find by drawing". The caller must stop its indexing.
        secret: The first segment of every URL path.

    Raises:
        RunMismatchError: The run is incomplete.
    """
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    app.register_blueprint(_create_routes(_SessionCache(run, options), photo_search), url_prefix=f"/{secret}")
    app.before_request(_check_origin)
    app.after_request(_add_security_headers)
    app.register_error_handler(SketchpairError, _handle_error)
    app.register_error_handler(OSError, _handle_error)
    app.register_error_handler(HTTPStatus.NOT_FOUND, _handle_not_found)
    return app


def _create_routes(sessions: _SessionCache, photo_search: BackgroundPhotoSearch) -> Blueprint:
    routes = Blueprint("review", __name__)
    template = load_template("review.html")

    @routes.get("/")
    def get_page() -> Response:
        session = sessions.get_current_session()
        nonce = secrets.token_urlsafe()
        html = template.render(
            get_page_context(session.run, session.photos),
            run_name=session.run.folder.resolve().name,
            run_version=session.run_version,
            initial_update=session.read_all_reviews().to_json(),
            nonce=nonce,
        )
        return Response(html, headers={"Content-Security-Policy": _PAGE_POLICY.format(nonce=nonce)})

    @routes.get("/preview")
    def get_preview() -> dict[str, Any]:
        return sessions.get_request_session().read_preview(request.args["photo"])

    @routes.get("/photo/<any(small, large):size>")
    def get_photo(size: str) -> Response:
        session = sessions.get_request_session()
        source_photo = session.run.get_source_photo(session.read_first_row(request.args["photo"]))
        pixels = source_photo.decode(PHOTO_SIZES[size]).pixels  # re-encoding drops the file's metadata
        return Response(encode_image(pixels, ".jpg", quality=PHOTO_JPEG_QUALITY), mimetype="image/jpeg")

    @routes.get("/categories")
    def list_categories() -> list[str]:
        return sessions.get_request_session().corrector.get_label_resolver().label_mapper.list_labels()

    @routes.post("/decisions")
    def save_decision() -> dict[str, Any]:
        body = _parse_body(_DecisionRequest)
        session = sessions.get_request_session()
        return session.save_decision(body.last_step, body.description, dict(body.changes), body.corrections).to_json()

    @routes.post("/undo")
    def undo_decision() -> dict[str, Any]:
        return sessions.get_request_session().undo_decision(_parse_body(_UndoRequest).last_step).to_json()

    @routes.post("/corrections/validate")
    def validate_corrections() -> dict[str, Any]:
        sessions.get_request_session().validate_corrections(_parse_body(_CorrectionsRequest).corrections)
        return {}

    @routes.post("/corrections/prepare")
    def prepare_corrections() -> dict[str, Any]:
        sessions.get_request_session().prepare_corrections(_parse_body(_CorrectionsRequest).corrections)
        return {}

    @routes.post("/index")
    def update_index() -> dict[str, Any]:
        session = sessions.get_request_session()
        version = session.run_version, session.read_last_step()
        indexed_count, total_count = photo_search.update_index(session.run, version)
        return {"indexedCount": indexed_count, "totalCount": total_count}

    @routes.post("/search")
    def search_photos() -> list[dict[str, Any]]:
        strokes = _parse_body(_SearchRequest).strokes
        try:
            sketch = Sketch.from_strokes(strokes)
        except ValueError as error:
            raise InvalidArgumentError(f"Cannot search with this sketch: {error}.") from error
        return [asdict(match) for match in photo_search.search_photos(sketch)]

    return routes


def _parse_body[T](body_type: type[T]) -> T:
    """Return the request's JSON body as `body_type`, or raise InvalidArgumentError."""
    if not request.is_json:  # a form on another site cannot send this content type
        abort(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    try:
        return msgspec.json.decode(request.get_data(), type=body_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"The request is malformed: {error}.") from error


def _check_origin() -> None:
    if request.method == "POST" and request.origin != request.host_url.rstrip("/"):
        abort(HTTPStatus.FORBIDDEN)


def _add_security_headers(response: Response) -> Response:
    response.headers.setdefault("Content-Security-Policy", _DEFAULT_POLICY)
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["Referrer-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


def _handle_error(error: Exception) -> Response:
    message = str(convert_os_error(error) if isinstance(error, OSError) else error)
    status = HTTPStatus.CONFLICT if isinstance(error, StaleVersionError) else HTTPStatus.BAD_REQUEST
    return Response(message, status, mimetype="text/plain")


def _handle_not_found(_: Exception) -> Response:
    message = "Open the complete URL that `sketchpair review` printed."
    return Response(message, HTTPStatus.NOT_FOUND, mimetype="text/plain")
