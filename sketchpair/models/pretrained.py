"""The pretrained models on the Hugging Face Hub: their downloads, and their embeddings of phrases."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..io import hub
from ..io.cache import get_or_build_entry
from ..io.storage import PACKAGE_DATA_DIRECTORY, compute_digest
from ..metrics import l2_normalize
from ..runtime.subprocess_call import call_in_subprocess

logger = logging.getLogger(__name__)

# Increment one when a change to models/NAME.py changes the outputs of its network or of its `embed_phrases`.
SIGLIP_VERSION = 1
DETR_VERSION = 1
OWL_VERSION = 1

MOBILENET_NAME = "mobilenetv3_large_100.ra_in1k"  # in timm

_OFFLINE_ADVICE = (
    "To work offline, run `sketchpair fetch` while online first, or pass `match='edges'`, which needs no photo model."
)
_IMAGENET_OFFLINE_ADVICE = (
    "To work offline, use an encoder or a recipe that needs no ImageNet weights, such as `recipe='small'`."
)
_WEIGHT_FILENAMES = ("config.json", "model.safetensors")
_TOKENIZER_FILENAMES = ("tokenizer_config.json", "special_tokens_map.json")


@dataclass(frozen=True)
class PretrainedModel:
    """A pinned revision of a model on the Hub.

    Attributes:
        name: The module of this package that defines the network, and the prefix of its shipped phrase embeddings.
        version: The version of that module's code, for cache keys.
        repository: The Hub repository.
        revision: The commit. The shipped heads and phrase embeddings are valid for these weights only.
        filenames: The files to download.
    """

    name: str
    version: int
    repository: str
    revision: str
    filenames: tuple[str, ...] = _WEIGHT_FILENAMES

    @property
    def module(self) -> str:
        """The import path of the module that defines the network."""
        return f"{__package__}.{self.name}"

    @property
    def shipped_phrases_path(self) -> Path:
        """The .npz file of the built-in `phrases` and their `embeddings`, for a model that has a text encoder."""
        return PACKAGE_DATA_DIRECTORY / "recognition" / f"{self.name}-phrases.npz"

    def download(self) -> Path:
        """Download the model's files unless they are cached, and return their directory.

        Raises:
            DownloadError: The files are not cached, and the download failed.
        """
        return _download_once(self)

    def load_module(self, module_class: Any) -> Any:
        """Load the weights into a class of transformers, with exportable attention.

        Its progress bar is hidden, and so is its report of the weights that the class does not use.
        """
        from transformers.utils import logging as transformers_logging

        directory = self.download()
        with ExitStack() as stack:
            stack.callback(transformers_logging.set_verbosity, transformers_logging.get_verbosity())
            transformers_logging.set_verbosity_error()
            previous_hook = transformers_logging.set_tqdm_hook(
                lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
            )
            stack.callback(transformers_logging.set_tqdm_hook, previous_hook)
            return module_class.from_pretrained(directory, attn_implementation="eager", use_safetensors=True)

    def embed_phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """Embed phrases. The built-in ones are shipped, and others go through the text encoder once and are cached.

        Args:
            phrases: N noun phrases, such as "a cat".

        Returns:
            float32 [N, D], L2-normalized.

        Raises:
            DownloadError: A phrase needs the text encoder, and its download failed.
        """
        embeddings = dict(load_phrase_embeddings(self.shipped_phrases_path))
        if new_phrases := sorted(set(phrases) - embeddings.keys()):
            embeddings |= zip(new_phrases, self._embed_new_phrases(new_phrases))
        return l2_normalize(np.array([embeddings[phrase] for phrase in phrases], np.float32))

    def _embed_new_phrases(self, phrases: list[str]) -> np.ndarray:
        def write_embeddings(path: Path) -> None:
            logger.info("Embedding %d category phrases with %s. This happens once.", len(phrases), self.repository)
            self.download()
            # In a subprocess, so that this process does not import torch.
            call_in_subprocess(f"{__name__}:_save_embeddings", module=self.module, phrases=phrases, path=str(path))

        cache_key = compute_digest(self.revision, self.version, phrases)
        return np.load(get_or_build_entry(f"phrases/{cache_key}.npy", write_embeddings))


SIGLIP = PretrainedModel(
    name="siglip",
    version=SIGLIP_VERSION,
    repository="google/siglip-base-patch16-224",
    revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    filenames=(*_WEIGHT_FILENAMES, *_TOKENIZER_FILENAMES, "spiece.model"),
)
DETR = PretrainedModel(
    name="detr",
    version=DETR_VERSION,
    repository="facebook/detr-resnet-50",
    revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
)
OWL = PretrainedModel(
    name="owl",
    version=OWL_VERSION,
    repository="google/owlvit-base-patch32",
    revision="cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    filenames=(*_WEIGHT_FILENAMES, *_TOKENIZER_FILENAMES, "vocab.json", "merges.txt"),
)
PRETRAINED_MODELS = (SIGLIP, DETR, OWL)


@cache
def load_phrase_embeddings(path: Path) -> dict[str, np.ndarray]:
    """Return each phrase's float16 embedding from a `shipped_phrases_path`. The result is shared: do not modify it."""
    with np.load(path) as arrays:
        return dict(zip(arrays["phrases"].tolist(), arrays["embeddings"]))


def is_timm_resnet(backbone: str) -> bool:
    """Return whether `backbone` names a timm ResNet.

    timm treats a prefix such as `hf-hub:` as a location to load from, which an encoder's config must not choose.
    """
    return backbone.startswith("resnet") and ":" not in backbone


def download_imagenet_weights(backbone: str) -> None:
    """Download a backbone's ImageNet weights, if timm has any, into the Hub's cache, where timm finds them.

    Args:
        backbone: The value of `Architecture.backbone`, or MOBILENET_NAME.

    Raises:
        DownloadError: The download failed. Left to timm, the failure would be a traceback.
    """
    if not (is_timm_resnet(backbone) or backbone == MOBILENET_NAME):
        return
    from timm import get_pretrained_cfg

    config = get_pretrained_cfg(backbone)
    if config and config.hf_hub_id:
        hub.download_snapshot(config.hf_hub_id, None, ["model.safetensors"], _IMAGENET_OFFLINE_ADVICE)


@cache
def _download_once(model: PretrainedModel) -> Path:
    return hub.download_snapshot(model.repository, model.revision, list(model.filenames), _OFFLINE_ADVICE)


def _save_embeddings(module: str, phrases: list[str], path: str) -> None:
    with Path(path).open("wb") as file:
        np.save(file, import_module(module).embed_phrases(phrases))
