"""As much of the Hub's HTTP API as huggingface_hub needs to upload and download, LFS included."""

import base64
import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from huggingface_hub import close_session, constants

from .servers import serve_http

FILES_PER_PAGE = 2
_REPO_PATH_PATTERN = re.compile(
    r"(?:/api/models|/api/datasets|/datasets)?/(?P<repo_id>[^/]+/[^/]+)"
    r"/?(?P<action>\w*)/?(?P<revision>[^/]*)/?(?P<filename>.*)"
)


def _format_commit_hash(commit_index):
    return f"{commit_index:040}"


class _HubHandler(BaseHTTPRequestHandler):
    """The endpoints. `create_hub_handler` adds their state."""

    @property
    def base_url(self):
        return f"http://{self.headers['Host']}"

    @property
    def url_path(self):
        return unquote(urlsplit(self.path).path)

    def send_reply(self, content=b"", status=200, **headers):
        """Send bytes as they are, and any other `content` as JSON. Underscores in header names become hyphens."""
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_request(self):
        path = self.url_path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.requests.append((self.command, path))
        if path == "/api/validate-yaml":
            self.send_reply({})
        elif path == "/api/repos/create":
            self._create_repo(json.loads(body))
        elif path.startswith("/blob/"):
            self._store_blob(path.removeprefix("/blob/"), body)
        elif path.endswith("/info/lfs/objects/batch"):
            self._send_upload_urls(json.loads(body)["objects"])
        elif (match := _REPO_PATH_PATTERN.fullmatch(path)) and match["repo_id"] in self.repos:
            self._handle_repo_request(body, **match.groupdict())
        else:
            self.send_reply(status=404, X_Error_Code="RepoNotFound")

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def _handle_repo_request(self, body, repo_id, action, revision, filename):
        commits = self.repos[repo_id]["commits"]
        commit_index = int(revision) if revision.isdigit() else len(commits) - 1
        if action == "preupload":
            self._send_upload_modes(json.loads(body)["files"])
        elif action == "commit":
            self._create_commit(repo_id, [json.loads(line) for line in body.splitlines()])
        elif action == "resolve":
            self._send_file(commits[commit_index].get(filename), commit_index)
        elif action == "tree":
            self._send_tree(commits[commit_index])
        else:
            self._send_repo_info(repo_id, commit_index)

    def _create_repo(self, request):
        repo_id = f"{request['organization']}/{request['name']}"
        is_private = request.get("private") or request.get("visibility") == "private"
        self.repos.setdefault(repo_id, {"private": is_private, "commits": [{}]})
        prefix = "datasets/" if request.get("type") == "dataset" else ""
        self.send_reply({"url": f"{self.base_url}/{prefix}{repo_id}"})

    def _store_blob(self, object_id, content):
        upload_number = sum(method == "PUT" for method, _ in self.requests)
        if upload_number in self.failing_upload_numbers:
            self.send_reply(status=400)
        else:
            self.blobs[object_id] = content
            self.send_reply()

    def _send_upload_urls(self, lfs_objects):
        for lfs_object in lfs_objects:
            if lfs_object["oid"] not in self.blobs:
                lfs_object["actions"] = {"upload": {"href": f"{self.base_url}/blob/{lfs_object['oid']}"}}
        self.send_reply({"objects": lfs_objects})

    def _send_upload_modes(self, files):
        entries = []
        for file in files:
            mode = "regular" if file["path"].endswith((".md", ".json")) else "lfs"
            entries.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": False})
        self.send_reply({"files": entries})

    def _create_commit(self, repo_id, operations):
        if self.commit_errors:
            self.send_reply(**self.commit_errors.pop(0))
            return
        commits = self.repos[repo_id]["commits"]
        files = dict(commits[-1])
        for operation in operations:
            kind, value = operation["key"], operation["value"]
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif kind != "header":
                files[value["path"]] = base64.b64decode(value["content"])
        commits.append(files)
        commit_hash = _format_commit_hash(len(commits) - 1)
        self.send_reply({"commitUrl": f"{self.base_url}/{repo_id}/commit/{commit_hash}", "commitOid": commit_hash})

    def _send_file(self, content, commit_index):
        if content is None:
            self.send_reply(status=404, X_Error_Code="EntryNotFound")
        else:
            etag = hashlib.sha256(content).hexdigest()
            self.send_reply(content, ETag=etag, X_Repo_Commit=_format_commit_hash(commit_index))

    def _send_tree(self, files):
        start = int(parse_qs(urlsplit(self.path).query).get("from", [0])[0])
        end = start + FILES_PER_PAGE
        entries = [{"type": "file", "path": name, "size": len(content), "oid": "0"} for name, content in files.items()]
        headers = {"Link": f'<{self.base_url}{self.url_path}?from={end}>; rel="next"'} if entries[end:] else {}
        self.send_reply(entries[start:end], **headers)

    def _send_repo_info(self, repo_id, commit_index):
        repo = self.repos[repo_id]
        siblings = [{"rfilename": name} for name in repo["commits"][commit_index]][:1]
        commit_hash = _format_commit_hash(commit_index)
        self.send_reply({"id": repo_id, "private": repo["private"], "sha": commit_hash, "siblings": siblings})


def create_hub_handler():
    """Return the request handler class of a new, empty Hub.

    File listings are paginated and `siblings` is truncated to one file, as the real Hub does for large repositories.
    The class attributes are the server's state:

    - `repos` maps a repository id to {"private": bool, "commits": [{filename: bytes}]}.
    - `blobs` maps an LFS object id to its bytes.
    - `requests` lists the (method, path) of each request so far.
    - `failing_upload_numbers` holds the 1-based numbers of the PUT requests that get HTTP 400.
    - `commit_errors` holds the `send_reply` arguments with which the next commits fail.
    """
    state = {"repos": {}, "blobs": {}, "requests": [], "failing_upload_numbers": set(), "commit_errors": []}
    return type("HubHandler", (_HubHandler,), state)


@contextmanager
def serve_hub(handler, cache_directory, scheme="http"):
    """Serve `handler` on loopback as the endpoint of this process's Hub client, and yield its URL."""
    with serve_http(handler) as http_url, pytest.MonkeyPatch.context() as patch:
        url = http_url.replace("http", scheme)
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        patch.setattr(constants, "ENDPOINT", url)
        patch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setenv("HF_TOKEN", "hf_secret")
        try:
            yield url
        finally:
            close_session()
