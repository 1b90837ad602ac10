"""Resuming a run, and bringing it up to date."""

import errno
import json
import os
import random
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from support.commands import run_cli
from support.fake_models import FakePhotoModel
from support.runs import get_sorted_rows
from support.synthetic import draw_photo, save_image

import sketchpair
from sketchpair import Run
from sketchpair.errors import FormatVersionError, RunLockedError, RunMismatchError
from sketchpair.runs import writer

# It imports once, and then forks a child that pairs for each line of its input. The child prints its id, and a line
# for each photo. It commits after every photo, so that some kills interrupt a commit.
FORK_SERVER_SCRIPT = """
import os, sys, time
from support.fake_models import FakePhotoModel
from sketchpair import pair
from sketchpair.runs import writer

writer.COMMIT_INTERVAL_SECONDS = 0
images, out, gallery = sys.argv[1:]

class SlowModel(FakePhotoModel):
    def encode_images(self, images):
        os.write(1, b"photo\\n")
        time.sleep(0.02)
        return super().encode_images(images)

while sys.stdin.readline():
    if os.fork() == 0:
        os.write(1, b"%d\\n" % os.getpid())
        pair(images, 3, out, sketches=gallery, edges="canny", photo_model=SlowModel(), device="cpu")
        os._exit(0)
    sys.stdin.readline()  # the child is reaped only after the test has signaled it
    os.write(1, b"exit %d\\n" % os.waitstatus_to_exitcode(os.wait()[1]))
"""


class CountingModel(FakePhotoModel):
    image_count = 0

    def encode_images(self, images):
        self.image_count += len(images)
        return super().encode_images(images)


def test_a_second_call_pairs_only_new_and_modified_photos(pair, image_directory, tmp_path):
    (image_directory / "late.png").touch()
    pair(image_directory, out=tmp_path / "run")
    save_image(draw_photo("fish", 7), image_directory / "late.png")
    save_image(draw_photo("house", 8), image_directory / "cat/0.png")
    save_image(draw_photo("cat", 9), image_directory / "new.png")
    (image_directory / "fish/2.png").unlink()
    os.utime(image_directory / "cat/1.png", (0, 0))
    model = CountingModel()
    run = pair(image_directory, out=tmp_path / "run", photo_model=model)
    assert model.image_count == 3
    assert not run.skipped
    columns = ("photo", "sketch_id", "score", "box")
    assert get_sorted_rows(run, *columns) == get_sorted_rows(pair(image_directory, out=tmp_path / "fresh"), *columns)
    assert not any("fish/2.png" in path.read_text() for path in [run.report, *run.folder.glob("previews/*")])


def test_other_settings_other_photos_and_a_locked_run_are_rejected_without_changes(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run")
    expected_rows = get_sorted_rows(run)
    with pytest.raises(RunMismatchError, match="`k"):
        pair(image_directory, k=4, out=run.folder)
    with pytest.raises(RunMismatchError, match="cat"):
        pair(image_directory / "cat", out=run.folder)
    with FileLock(run.folder / ".lock"), pytest.raises(RunLockedError):
        pair(image_directory, out=run.folder)
    assert get_sorted_rows(run) == expected_rows


def test_a_run_can_move_with_its_photos(pair, image_directory, tmp_path):
    pair(image_directory, out=tmp_path / "run")
    (tmp_path / "moved").mkdir()
    for name in ("run", "images"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    assert sketchpair.export_run(tmp_path / "moved/run", tmp_path / "out").photos == 4


def test_a_newer_run_format_is_rejected(shared_run, copy_run):
    run_directory = copy_run(shared_run).folder
    (run_directory / "settings.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(FormatVersionError):
        Run.open(run_directory)


@pytest.mark.parametrize(("error_number", "cause"), [(errno.ENOSPC, "disk is full"), (errno.EROFS, "Read-only")])
@pytest.mark.slow
def test_a_disk_error_is_reported_and_the_run_resumes(
    image_directory, gallery_path, tmp_path, monkeypatch, error_number, cause
):
    def fail_after_first_shard(_):
        if list((tmp_path / "run/pairs").glob("*.parquet")):
            raise OSError(error_number, os.strerror(error_number))

    options = ["--out", tmp_path / "run", "--sketches", gallery_path, "--match", "edges", "--edges", "canny"]
    with monkeypatch.context() as patch:
        patch.setattr(writer, "COMMIT_INTERVAL_SECONDS", 0)
        patch.setattr(os, "fsync", fail_after_first_shard)
        assert cause in run_cli("pair", image_directory, *options).output
    with pytest.raises(RunMismatchError):  # it is unfinished
        sketchpair.export_run(tmp_path / "run", tmp_path / "out")
    assert "Paired 4 photos" in run_cli("pair", image_directory, *options).output


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_twenty_kills_do_not_change_the_result(pair, gallery_path, tmp_path):
    image_directory, rng = tmp_path / "in", random.Random(0)
    for seed in range(100):
        save_image(draw_photo(["cat", "fish"][seed % 2], seed), image_directory / f"{seed}.png")
    expected_rows = get_sorted_rows(pair(image_directory, out=tmp_path / "clean"))

    command = [sys.executable, "-c", FORK_SERVER_SCRIPT, image_directory, tmp_path / "run", gallery_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as server:
        for kill_index in range(20):
            server.stdin.write("start\n")
            process_id = int(server.stdout.readline())
            if kill_index % 5 == 0:  # while it opens or creates the run
                time.sleep(rng.uniform(0, 0.2))
            else:
                for _ in range(rng.randint(1, 6)):
                    server.stdout.readline()
                time.sleep(rng.uniform(0, 0.03))
            os.kill(process_id, 9)
            server.stdin.write("reap\n")
            assert next(line for line in server.stdout if line.startswith("exit")) == "exit -9\n"

    assert 0 < len(Run.open(tmp_path / "run").table()) < len(expected_rows)
    assert get_sorted_rows(pair(image_directory, out=tmp_path / "run")) == expected_rows
