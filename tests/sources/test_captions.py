import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.annotation_files import write_files

from sketchpair.errors import InputWarning, InvalidInputError
from sketchpair.sources.captions import load_metadata_splits, load_sidecar_captions, read_captions
from sketchpair.sources.photo_names import PhotoNameIndex

pytestmark = pytest.mark.filterwarnings("error")


def format_jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_caption_file(directory, content, photo_names):
    write_files(directory, {"captions.csv": content})
    return read_captions(directory / "captions.csv", PhotoNameIndex(photo_names))


@pytest.mark.parametrize(
    "content",
    [
        'photo,caption\na/x.jpg,"a cat, asleep"',
        "\ufeffMy captions;\r\n;\r\nFile;Caption\r\na\\x.jpg;a cat, asleep\r\n",
        'image_name,author,caption\na/x.jpg,A. N. Other,"a cat, asleep"',
        "id\tpic\tfile_name\ttext\n7\t1\ta/x.jpg\ta cat, asleep",
        'a/x.jpg,"a cat, asleep",,\n',
    ],
)
def test_spreadsheet_dialects_give_the_same_caption(tmp_path, content):
    assert read_caption_file(tmp_path, content, ["a/x.jpg"]) == {"a/x.jpg": "a cat, asleep"}


# The content, and a pattern for the location or the value that the error must contain.
INVALID_FILES = {
    "unquoted comma": ("photo,caption\na.jpg,a cat, asleep", "line 2"),
    "unquoted comma under empty headings": ("photo,caption,,\nb.jpg,a dog,,\na.jpg,a cat, asleep,", "line 3"),
    "three columns without headings": ("a.jpg,me,a cat", "line 1"),
    "unclosed quote": ('photo,caption\na.jpg,"a cat\nb.jpg,a dog\n', "line 2"),
    "quote closed in the next row": ('photo,caption\na.jpg,"a cat\nb.jpg,a nail of 5"\n', "line 2"),
    "no caption heading": ("photo,author\na.jpg,me", "photo, author"),
    "two captions": ("a.jpg,a cat\na.jpg,a dog", r"line 2.*a\.jpg"),
    "no matching photo": ("c.jpg,a cat", r"captions\.csv"),
}


@pytest.mark.parametrize(("content", "pattern"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_caption_file_is_rejected(tmp_path, content, pattern):
    with pytest.raises(InvalidInputError, match=pattern):
        read_caption_file(tmp_path, content, ["a.jpg", "b.jpg"])


@pytest.mark.parametrize(
    "files",
    [
        {"train/metadata.jsonl": format_jsonl({"file_name": "x/1.jpg", "text": "a cat, asleep"})},
        {"metadata.jsonl": "\ufeff\n" + format_jsonl({"file_name": "./train\\x\\1.JPG", "caption": ["a cat, asleep"]})},
        {"train/x/metadata.csv": 'file_name,label,text\r\n1.jpg,3,"a cat, asleep"\r\n'},
        {"metadata.csv": "Image;Caption\n1;a cat, asleep\n"},
        {"train/x/1.txt": "\ufeffa cat, asleep\r\n", "train/x/README.txt": "About these photos"},
        {"train/x/1.caption": "a cat, asleep", "train/x/1.txt": "0 0.5 0.5 0.2 0.2"},
        {"train/x/1.jpg.txt": "a cat, asleep"},
        {"train/x/1.json": '{"caption": "a cat, asleep", "status": "success"}'},
    ],
)
def test_each_sidecar_layout_gives_the_caption(tmp_path, files):
    write_files(tmp_path, {"train/x/1.jpg": "", "train/x/2.jpg": "", **files})
    assert load_sidecar_captions(tmp_path, ["train/x/1.jpg", "train/x/2.jpg"]) == {"train/x/1.jpg": "a cat, asleep"}


def test_parquet_metadata_gives_captions_and_splits(tmp_path):
    columns = {"file_name": ["1.jpg", "2.jpg"], "text": ["a cat", None], "split": ["train", "Test"]}
    pq.write_table(pa.table(columns), tmp_path / "metadata.parquet")
    assert load_sidecar_captions(tmp_path, ["1.jpg", "2.jpg"]) == {"1.jpg": "a cat"}
    assert load_metadata_splits(tmp_path, ["1.jpg", "2.jpg"]) == {"1.jpg": "train", "2.jpg": "Test"}


@pytest.mark.parametrize(
    "text", ["", "3", "0 0.5 0.5 0.2 0.2\n1 .1 .1 1e-2 .1", "Car 0.00 0 -1.57 599 156 629 189", "a/1.jpg\na/2.jpg"]
)
def test_label_files_are_not_captions(tmp_path, text):
    write_files(tmp_path, {"1.txt": text, "classes.txt": "cat\ndog", "1.json": '{"shapes": []}'})
    assert load_sidecar_captions(tmp_path, ["1.jpg", "classes.jpg"]) == {}


UNUSED_ENTRIES = {
    "no matching photo": ("3.txt", "a dog"),
    "not utf-8": ("2.txt", "un café".encode("cp1252")),
    "second caption": ("1.txt", "cat, indoors"),
    "truncated json": ("metadata.jsonl", '{"file_name": "2.jpg", "te'),
    "json without file_name": ("metadata.jsonl", '{"text": "a dog"}'),
    "csv without file_name": ("metadata.csv", "id,text\n2,a dog"),
    "unquoted comma": ("metadata.csv", "file_name,text\n2.jpg,a dog, asleep"),
    "truncated parquet": ("metadata.parquet", "PAR1"),
}


@pytest.mark.parametrize(("filename", "content"), UNUSED_ENTRIES.values(), ids=UNUSED_ENTRIES)
def test_unused_entry_is_counted_once(tmp_path, filename, content):
    write_files(tmp_path, {"1.caption": "a cat", filename: content})
    with pytest.warns(InputWarning, match=rf": 1 \(.*{filename}") as caught_warnings:
        assert load_sidecar_captions(tmp_path, ["1.jpg", "2.jpg"]) == {"1.jpg": "a cat"}
        assert load_metadata_splits(tmp_path, ["1.jpg", "2.jpg"]) == {}
    assert len(caught_warnings) == 1


def test_row_of_deleted_photo_does_not_match_another_directory(tmp_path):
    write_files(tmp_path, {"metadata.csv": "file_name,text\n1.jpg,a cat\n2.jpg,a dog", "other/2.jpg": ""})
    with pytest.warns(InputWarning, match="line 3"):
        assert load_sidecar_captions(tmp_path, ["1.jpg", "other/2.jpg"]) == {"1.jpg": "a cat"}


def test_single_photo_ignores_captions_of_its_siblings(tmp_path):
    write_files(tmp_path, {"1.jpg": "", "1.txt": "a cat", "2.txt": "a dog"})
    assert load_sidecar_captions(tmp_path / "1.jpg", ["1.jpg"]) == {"1.jpg": "a cat"}


def test_conflicting_splits_are_rejected(tmp_path):
    write_files(tmp_path, {"metadata.csv": "file_name,split\n1.jpg,train\n1.jpg,test"})
    with pytest.raises(InvalidInputError, match="line 3"):
        load_metadata_splits(tmp_path, ["1.jpg"])
