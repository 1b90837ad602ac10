"""Importing and calling the library leaves the process's global settings as they were."""

import json
import os

import pillow_heif
import pytest
from support.commands import run_python
from support.synthetic import draw_photo


@pytest.mark.slow
def test_imports_and_calls_change_no_global_setting(image_directory, gallery_path, tmp_path):
    pillow_heif.from_pillow(draw_photo("fish", 9)).save(image_directory / "fish/9.heic")
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    environment["HF_HUB_ETAG_TIMEOUT"] = "1500000000"  # one that sketchpair caps
    output = run_python("-m", "support.global_state", image_directory, gallery_path, cwd=tmp_path, env=environment)
    assert json.loads(output.splitlines()[-1]) == {}
