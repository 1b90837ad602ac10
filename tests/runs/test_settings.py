import math
from copy import replace

import pytest

from sketchpair.errors import InvalidArgumentError
from sketchpair.runs.settings import MAX_K, PairingSettings


@pytest.mark.parametrize(
    "name, value",
    [
        ("k", 0),
        ("k", MAX_K + 1),
        ("per_category", 0),
        ("match", "pose"),
        ("fit", "warp"),
        ("objects", "some"),
        ("group_by", "date"),
        ("group_by", "folder"),
        ("keep", 0),
        ("keep", math.nan),
        ("splits", "train"),
        ("splits", "train=2"),
        ("splits", "all=1"),
        ("splits", "a=0.5,a=0.5"),
    ],
)
def test_invalid_value_names_its_parameter(name, value):
    with pytest.raises(InvalidArgumentError, match=f"`{name}`"):
        replace(PairingSettings(), **{name: value})


def test_order_and_letter_case_do_not_change_the_resolved_settings():
    digests = {"gallery_identity": "a", "encoder_fingerprint": "b", "keep": 0.4, "photo_model_name": None}
    first = PairingSettings(categories=("Cat", "fish"), splits="train=0.9,test=0.1").resolve(**digests)
    second = PairingSettings(categories=("fish", "cat"), splits={"test": 0.1, "train": 0.9}).resolve(**digests)
    assert first == second
    assert list(first.splits) == ["test", "train"]
