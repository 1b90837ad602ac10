"""The training methods. To add one, subclass `base.Method` in a new module and list it in `METHODS`.

Methods are imported on demand, so that the command's help can list them without loading torch. "The paper" is Morales,
Murrugarra-Llerena and Saavedra, "Leveraging Unlabeled Data for Sketch-based Understanding".
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from ...errors import InvalidArgumentError

if TYPE_CHECKING:
    from .base import Method

METHODS = {
    "byol": "byol:Byol",
    "vae": "vae:Vae",
    "m2": "m2:M2",
    "ssvae": "ssvae:SemiSupervisedVae",
    "supervised": "supervised:Supervised",
    "neighbours": "neighbours:Neighbours",
    "pose": "pose:Pose",
    "distil": "distil:Distil",
    "sbir": "sbir:Sbir",
}


def get_method_class(name: str) -> type[Method]:
    """Import and return the method `name`.

    Raises:
        InvalidArgumentError: If `name` is not a key of `METHODS`.
    """
    if name not in METHODS:
        raise InvalidArgumentError(f"`method` must be one of {', '.join(METHODS)}, got {name!r}.")
    return resolve_name(f"{__name__}.{METHODS[name]}")
