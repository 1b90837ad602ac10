"""Load and run a sketch encoder. A saved encoder is a directory with config.json and model.safetensors."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from streamable import stream

from ...errors import InvalidArgumentError, InvalidInputError, SketchpairError
from ...io import hub
from ...io.storage import PACKAGE_DATA_DIRECTORY, PathLike, compute_digest, compute_file_digest, read_versioned_json
from ...runtime.backend import Backend
from ...runtime.cpu import get_cpu_count
from ...runtime.model_spec import ModelSpec, Network
from ...sketches.raster import RASTER_VERSION
from ...sketches.sketch import Sketch
from ..descriptors import GridDescriptor
from ..photo_model import SIGLIP_IMAGE_SIZE
from ..pretrained import SIGLIP, download_imagenet_weights
from .architecture import TUNED_BACKBONE, Architecture
from .retrieval_head import RetrievalHead

# Increment when a change to a module of this package changes an encoder's outputs.
ENCODER_VERSION = 1

ENCODER_FORMAT_VERSION = 3  # of config.json. 1 has no `photo_backbone`, and 2 no `global_scale` or `cell_weight`
CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "model.safetensors"

SHIPPED_ENCODERS = ("retrieval", "light", "pose", "byol", "distil")
UNTRAINED_ENCODERS = {
    "hog": Architecture("hog", size=64, line_width=1.5, dimensions=0),
    "imagenet": Architecture("resnet18.a1_in1k", size=128, line_width=2.0, dimensions=0),
}
BUILT_IN_ENCODERS = (*SHIPPED_ENCODERS, *UNTRAINED_ENCODERS)

# Fields that a config.json may lack. A fingerprint includes them only when they are set, so that it stays stable.
_OPTIONAL_FIELDS = ("stage", "blocks", "attention", "adapted", "photo_backbone")
_SKETCHES_PER_CUDA_CALL = 1024
_CUDA_BATCH_SIZE = 256
_CPU_BATCH_PIXELS = 2**18
_MIN_CPU_BATCH_SIZE = 8


@dataclass(frozen=True)
class Encoder:
    """Maps sketches to L2-normalized embeddings. Create one with `Encoder.load`.

    Attributes:
        name: The built-in name, the directory's name, or the Hub repository.
        architecture: The network's configuration.
        weights_path: The safetensors file, or None for an untrained encoder.
        training: The record of its training in config.json: the method, recipe, categories and validation metrics.
        backend: The device and precision that it runs at.
    """

    name: str
    architecture: Architecture
    weights_path: Path | None = None
    training: dict[str, Any] = field(default_factory=dict)
    backend: Backend = field(default_factory=Backend)

    @classmethod
    def load(cls, name: PathLike = "retrieval", device: str = "auto", precision: str = "fast") -> Encoder:
        """Load an encoder's configuration. The network is loaded on first use, and no pickle is ever opened.

        Args:
            name: A built-in name, a directory, or USER/NAME[@REVISION] on the Hub.
            device: "auto", "cpu" or "cuda".
            precision: "fast" or "fp32".

        Returns:
            The encoder.

        Raises:
            InvalidInputError: `name` is not an encoder.
            DownloadError: The download from the Hub failed.
            CorruptDataError: config.json is damaged.
            FormatVersionError: A later release of sketchpair saved it.
        """
        return cls.from_backend(Backend(device, precision), name)

    @classmethod
    def from_backend(cls, backend: Backend, name: PathLike) -> Encoder:
        """Load the encoder `name` as `load` does, to run on an existing `backend`."""
        if name in UNTRAINED_ENCODERS:
            return cls(str(name), UNTRAINED_ENCODERS[str(name)], backend=backend)
        directory = _resolve_directory(name)
        config_path = directory / CONFIG_FILENAME
        config = read_versioned_json(config_path, ENCODER_FORMAT_VERSION)
        try:
            architecture = Architecture(**config["architecture"])
        except (KeyError, TypeError) as error:
            raise InvalidInputError(f"{config_path} does not describe a sketchpair encoder.") from error
        display_name = str(name) if hub.parse_repository(str(name)) else directory.resolve().name
        weights_path = directory.absolute() / WEIGHTS_FILENAME
        return cls(display_name, architecture, weights_path, config.get("training", {}), backend)

    @property
    def categories(self) -> frozenset[str]:
        """The categories whose sketches it was trained on, with or without their labels."""
        return frozenset(self.training.get("categories", ()))

    @property
    def is_imagenet_pretrained(self) -> bool:
        """Whether it, or an encoder that it was fine-tuned from, started from ImageNet weights."""
        return bool(self.training.get("from_imagenet") or self.training.get("recipe", {}).get("pretrained"))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the weights and the architecture. Runs record it, so it is the same in every release."""
        fields = asdict(self.architecture)
        set_fields = {name: value for name, value in fields.items() if name not in _OPTIONAL_FIELDS or value}
        return compute_digest(set_fields, self.weights_path and compute_file_digest(self.weights_path))

    @cached_property
    def cache_key(self) -> str:
        """A digest of what its outputs depend on: the weights, the network, the rasterizer and the backend."""
        return compute_digest(self._spec.cache_key, RASTER_VERSION, self.backend.precision, self.backend.uses_cuda)

    def prepare(self) -> None:
        """Load the network now instead of on first use."""
        _ = self._network

    def embed(self, sketches: Iterable[Sketch]) -> np.ndarray:
        """Embed sketches.

        Args:
            sketches: N sketches, at any scale and position.

        Returns:
            float32 [N, D], L2-normalized.

        Raises:
            InvalidArgumentError: `sketches` is empty.
            CorruptDataError: The weights are damaged, or do not match the architecture.
        """
        batches = list(self.iter_embeddings(sketches))
        if not batches:
            raise InvalidArgumentError("There are no sketches to embed: `sketches` must have at least one.")
        return np.concatenate(batches)

    def embed_images(self, images: np.ndarray) -> np.ndarray:
        """Return the embeddings [N, D] of uint8 `images` [N, size, size] with ink 255 on 0, such as edge maps."""
        return self._network(images)[0]

    def iter_embeddings(self, sketches: Iterable[Sketch]) -> Iterator[np.ndarray]:
        """Yield the embeddings of `sketches` in batches, for more than fit in memory."""
        for outputs in self._iter_outputs(sketches):
            yield outputs[0]

    def iter_descriptors(self, sketches: Iterable[Sketch]) -> Iterator[GridDescriptor]:
        """Yield the descriptors of `sketches` in batches, after any adapter. Only a student of SigLIP has them."""
        for outputs in self._iter_outputs(sketches):
            yield self.adapt_sketch(GridDescriptor.from_flat(outputs[1]))

    def describe_images(self, images: np.ndarray) -> GridDescriptor:
        """Return a student's descriptors of `images`, which are as for `embed_images`, before any adapter."""
        return GridDescriptor.from_flat(self._network(images)[1])

    @cached_property
    def head(self) -> RetrievalHead | None:
        """What `train sbir` added to the student, or None for any other encoder."""
        if self.weights_path and (self.architecture.photo_backbone or self.architecture.adapted):
            return RetrievalHead.load(self.weights_path, self.architecture)
        return None

    def adapt_sketch(self, descriptor: GridDescriptor) -> GridDescriptor:
        """Return a sketch's `descriptor` after the adapter from `train sbir`, or unchanged if there is none."""
        return self.head.sketch_adapter(descriptor) if self.head else descriptor

    def adapt_photo(self, descriptor: GridDescriptor) -> GridDescriptor:
        """Return an object's `descriptor` after the adapter from `train sbir`, or unchanged if there is none."""
        return self.head.photo_adapter(descriptor) if self.head and self.head.photo_adapter else descriptor

    def load_photo_network(self, thread_count: int = 1) -> Network:
        """Load the photo network of a compact or large encoder, which uses `thread_count` CPU threads per call."""
        is_siglip = self.architecture.photo_backbone == TUNED_BACKBONE
        spec = ModelSpec(
            module=f"{__package__}.photo_networks",
            arguments={"photo_backbone": self.architecture.photo_backbone, "weights_path": str(self.weights_path)},
            weights_id=self.fingerprint,
            version=ENCODER_VERSION,
            input_shape=(SIGLIP_IMAGE_SIZE, SIGLIP_IMAGE_SIZE, 3),
            int8=is_siglip,
            fp32_modules=("pool",) if is_siglip else (),
        )
        return self.backend.load_network(spec, thread_count, SIGLIP.download if is_siglip else lambda: None)

    def _iter_outputs(self, sketches: Iterable[Sketch]) -> Iterator[list[np.ndarray]]:
        """Render and encode batches on every core, and yield the network's outputs in order."""
        architecture, network = self.architecture, self._network
        if self.backend.uses_cuda:
            batch_size = _SKETCHES_PER_CUDA_CALL
        else:
            batch_size = max(_MIN_CPU_BATCH_SIZE, _CPU_BATCH_PIXELS // architecture.size**2)
        batches = stream(sketches).group(batch_size)
        yield from batches.map(lambda batch: network(architecture.render_sketches(batch)), concurrency=get_cpu_count())

    @cached_property
    def _network(self) -> Network:
        if self.weights_path:
            return self.backend.load_network(self._spec)
        fetch_weights = partial(download_imagenet_weights, self.architecture.backbone)
        return self.backend.load_network(self._spec, fetch_weights=fetch_weights)

    @property
    def _spec(self) -> ModelSpec:
        weights_path = str(self.weights_path) if self.weights_path else None
        return ModelSpec(
            module=f"{__package__}.network",
            arguments={"architecture": asdict(self.architecture), "weights_path": weights_path},
            weights_id=self.fingerprint,
            version=ENCODER_VERSION,
            input_shape=(self.architecture.size, self.architecture.size),
            cuda_batch_size=_CUDA_BATCH_SIZE,
        )


def find_encoder(fingerprint: str, names: Iterable[PathLike] = SHIPPED_ENCODERS) -> Encoder | None:
    """Find an encoder by its content, because a later release may give the same name to better weights.

    Args:
        fingerprint: The `Encoder.fingerprint` that a run recorded.
        names: The built-in names or directories to try, in order. One that fails to load is skipped.

    Returns:
        The first encoder with that fingerprint, on the CPU, or None.
    """
    for name in names:
        with suppress(SketchpairError):
            encoder = Encoder.load(name, "cpu")
            if encoder.fingerprint == fingerprint:
                return encoder
    return None


def _resolve_directory(name: PathLike) -> Path:
    """Return the directory of a saved encoder, and download it first if it is on the Hub."""
    if name in SHIPPED_ENCODERS:
        return PACKAGE_DATA_DIRECTORY / "encoders" / name
    filenames = [CONFIG_FILENAME, WEIGHTS_FILENAME]
    if repository := hub.parse_repository(os.fspath(name)):
        advice = "Check the name, log in if the repository is private, or pass a directory as `encoder`."
        return hub.download_snapshot(*repository, filenames, advice)
    if not all((Path(name) / filename).is_file() for filename in filenames):
        raise InvalidInputError(
            f"{name} is not an encoder. Expected one of {', '.join(BUILT_IN_ENCODERS)}, "
            f"a directory with {CONFIG_FILENAME} and {WEIGHTS_FILENAME}, or USER/NAME on the Hub."
        )
    return Path(name)
