"""HTTP downloads with retries, and messages that give the cause of a failure.

They use the Hub client's HTTP library, so that one trust store and one proxy setting apply to every download.
"""

import os
import re
import ssl
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import httpx2
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from ..errors import DownloadError, InvalidInputError

MAX_ATTEMPTS = 4
INITIAL_BACKOFF_SECONDS = 0.5
TIMEOUT = httpx2.Timeout(30, connect=5)  # seconds
_RETRYABLE_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download_url[T](
    url: str, consume: Callable[[httpx2.Response], T], offline_advice: str, max_attempts: int = MAX_ATTEMPTS
) -> T:
    """Stream `url` into `consume`, and return its result.

    Args:
        url: The URL, which may include credentials.
        consume: Called once for each attempt. It raises ValueError for invalid content.
        offline_advice: How to work without this download, for the error message.
        max_attempts: The maximum number of requests.

    Raises:
        DownloadError: The server was unreachable, refused the request or sent invalid content.
        InvalidInputError: SSL_CERT_FILE is invalid.
    """

    @retry(
        retry=retry_if_exception(_is_transient),
        stop=stop_after_attempt(max_attempts),
        wait=wait_exponential(INITIAL_BACKOFF_SECONDS),
        reraise=True,
    )
    def send_request() -> T:
        with httpx2.stream("GET", url, timeout=TIMEOUT, follow_redirects=True) as response:
            response.raise_for_status()
            return consume(response)

    check_trust_store()
    try:
        return send_request()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        reason = describe_http_failure(error) or str(error)
        raise DownloadError(redact_urls(f"Could not download {url}: {reason}."), offline_advice) from None


def check_trust_store() -> None:
    """Raise InvalidInputError if SSL_CERT_FILE names no file. The `ssl` module's own error omits the path."""
    if (path := os.environ.get("SSL_CERT_FILE")) and not Path(path).is_file():
        raise InvalidInputError(f"SSL_CERT_FILE is set to {path}, which is not a file.")


def describe_http_failure(error: BaseException) -> str | None:
    """Return the HTTP status or the network failure that caused `error`, or None if neither did."""
    for cause in list_causes(error):
        if isinstance(response := getattr(cause, "response", None), httpx2.Response):
            return f"HTTP {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
        if isinstance(cause, httpx2.RequestError):
            return _describe_request_error(cause)
    return None


def list_causes(error: BaseException) -> list[BaseException]:
    """Return `error` and the exceptions that led to it, outermost first, including those hidden by `from None`."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes


def redact_urls(text: str) -> str:
    """Return `text` without the user information and query strings of its URLs, which can hold credentials."""
    text = re.sub(r"://[^\s/]*@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*[^\s'\":.]", r"\1", text)  # keeps the punctuation after a URL


def _describe_request_error(error: httpx2.RequestError) -> str:
    if certificate_error := _find_certificate_error(error):
        return (
            f"its TLS certificate was rejected ({certificate_error.verify_message.rstrip('.')}). "
            "For a private certificate authority, set SSL_CERT_FILE"
        )
    detail = f"{type(error).__name__}: {error}".rstrip(":. ")
    if isinstance(error, httpx2.RemoteProtocolError | httpx2.ReadError):
        return f"the download was interrupted ({detail})"
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"it cannot be reached ({detail})"
    return detail


def _find_certificate_error(error: BaseException) -> ssl.SSLCertVerificationError | None:
    return next((cause for cause in list_causes(error) if isinstance(cause, ssl.SSLCertVerificationError)), None)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in _RETRYABLE_CLIENT_ERRORS
    return isinstance(error, httpx2.RequestError | ValueError) and not _find_certificate_error(error)
