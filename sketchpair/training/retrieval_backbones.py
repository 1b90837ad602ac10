"""What describes sketches and objects under the adapters of `train sbir`: one class for each `photo_backbone`.

Descriptors are float32 tensors [B, GRID_DIM + GLOBAL_DIM], laid out as `GridDescriptor.flat_vector`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, binary_cross_entropy_with_logits, grid_sample, normalize

from ..errors import RunMismatchError
from ..models.descriptor_extraction import DescriptorCache, TeacherFeatureCache, render_sketch_view
from ..models.descriptors import DOMAINS, GRID_DIM, Domain, load_projection, pool_tokens
from ..models.encoders.architecture import COMPACT_BACKBONE, FROZEN_BACKBONE, TUNED_BACKBONE
from ..models.encoders.encoder import Encoder
from ..models.encoders.photo_networks import CompactPhotoNetwork, TunableSiglip
from ..models.pretrained import MOBILENET_NAME, download_imagenet_weights
from ..retrieval.features import PhotoFeatureExtractor
from ..retrieval.photo_index import PhotoFeatureStore
from ..retrieval.trained_features import render_student_input
from ..runtime.torch_session import enable_fused_attention
from ..sketches.sketch import Sketch
from .methods.distil import compute_distillation_loss
from .object_views import ObjectViewCache
from .run_pairs import RunPairs

_DISTILLATION_WEIGHT = 8.0
_MASK_WEIGHT = 4.0
_MASK_BATCH_DIVISOR = 2  # the mask head trains on this fraction of a batch's photos
# The standard deviations of a random affine map's entries, and the range of the factors that change colors.
_CROP_JITTER, _PHOTO_JITTER = 0.03, 0.12
_MAX_COLOR_JITTER = 0.25
_GRAYSCALE_PROBABILITY = 0.2


class RetrievalBackbone(nn.Module):
    """The base class, in which the frozen student describes every sketch.

    Args:
        pairs: The training data.
        student: The initial encoder. Its backend runs the frozen networks.

    Attributes:
        network: The photo network that is trained and saved, if there is one.
        adapter_rate: The adapters' learning rate, as a multiple of the recipe's.
        discounts_bank: Whether `QueryBank.get_strengths` applies. It protects a search that works untrained.
        sample_size: How many of `QueryBank.gallery_sample` it describes, to align with the objects.
    """

    network: nn.Module | None
    adapter_rate = 1.0
    discounts_bank = True
    sample_size = 0

    def __init__(self, pairs: RunPairs, student: Encoder) -> None:
        super().__init__()
        self.network = None
        self._pairs, self._student = pairs, student
        self._sketches = [*pairs.train, *pairs.validation, *pairs.query_bank.sketches]
        self._extractor = PhotoFeatureExtractor(student.backend, pairs.run.manifest.settings.edges)
        self.device_marker = nn.Buffer(torch.empty(0), persistent=False)

    @property
    def bank_indices(self) -> np.ndarray:
        """The indices of the query bank for `describe_sketches`, which follow those of the pairs."""
        return np.arange(len(self._pairs.kinds), len(self._sketches))

    def describe_sketches(self, indices: np.ndarray, views: Sequence[Tensor] = ()) -> Tensor:
        """Return the descriptors of sketches. `views` are the loader's images of them, if it has rendered any."""
        return self._to_tensor(self._student_descriptors[indices.tolist()].flat_vector)

    def describe_queries(self, rows: np.ndarray) -> Tensor:
        """Return descriptors as a search would compute them, of `rows` of the query bank or of its gallery sample."""
        return self.describe_sketches(self.bank_indices[rows])

    def describe_objects(self, rows: np.ndarray) -> tuple[Tensor, Tensor | float]:
        """Return the descriptors of these rows of `RunPairs.items`, and any further training loss of theirs."""
        raise NotImplementedError

    @cached_property
    def _student_descriptors(self) -> DescriptorCache:
        student = self._student
        student.prepare()
        return DescriptorCache(
            self._sketches,
            student.cache_key,
            lambda sketches: student.describe_images(student.architecture.render_sketches(sketches)),
            batch_size=256 if student.backend.uses_cuda else 16,
        )

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device_marker.device)


