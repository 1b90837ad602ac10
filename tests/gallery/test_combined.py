"""Several galleries open as one, and a run that uses them works with every command."""

import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import run_cli
from support.fake_models import install_fake_models
from support.review import ReviewClient
from support.run_state import UnusablePhotoModel, copy_fixture
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, write_ndjson

import sketchpair
from sketchpair import Sketch
from sketchpair.errors import InvalidArgumentError, InvalidInputError, RunMismatchError
from sketchpair.gallery.gallery import open_gallery
from sketchpair.gallery.splits import assign_sketch_splits
from sketchpair.sketches import quickdraw
from sketchpair.sketches.provenance import Attribution
from sketchpair.sketches.readers.parquet import write_gallery_file
from sketchpair_hub import publish

SPLITS = {"test": 0.3, "train": 0.7}


def generate_scribbles(category, count=3, seed=0):
    polylines = np.random.default_rng([seed, *(category or "").encode()]).integers(256, size=(count, 6, 2))
    return [Sketch.from_strokes([points], f"{category}/{index}", category) for index, points in enumerate(polylines)]


def write_gallery(directory, *categories, count=3, seed=0):
    """Write a gallery whose ids are those of any other that this function writes."""
    sketches = [sketch for category in categories for sketch in generate_scribbles(category, count, seed)]
    return write_ndjson(sketches, directory / "drawings.ndjson", with_words=None not in categories).parent


def get_splits_by_id(sketches):
    rows_by_split = assign_sketch_splits(sketches, np.arange(len(sketches)), SPLITS, 1)
    return {sketches[row].id: split for split, rows in rows_by_split.items() for row in rows}


@pytest.fixture
def local_quickdraw(tmp_path, monkeypatch):
    """A default gallery of 24 cats and 24 yoga figures, whose ids have the form `cat.ndjson:1`."""
    write_ndjson([sketch for sketch in SKETCHES if sketch.category == "cat"], tmp_path / "data/quickdraw/cat.ndjson")
    write_ndjson(generate_scribbles("yoga", 24), tmp_path / "data/quickdraw/yoga.ndjson")
    monkeypatch.setenv("SKETCHPAIR_DATA", str(tmp_path / "data"))


@pytest.fixture
def requested_categories(monkeypatch):
    """The categories that are requested from Google's bucket, which does not answer."""
    categories = []
    monkeypatch.setattr(quickdraw, "fetch_category_file", lambda category, count: categories.append(category))
    return categories


def test_order_and_repetition_change_nothing(local_quickdraw, tmp_path):
    first, second = write_gallery(tmp_path / "a", "cat", "Sea_Star"), write_gallery(tmp_path / "b", "sea star", seed=1)
    copy = shutil.copytree(first, tmp_path / "copy")
    galleries = [open_gallery(paths) for paths in permutations([first, second, "quickdraw"])]
    galleries.append(open_gallery([second, copy, "quickdraw", first, "quickdraw"]))
    assert len({(gallery.identity, gallery.categories, tuple(gallery.load_all().ids)) for gallery in galleries}) == 1
    assert len(galleries[0].categories) == 3
    assert galleries[0].sources == {"quickdraw", "custom"}


def test_one_gallery_keeps_its_identity_however_it_is_given(tmp_path):
    path = write_gallery(tmp_path / "a", "cat")
    assert open_gallery([path, str(path)]).identity == open_gallery(path).identity
    assert {open_gallery(paths).identity for paths in ("quickdraw", ["quickdraw"], [])} == {open_gallery().identity}


def test_directory_called_quickdraw_is_read_if_it_is_alone_or_given_as_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(write_gallery(tmp_path / "quickdraw", "starfish").parent)
    assert open_gallery("quickdraw").categories == ("starfish",)
    assert {"starfish", "zebra"} < set(open_gallery(["quickdraw", "./quickdraw"]).categories)


def test_spellings_of_a_category_form_one_pool(local_quickdraw, tmp_path):
    sketches = open_gallery(["quickdraw", write_gallery(tmp_path / "a", "Cats", "CAT")]).load_category("cat")
    assert [sketch.category for sketch in sketches] == ["cat"] * 30
    assert [sketch.source for sketch in sketches] == ["quickdraw"] * 24 + ["custom"] * 6


def test_synonyms_and_meanings_need_quickdraw(tmp_path):
    gallery = open_gallery([write_gallery(tmp_path / "a", "tv"), write_gallery(tmp_path / "b", "television")])
    assert (gallery.categories, gallery.uses_quickdraw_semantics) == (("television", "tv"), False)
    assert open_gallery([tmp_path / "a", "quickdraw"]).uses_quickdraw_semantics


