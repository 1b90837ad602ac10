"""Publishing to a loopback Hub with the real huggingface_hub client, and loading the result."""

import os
import re

import numpy as np
import pytest
from huggingface_hub import constants
from support.commands import run_cli
from support.synthetic import SKETCHES

import sketchpair
from sketchpair import Encoder
from sketchpair.errors import DownloadError, FileSystemError, InvalidArgumentError, InvalidInputError, PublishError
from sketchpair_hub import publish


def get_usage_snippet(files):
    return re.search(r"```python\n(.*?)```", files["README.md"].decode(), re.DOTALL)[1]


@pytest.mark.slow
def test_published_encoder_loads_by_revision_and_offline(hub, monkeypatch):
    for name in ("retrieval", "pose"):
        publish(name, "me/encoder")
    repo = hub.repos["me/encoder"]
    assert repo["private"]
    assert [b"ImageNet" in files["README.md"] for files in repo["commits"][-2:]] == [True, False]
    files = repo["commits"][-1]
    assert set(files) == {"README.md", "config.json", "model.safetensors", "preview.png"}
    assert not any(b"hf_secret" in content for content in files.values())
    exec(get_usage_snippet(files), {})

    sketches = SKETCHES[:4]
    for name, shipped_name, is_offline in [(f"me/encoder@{1:040}", "retrieval", False), ("me/encoder", "pose", True)]:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        request_count = len(hub.requests)
        assert np.array_equal(Encoder.load(name).embed(sketches), Encoder.load(shipped_name).embed(sketches))
        assert (len(hub.requests) == request_count) == is_offline


@pytest.mark.slow
def test_published_gallery_keeps_its_ids(hub, gallery_path):
    assert "Published" in run_cli("publish", gallery_path, "--repo", "me/gallery", "--public").output
    assert not hub.repos["me/gallery"]["private"]
    assert sketchpair.Searcher("me/gallery")(SKETCHES[4])[0].sketch.id == f"{gallery_path.name}:5"


def test_public_repository_needs_public_true(hub, gallery_path):
    publish(gallery_path, "me/gallery", public=True)
    with pytest.raises(PublishError, match="`public=True`"):
        publish(gallery_path, "me/gallery")


@pytest.mark.slow
def test_failed_upload_resumes_and_a_new_export_equals_its_dry_run(hub, shared_run, tmp_path):
    sketchpair.export_run(shared_run, "out", "webdataset")
    hub.failing_upload_numbers.update({2, 3})
    with pytest.raises(PublishError, match="same command"):
        publish("out", "me/pairs")
    hub.failing_upload_numbers.clear()
    publish("out", "me/pairs")

    sketchpair.export_run(shared_run, "out")
    (tmp_path / "out/diary.txt").write_text("not for the Hub")
    publish("out", "me/pairs")
    assert run_cli("publish", "out", "--repo", "me/pairs", "--dry-run").exit_code == 0
    directory = tmp_path / "sketchpair-upload"
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    dry_run_files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    assert hub.repos["me/pairs"]["commits"][-1] == dry_run_files
    assert "diary.txt" not in dry_run_files
    assert 'load_dataset("me/pairs")' in get_usage_snippet(dry_run_files)


def test_upload_that_stopped_before_its_card_resumes(hub, gallery_path):
    hub.repos["me/gallery"] = {"private": True, "commits": [{".gitattributes": b"*.png filter=lfs"}]}
    publish(gallery_path, "me/gallery")
    complete_files = hub.repos["me/gallery"]["commits"].pop()
    publish(gallery_path, "me/gallery")
    assert hub.repos["me/gallery"]["commits"][-1] == complete_files


def test_repository_with_other_content_is_not_changed(hub, gallery_path, shared_run):
    sketchpair.export_run(shared_run, "out", warn=False)
    publish(gallery_path, "me/gallery")
    hub.repos["me/table"] = {"private": True, "commits": [{"sketches.parquet": b"other rows"}]}
    files = {"README.md": b"Not made with sketchpair", "preview.png": b"image"}
    hub.repos["me/dataset"] = {"private": False, "commits": [files]}
    commit_counts = [len(repo["commits"]) for repo in hub.repos.values()]
    for path, repo_id, public in [
        (gallery_path, "me/table", False),
        ("out", "me/dataset", True),
        ("out", "me/gallery", False),
    ]:
        with pytest.raises(PublishError, match=f"{repo_id}.*`repo`"):
            publish(path, repo_id, public=public)
    assert [len(repo["commits"]) for repo in hub.repos.values()] == commit_counts


def test_missing_token_raises_before_any_request(hub, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("HF_TOKEN")
        with pytest.raises(PublishError, match="HF_TOKEN"):
            publish("retrieval", "me/encoder")
    assert not hub.requests


def test_run_is_refused_before_any_request(hub, shared_run):
    with pytest.raises(InvalidInputError, match="sketchpair export"):
        publish(shared_run.folder, "me/run")
    assert not hub.requests


@pytest.mark.parametrize("repo_id", ["gallery", "me/gallery@main"])
def test_malformed_repo_raises(hub, gallery_path, repo_id):
    with pytest.raises(InvalidArgumentError, match=f"`repo`.*{repo_id}"):
        publish(gallery_path, repo_id)


def test_publish_restores_the_environment_and_the_client_settings(hub, gallery_path, monkeypatch):
    def get_settings():
        return dict(os.environ), constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DOWNLOAD_TIMEOUT

    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    original_settings = get_settings()
    publish(gallery_path, "me/gallery")
    assert get_settings() == original_settings


def test_offline_download_raises_before_any_request(hub, image_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path / "cache"))
    with pytest.raises(DownloadError, match="HF_HUB_OFFLINE"):
        sketchpair.write_edges(image_directory, "edges")
    assert not hub.requests


def test_unusable_sketchpair_cache_is_named(hub, image_directory, gallery_path, monkeypatch):
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(gallery_path))
    with pytest.raises(FileSystemError, match="SKETCHPAIR_CACHE"):
        sketchpair.write_edges(image_directory, "edges")


def test_unusable_hub_cache_is_named(hub, gallery_path, monkeypatch):
    hub.repos["me/encoder"] = {"private": True, "commits": [{"config.json": b"{}", "model.safetensors": b"weights"}]}
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(gallery_path))
    with pytest.raises(FileSystemError, match="HF_HOME"):
        Encoder.load("me/encoder")
