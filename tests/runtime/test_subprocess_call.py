import pytest

from sketchpair.errors import FileSystemError, MissingDependencyError, WorkerError
from sketchpair.runtime.subprocess_call import call_in_subprocess


def test_the_function_gets_its_arguments(tmp_path):
    call_in_subprocess("os:mkdir", path=str(tmp_path / "created"))
    assert (tmp_path / "created").is_dir()


@pytest.mark.parametrize(
    ("function", "arguments", "expected_error"),
    [
        ("sketchpair.errors:import_optional", {"module": "absent", "extra": "all"}, MissingDependencyError),
        ("os:rmdir", {"path": "absent"}, FileSystemError),
        ("importlib:import_module", {"name": "absent"}, WorkerError),
    ],
)
def test_an_exception_is_raised_in_the_caller(function, arguments, expected_error):
    with pytest.raises(expected_error, match="absent"):
        call_in_subprocess(function, **arguments)