@settings(max_examples=10)
@given(st.lists(st.sets(st.sampled_from(["cat.ndjson", "dog.ndjson", "a/cat.ndjson"]), min_size=1), max_size=3))
def test_ids_are_unique(local_quickdraw, tmp_path_factory, filenames_by_gallery):
    paths = [tmp_path_factory.mktemp("gallery") for _ in filenames_by_gallery]
    for seed, (path, filenames) in enumerate(zip(paths, filenames_by_gallery)):
        for filename in filenames:
            write_ndjson(generate_scribbles(f"thing {seed}"), path / filename)
    ids = open_gallery(["quickdraw", *paths]).load_all().ids
    assert len(set(ids)) == len(ids) == 48 + 3 * sum(map(len, filenames_by_gallery))
    assert set(ids) >= set(open_gallery().load_all().ids)


def test_unambiguous_ids_are_unchanged(tmp_path):
    path = write_gallery(tmp_path / "a", "starfish")
    assert open_gallery([path, "quickdraw"]).load_category("starfish").ids == open_gallery(path).load_all().ids


def test_person_has_stick_figures_and_the_people_of_another_gallery(local_quickdraw, tmp_path):
    gallery = open_gallery(["quickdraw", write_gallery(tmp_path / "a", "person walking", "person sitting")])
    assert (gallery.object_categories, gallery.uses_yoga_for_person) == (("cat", "person", "yoga"), True)
    assert [sketch.category for sketch in gallery.load_object_category("person")] == ["yoga"] * 24 + ["person"] * 6


def test_quickdraw_is_not_downloaded_until_it_is_needed(requested_categories, tmp_path):
    gallery = open_gallery(["quickdraw", write_gallery(tmp_path / "a", "starfish", "cat")], per_category=7)
    assert gallery.identity and len(gallery.load_category("starfish")) == 3
    assert requested_categories == []


def test_fetch_downloads_only_the_quickdraw_part(requested_categories, tmp_path):
    galleries = ["--sketches", "quickdraw", "--sketches", write_gallery(tmp_path / "a", "starfish", "tv", "people")]
    options = ["--categories", "starfish,television,person", "--edges", "canny", "--no-photo-model"]
    assert run_cli("fetch", *galleries, *options).exit_code == 0
    assert sorted(requested_categories) == ["television", "yoga"]


def test_per_category_applies_to_the_quickdraw_part(local_quickdraw, tmp_path):
    first, second = write_gallery(tmp_path / "a", "cat"), write_gallery(tmp_path / "b", "dog")
    assert len(open_gallery(["quickdraw", first], per_category=2).load_category("cat")) == 5
    with pytest.raises(InvalidArgumentError, match="per_category"):
        open_gallery([first, second], per_category=2)


def test_gallery_without_categories_combines_only_with_its_like(tmp_path):
    first, second = (write_gallery(tmp_path / name, None, seed=seed) for seed, name in enumerate(["loose", "b"]))
    assert len(set(open_gallery([first, second]).load_all().ids)) == 6
    with pytest.raises(InvalidInputError, match="loose"):
        open_gallery([first, "quickdraw"])


def test_unreadable_files_are_listed_by_gallery(tmp_path):
    paths = [write_gallery(tmp_path / name, name) for name in ("a", "b")]
    for path in paths:
        (path / "broken.svg").write_text("<svg")
    assert sorted(open_gallery(paths).skipped) == ["a: broken.svg", "b: broken.svg"]


def test_sketches_keep_the_splits_that_they_have_alone(local_quickdraw, tmp_path):
    for seed, split in enumerate(SPLITS):
        write_gallery(tmp_path / "stated" / split, "cat", count=8, seed=seed)
    paths = ["quickdraw", tmp_path / "stated", write_gallery(tmp_path / "hashed", "cat", count=20, seed=2)]
    expected_splits = {}
    for path in paths:
        expected_splits |= get_splits_by_id(open_gallery(path).load_category("cat"))
    assert get_splits_by_id(open_gallery(paths).load_category("cat")) == expected_splits
    assert get_splits_by_id(open_gallery(paths).load_all()).items() > expected_splits.items()


def test_copy_in_another_gallery_has_the_split_of_its_original(local_quickdraw, tmp_path):
    originals = open_gallery().load_category("yoga")
    path = write_ndjson([sketch.with_points(sketch.points / 2) for sketch in originals], tmp_path / "copies.ndjson")
    splits = get_splits_by_id(open_gallery(["quickdraw", path]).load_category("yoga"))
    assert [splits[f"copies.ndjson:{row + 1}"] for row in range(24)] == [splits[name] for name in originals.ids]


