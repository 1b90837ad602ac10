import json
import shutil

import pytest
from support.commands import REPOSITORY_ROOT
from support.fake_models import FakePhotoModel, install_fake_models

from sketchpair import export_run
from sketchpair.errors import CorruptDataError
from sketchpair.export.manifest import MANIFEST_FILENAME, read_manifest
from sketchpair.export.model_terms import ModelUsage
from sketchpair.models.edge_names import EDGE_DETECTOR_NAMES
from sketchpair_hub import publish

# One phrase from each license statement.
KEYWORDS = {"PiDiNet", "subject probe", "a space", "ImageNet"}


def find_keywords(path):
    return {keyword for keyword in KEYWORDS if keyword in path.read_text()}


@pytest.fixture
def format_1_export(tmp_path):
    directory = shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/v1/export", tmp_path / "export")
    (directory / ".sketchpair").touch()  # a checkout's dates are arbitrary, and a newer card counts as edited
    return directory


@pytest.mark.parametrize("detector_name", EDGE_DETECTOR_NAMES)
def test_every_pidinet_checkpoint_has_its_terms(detector_name):
    statements = ModelUsage.from_models(detector_name, uses_mask_heads=False, encoder=None).format_statements()
    assert any("PiDiNet" in statement for statement in statements) == detector_name.startswith("pidinet")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param(
            {"photo_model": None, "encoder": "distil"}, {"subject probe", "a space", "ImageNet"}, marks=pytest.mark.slow
        ),
        pytest.param({"photo_model": None, "encoder": "pose"}, {"subject probe"}, marks=pytest.mark.slow),
        ({"encoder": "pose"}, set()),
        pytest.param({"photo_model": None, "match": "edges"}, {"ImageNet"}, marks=pytest.mark.slow),
    ],
)
def test_an_export_states_the_terms_of_the_models_of_its_run(
    pair, image_directory, tmp_path, monkeypatch, options, expected
):
    if "photo_model" in options:
        install_fake_models(monkeypatch)
        monkeypatch.setattr(FakePhotoModel, "name", "google/siglip-base-patch16-224@0")
    run = pair(image_directory / "fish", out=tmp_path / "run", **options)
    export_run(run, tmp_path / "out", "coco", include_unsure=True)
    publish(tmp_path / "out", "me/pairs", dry_run=tmp_path / "upload")
    for path in ("out/README.md", "out/annotations/train.json", "upload/README.md"):
        assert find_keywords(tmp_path / path) == expected


@pytest.mark.parametrize(
    ("settings", "encoder_name", "expected"),
    [
        ({}, "pose", {"subject probe"}),
        ({"edges": "pidinet"}, "distil", KEYWORDS),
        ({"match": "edges"}, "pose", set()),
        ({"match": "edges"}, "my-encoder", {"a space", "ImageNet"}),
    ],
)
def test_a_format_1_export_is_published_with_its_terms(format_1_export, tmp_path, settings, encoder_name, expected):
    manifest_path = format_1_export / MANIFEST_FILENAME
    fields = json.loads(manifest_path.read_text())
    fields |= {"settings": fields["settings"] | settings, "encoder": encoder_name}
    manifest_path.write_text(json.dumps(fields))
    publish(format_1_export, "me/pairs", dry_run=tmp_path / "upload")
    assert find_keywords(tmp_path / "upload/README.md") == expected


@pytest.mark.parametrize("missing_key", ["settings", "pairs"])
def test_a_manifest_with_a_missing_key_is_reported_as_corrupt(format_1_export, missing_key):
    manifest_path = format_1_export / MANIFEST_FILENAME
    fields = json.loads(manifest_path.read_text())
    del fields[missing_key]
    manifest_path.write_text(json.dumps(fields))
    with pytest.raises(CorruptDataError, match=missing_key):
        read_manifest(format_1_export)
