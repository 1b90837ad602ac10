"""The photo networks that `train sbir` trains. Increment `encoder.ENCODER_VERSION` if an output changes.

The names of submodules and parameters are keys of saved weights.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, normalize, pixel_unshuffle

from ..descriptors import GLOBAL_DIM, GRID_CHANNELS, GRID_DIM, GRID_SIZE
from ..pretrained import MOBILENET_NAME
from ..siglip import TOKEN_GRID_SIZE, SegmentationHead, SiglipImageEncoder
from .architecture import COMPACT_BACKBONE
from .backbones import create_timm_model, create_transformer
from .network import load_weights
from .retrieval_head import PHOTO_NETWORK_PREFIX


class CompactPhotoNetwork(nn.Module):
    """Two small heads on a frozen ImageNet MobileNet: one segments a photo's main object, and one describes a crop.

    Args:
        pretrained: Whether to load the backbone's ImageNet weights.
    """

    HIDDEN_DIM = 256
    FINE_CHANNELS, COARSE_CHANNELS = 112, 960  # of the backbone's maps at strides 16 and 32

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        model = create_timm_model(MOBILENET_NAME, pretrained)
        self.fine_stages = nn.Sequential(model.conv_stem, model.bn1, model.blocks[:5]).requires_grad_(False)
        self.coarse_stages = model.blocks[5:].requires_grad_(False)
        mean, std = (255 * torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
        self.pixel_mean, self.pixel_std = nn.Buffer(mean, persistent=False), nn.Buffer(std, persistent=False)

        self.mask_context = nn.Linear(self.COARSE_CHANNELS, 48)
        self.mask_head = SegmentationHead(self.FINE_CHANNELS + 48, hidden_dim=48)
        self.projection = nn.Linear(4 * self.FINE_CHANNELS + self.COARSE_CHANNELS, self.HIDDEN_DIM)
        self.positions = nn.Parameter(0.1 * torch.randn(GRID_SIZE**2, self.HIDDEN_DIM))
        self.transformer = create_transformer(self.HIDDEN_DIM, layer_count=1)
        self.grid_head = nn.Linear(self.HIDDEN_DIM, GRID_CHANNELS)
        self.global_head = nn.Linear(self.COARSE_CHANNELS, GLOBAL_DIM)
        self.train()

    def train(self, mode: bool = True) -> CompactPhotoNetwork:
        """Set the mode of the heads. The backbone keeps its batch statistics."""
        super().train(mode)
        self.fine_stages.eval()
        self.coarse_stages.eval()
        return self

    def extract_maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB [B, 224, 224, 3] to the backbone's maps, [B, 14, 14, 112] and [B, 7, 7, 960]."""
        fine_map = self.fine_stages(((images - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2))
        coarse_map = self.coarse_stages(fine_map)
        return (
            layer_norm(fine_map.permute(0, 2, 3, 1), (self.FINE_CHANNELS,)),
            layer_norm(coarse_map.permute(0, 2, 3, 1), (self.COARSE_CHANNELS,)),
        )

    def segment_subjects(self, fine_map: Tensor, coarse_map: Tensor) -> Tensor:
        """Return mask logits [B, 56, 56] from the maps of whole photos."""
        context = interpolate(self.mask_context(coarse_map).permute(0, 3, 1, 2), TOKEN_GRID_SIZE, mode="bilinear")
        return self.mask_head(torch.cat([fine_map, context.permute(0, 2, 3, 1)], 3).flatten(1, 2))

    def describe_crops(self, fine_map: Tensor, coarse_map: Tensor) -> Tensor:
        """Return descriptors [B, GRID_DIM + GLOBAL_DIM], laid out as `GridDescriptor.flat_vector`, from crops' maps."""
        fine_cells = pixel_unshuffle(fine_map.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        tokens = self.projection(torch.cat([fine_cells, coarse_map], 3).flatten(1, 2)) + self.positions
        grids, embeddings = self.grid_head(self.transformer(tokens)), self.global_head(coarse_map.mean((1, 2)))
        return torch.cat([normalize(grids.reshape(-1, GRID_DIM).float()), normalize(embeddings.float())], 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB [B, 224, 224, 3] to soft masks, for whole photos, and descriptors, for crops."""
        maps = self.extract_maps(images)
        return self.segment_subjects(*maps).sigmoid(), self.describe_crops(*maps)


class TunableSiglip(SiglipImageEncoder):
    """SigLIP without its mask heads, which both sides of a search share."""

    def __init__(self) -> None:
        super().__init__()
        del self.probe, self.segmentation_head

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Map uint8 RGB [B, 224, 224, 3] to the `embeddings` and the `tokens` of `ImageEncodings`."""
        last_tokens, _, tokens = self.compute_tokens(images)
        return normalize(self.pool(self.norm(last_tokens))), tokens.unflatten(1, (TOKEN_GRID_SIZE, TOKEN_GRID_SIZE))


def build_network(photo_backbone: str, weights_path: str) -> nn.Module:
    """Return an encoder's trained photo network. `ModelSpec` calls this."""
    network = CompactPhotoNetwork(pretrained=False) if photo_backbone == COMPACT_BACKBONE else TunableSiglip()
    load_weights(network, weights_path, PHOTO_NETWORK_PREFIX)
    return network