class FrozenSiglip(RetrievalBackbone):
    """The search index's own descriptors of the objects.

    SigLIP describes the query bank and its gallery sample. For the run's many sketches the student stands in, at a
    fortieth of the cost.
    """

    def __init__(self, pairs: RunPairs, student: Encoder) -> None:
        super().__init__(pairs, student)
        self._features = PhotoFeatureStore(pairs.items, pairs.run.folder, self._extractor)
        if len(self._features.items) < len(pairs.items):
            raise RunMismatchError(f"Photos of {pairs.run.folder} changed while they were read. Train again.")
        bank = pairs.query_bank
        self.sample_size = len(bank.gallery_sample)
        self._query_descriptors = TeacherFeatureCache(bank.gallery_sample or bank.sketches, student.backend)

    @override
    def describe_queries(self, rows: np.ndarray) -> Tensor:
        return self._to_tensor(self._query_descriptors[rows.tolist()].flat_vector)

    @override
    def describe_objects(self, rows: np.ndarray) -> tuple[Tensor, float]:
        return self._to_tensor(self._features.get_descriptors(rows).flat_vector), 0.0


class TunedSiglip(RetrievalBackbone):
    """One SigLIP for sketches, crops and edge maps, with every layer trained."""

    network: TunableSiglip
    adapter_rate = 30.0

    def __init__(self, pairs: RunPairs, student: Encoder) -> None:
        super().__init__(pairs, student)
        self._views = ObjectViewCache(pairs.items, self._extractor)
        self.network = TunableSiglip()
        enable_fused_attention(self.network)
        for name, array in vars(load_projection()).items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    @override
    def describe_sketches(self, indices: np.ndarray, views: Sequence[Tensor] = ()) -> Tensor:
        ink = 255 * views[0][:, 0] if views else self._to_tensor(render_ink([self._sketches[i] for i in indices]))
        return self._describe_views("sketch", 255 - ink)

    @override
    def describe_objects(self, rows: np.ndarray) -> tuple[Tensor, float]:
        crops, edges = (self._to_tensor(self._views.get_field(name, rows.tolist())) for name in ("crop", "edges"))
        return fuse_edges(self._describe_views("photo", crops), self._describe_views("edges", edges)), 0.0

    def _describe_views(self, domain: Domain, views: Tensor) -> Tensor:
        """The differentiable `GridDescriptor.from_tokens`, of RGB [B, S, S, 3] or gray [B, S, S] from 0 to 255."""
        embeddings, tokens = self.network(views if views.ndim == 4 else views[..., None].expand(-1, -1, -1, 3))
        get_buffer, index = self.get_buffer, DOMAINS.index(domain)
        with torch.autocast(views.device.type, enabled=False):
            cells = pool_tokens(tokens.float()) @ get_buffer("grid_axes") - get_buffer("grid_means")[index]
            embeddings = (embeddings.float() - get_buffer("means")[index]) @ get_buffer("axes")
        return torch.cat([normalize(cells.flatten(1)), normalize(embeddings)], 1)


