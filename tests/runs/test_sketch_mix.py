import pytest

from sketchpair.errors import InvalidArgumentError
from sketchpair.runs.sketch_mix import DEFAULT_MIX, parse_mix


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ("traced=1, human=3", [("human", 0.75), ("traced", 0.25)]),
        ("human,traced", [("human", 0.5), ("traced", 0.5)]),
        ("fitted=3,traced", [("fitted", 0.75), ("traced", 0.25)]),
        ({"human": 0, "fitted": 0.2}, [("fitted", 1)]),
    ],
)
def test_positive_weights_are_normalized_in_a_fixed_order(mix, expected):
    assert list(parse_mix(mix).items()) == expected


def test_default_mix_is_valid():
    assert sum(parse_mix(DEFAULT_MIX).values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "mix",
    [
        *["", "edges", "human,human", "human=", "human=1=2", "human=0", "human=2,traced=-1", "human=nan", "human=inf"],
        *[{}, {"human": None}, ["human"], None],
    ],
)
def test_invalid_mix_is_rejected(mix):
    with pytest.raises(InvalidArgumentError):
        parse_mix(mix)
