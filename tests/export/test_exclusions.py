import pytest
from support.commands import run_cli
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES, write_ndjson

from sketchpair import export_run
from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.export.selection import PairSelection

TURNED_PHOTO_PAIRS = [("turned.jpg", rank) for rank in (1, 2, 3)]


def write_csv(directory, content, filename="exclude.csv"):
    (directory / filename).write_text(content, "utf-8")
    return directory / filename


def find_excluded_pairs(run, *paths):
    """Return the sorted (photo, rank) of the pairs that the exclusion files at `paths` remove."""
    selection = PairSelection(run, include_unsure=True, exclude=paths)
    selected_pairs = {(row.photo, row.rank) for object_rows in selection for row in object_rows.rows}
    return sorted({(row["photo"], row["rank"]) for row in get_sorted_rows(run)} - selected_pairs)


@pytest.mark.parametrize(
    "content",
    [
        "photo,reason\nturned.jpg,private, really",
        "turned.jpg",
        "Photo;Sketch ID\nTurned.JPG;",
        "file\nturned\n@broken.jpg",
    ],
)
def test_a_line_without_a_sketch_id_excludes_the_whole_photo(shared_run, tmp_path, content):
    assert find_excluded_pairs(shared_run, write_csv(tmp_path, content)) == TURNED_PHOTO_PAIRS


def test_single_pairs_are_excluded_by_sketch_id_or_rank_from_several_files(shared_run, tmp_path):
    best_row = next(row for row in get_sorted_rows(shared_run) if row["photo"] == "a/x.jpg")
    id_path = write_csv(tmp_path, f"sketch_id,photo\n{best_row['sketch_id']},a/x.jpg", "by-id")
    rank_path = write_csv(tmp_path, "photo,rank\nb/x.jpg,2", "by-rank")
    assert find_excluded_pairs(shared_run, id_path, rank_path) == [("a/x.jpg", 1), ("b/x.jpg", 2)]
    result = run_cli(
        "export", shared_run.folder, "--out", tmp_path / "out", "--exclude", id_path, "--exclude", rank_path
    )
    assert "Left out 2 rejected or excluded" in result.output


@pytest.mark.parametrize("arguments", [["--out", "other"], ["--format", "sbir", "--format", "parquet"]])
def test_options_other_than_exclude_cannot_be_repeated(shared_run, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    result = run_cli("export", shared_run.folder, "--out", "out", *arguments)
    assert result.exit_code != 0
    assert arguments[0] in result.output


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        pytest.param("photo,sketch_id\nturned.jpg,4.87964E+15", "line 2.*spreadsheet", id="scientific notation"),
        pytest.param("photo;sketch_id\nturned.jpg;4879640000000120", "line 2.*spreadsheet", id="zero-padded id"),
        pytest.param("photo,sketch_id\na/x.jpg,\nturned.jpg,4.87964E+15", "line 3.*spreadsheet", id="one rounded id"),
        pytest.param("photo,sketch_id\n", r"exclude\.csv", id="no rows"),
        pytest.param("turned.jpg,private", "line 1.*'private'", id="comment without headings"),
        pytest.param("a/x.jpg\nturned.jpg,private", "line 2.*'private'", id="one comment without headings"),
        pytest.param("turned.jpg\nturnde.jpg", "line 2.*'turnde.jpg'", id="unknown photo"),
        pytest.param("photo,sketch_id\nturned.jpg,a,b", "line 2", id="extra cell"),
        pytest.param("photo,sketch_id\nturned.jpg,replaced", "line 2.*'replaced'", id="no line matches"),
        pytest.param("photo,object\na/x.jpg,\nturned.jpg,cat", "line 3.*'cat'", id="object is not an integer"),
    ],
)
def test_an_invalid_exclusion_file_stops_the_export(shared_run, tmp_path, content, expected_pattern):
    with pytest.raises(InvalidInputError, match=expected_pattern):
        export_run(shared_run, tmp_path / "out", exclude=write_csv(tmp_path, content))
    assert not (tmp_path / "out").exists()


def test_lines_for_replaced_sketches_are_counted_and_the_others_apply(shared_run, tmp_path):
    path = write_csv(tmp_path, "photo,sketch_id,object\nturned.jpg,,\na/x.jpg,replaced,\nb/x.jpg,,4")
    with pytest.warns(InputWarning, match=r"2 of 3 \(line 3, line 4\)"):
        assert find_excluded_pairs(shared_run, path) == TURNED_PHOTO_PAIRS
    assert "2 of 3" in run_cli("export", shared_run.folder, "--out", tmp_path / "out", "--exclude", path).output


def test_a_file_without_any_match_is_rejected_beside_a_valid_file(shared_run, tmp_path):
    valid_path = write_csv(tmp_path, "photo\nturned.jpg")
    unmatched_path = write_csv(tmp_path, "photo,sketch_id\na/x.jpg,replaced", "other.csv")
    with pytest.raises(InvalidInputError, match=r"other\.csv, line 2"):
        find_excluded_pairs(shared_run, valid_path, unmatched_path)


@pytest.mark.slow
def test_a_rounded_id_is_distinguished_from_a_replaced_id_that_ends_in_zero(pair, image_directory, tmp_path):
    gallery_path = write_ndjson(SKETCHES, tmp_path / "gallery.ndjson", with_keys=True)
    run = pair(image_directory, out=tmp_path / "run", sketches=gallery_path)
    sketch_id = get_sorted_rows(run)[0]["sketch_id"]
    prefix = "photo,sketch_id\nfish/2.png,\ncat/0.png,"
    for rounded_id in (sketch_id[:15] + "0", sketch_id + ".0"):
        with pytest.raises(InvalidInputError, match=r"line 3.*spreadsheet"):
            find_excluded_pairs(run, write_csv(tmp_path, prefix + rounded_id))
    with pytest.warns(InputWarning, match="1 of 2"):
        assert len(find_excluded_pairs(run, write_csv(tmp_path, prefix + "5123456789012340"))) == 3
