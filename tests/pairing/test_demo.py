"""What `demo` does to its output directory, and when it falls back."""

import pytest
from support.fake_models import FakePhotoModel

import sketchpair
from sketchpair.errors import DownloadError, InputWarning, InvalidInputError, RunMismatchError
from sketchpair.io.hub import guard_download
from sketchpair.pairing import demo


@pytest.fixture
def run_demo(gallery_path, image_directory, tmp_path, monkeypatch):
    """A function that runs the demo. Its `k` stands for the options that depend on what can be downloaded."""
    monkeypatch.setattr(demo, "DEMO_PHOTO_DIRECTORY", image_directory)

    def run_demo(k):
        options = {"k": k, "sketches": gallery_path, "edges": "canny", "photo_model": FakePhotoModel()}
        monkeypatch.setattr(demo, "_select_options", lambda: options)
        return sketchpair.demo(tmp_path / "demo", "cpu")

    return run_demo


@pytest.fixture
def skip_small_downloads(monkeypatch):
    monkeypatch.setattr(demo, "fetch_category_file", lambda *_, **__: None)
    monkeypatch.setattr(demo, "download_pidinet_checkpoint", lambda *_, **__: None)


def get_shard_versions(run):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in run.shards}


def test_the_same_settings_resume_the_demo(run_demo):
    expected_versions = get_shard_versions(run_demo(k=1))
    assert get_shard_versions(run_demo(k=1)) == expected_versions


def test_other_settings_replace_the_demo(run_demo):
    run_demo(k=1)
    assert len(run_demo(k=2).table()) == 8


@pytest.mark.parametrize("filename", ["review.sqlite", "exclude.csv"])
def test_a_demo_with_user_files_is_never_replaced(run_demo, filename):
    run = run_demo(k=1)
    (run.folder / filename).touch()
    expected_versions = get_shard_versions(run)
    for _ in range(2):
        with pytest.raises(RunMismatchError):
            run_demo(k=2)
    assert get_shard_versions(run) == expected_versions
    assert (run.folder / filename).exists()


def test_a_users_run_of_the_same_photos_is_never_replaced(run_demo, pair, image_directory, tmp_path):
    run = pair(image_directory, k=1, out=tmp_path / "demo")
    expected_versions = get_shard_versions(run_demo(k=1))
    with pytest.raises(RunMismatchError):
        run_demo(k=2)
    assert get_shard_versions(run) == expected_versions


def test_a_failed_model_download_falls_back_to_matching_edges(skip_small_downloads, monkeypatch):
    def fail_to_download():
        raise DownloadError("HTTP 429.")

    monkeypatch.setattr(demo, "_download_models", fail_to_download)
    with pytest.warns(InputWarning, match="HTTP 429"):
        assert demo._select_options()["match"] == "edges"


def test_another_failure_causes_no_fallback(skip_small_downloads, monkeypatch):
    def fail_unexpectedly():
        with guard_download("me/model", ""):
            raise OverflowError

    monkeypatch.setattr(demo, "_download_models", fail_unexpectedly)
    with pytest.raises(InvalidInputError, match="OverflowError"):
        demo._select_options()
