"""`traced`, which exports traced sketches as rows."""

import json
from collections import Counter

import datasets
import pytest
from support.commands import run_cli
from support.judged_run import rewrite_rows
from support.review import post_decision, read_photo_column

from sketchpair import PairDataset, export_run, to_dataset
from sketchpair.errors import InputWarning, InvalidArgumentError, RunMismatchError
from sketchpair.export.formats import FORMATS
from sketchpair.export.manifest import read_manifest
from sketchpair.export.model_terms import ModelUsage
from sketchpair.export.selection import PairSelection

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")  # of the omitted pairs


def select_traced_rows(run, traced="fill", **filters):
    """Return the traced rows by photo and object."""
    rows = [row for object_rows in PairSelection(run, traced=traced, **filters) for row in object_rows.rows]
    return {(row.photo, row.object): row for row in rows if row.source == "traced"}


def test_fill_traces_only_the_objects_with_no_pair_left(judged_run):
    assert list(select_traced_rows(judged_run)) == [("poor.png", 0), ("street.png", 0), ("unsure.png", 0)]


def test_add_traces_every_object_whatever_min_quality_is(judged_run):
    rows = select_traced_rows(judged_run, "add", min_quality=1).values()
    assert len({row.sketch_id for row in rows}) == 5
    values = {(row.rank, row.human, row.quality, row.turned, row.mirrored, row.warp, row.borrowed) for row in rows}
    assert values == {(4, False, None, 0, False, 0, False)}
    assert all(row.strokes.box.tolist() == row.placed_strokes.box.tolist() == row.box for row in rows)


def test_a_traced_id_does_not_depend_on_the_filters_or_the_photo_name(judged_run, copy_run):
    expected = select_traced_rows(judged_run, "add")["poor.png", 0].sketch_id
    assert select_traced_rows(copy_run(judged_run))["poor.png", 0].sketch_id == expected
    assert "poor" not in expected


def test_the_trace_of_an_unsure_object_asserts_no_name(judged_run):
    (row,) = (row for row in to_dataset(judged_run, traced="fill", size=32) if row["photo"] == "unsure.png")
    assert (row["name"], row["category"]) == (None, None)
    assert "photo of an object" in row["text"]


def test_a_rejected_photo_or_object_is_not_traced(judged_run, copy_run):
    run = copy_run(judged_run)
    post_decision(run, "poor.png", rejected=True)
    post_decision(run, "street.png", objects={0: {"rejected": True}})
    assert list(select_traced_rows(run)) == [("unsure.png", 0)]


def test_rejecting_every_sketch_keeps_the_trace(judged_run, copy_run):
    run = copy_run(judged_run)
    post_decision(run, "fox.png", sketches=read_photo_column(run, "fox.png", "sketch_id"))
    assert ("fox.png", 0) in select_traced_rows(run)


def test_an_exclusion_file_can_name_traced_pairs_and_stays_valid_without_them(judged_run, tmp_path):
    path, sketch_id = tmp_path / "exclude.csv", select_traced_rows(judged_run)["poor.png", 0].sketch_id
    path.write_text(f"photo,sketch_id,object,rank\npoor.png,{sketch_id},,\nstreet.png,,0,4")
    assert list(select_traced_rows(judged_run, exclude=path)) == [("unsure.png", 0)]
    assert PairSelection(judged_run, exclude=path).counts == PairSelection(judged_run).counts


@pytest.mark.parametrize("format", FORMATS)
def test_traces_are_marked_on_request_and_absent_by_default(judged_run, tmp_path, format):
    def export_and_read(traced):
        export_run(judged_run, tmp_path / traced, format, traced=traced, size=32)
        if format == "parquet":
            rows = datasets.Dataset.from_parquet(str(next(tmp_path.glob(f"{traced}/data/*")))).data.to_pylist()
            return json.dumps(rows, default=str, separators=(",", ":")).encode()
        paths = [path for path in (tmp_path / traced).rglob("[!.]*") if path.is_file()]
        return b"".join(path.read_bytes() for path in paths)

    assert b"traced" not in export_and_read("none")
    assert export_and_read("add").count(b'"source":"traced","human":false') == 5


@pytest.fixture
def mostly_traced_run(judged_run, copy_run):
    """A run in which only unsure.png, the last photo, has pairs that pass."""
    return rewrite_rows(
        copy_run(judged_run), lambda row: {"quality": float(row.photo == "unsure.png"), "confident": True}
    )


@pytest.mark.slow
def test_datasets_loads_a_webdataset_whose_first_rows_have_no_quality(mostly_traced_run, tmp_path):
    export_run(mostly_traced_run, tmp_path / "out", "webdataset", traced="add", size=32, splits="train=0.5,test=0.5")
    splits = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    assert Counter(row["json"]["quality"] for split in splits.values() for row in split) == {None: 5, 1: 3}


def test_an_imagefolder_split_of_traces_alone_is_reported(mostly_traced_run, tmp_path):
    with pytest.warns(InputWarning, match=r"only nulls in .*quality"):
        export_run(mostly_traced_run, tmp_path / "out", "imagefolder", traced="add", splits="train=0.5,test=0.5")


def test_the_card_and_the_manifest_count_each_kind(judged_run, tmp_path):
    output = run_cli("export", judged_run.folder, "--out", tmp_path / "out", "--traced", "fill").output
    assert "3 of them" in output
    assert read_manifest(tmp_path / "out").kind_counts == {"borrowed": 2, "human": 3, "traced": 3}
    card = (tmp_path / "out/README.md").read_text()
    assert "not human | 3 |" in card
    assert "No person drew them" in card


@pytest.mark.parametrize(("edges", "expected"), [("pidinet", True), ("canny", False)])
def test_traces_carry_the_terms_of_their_edge_detector(edges, expected):
    statements = ModelUsage.from_models(edges, False, None).format_statements(["traced"])
    assert ("PiDiNet" in statements[0]) == expected


def test_dataset_items_state_whether_they_are_human(judged_run):
    dataset = PairDataset(judged_run, size=32, traced="fill")
    assert [item["human"] for item in dataset] == [True, False, False, True, False]


def test_a_run_without_traces_says_how_to_get_them(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"traced_strokes": None})
    with pytest.raises(RunMismatchError, match="`upgrade=True`"):
        PairSelection(run, traced="fill")


def test_objects_without_a_trace_are_counted(judged_run, copy_run):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"traced_strokes": None} if row.photo == "poor.png" else {})
    assert PairSelection(run, traced="fill").counts.untraced_object_count == 1


@pytest.mark.parametrize(("rejected", "expected_count"), [(False, 1), (True, 0)])
def test_an_untraced_object_is_counted_unless_it_is_rejected(judged_run, copy_run, rejected, expected_count):
    run = rewrite_rows(copy_run(judged_run), lambda row: {"traced_strokes": None} if row.photo == "poor.png" else {})
    post_decision(run, "poor.png", rejected=rejected, sketches=read_photo_column(run, "poor.png", "sketch_id"))
    assert PairSelection(run, traced="fill").counts.untraced_object_count == expected_count


def test_an_unknown_mode_is_rejected(judged_run):
    with pytest.raises(InvalidArgumentError, match="`traced`"):
        to_dataset(judged_run, traced=True)
