"""The choice of a run's pairs for training, and of the query bank."""

from collections import Counter

import pyarrow as pa
import pytest
from PIL import ImageOps
from support.judged_run import HIGH, LOW, rewrite_rows
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, draw_textured_photo, save_image, write_ndjson

from sketchpair import train
from sketchpair.errors import InputWarning, InvalidArgumentError, RunMismatchError
from sketchpair.training.query_bank import select_query_bank
from sketchpair.training.run_pairs import _IS_TRAINABLE, PairedSketch, RunPairs, _separate_sketches

pytestmark = pytest.mark.filterwarnings("ignore:Pairs not used")


def load_pairs(run, max_pair_count=1000, mix="human"):
    return RunPairs.from_run(run, mix, max_pair_count)


def get_photo_names(pairs):
    """Return the photo name of each training pair, and of each validation pair."""
    names = [pairs.items[index].photo.name for index in pairs.object_indices]
    return names[: len(pairs.train)], names[len(pairs.train) :]


def get_sketch_ids(sketches_by_object):
    return {index: [sketch.id for _, sketch in pairs] for index, pairs in sketches_by_object.items()}


def test_the_pairs_are_those_of_the_train_split_divided_by_photo(split_run):
    pairs, rows = load_pairs(split_run), get_sorted_rows(split_run)
    training_names, validation_names = get_photo_names(pairs)
    assert {*training_names, *validation_names} == {row["photo"] for row in rows if row["split"] == "train"}
    assert not set(training_names) & set(validation_names)
    sketch_ids = [sketch.id for sketch in [*pairs.train, *pairs.validation]]
    assert set(zip(training_names + validation_names, sketch_ids)) <= {(row["photo"], row["sketch_id"]) for row in rows}


def test_each_kind_weighs_its_share_of_the_mix_however_many_sketches_it_has(split_run):
    pairs, shares = load_pairs(split_run, mix="human=1,fitted=2,traced=5"), Counter()
    for kind, weight in zip(pairs.kinds, pairs.weights / len(pairs.train)):
        shares[kind] += weight
    assert shares == pytest.approx({"human": 1 / 8, "fitted": 2 / 8, "traced": 5 / 8})


def test_an_object_with_no_good_pair_keeps_its_trace(split_run, copy_run):
    run = rewrite_rows(copy_run(split_run), lambda row: {"quality": LOW if row.photo == "train/3.png" else HIGH})
    with pytest.warns(InputWarning, match="`min_quality`"):
        pairs = load_pairs(run, mix="human,traced")
    kinds = [
        kind for kind, row in zip(pairs.kinds, pairs.object_indices) if pairs.items[row].photo.name == "train/3.png"
    ]
    assert kinds == ["traced"]


def test_the_bank_has_unpaired_sketches_of_the_gallery_and_none_of_the_test_split(split_run):
    pairs, rows = load_pairs(split_run), get_sorted_rows(split_run)
    bank_ids = {sketch.id for sketch in pairs.query_bank.sketches}
    assert pairs.query_bank.gallery_sample
    assert bank_ids - {row["sketch_id"] for row in rows}
    assert not bank_ids & {row["sketch_id"] for row in rows if row["split"] == "test"}


def test_the_bank_falls_back_to_the_paired_sketches_if_the_gallery_is_gone(pair, image_directory, tmp_path):
    gallery_path = write_ndjson(SKETCHES, tmp_path / "gallery.ndjson")
    run = pair(image_directory, out=tmp_path / "run", sketches=gallery_path)
    gallery_path.unlink()
    with pytest.warns(InputWarning, match="gallery"):
        bank = select_query_bank(run, [SKETCHES[0], SKETCHES[1], SKETCHES[0]], object_count=2)
    assert not bank.gallery_sample
    assert sorted(sketch.id for sketch in bank.sketches) == sorted(sketch.id for sketch in SKETCHES[:2])


def test_a_large_run_is_subsampled(split_run):
    assert len(load_pairs(split_run, max_pair_count=20).object_indices) < len(load_pairs(split_run).object_indices)


def test_pairs_of_low_quality_are_omitted_and_counted(split_run, copy_run):
    run = rewrite_rows(copy_run(split_run), lambda row: {"quality": LOW if row.rank == 1 else HIGH})
    with pytest.warns(InputWarning, match=r" 12 pairs.*`min_quality`"):
        pairs = load_pairs(run)
    training_names, validation_names = get_photo_names(pairs)
    keys = set(zip(training_names + validation_names, (sketch.id for sketch in [*pairs.train, *pairs.validation])))
    assert keys <= {(row["photo"], row["sketch_id"]) for row in get_sorted_rows(run) if row["rank"] > 1}


def test_a_min_quality_that_leaves_too_few_photos_is_named_in_the_error(judged_run, tmp_path):
    with pytest.raises(RunMismatchError, match=r" 11 pairs.*`min_quality`"):
        train("sbir", tmp_path, run=judged_run, min_quality=1, mix="human")


def test_other_methods_reject_min_quality(tmp_path):
    with pytest.raises(InvalidArgumentError, match="`min_quality`"):
        train("byol", tmp_path / "out", min_quality=0)


def test_pairs_with_null_confidence_are_trainable():
    table = pa.table({"split": ["train"] * 3 + ["test"], "confident": [True, None, False, None]})
    assert table.filter(_IS_TRAINABLE)["confident"].to_pylist() == [True, None]


@pytest.mark.slow
def test_photos_are_held_out_with_their_near_duplicates_and_sketches(pair, tmp_path):
    for seed in range(6):
        photo = draw_textured_photo(seed)
        save_image(photo, tmp_path / f"in/{seed}.png")
        save_image(photo, tmp_path / f"in/{seed}-again.jpg")
        save_image(ImageOps.mirror(photo), tmp_path / f"in/{seed}-mirrored.png")
    pairs = load_pairs(pair(tmp_path / "in", k=4, out=tmp_path / "run", splits="train=1"))
    training_names, validation_names = get_photo_names(pairs)
    assert pairs.validation
    assert not {name[0] for name in training_names} & {name[0] for name in validation_names}
    assert not {sketch.id for sketch in pairs.train} & {sketch.id for sketch in pairs.validation}


def test_a_shared_sketch_goes_to_validation_unless_it_is_the_last_of_a_training_object():
    a, b, c, d = (PairedSketch("human", sketch) for sketch in SKETCHES[:4])
    with pytest.warns(InputWarning, match="4 of 9"):
        training, validation = _separate_sketches({0: [a, b], 1: [a]}, {2: [a, b], 3: [a, c, d], 4: [a]})
    assert get_sketch_ids(training) == {0: [a.sketch.id], 1: [a.sketch.id]}
    assert get_sketch_ids(validation) == {2: [b.sketch.id], 3: [c.sketch.id, d.sketch.id]}


def test_sketches_stay_shared_if_validation_would_have_only_one():
    a, b = (PairedSketch("human", sketch) for sketch in SKETCHES[:2])
    with pytest.warns(InputWarning):
        _, validation = _separate_sketches({0: [a, b]}, {1: [a, b]})
    assert get_sketch_ids(validation) == {1: [a.sketch.id, b.sketch.id]}
