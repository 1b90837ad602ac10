from dataclasses import replace

import pytest
from support.synthetic import SKETCHES, write_ndjson

from sketchpair.errors import InvalidArgumentError, InvalidInputError
from sketchpair.gallery.gallery import open_gallery

# Runs store the identity, and cannot be resumed if it changes. So these values must stay the same in every release.
FILE_CONTENT = b'{"word": "cat", "drawing": [[[0, 255], [0, 100]]]}\n'
CUSTOM_IDENTITY = "3b1e85567373001d05fe"
LOCAL_QUICKDRAW_IDENTITY = "Quick, Draw! 7cc3927ca5a7234a8b35"
DOWNLOADED_QUICKDRAW_IDENTITY = "Quick, Draw! 64165e40773344c96e39"


def test_identity_of_a_custom_gallery_is_stable(tmp_path):
    (tmp_path / "cat.ndjson").write_bytes(FILE_CONTENT)
    assert open_gallery(tmp_path).identity == CUSTOM_IDENTITY


def test_identity_of_local_quickdraw_files_is_stable(tmp_path, monkeypatch):
    (tmp_path / "quickdraw").mkdir()
    (tmp_path / "quickdraw/cat.ndjson").write_bytes(FILE_CONTENT)
    monkeypatch.setenv("SKETCHPAIR_DATA", str(tmp_path))
    assert open_gallery().identity == LOCAL_QUICKDRAW_IDENTITY


def test_identity_of_downloaded_quickdraw_is_stable():
    assert open_gallery().identity == DOWNLOADED_QUICKDRAW_IDENTITY


@pytest.mark.parametrize(("with_keys", "expected"), [(True, ("yoga", "person")), (False, ("yoga",))])
def test_only_quickdraw_yoga_sketches_serve_for_people(tmp_path, with_keys, expected):
    path = write_ndjson([replace(SKETCHES[0], category="yoga")], tmp_path / "a.ndjson", with_keys=with_keys)
    assert open_gallery(path).object_categories == expected


def test_sketch_without_a_category_among_others_is_rejected(tmp_path):
    write_ndjson(SKETCHES[:1], tmp_path / "labeled.ndjson")
    write_ndjson(SKETCHES[:1], tmp_path / "unlabeled.ndjson", with_words=False)
    with pytest.raises(InvalidInputError, match=r"unlabeled\.ndjson"):
        open_gallery(tmp_path)


def test_per_category_is_rejected_for_a_custom_gallery(gallery_path):
    with pytest.raises(InvalidArgumentError, match="per_category"):
        open_gallery(gallery_path, per_category=5)
