import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.shards import write_shard

from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.sources.records import ByteRange, ColumnNames
from sketchpair.sources.shards import find_shards

pytestmark = pytest.mark.filterwarnings("error::sketchpair.errors.InputWarning")

MEMBERS = [
    ("./d/a.jpg", "A"),
    ("./d/a.txt", "first"),
    ("./d/a.2.jpg", "A2"),
    ("./d/a.2.txt", "second"),
    ("./d/b.jpg", (tarfile.LNKTYPE, "./d/a.jpg")),
    ("./d/b.json", '{"caption": null}'),
    ("./d/b.txt", (tarfile.LNKTYPE, "./d/a.2.txt")),
    ("./e/c.jpg", (tarfile.SYMTYPE, "../d/b.jpg")),
    ("./e/c.jpg.txt", "third"),
    ("./e/._c.jpg", "AppleDouble"),
    ("./#recycle/d.jpg", "deleted"),
]


def read_shard(path, **columns):
    """Return the content and the caption of each photo, by member name."""
    shards = find_shards([path])
    photos = {}
    for record in shards.read_records(ColumnNames(**columns), in_place=shards.is_uncompressed):
        content = record.content
        if isinstance(content, ByteRange):
            content = path.read_bytes()[content.offset : content.offset + content.size]
        photos[record.name.partition("/")[2]] = (content.decode(), record.caption)
    return photos


@given(st.permutations(MEMBERS), st.sampled_from(["s.tar", "s.tar.gz"]))
def test_member_order_and_links_do_not_change_the_samples(tmp_path, members, filename):
    assert read_shard(write_shard(tmp_path / filename, members)) == {
        "d/a.jpg": ("A", "first"),
        "d/a.2.jpg": ("A2", "second"),
        "d/b.jpg": ("A", "second"),
        "e/c.jpg": ("A", "third"),
    }


@pytest.mark.parametrize(
    "names",
    [
        ["cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"],
        ["2024.01.05 beach.jpg", "2024.01.06 park.jpg"],
        ["x_jpg.rf.a1b2.jpg", "x_jpg.rf.c3d4.jpg"],
        ["a.jpg", "a.edited.jpg", "a.png", "b.jpg", "c.jpg"],
    ],
)
def test_filenames_with_a_shared_key_are_separate_photos(tmp_path, names):
    path = write_shard(tmp_path / "s.tar", [(name, name) for name in names])
    assert read_shard(path) == {name: (name, None) for name in names}


@pytest.mark.parametrize(("image_column", "extension"), [(None, "jpg"), ("mask.png", "mask.png")])
def test_image_columns_form_one_sample(tmp_path, image_column, extension):
    names = [f"{key}.{column}" for column in ("mask.png", "jpg", "input.png", "png") for key in "xy"]
    path = write_shard(tmp_path / "s.tar", [(name, name) for name in names] + [("x.txt", "a cat")])
    with pytest.warns(InputWarning, match=r": 6 \("):
        photos = read_shard(path, image=image_column)
    assert photos == {f"x.{extension}": (f"x.{extension}", "a cat"), f"y.{extension}": (f"y.{extension}", None)}


UNUSED_MEMBERS = {
    "no photo": ([("b.txt", "no photo")], r"1 \(s\.tar: b\.txt\)"),
    "broken links": (
        [("b.jpg", (tarfile.SYMTYPE, "missing.jpg")), ("c.jpg", (tarfile.SYMTYPE, "c.jpg"))],
        r"2 \(s\.tar: b\.jpg, s\.tar: c\.jpg\)",
    ),
    "not utf-8": ([("a.txt", "café".encode("cp1252"))], r"1 \(s\.tar: a\.txt\)"),
    "yolo label": ([("a.txt", "0 0.5 0.5 0.2 0.2")], r"1 \(s\.tar: a\.txt\)"),
    "shadowed": ([("a.json", "{}"), ("a.json", "{}")], r"1 \(s\.tar: a\.json\)"),
}


@pytest.mark.parametrize(("members", "pattern"), UNUSED_MEMBERS.values(), ids=UNUSED_MEMBERS)
def test_unused_members_are_counted(tmp_path, members, pattern):
    with pytest.warns(InputWarning, match=pattern):
        assert read_shard(write_shard(tmp_path / "s.tar", [("a.jpg", "A"), *members])) == {"a.jpg": ("A", None)}


def test_repeated_image_is_rejected(tmp_path):
    with pytest.raises(InvalidInputError, match=r"a\.jpg"):
        read_shard(write_shard(tmp_path / "s.tar", [("a.jpg", "A"), ("a.jpg", "B")]))


def test_concatenated_archives_are_rejected(tmp_path):
    path = write_shard(tmp_path / "s.tar", [("a.jpg", "A")])
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InvalidInputError, match="--ignore-zeros"):
        read_shard(path)
