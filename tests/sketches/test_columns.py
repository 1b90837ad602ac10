from hypothesis import given
from hypothesis import strategies as st
from support.sketch_files import sketch_strategy

from sketchpair.sketches.columns import decode_sketches, encode_sketches


@given(st.lists(sketch_strategy, min_size=2, max_size=4))
def test_sliced_batch_round_trips(sketches):
    decoded = decode_sketches(encode_sketches(sketches).slice(1))
    assert [sketch.as_lists() for sketch in decoded] == [sketch.as_lists() for sketch in sketches[1:]]
