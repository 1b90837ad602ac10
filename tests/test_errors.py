import errno
import os

import pytest

from sketchpair import errors


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES, errno.ENOLCK, errno.EIO])
def test_an_os_error_names_the_directory_of_a_temporary_file(code):
    error = errors.convert_os_error(OSError(code, os.strerror(code), "my-run/.1234.partial"))
    assert isinstance(error, errors.FileSystemError)
    assert "my-run" in str(error) and "1234" not in str(error)


def test_a_missing_optional_module_names_its_extra():
    with pytest.raises(errors.MissingDependencyError, match=r"absent_module.*\[train\]"):
        errors.import_optional("absent_module", "train")


@pytest.mark.parametrize(("items", "expected"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_a_long_list_is_truncated(items, expected):
    assert errors.format_truncated_list(iter(items), max_count=2) == expected
