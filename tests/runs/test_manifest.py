import json

import numpy as np
import pytest
from support.run_state import FIXTURE_DIRECTORY, read_files
from support.synthetic import draw_photo

from sketchpair import Run, pair_image
from sketchpair.errors import CorruptDataError, FormatVersionError, InvalidArgumentError
from sketchpair.runs.manifest import FORMAT_VERSION, read_manifest, write_manifest


@pytest.fixture
def stored_values():
    values = json.loads((FIXTURE_DIRECTORY / "v4/run/settings.json").read_text())
    values["settings"]["fit"], values["terms"]["galleries"] = "box", []
    return values | {"format_version": FORMAT_VERSION}


def open_run_with_manifest(directory, values):
    (directory / "settings.json").write_text(json.dumps(values))
    return Run.open(directory)


def test_manifest_is_written_as_it_was_read(tmp_path, stored_values):
    write_manifest(tmp_path, open_run_with_manifest(tmp_path, stored_values).manifest)
    assert json.loads((tmp_path / "settings.json").read_text()) == stored_values


@pytest.mark.parametrize("key", ["complete", "algorithm_version", "settings", "encoder_name", "shards"])
def test_missing_key_is_named(tmp_path, stored_values, key):
    del stored_values[key]
    with pytest.raises(CorruptDataError, match=rf"settings\.json.*\b{key}\b"):
        open_run_with_manifest(tmp_path, stored_values)


def test_missing_setting_does_not_take_its_default(tmp_path, stored_values):
    del stored_values["settings"]["per_category"]
    with pytest.raises(CorruptDataError, match="per_category"):
        open_run_with_manifest(tmp_path, stored_values)


def test_value_of_the_wrong_type_is_named(tmp_path, stored_values):
    stored_values["settings"]["k"] = "two"
    with pytest.raises(CorruptDataError, match=r"settings\.k"):
        open_run_with_manifest(tmp_path, stored_values)


@pytest.mark.parametrize("values", [[], {"format_version": 1}, {"format_version": 3, "settings": None}])
def test_malformed_manifest_is_not_migrated(tmp_path, values):
    with pytest.raises(CorruptDataError, match=r"settings\.json"):
        open_run_with_manifest(tmp_path, values)
    assert json.loads((tmp_path / "settings.json").read_text()) == values


def test_incomplete_run_needs_no_row_counts(tmp_path, stored_values):
    del stored_values["shards"]
    assert not open_run_with_manifest(tmp_path, stored_values | {"complete": False}).manifest.is_complete


def test_later_format_is_refused(tmp_path, stored_values):
    with pytest.raises(FormatVersionError):
        open_run_with_manifest(tmp_path, stored_values | {"format_version": FORMAT_VERSION + 1})


def test_non_utf8_paths_survive_a_round_trip(tmp_path, stored_values):
    path = "/caf\udce9"
    run = open_run_with_manifest(tmp_path, stored_values | {"sketches_name": path, "missing": {path: 1}})
    write_manifest(tmp_path, run.manifest)
    manifest = read_manifest(tmp_path)
    assert (manifest.sketches_path, manifest.missing_counts) == (path, {path: 1})


def test_numpy_options_are_stored_as_plain_values(pair, image_directory, tmp_path):
    options = {"keep": np.float64(1), "label_map": {np.str_("lynx"): np.str_("cat")}}
    settings = pair(image_directory, out=tmp_path / "run", **options).manifest.settings
    assert (settings.keep, settings.label_map) == (1, {"lynx": "cat"})


def test_pair_image_accepts_numpy_options(pair):
    assert len(pair_image(draw_photo(), **pair.keywords | {"k": np.int64(2), "keep": np.float64(1)})) == 2


def test_option_of_the_wrong_type_is_refused_before_it_is_stored(pair, image_directory, tmp_path):
    expected_files = read_files(pair(image_directory, out=tmp_path / "run").folder)
    with pytest.raises(InvalidArgumentError, match="credit"):
        pair(image_directory, out=tmp_path / "run", credit=["Ann", "Bob"])
    assert read_files(tmp_path / "run") == expected_files
