import logging
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.annotation_files import create_label_mapper, write_files

from sketchpair.categories import UnknownCategoryError
from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.sources.label_resolver import LabelResolver
from sketchpair.sources.labels import DIRECTORY_LABELS, read_directory_labels, read_label_map, read_labels

pytestmark = pytest.mark.filterwarnings("ignore::sketchpair.errors.InputWarning")

PHOTO_NAMES = ["a/x.jpg", "b/x.jpg", "é, y.JPG"]
LABEL_RESOLVER = LabelResolver(create_label_mapper(), can_borrow=True)


def read_label_file(directory, content, **options):
    """Return each photo's box or, without one, its category."""
    write_files(directory, {"labels.csv": content})
    annotations = read_labels(directory / "labels.csv", PHOTO_NAMES, LABEL_RESOLVER.resolve_labels, **options)
    return {name: annotation.box or annotation.category for name, annotation in annotations.items()}


@pytest.mark.parametrize(
    "content",
    [
        'photo,category\na/x.jpg,hot dog\n"é, y.JPG",cat\n',
        "\ufeffPhoto;Category\r\n;\r\nA\\X.jpg;Hot_Dog\r\n\r\ne\u0301, y.jpg;CAT\r\n",
        "a/x.jpg\thot-dog\né, y\tcat",
        'My labels\n\n,label,notes,filename\n,hotdog,,./a/x.jpg\n,cat,"two\nlines","é, y.JPG"\n,,,b/x.jpg',
        'sep=,\nC:\\Users\\me\\a\\x.jpg, hot dog\n"/home/me/é, y.JPG", cat\ngone.jpg,dog',
    ],
)
def test_spreadsheet_dialects_give_the_same_labels(tmp_path, content):
    assert read_label_file(tmp_path, content) == {"a/x.jpg": "hot dog", "é, y.JPG": "cat"}


@pytest.mark.parametrize(
    "content",
    [
        "photo,category,x0,y0,x1,y1\na/x.jpg,cat,10,20,3.05E+01,60",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na/x.jpg,640,480,cat,10,20,30.5,60",
        "Image Name;X;Y;W;H\na/x.jpg;10;20;20,5;40",
    ],
)
def test_box_layouts_give_the_same_corners(tmp_path, content):
    assert read_label_file(tmp_path, content) == {"a/x.jpg": (10, 20, 30.5, 60)}


@pytest.mark.parametrize(
    ("content", "pattern"),
    [("a/x.jpg,girafe", "line 1.*giraffe"), ("a/x.jpg,girafe\nb/x.jpg,zebar", "line 1.*'girafe'.*line 2.*'zebar'")],
)
def test_unknown_labels_are_reported_with_their_lines(tmp_path, content, pattern):
    with pytest.raises(UnknownCategoryError, match=pattern):
        read_label_file(tmp_path, content)


# The content, and a pattern for the location or the value that the error must contain.
INVALID_FILES = {
    "ambiguous photo": ("x.jpg,cat", r"a/x\.jpg.*b/x\.jpg"),
    "two categories": ("a/x.jpg,cat\na/x.jpg,dog", "line 2.*cat.*dog"),
    "two labels without a category": ("a/x.jpg,fox\na/x.jpg,wolf", "line 2.*fox.*wolf"),
    "only a split column": ("photo,split\na/x.jpg,test", "photo, split"),
    "no matching photo": ("other.jpg,cat", r"labels\.csv"),
    "no category heading": ("photo,who,what\na/x.jpg,me,cat", "photo, who, what"),
    "box without headings": ("a/x.jpg,cat,1,2,30,40", "line 1"),
    "box in one column": ('photo,label,bbox\na/x.jpg,cat,"[1,2,30,40]"', "bbox"),
    "box in fractions": ("photo,x0,y0,x1,y1\na/x.jpg,0.1,0.1,0.5,0.5", r"line 2.*\(0\.1, 0\.1, 0\.5, 0\.5\)"),
    "inverted box": ("photo,x0,y0,x1,y1\na/x.jpg,50,1,5,9", r"\(50, 1, 5, 9\)"),
    "ambiguous comma": ("photo;x0;y0;x1;y1\na/x.jpg;1;1;1,234;9", "'1,234'"),
    "incomplete box": ("photo,x0,y0,x1,y1\na/x.jpg,1,1,5,\n", "line 2.*''"),
    "two boxes": ("photo,x0,y0,x1,y1\na/x.jpg,1,1,5,5\na/x.jpg,2,2,6,6", "line 3.*`annotations`"),
    "utf-16": ("a/x.jpg,cat".encode("utf-16"), "UTF-8"),
}


@pytest.mark.parametrize(("content", "pattern"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_is_rejected(tmp_path, content, pattern):
    with pytest.raises(InvalidInputError, match=pattern):
        read_label_file(tmp_path, content)


def test_unmatched_rows_are_counted(tmp_path):
    with pytest.warns(InputWarning, match=r"2 \('gone\.jpg', 'lost\.jpg'\)"):
        assert read_label_file(tmp_path, "photo,species\ngone.jpg,cat\na/x.jpg,dog\nlost.jpg,cat") == {"a/x.jpg": "dog"}


def test_warnings_and_log_lines_can_be_disabled(tmp_path, recwarn, caplog):
    with caplog.at_level(logging.INFO, "sketchpair"):
        assert read_label_file(tmp_path, "gone.jpg,cat\na/x.jpg,dog", warn=False) == {"a/x.jpg": "dog"}
    assert not recwarn.list
    assert not caplog.records


@given(st.lists(st.sampled_from(["a/x.jpg", "cat", "photo", "label", ",", ";", '"', "\n", "\r", "\0", ".", "/", "'"])))
def test_fuzzed_file_is_read_or_rejected(tmp_path, tokens):
    with suppress(InvalidInputError, UnknownCategoryError):
        assert set(read_label_file(tmp_path, "".join(tokens))) <= set(PHOTO_NAMES)


def test_directory_labels_skip_split_directories():
    expected = {"cars_train/cat/1.jpg": "cat", "cars_test/dog/1.jpg": "dog"}
    annotations = read_labels(DIRECTORY_LABELS, list(expected), LABEL_RESOLVER.resolve_labels)
    assert {name: annotation.category for name, annotation in annotations.items()} == expected


def test_directory_labels_are_required_by_default():
    paths = {"1.jpg": "train/1.jpg", "2.jpg": "test/2.jpg"}
    assert read_directory_labels(paths, allow_empty=True) == {}
    with pytest.raises(InvalidInputError, match="labels="):
        read_directory_labels(paths)


def test_label_map_may_be_a_string_or_a_file(tmp_path):
    write_files(tmp_path, {"map.csv": "from,to\nfox,dog\nlynx,cat"})
    assert (
        read_label_map("fox=dog, lynx = cat") == read_label_map(tmp_path / "map.csv") == {"fox": "dog", "lynx": "cat"}
    )
