import pytest

from sketchpair.errors import CorruptDataError, FormatVersionError
from sketchpair.io import storage


def test_digests_that_runs_store_are_stable():
    assert storage.compute_digest("cat", {"b": 1.5, "a": None}) == "457adc8d6cec0aa45c5d"
    assert storage.hash_to_fraction(b"cat") == 0.10121951310804178


def test_a_failed_write_keeps_the_previous_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "file"
    storage.write_file(path, "previous")
    with pytest.raises(KeyError), storage.write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyError
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ('{"format_version": 3}', FormatVersionError),
        ('{"format_version": "2"}', CorruptDataError),
        ('{"format_version": 2', CorruptDataError),
        ("{}", CorruptDataError),
    ],
)
def test_newer_and_damaged_json_are_distinguished(tmp_path, content, expected_error):
    (tmp_path / "settings.json").write_text(content)
    with pytest.raises(expected_error, match=r"settings\.json"):
        storage.read_versioned_json(tmp_path / "settings.json", max_version=2)
