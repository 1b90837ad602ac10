import shutil

import numpy as np
import pytest
from support.synthetic import SKETCHES

from sketchpair import Encoder
from sketchpair.categories import load_category_names
from sketchpair.errors import CorruptDataError, InvalidInputError
from sketchpair.io.storage import PACKAGE_DATA_DIRECTORY
from sketchpair.models.encoders.encoder import BUILT_IN_ENCODERS, SHIPPED_ENCODERS, find_encoder
from sketchpair.training.methods import get_method_class


def test_the_protocols_encoders_were_not_trained_on_unknown_categories():
    for name in set(SHIPPED_ENCODERS) - {"distil"}:
        assert Encoder.load(name).categories == set(
            load_category_names("trainable" if name == "retrieval" else "known")
        )
    assert set(load_category_names("known")).isdisjoint(load_category_names("unknown"))


def test_the_shipped_files_stay_small():
    assert sum(path.stat().st_size for path in PACKAGE_DATA_DIRECTORY.rglob("*.*")) < 31_000_000
    assert all(Encoder.load(name).weights_path.stat().st_size < 8_000_000 for name in SHIPPED_ENCODERS)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "recipe_name"), [("retrieval", "resnet18"), ("light", "small")])
def test_a_shipped_encoder_was_trained_with_the_current_recipe(name, recipe_name):
    recorded = Encoder.load(name).training["recipe"]
    current = get_method_class("neighbours").recipes[recipe_name].to_flat_dict()
    assert recorded == {setting: current[setting] for setting in recorded}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED_ENCODERS)
def test_onnx_agrees_with_pytorch(name):
    sketches = SKETCHES[::4]
    expected = Encoder.load(name, "cpu", "fp32").embed(sketches)
    assert np.allclose(Encoder.load(name, "cpu").embed(sketches), expected, atol=2e-3)


def test_a_directory_without_an_encoder_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match=tmp_path.name):
        Encoder.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("other_encoder", [None, "pose"], ids=["truncated", "another architecture"])
def test_weights_that_do_not_load_are_corrupt(tmp_path, other_encoder):
    directory = shutil.copytree(PACKAGE_DATA_DIRECTORY / "encoders/light", tmp_path / "copy")
    content = Encoder.load(other_encoder).weights_path.read_bytes() if other_encoder else b"cut"
    (directory / "model.safetensors").write_bytes(content)
    with pytest.raises(CorruptDataError, match=r"model\.safetensors"):
        Encoder.load(directory, "cpu", "fp32").prepare()


def test_an_encoder_is_found_by_its_fingerprint_among_the_given_names(tmp_path):
    pose, hog = (Encoder.load(name).fingerprint for name in ("pose", "hog"))
    assert find_encoder(pose).name == "pose"
    assert find_encoder(hog) is None
    assert find_encoder(hog, [tmp_path, *BUILT_IN_ENCODERS]).name == "hog"
