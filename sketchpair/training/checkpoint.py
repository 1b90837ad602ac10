"""Saving and resuming a training run, without overwriting the encoder of another run."""

import logging
import time
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..errors import CorruptDataError, FormatVersionError, OutputExistsError, format_truncated_list
from ..io.locks import lock_directory
from ..io.outputs import prepare_output_directory
from ..io.storage import write_atomically
from ..models.encoders.encoder import CONFIG_FILENAME, WEIGHTS_FILENAME, Encoder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CHECKPOINT_FILENAME = "checkpoint.pt"
_RESTART_ADVICE = "Choose another `out`. To train the existing encoder further, also pass it as `init`."
# The implied values of the settings that the earliest checkpoints do not record.
_IDENTITY_DEFAULTS = {
    "init": None,
    "optimiser": "adamw",
    "blocks": 0,
    "balanced": False,
    "sharpness": 12.0,
    "spare": False,
}


class Checkpoint:
    """The resumable state of a training run, in CHECKPOINT_FILENAME.

    Args:
        directory: The run's output directory.
        identity: The settings and data digests that a resumed run must share.
        components: Objects with `state_dict` and `load_state_dict`, by their key in the file.

    Attributes:
        step: The number of completed steps. The training loop updates it.
        elapsed_seconds: The training time up to the last save, including that before any resume.
    """

    def __init__(self, directory: Path, identity: dict[str, Any], components: Mapping[str, Any]) -> None:
        self.directory = directory
        self.step = 0
        self.elapsed_seconds = 0.0
        self._path = directory / CHECKPOINT_FILENAME
        self._identity = identity
        self._components = components
        self._last_save_time = time.monotonic()

    @property
    def seconds_since_save(self) -> float:
        """The time since the last save, or else since construction."""
        return time.monotonic() - self._last_save_time

    def save(self) -> None:
        """Write the checkpoint atomically."""
        self.elapsed_seconds += self.seconds_since_save
        self._last_save_time = time.monotonic()
        state = {
            **{key: component.state_dict() for key, component in self._components.items()},
            "format_version": FORMAT_VERSION,
            "identity": self._identity,
            "step": self.step,
            "seconds": self.elapsed_seconds,
        }
        with write_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state, file)

    def restore(self) -> None:
        """Load the checkpoint into the components, if there is one.

        Raises:
            CorruptDataError: If it is damaged.
            FormatVersionError: If it comes from a newer release.
            OutputExistsError: If it has another identity.
        """
        if not self._path.exists():
            return
        state = self._read_state()
        stored_identity = _IDENTITY_DEFAULTS | state["identity"]
        if changed_names := [name for name, value in stored_identity.items() if self._identity.get(name) != value]:
            raise OutputExistsError(
                f"{self.directory} was trained with other settings ({', '.join(changed_names)}). Choose another `out`."
            )
        for key, component in self._components.items():
            if state.get(key):  # the gradient scaler has a state only in fp16
                component.load_state_dict(state[key])
        self.step, self.elapsed_seconds = state["step"], state["seconds"]
        logger.info("Resuming at step %d.", self.step)

    def _read_state(self) -> dict[str, Any]:
        with self._path.open("rb") as file:
            try:
                state = torch.load(file, map_location="cpu", weights_only=True)
                format_version = state["format_version"]
            except Exception as error:  # torch raises a different class for each kind of damage
                has_encoder = (self.directory / WEIGHTS_FILENAME).exists()
                advice = _RESTART_ADVICE if has_encoder else "Delete it to train from the start."
                raise CorruptDataError(f"{self._path} is damaged, so training cannot resume. {advice}") from error
        if format_version > FORMAT_VERSION:
            raise FormatVersionError(f"{self._path} comes from a newer sketchpair. Upgrade to resume it.")
        return state


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold it exclusively for the duration of the block.

    Raises:
        RunLockedError: If another training run holds it.
        OutputExistsError: If it is not an encoder's directory, or holds an encoder without a checkpoint.
    """
    prepare_output_directory(directory, "encoder")
    with lock_directory(directory):
        if (directory / WEIGHTS_FILENAME).exists() and not (directory / CHECKPOINT_FILENAME).exists():
            raise OutputExistsError(
                f"{directory} holds an encoder and no {CHECKPOINT_FILENAME}, so training would overwrite it. "
                f"{_RESTART_ADVICE}"
            )
        yield


def check_same_categories(directory: Path, categories: Set[str]) -> None:
    """Check the categories of any encoder in `directory`, for checkpoints whose identity has no digest of the labels.

    Raises:
        OutputExistsError: If the encoder was not trained on exactly `categories`.
    """
    if not all((directory / filename).is_file() for filename in (CONFIG_FILENAME, WEIGHTS_FILENAME)):
        return
    if differences := sorted(Encoder.load(directory, "cpu").categories ^ categories):
        raise OutputExistsError(
            f"{directory} was trained with other categories ({format_truncated_list(differences)}). {_RESTART_ADVICE}"
        )
