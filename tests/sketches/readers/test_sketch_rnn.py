import os
import pickle
import zipfile

import numpy as np
import pytest
from support.sketch_files import CAT, write_cat_file
from support.synthetic import compute_chamfer_distance

from sketchpair import read_sketches
from sketchpair.errors import InvalidInputError


def test_array_pickled_by_python_3_at_protocol_2_is_read(tmp_path):
    sequences = np.load(write_cat_file(tmp_path, "cat.full.npz"), allow_pickle=True)["train"]
    pickled = pickle.dumps(sequences, protocol=2)
    assert b"_codecs" in pickled
    with zipfile.ZipFile(tmp_path / "cat.npz", "w") as archive, archive.open("train.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(sequences))
        file.write(pickled)
    assert compute_chamfer_distance(next(read_sketches(tmp_path / "cat.npz")), CAT) < 1


def test_pickle_cannot_run_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    np.savez(tmp_path / "cat.npz", train=np.array([DirectoryCreator()]))
    with pytest.raises(InvalidInputError, match="mkdir"):
        list(read_sketches(tmp_path / "cat.npz"))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("flag", [1, 32, 64])
def test_archive_with_a_flipped_flag_is_rejected_by_name(tmp_path, flag):
    path = write_cat_file(tmp_path, "cat.full.npz")
    content = bytearray(path.read_bytes())
    central_directory_start = content.rindex(b"PK\1\2")
    content[central_directory_start + 8] |= flag
    path.write_bytes(content)
    with pytest.raises(InvalidInputError, match=r"cat\.full\.npz"):
        list(read_sketches(tmp_path))