@pytest.fixture
def combined_paths(local_quickdraw, tmp_path):
    """Quick, Draw!, a published gallery of fish, and a directory of houses and cats."""
    fish = [replace(sketch, source="custom") for sketch in generate_scribbles("fish", 5)]
    write_gallery_file(fish, tmp_path / "fish.parquet", Attribution("Ann", "CC0 1.0"))
    return ["quickdraw", tmp_path / "fish.parquet", write_gallery(tmp_path / "own", "house", "cat", count=5)]


@pytest.mark.slow
def test_run_resumes_in_any_order_and_refuses_other_galleries(pair, combined_paths, image_directory, tmp_path):
    options = {"out": tmp_path / "run", "per_category": 20, "keep": 0.5}
    run = pair(image_directory, sketches=combined_paths, **options)
    expected_rows = get_sorted_rows(run)
    # Half of the 20 Quick, Draw! cats, and every other sketch.
    assert {(row["category"], row["pool"]) for row in expected_rows} == {("cat", 15), ("fish", 5), ("house", 5)}
    run = pair(image_directory, sketches=combined_paths[::-1], photo_model=UnusablePhotoModel(), **options)
    assert get_sorted_rows(run) == expected_rows
    with pytest.raises(RunMismatchError, match="other sketches"):
        pair(image_directory, sketches=combined_paths[:2], **options)


def test_upgrade_refuses_an_added_gallery(pair, combined_paths, tmp_path):
    root = copy_fixture("v4", tmp_path / "old")
    options = {"k": 2, "out": root / "run", "splits": "train=0.5,test=0.5", "upgrade": True}
    with pytest.raises(RunMismatchError, match="other sketches"):
        pair(root / "photos", sketches=combined_paths, **options)


@pytest.mark.slow
def test_published_card_has_the_terms_of_each_gallery(pair, combined_paths, image_directory, tmp_path):
    options = {"out": tmp_path / "run", "sketches": combined_paths, "keep": 1, "k": 5, "per_category": 2}
    pair(image_directory, credit="Bob", licence="MIT", **options)
    sketchpair.export_run(pair(image_directory, **options), tmp_path / "export", include_unsure=True)
    publish(tmp_path / "export", "me/pairs", dry_run=tmp_path / "upload")
    card = (tmp_path / "upload/README.md").read_text()
    for statement in ("Google's Quick, Draw!", "Credit: Ann. Licence: CC0 1.0.", "Credit: Bob. Licence: MIT."):
        assert card.count(statement) == 1


def test_gallery_with_no_terms_does_not_take_those_of_another():
    attribution = Attribution.combine([Attribution("Ann", "CC0 1.0"), Attribution()])
    assert attribution.format_statements(["custom"])[0].endswith("(2) No credit was stated. No licence was stated.")


@pytest.mark.slow
def test_run_is_corrected_evaluated_and_searched(pair, combined_paths, image_directory, tmp_path, monkeypatch):
    run = pair(image_directory, out=tmp_path / "run", sketches=combined_paths, per_category=20, keep=1)
    assert sketchpair.evaluate_run(run, labels="folders")["category_precision"] == 1
    assert ReviewClient(run).post_correction("cat/0.png", "fish").status_code == 200
    moved_paths = [*combined_paths[:2], combined_paths[2].rename(tmp_path / "moved")]
    assert ReviewClient(run, sketches=moved_paths).post_correction("cat/1.png", "house").status_code == 200
    install_fake_models(monkeypatch)
    query_path = write_ndjson(generate_scribbles("fish", 1), tmp_path / "query.ndjson")
    assert len(sketchpair.search(query_path, 2, photos=run)[0][1]) == 2


def test_search_takes_several_galleries(combined_paths, tmp_path):
    query_path = write_ndjson([*generate_scribbles("fish", 1), SKETCHES[0]], tmp_path / "query.ndjson")
    options = [argument for path in combined_paths for argument in ("--sketches", path)]
    lines = run_cli("search", query_path, "-k", 1, "--encoder", "hog", *options).stdout.splitlines()
    assert [line.split("\t")[-1] for line in lines[1:]] == ["fish/0", "cat.ndjson:1"]


@pytest.mark.parametrize("command", [["train", "byol", "--out", "unused"], ["evaluate"]])
def test_command_that_takes_one_set_of_sketches_refuses_two(command):
    result = run_cli(*command, "--sketches", "a", "--sketches", "b")
    assert result.exit_code == 2 and "got 2" in result.stderr
