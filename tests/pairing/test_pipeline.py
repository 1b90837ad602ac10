"""The batch pipeline, also with sources and locators other than the built-in ones."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.fake_models import MIN_FAKE_QUALITY, FakePhotoModel
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, draw_photo, save_image, write_ndjson

import sketchpair
from sketchpair.detection.objects import PhotoObject
from sketchpair.export.rendering import ExportStyle
from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import Photo
from sketchpair.images.region import Region
from sketchpair.pairing import executors
from sketchpair.pairing.components import MATCH_METHODS, PipelineComponents
from sketchpair.pairing.pipeline import NO_OBJECT_REASON, PairingPipeline
from sketchpair.runs.jobs import PairingJob
from sketchpair.runs.schema import group_rows_by_object, rows_to_table
from sketchpair.runs.settings import PairingSettings
from sketchpair.runtime.backend import Backend
from sketchpair.sources.source import FileFingerprint


@dataclass
class ArrayPhoto:
    """A `SourcePhoto` that needs no decoding."""

    name: str
    pixels: np.ndarray
    caption: str | None = None

    def decode(self, max_size):
        height, width = self.pixels.shape[:2]
        return Photo(self.pixels, width, height)

    def compute_fingerprint(self):
        return FileFingerprint(self.name, self.pixels.size, None)


@pytest.fixture
def pipeline(gallery_path):
    settings = PairingSettings(k=2, sketches=str(gallery_path), edges="canny")
    return PipelineComponents(settings, Backend("cpu"), FakePhotoModel()).pipeline


@pytest.fixture
def pair_photo(borrowing_options):
    """`pair_image` with k=2, and fakes in place of the built-in models."""
    return partial(sketchpair.pair_image, **borrowing_options | {"k": 2})


@pytest.mark.parametrize("match", MATCH_METHODS)
@pytest.mark.slow
def test_a_photo_gets_the_same_rows_in_a_batch_as_alone(pair, tmp_path, monkeypatch, match):
    for seed in range(7):
        photo = draw_photo(["cat", "fish", "house"][seed % 3], seed, (160 + 30 * seed, 200))
        save_image(photo, tmp_path / f"in/{seed}.png")
    (tmp_path / "in/2-broken.png").touch()
    (tmp_path / "labels.csv").write_text("3.png,clock")
    options = {"match": match, "labels": tmp_path / "labels.csv" if match == "category" else None}
    unbatched_run = pair(tmp_path / "in", out=tmp_path / "unbatched", **options)

    batch_sizes, pair_batch = [], PairingPipeline.pair_batch

    def record_batch_size(self, jobs):
        batch_sizes.append(len(jobs))
        return pair_batch(self, jobs)

    monkeypatch.setattr(executors, "CPU_BATCH_SIZE", 5)
    monkeypatch.setattr(PairingPipeline, "pair_batch", record_batch_size)
    batched_run = pair(tmp_path / "in", out=tmp_path / "batched", **options)
    assert sorted(batch_sizes) == [3, 5]
    assert list(batched_run.skipped) == ["2-broken.png"]
    for expected_row, row in zip(get_sorted_rows(unbatched_run), get_sorted_rows(batched_run), strict=True):
        assert row == expected_row | {
            name: pytest.approx(expected_row[name], abs=1e-4) for name in ("score", "quality")
        }


def test_a_nan_mask_skips_only_its_photo_of_the_batch(pair, image_directory, tmp_path, monkeypatch):
    class NanForFishModel(FakePhotoModel):
        def encode_images(self, images):
            encodings = super().encode_images(images)
            encodings.subject_masks[encodings.embeddings.argmax(1) == 2] = np.nan
            return encodings

    monkeypatch.setattr(executors, "CPU_BATCH_SIZE", 4)
    run = pair(image_directory, out=tmp_path / "run", photo_model=NanForFishModel())
    assert (list(run.skipped), run.summary.photo_count) == (["fish/2.png"], 3)


def test_rows_are_keyed_by_photo_object_and_rank(pipeline):
    objects = []
    for half_index, category in enumerate(["cat", "fish"]):
        mask = np.tile(np.arange(320) // 160 == half_index, (120, 1))
        region = Region(mask, compute_mask_box(mask).astype(int))
        objects.append(PhotoObject(tuple(region.box), region, "model", category, 0.9))
    locator = SimpleNamespace(decode_size=320, locate=lambda photos, annotations: [objects, [], objects[1:]])
    pixels = np.hstack([draw_photo("cat"), draw_photo("fish")])
    jobs = [PairingJob(ArrayPhoto(name, pixels)) for name in "abc"]

    two_objects, no_object, one_object = replace(pipeline, locator=locator).pair_batch(jobs)
    rows = two_objects.rows + one_object.rows
    assert [(row.photo, row.object, row.rank, row.category, row.box[0]) for row in rows] == [
        ("a", 0, 1, "cat", 0),
        ("a", 0, 2, "cat", 0),
        ("a", 1, 1, "fish", 160),
        ("a", 1, 2, "fish", 160),
        ("c", 0, 1, "fish", 160),
        ("c", 0, 2, "fish", 160),
    ]
    assert no_object.skip_reason == NO_OBJECT_REASON
    assert [len(group.rows) for group in group_rows_by_object(rows_to_table(two_objects.rows))] == [2, 2]


@pytest.mark.parametrize("fit", ["shape", "box"])
def test_rows_have_a_quality_and_one_trace_and_a_warp_only_if_fitted_by_shape(pair_photo, fit):
    rows = pair_photo(draw_photo("cat"), fit=fit)
    original_strokes = [sketch.as_lists() for sketch in SKETCHES]
    assert any(row.warp for row in rows) == (fit == "shape")
    for row in rows:
        assert MIN_FAKE_QUALITY <= row.quality <= 1
        assert row.strokes.as_lists() in original_strokes
        assert row.traced_strokes.as_lists() == rows[0].traced_strokes.as_lists()
        assert row.traced_strokes.box == pytest.approx(row.box, abs=4)
        assert (row.name, row.borrowed, row.undetected_area) == ("cat", False, 0)


def test_rows_that_match_edges_have_no_quality_and_no_trace(pair_photo):
    for row in pair_photo(draw_photo("cat"), match="edges", encoder="hog"):
        assert (row.quality, row.traced_strokes, row.undetected_area, row.warp) == (None, None, None, 0)


def test_a_thing_with_no_category_is_named_and_borrows_sketches(pair_photo):
    for row in pair_photo(draw_photo("fox")):
        assert (row.name, row.category, row.borrowed, row.confident) == ("fox", "cat", True, True)


def test_a_gallery_without_categories_gives_a_name_and_does_not_borrow(pair_photo, tmp_path):
    gallery_path = write_ndjson(SKETCHES[:4], tmp_path / "plain.ndjson", with_words=False)
    for row in pair_photo(draw_photo("fox"), sketches=gallery_path):
        assert (row.name, row.category, row.borrowed, row.mirrored) == ("fox", None, False, False)
        assert row.quality is not None


def test_a_source_caption_becomes_the_exported_text(pipeline):
    (result,) = pipeline.pair_batch([PairingJob(ArrayPhoto("a", np.asarray(draw_photo()), "asleep"))])
    assert ExportStyle().get_caption(result.rows[0]) == "asleep"


def test_a_category_loads_once_and_does_not_block_other_categories(pipeline, monkeypatch):
    pools = pipeline.matcher.pools
    load_category, loaded_categories = pools.gallery.load_category, []
    cat_started, cat_released = threading.Event(), threading.Event()

    def load_category_blocking_on_cat(category):
        loaded_categories.append(category)
        if category == "cat":
            cat_started.set()
            assert cat_released.wait(60)
        return load_category(category)

    monkeypatch.setattr(pools.gallery, "load_category", load_category_blocking_on_cat)
    with ThreadPoolExecutor(2) as executor:
        cat_futures = [executor.submit(pools.get_pool, "cat") for _ in range(2)]
        assert cat_started.wait(60)
        assert pools.get_pool("fish").size
        cat_released.set()
        assert cat_futures[0].result() is cat_futures[1].result()
    assert loaded_categories == ["cat", "fish"]
