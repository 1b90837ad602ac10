"""Retrying an upload after the Hub's rate limits, and converting the Hub client's errors to PublishError."""

import logging
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from sketchpair.errors import PublishError, SketchpairError, convert_os_error

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
MAX_RETRY_DELAY_SECONDS = 330  # the Hub counts requests over five minutes
DEFAULT_RETRY_DELAY_SECONDS = 30  # for a rate limit that states no delay
MAX_SERVER_MESSAGE_LENGTH = 400
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)


def retry_on_rate_limit[T](upload: Callable[[], T]) -> T:
    """Call `upload`, and call it again after each rate limit that ends within MAX_RETRY_DELAY_SECONDS.

    Returns:
        The result of `upload`.

    Raises:
        Exception: What `upload` raised, if that is not such a rate limit or MAX_ATTEMPTS are used up.
    """

    def log_delay(state: RetryCallState) -> None:
        logger.warning("The Hub limits the rate of requests. Waiting %.0f s.", state.upcoming_sleep)

    retrying = Retrying(
        retry=retry_if_exception(lambda error: 0 < _get_retry_delay(error) <= MAX_RETRY_DELAY_SECONDS),
        wait=lambda state: _get_retry_delay(state.outcome.exception() if state.outcome else None),
        stop=stop_after_attempt(MAX_ATTEMPTS),
        before_sleep=log_delay,
        reraise=True,
    )
    return retrying(upload)


def convert_upload_error(error: Exception, repo: str) -> SketchpairError:
    """Convert an exception of the Hub client to one whose message gives the cause and whether a retry can help.

    The client's own message is omitted, because it can quote a signed URL.

    Args:
        error: The client's exception.
        repo: USER/NAME, for the message.

    Returns:
        FileSystemError if a local file could not be read, and otherwise PublishError.
    """
    from huggingface_hub.errors import OfflineModeIsEnabled

    if isinstance(error, OfflineModeIsEnabled):
        return PublishError("HF_HUB_OFFLINE is set, so nothing can be uploaded. Unset it, or try `dry_run`.")
    if http_error := _find_http_error(error):
        return PublishError(_describe_http_error(http_error, repo))
    if isinstance(error, OSError) and error.filename:
        return convert_os_error(error)
    return PublishError(_describe_interruption(repo, type(error).__name__))


def _find_http_error(error: BaseException | None) -> Any:
    """Return `error` or its first cause that has the server's `response`, or None. The client wraps some errors."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return error


def _get_retry_delay(error: BaseException | None) -> int:
    """Return the seconds to wait if `error` is a rate limit, and otherwise 0."""
    from huggingface_hub.utils import parse_ratelimit_headers

    http_error = _find_http_error(error)
    if not http_error or http_error.response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
        return 0
    headers = http_error.response.headers
    # The headers have whole seconds, so one is added for the fraction.
    rate_limit = parse_ratelimit_headers(headers)
    if rate_limit and not rate_limit.remaining:
        return rate_limit.reset_in_seconds + 1
    retry_after = headers.get("Retry-After", "")
    return int(retry_after) + 1 if retry_after.isdigit() else DEFAULT_RETRY_DELAY_SECONDS


def _describe_http_error(http_error: Any, repo: str) -> str:
    status = http_error.response.status_code
    server_message = _sanitize_server_message(getattr(http_error, "server_message", None) or "")
    reason = f"HTTP {status}: {server_message}" if server_message else f"HTTP {status}"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        delay = _get_retry_delay(http_error)
        return f"The Hub limits the rate of requests ({reason}). Run the same command in {delay:,} s or later."
    if status == HTTPStatus.PAYMENT_REQUIRED:
        return f"The Hub refused the upload to {repo} ({reason}). Check that account's plan and free storage."
    # A PUT sends a file to a signed storage URL, which may have expired. The next attempt gets a new one.
    is_file_transfer = http_error.response.request.method == "PUT"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES or is_file_transfer:
        return _describe_interruption(repo, reason)
    if status == HTTPStatus.UNAUTHORIZED:
        return f"The Hub refused the token ({reason}). It needs write access to {repo}."
    if status == HTTPStatus.FORBIDDEN:  # the Hub uses this status for both causes. Its message says which
        return f"The Hub refused the upload to {repo} ({reason}). An upload needs write access and free storage."
    return f"The Hub refused the upload to {repo} ({reason}). Sending it again will not help."


def _describe_interruption(repo: str, reason: str) -> str:
    return f"The upload to {repo} stopped ({reason}). Run the same command to finish it."


def _sanitize_server_message(message: str) -> str:
    """Return `message` as one short line without query strings, which can hold signatures. Markup is dropped."""
    text = " ".join(re.sub(r"\?\S+", "", message).split())[:MAX_SERVER_MESSAGE_LENGTH]
    return "" if text.startswith("<") else text.rstrip(".")