class CompactBackbone(RetrievalBackbone):
    """`CompactPhotoNetwork` on crops, and the student on their edges.

    The network also learns SigLIP's descriptors of the crops, and the masks of the photos' main objects.
    """

    network: CompactPhotoNetwork
    adapter_rate = 0.2
    discounts_bank = False

    def __init__(self, pairs: RunPairs, student: Encoder) -> None:
        super().__init__(pairs, student)
        download_imagenet_weights(MOBILENET_NAME)
        self._views = ObjectViewCache(pairs.items, self._extractor)
        self.network = CompactPhotoNetwork(pretrained=True)
        main_rows = {item.photo.name: row for row, item in reversed(list(enumerate(pairs.items)))}
        self._main_rows = np.array([main_rows[item.photo.name] for item in pairs.items])
        self._edge_descriptors: dict[int, np.ndarray] = {}

    @override
    def describe_objects(self, rows: np.ndarray) -> tuple[Tensor, Tensor | float]:
        crops = self._to_tensor(self._views.get_field("crop", rows.tolist()))
        if self.training:
            crops = _jitter_colors(_warp_images(crops, _sample_affine_maps(crops, _CROP_JITTER)))
        descriptors = self.network.describe_crops(*self.network.extract_maps(crops))
        fused_descriptors = fuse_edges(descriptors, self._describe_edges(rows.tolist()))
        if not self.training:
            return fused_descriptors, 0.0
        targets = self._to_tensor(self._views.get_field("teacher", rows.tolist()))
        distillation_loss = compute_distillation_loss(descriptors, targets)
        mask_loss = self._compute_mask_loss(self._main_rows[rows[::_MASK_BATCH_DIVISOR]].tolist())
        return fused_descriptors, _DISTILLATION_WEIGHT * distillation_loss + _MASK_WEIGHT * mask_loss

    def _describe_edges(self, rows: list[int]) -> Tensor:
        if new_rows := [row for row in rows if row not in self._edge_descriptors]:
            size = self._student.architecture.size
            images = np.stack([render_student_input(view, size) for view in self._views.get_field("edges", new_rows)])
            self._edge_descriptors |= zip(
                new_rows, self._student.describe_images(images).flat_vector.astype(np.float16)
            )
        return self._to_tensor(np.stack([self._edge_descriptors[row] for row in rows])).float()

    def _compute_mask_loss(self, rows: list[int]) -> Tensor:
        photos, masks = (self._to_tensor(self._views.get_field(name, rows)) for name in ("photo", "mask"))
        matrices = _sample_affine_maps(photos, _PHOTO_JITTER)
        matrices[::2, 0] *= -1  # mirrored
        maps = self.network.extract_maps(_jitter_colors(_warp_images(photos, matrices)))
        targets = _warp_images(masks[..., None], matrices)[..., 0] / 255
        return binary_cross_entropy_with_logits(self.network.segment_subjects(*maps).float(), targets)


BACKBONE_CLASSES = {FROZEN_BACKBONE: FrozenSiglip, TUNED_BACKBONE: TunedSiglip, COMPACT_BACKBONE: CompactBackbone}


def render_ink(sketches: Sequence[Sketch]) -> np.ndarray:
    """Return SigLIP's views of `sketches` as uint8 [N, 224, 224], with ink 255."""
    return np.stack([~render_sketch_view(sketch)[..., 0] for sketch in sketches])


def fuse_edges(crop_descriptors: Tensor, edge_descriptors: Tensor) -> Tensor:
    """The differentiable `GridDescriptor.fuse_edges`."""
    grids = normalize(crop_descriptors[:, :GRID_DIM] + edge_descriptors[:, :GRID_DIM])
    return torch.cat([grids, crop_descriptors[:, GRID_DIM:]], 1)


def _sample_affine_maps(images: Tensor, deviation: float) -> Tensor:
    """Return [B, 2, 3]: a map near the identity for each of `images`."""
    return torch.eye(2, 3, device=images.device) + deviation * torch.randn(len(images), 2, 3, device=images.device)


def _warp_images(images: Tensor, matrices: Tensor) -> Tensor:
    """Resample [B, H, W, C] as float, repeating the border."""
    images = images.permute(0, 3, 1, 2).float()
    with torch.autocast(images.device.type, enabled=False):
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)


def _jitter_colors(images: Tensor) -> Tensor:
    """Scale each channel of float RGB [B, H, W, 3], and make some images gray. A sketch has no color."""
    factors = 1 + _MAX_COLOR_JITTER * (2 * torch.rand(len(images), 1, 1, 3, device=images.device) - 1)
    is_gray = torch.rand(len(images), 1, 1, 1, device=images.device) < _GRAYSCALE_PROBABILITY
    return torch.where(is_gray, images.mean(3, keepdim=True), images * factors).clamp(max=255)
