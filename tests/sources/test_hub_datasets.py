"""Pairing a dataset by its Hub id. It needs a subprocess, since the Hub client reads HF_ENDPOINT at import."""

import hashlib
import json
import os
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import datasets
import pytest
from support.commands import run_python
from support.runs import get_sorted_rows
from support.servers import serve_http

from sketchpair import Run

COMMIT = "c" * 40
SCRIPT = """
import sys

other_hosts = []

def block_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        other_hosts.append(arguments[0])
        raise OSError("only loopback is allowed")

sys.addaudithook(block_other_hosts)

import datasets
import sketchpair
from sketchpair.errors import InvalidInputError
from support.fake_models import FakePhotoModel

options = {"k": 3, "sketches": sys.argv[1], "edges": "canny", "photo_model": FakePhotoModel()}
print(sketchpair.pair("someone/pets", label_column="kind", **options).folder)
try:
    sketchpair.pair("someone/else", **options)
except InvalidInputError as error:
    print(error)
assert not other_hosts, other_hosts
"""


def create_dataset_handler(files):
    """Return a request handler with as much of the Hub's API as loading the dataset someone/pets needs."""
    tree = [{"type": "file", "path": name, "size": len(content), "oid": COMMIT} for name, content in files.items()]
    dataset_info = {"id": "someone/pets", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class DatasetHandler(BaseHTTPRequestHandler):
        def handle_request(self):
            path = urlsplit(self.path).path
            name = path.rpartition("/")[2]
            if "someone/pets" not in path:
                self.send_content(404, b"", {"X-Error-Code": "RepoNotFound"})
            elif "/resolve/" in path and name in files:
                self.send_content(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest()})
            elif "/resolve/" in path or ("/tree/" in path and name not in (COMMIT, "main")):
                self.send_content(404, b"", {"X-Error-Code": "EntryNotFound"})
            elif "/paths-info/" in path:
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                self.send_content(200, json.dumps([entry for entry in tree if entry["path"] in body]).encode(), {})
            else:
                self.send_content(200, json.dumps(tree if "/tree/" in path else dataset_info).encode(), {})

        def send_content(self, status, content, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content), "X-Repo-Commit": COMMIT}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_POST = handle_request

    return DatasetHandler


@pytest.mark.slow
def test_hub_id_gives_the_pairs_of_its_files_and_contacts_only_the_hub(pair, image_directory, gallery_path, tmp_path):
    paths = sorted(image_directory.rglob("*.png"))
    columns = {
        "image": [{"bytes": path.read_bytes(), "path": path.name} for path in paths],
        "kind": [path.parent.name for path in paths],
    }
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).to_parquet(tmp_path / "train.parquet")
    with serve_http(create_dataset_handler({"train.parquet": (tmp_path / "train.parquet").read_bytes()})) as url:
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment.pop("HF_UPDATE_DOWNLOAD_COUNTS", None)
        environment |= {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        environment["HF_HUB_ETAG_TIMEOUT"] = "1500000000"  # overflows unless it is capped
        output = run_python("-c", SCRIPT, gallery_path, cwd=tmp_path, env=environment)
    run_directory, error_message = output.splitlines()
    compared_columns = ("sketch_id", "label", "score", "photo_sha256")
    expected = get_sorted_rows(pair(image_directory, out=tmp_path / "run", labels="folders"), *compared_columns)
    assert get_sorted_rows(Run.open(tmp_path / run_directory), *compared_columns) == expected
    assert "someone/else" in error_message
