import os
import re
import shutil
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from PIL import ExifTags, Image
from support.commands import REPOSITORY_ROOT
from support.fake_models import FakePhotoModel, install_fake_models
from support.judged_run import create_judged_run
from support.servers import serve_http
from support.synthetic import SKETCHES, draw_boxes, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair.io import download
from sketchpair.matching import matcher, pool, quality
from sketchpair.pairing import components

# The variable is renamed, so that only tests that request `data_directory` see real data, in xdist's workers too.
if "SKETCHPAIR_DATA" in os.environ:
    os.environ["SKETCHPAIR_TEST_DATA"] = os.environ.pop("SKETCHPAIR_DATA")
DATA_DIRECTORY = Path(os.environ.get("SKETCHPAIR_TEST_DATA") or REPOSITORY_ROOT.parent / "shared" / "data").resolve()
SLOW_FIXTURES = {"browser", "data_directory"}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give each xdist worker one OpenMP thread: the threads spin, so sharing cores slows training tenfold."""
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_itemcollected(item):
    if not SLOW_FIXTURES.isdisjoint(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory, worker_id):
    """Use temporary caches, or SKETCHPAIR_TEST_CACHE, and a Quick, Draw! bucket on loopback that refuses everything."""
    with pytest.MonkeyPatch.context() as patch, serve_http(BaseHTTPRequestHandler) as bucket_url:
        # The xdist workers share one cache, so that each network is converted once.
        base_directory = tmp_path_factory.getbasetemp()
        session_directory = base_directory if worker_id == "master" else base_directory.parent
        cache_directory = os.environ.get("SKETCHPAIR_TEST_CACHE") or session_directory / "cache"
        patch.setenv("SKETCHPAIR_CACHE", str(cache_directory))
        patch.setenv("SKETCHPAIR_QUICKDRAW_URL", bucket_url)
        patch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.mktemp("datasets")))
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setenv("PYTHONPATH", str(REPOSITORY_ROOT / "tests"), prepend=os.pathsep)
        patch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0)
        yield


@pytest.fixture
def data_directory(monkeypatch):
    """The benchmark sets, as SKETCHPAIR_DATA, with the shipped quality model and settings. It skips without them."""
    if not (DATA_DIRECTORY / "pose").is_dir():
        pytest.skip("needs the real sketches, photos and checkpoints: set SKETCHPAIR_DATA")
    monkeypatch.setenv("SKETCHPAIR_DATA", str(DATA_DIRECTORY))
    monkeypatch.setattr(matcher, "predict_quality", quality.predict_quality)
    monkeypatch.setattr(components, "SketchPoolCache", pool.SketchPoolCache)
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def gallery_path(tmp_path_factory):
    return write_ndjson(SKETCHES, tmp_path_factory.mktemp("gallery") / "drawings.ndjson")


@pytest.fixture(scope="session")
def pair(gallery_path):
    """`sketchpair.pair` with the synthetic gallery and the fake photo model."""
    return partial(
        sketchpair.pair, k=3, sketches=gallery_path, edges="canny", photo_model=FakePhotoModel(), device="cpu"
    )


@pytest.fixture
def borrowing_options(gallery_path, monkeypatch):
    """Options for `pair` and `pair_image` with which objects can borrow sketches: fakes replace the built-in models."""
    install_fake_models(monkeypatch)
    return {"k": 1, "sketches": gallery_path, "edges": "canny", "encoder": "pose", "photo_model": None, "device": "cpu"}


@pytest.fixture
def image_directory(tmp_path):
    """Two cats, a fish and a house, in a directory for each category."""
    for seed, category in enumerate(["cat", "cat", "fish", "house"]):
        save_image(draw_photo(category, seed), tmp_path / "images" / category / f"{seed}.png")
    return tmp_path / "images"


@pytest.fixture(scope="session")
def shared_run(pair, tmp_path_factory):
    """A read-only run in two splits: nine confident photos with unusual names, one unsure and one unreadable."""
    root = tmp_path_factory.mktemp("private-user")
    names = [
        "train.jpg",
        "train/test.jpg",
        "a/x.jpg",
        "b/x.jpg",
        "a/x.png",
        "é, 猫 -1.JPG",
        "=1+1.png",
        "<img src=x onerror=alert(1)>.png",
    ]
    for seed, name in enumerate(names):
        save_image(draw_photo(["cat", "fish", "house"][seed % 3], seed), root / "images" / name)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "secret-artist"
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 51.0, 30.0)})
    save_image(draw_photo("cat", 20).transpose(Image.Transpose.ROTATE_90), root / "images" / "turned.jpg", exif=exif)
    save_image(draw_photo("nothing"), root / "images" / "unsure.png")
    (root / "images" / "@broken.jpg").write_text("<html>")
    return pair(root / "images", out=root / "run", splits="train=0.5,test=0.5")


@pytest.fixture(scope="session")
def annotated_run(pair, tmp_path_factory):
    """A read-only run of two photos: a cat in front of a house, with a second cat and a fish; and a single cat."""
    root = tmp_path_factory.mktemp("scenes")
    objects_by_photo = {
        "street.png": [
            ("house", (20, 20, 260, 240)),
            ("cat", (180, 150, 310, 280)),
            ("cat", (300, 10, 390, 100)),
            ("fish", (330, 220, 395, 260)),
        ],
        "lone.png": [("cat", (10, 100, 390, 200))],
    }
    lines = ["photo,class,x0,y0,x1,y1", "street.png,kite,1,1,15,15"]
    for name, objects in objects_by_photo.items():
        save_image(draw_boxes(objects), root / "images" / name)
        lines += [",".join(map(str, [name, category, *box])) for category, box in objects]
    (root / "boxes.csv").write_text("\n".join(lines))
    return pair(root / "images", out=root / "run", annotations=root / "boxes.csv")


@pytest.fixture(scope="session")
def judged_run(pair, tmp_path_factory):
    """A read-only run with the qualities, names and traces of `judged_run.OBJECTS_BY_PHOTO`."""
    return create_judged_run(pair, tmp_path_factory.mktemp("judged"))


@pytest.fixture
def copy_run(tmp_path):
    """A function that copies a run, so that the test may modify it."""
    return lambda run: sketchpair.Run.open(shutil.copytree(run.folder, tmp_path / "copy"), run.images)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not executable:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, a dialog, a CSP violation or a request that leaves loopback."""
    violations = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: violations.append(error))
        page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and violations.append(line.text))
        context.route(
            re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: (violations.append(route), route.abort())
        )
        yield page
    assert not violations
