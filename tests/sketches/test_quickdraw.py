import json
from functools import partialmethod
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler

import pytest
from support.commands import run_cli
from support.servers import serve_http
from support.synthetic import SKETCHES

from sketchpair.errors import DownloadError
from sketchpair.sketches.quickdraw import fetch_category_file, load_category_sketches

# The game recognized the sketches with odd keys.
FILE_CONTENT = "".join(
    json.dumps({"key_id": str(key), "recognized": key % 2 == 1, "drawing": sketch.as_lists()}) + "\n"
    for key, sketch in enumerate(SKETCHES)
).encode()


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """A server that sends each (status, body, Content-Length) of `responses_to_send`, and then `FILE_CONTENT`."""

    class BucketHandler(BaseHTTPRequestHandler):
        responses_to_send, requested_paths = [], []

        def do_GET(self):
            self.requested_paths.append(self.path)
            default_response = (200, FILE_CONTENT, len(FILE_CONTENT))
            status, body, length = self.responses_to_send.pop(0) if self.responses_to_send else default_response
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with serve_http(BucketHandler) as url:
        monkeypatch.setenv("SKETCHPAIR_QUICKDRAW_URL", url)
        monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))
        yield BucketHandler


def test_download_stops_after_enough_recognized_sketches(bucket):
    assert [sketch.id for sketch in load_category_sketches("hot dog", 3)] == ["1", "3", "5"]
    assert len(fetch_category_file("hot dog", 3).read_text().splitlines()) == 3


def test_cached_download_serves_smaller_counts(bucket):
    assert [len(load_category_sketches("hot dog", count)) for count in (3, 3, 2)] == [3, 3, 2]
    assert bucket.requested_paths == ["/hot%20dog.ndjson"]


def test_truncated_cache_entry_is_downloaded_again(bucket):
    path = fetch_category_file("cat", 3)
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    assert len(load_category_sketches("cat", 3)) == 3


def test_transient_failures_are_retried(bucket):
    bucket.responses_to_send += [(503, b"", 0), (200, FILE_CONTENT[:5000], len(FILE_CONTENT))]
    assert len(load_category_sketches("cat", 1000)) == len(SKETCHES) // 2


@pytest.mark.parametrize(
    "response",
    [
        pytest.param((404, b"", 0), id="not found"),
        pytest.param((200, b"<html>", 6), id="web page"),
        pytest.param((200, FILE_CONTENT[:5000], 5000), id="truncated inside a line"),
        pytest.param(
            (200, FILE_CONTENT[: FILE_CONTENT.index(b"\n", 5000) + 1], len(FILE_CONTENT)), id="truncated after a line"
        ),
    ],
)
def test_failed_download_names_the_url_and_is_not_cached(bucket, tmp_path, response):
    bucket.responses_to_send += [response] * 4
    with pytest.raises(DownloadError, match=r"127\.0\.0\.1.*cat\.ndjson.*SKETCHPAIR_DATA"):
        load_category_sketches("cat", 1000)
    assert not list(tmp_path.rglob("*.ndjson"))


def test_fetch_command_caches_real_files_for_offline_use(data_directory, monkeypatch, tmp_path):
    monkeypatch.delenv("SKETCHPAIR_DATA")
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path))

    class FileHandler(SimpleHTTPRequestHandler):
        __init__ = partialmethod(
            SimpleHTTPRequestHandler.__init__, directory=data_directory / "sketch-formats/simplified"
        )

    with serve_http(FileHandler) as url:
        monkeypatch.setenv("SKETCHPAIR_QUICKDRAW_URL", url)
        options = ["--per-category", 10, "--edges", "canny", "--no-photo-model"]
        assert run_cli("fetch", "--categories", "the_eiffel_tower,cat", *options).exit_code == 0
    sketches = load_category_sketches("The Eiffel Tower", 10)
    assert [sketch.category for sketch in sketches] == ["The Eiffel Tower"] * 10
