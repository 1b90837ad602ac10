from dataclasses import replace

import pytest

from sketchpair import Encoder
from sketchpair.runtime import model_spec
from sketchpair.runtime.model_spec import ModelSpec

SPEC = ModelSpec(module="network", arguments={}, weights_id="weights", version=1, input_shape=(8, 8))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("module", "other"),
        ("weights_id", "other"),
        ("version", 2),
        ("input_shape", (8, 9)),
        ("dynamic_axes", (0,)),
        ("int8", True),
        ("fp32_modules", ("head",)),
        ("calibrated_module", "backbone"),
    ],
)
def test_the_cache_key_covers_each_field_that_affects_the_export(field, value):
    assert replace(SPEC, **{field: value}).cache_key != SPEC.cache_key


def test_the_cache_key_ignores_paths_and_the_cuda_batch_size():
    assert replace(SPEC, arguments={"weights": "/moved"}, cuda_batch_size=1).cache_key == SPEC.cache_key


def test_a_new_exporter_version_invalidates_embeddings_but_not_runs(monkeypatch):
    encoder = Encoder.load()
    cache_key, fingerprint = encoder.cache_key, encoder.fingerprint
    monkeypatch.setattr(model_spec, "EXPORTER_VERSION", model_spec.EXPORTER_VERSION + 1)
    assert Encoder.load().cache_key != cache_key
    assert Encoder.load().fingerprint == fingerprint


def test_embeddings_of_one_precision_are_not_reused_for_the_other():
    assert Encoder.load(precision="fast").cache_key != Encoder.load(precision="fp32").cache_key
