import numpy as np
import pytest
from support.synthetic import SKETCHES, write_ndjson

import sketchpair
from sketchpair.errors import InvalidArgumentError


@pytest.mark.slow
def test_embed_writes_a_row_for_each_sketch(tmp_path):
    sketchpair.embed(write_ndjson(SKETCHES[::12], tmp_path / "sketches.ndjson"), tmp_path / "out.npz")
    arrays = np.load(tmp_path / "out.npz")
    assert (arrays["ids"][0], arrays["categories"][-1], len(arrays["embeddings"])) == ("sketches.ndjson:1", "fish", 10)


@pytest.mark.slow
def test_sketch_finds_itself_and_then_its_category(tmp_path):
    gallery_path = write_ndjson(SKETCHES[::6], tmp_path / "gallery.ndjson")
    query_path = write_ndjson(SKETCHES[30:31], tmp_path / "query.ndjson")
    [(_, matches)] = sketchpair.search(query_path, 3, gallery_path, picture=tmp_path / "results.png")
    assert matches[0].sketch.id == "gallery.ndjson:6"
    assert {match.sketch.category for match in matches} == {"coffee cup"}
    assert (tmp_path / "results.png").is_file()


@pytest.mark.parametrize("options", [{"photos": ".", "sketches": "."}, {"edges": "canny"}])
def test_option_with_no_effect_is_refused(options):
    with pytest.raises(InvalidArgumentError, match="`photos`"):
        sketchpair.Searcher(**options)
