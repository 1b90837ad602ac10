"""The paper's four augmentations of rasterized sketches: line skip, rotation, flip and crop.

Each accepts a PIL image, an array [H, W] or [H, W, C], or a tensor [H, W], [C, H, W] or [B, C, H, W], with dark ink or
light, and returns the same type. It runs on the input's device, and samples its parameters for each image separately.
`SketchTransforms` composes all four, and resamples only once.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args, override

import numpy as np
import torch
from kornia.geometry.transform import remap
from PIL import Image
from torch import Tensor, nn

from ..errors import InvalidArgumentError
from .augmentation import skip_ink, skip_segments, skip_strokes
from .sketch import Sketch

LineSkipMode = Literal["strokes", "segments", "ink", "rows"]
TRANSFORM_NAMES = ("line_skip", "rotation", "flip", "crop")

_STROKE_AUGMENTATIONS = {"strokes": skip_strokes, "segments": skip_segments, "ink": skip_ink}
_BACKGROUND_BAND_FRACTION = 0.1  # of the image size: the band along the border in which the background is sampled
_BACKGROUND_SAMPLES_PER_AXIS = 24
_CPU_CHUNK_ELEMENTS = 400_000  # a CPU is fastest on chunks whose sampling grid fits in its cache
_BOX_CORNER_INDICES = [[0, 1], [2, 1], [0, 3], [2, 3]]


class Transform(nn.Module):
    """The base class of the transforms. A subclass overrides `sample_matrices`, `skip_rows` or both.

    Args:
        paper: The background value, which fills uncovered areas. With None, it is estimated from each image.
    """

    def __init__(self, paper: float | None) -> None:
        super().__init__()
        self.paper = paper

    def forward(self, sketch: Any, photo: Any = None, boxes: Any = None) -> Any:
        """Transform a sketch, and apply the same geometric transform to a photo and boxes.

        Args:
            sketch: An image or a batch of images.
            photo: As many images, of any size. Uncovered areas become black.
            boxes: [..., 4], or [B, ..., 4] for a batch: x0, y0, x1, y1 in the pixels of `photo`, or else of `sketch`.

        Returns:
            The sketch alone, or a tuple of the arguments that were passed. Images keep their type and dtype. Boxes
            are axis-aligned and clipped to the image, so one that has left the image has no area.

        Raises:
            InvalidArgumentError: An argument has an unsupported shape, or the batch sizes differ.
        """
        sketch_batch = _ImageBatch(sketch)
        with torch.autocast(sketch_batch.values.device.type, enabled=False):
            matrices = self.sample_matrices(sketch_batch.values)
            results = [sketch_batch.restore_type(self._transform_batch(sketch_batch, matrices))]
            reference_batch = sketch_batch if photo is None else _ImageBatch(photo)
            if photo is not None:
                if len(reference_batch.values) != len(matrices):
                    raise InvalidArgumentError(
                        f"`photo` must have the batch size of `sketch`, {len(matrices)}, "
                        f"got {len(reference_batch.values)}"
                    )
                results.append(reference_batch.restore_type(warp_affine(reference_batch.values, matrices)))
            if boxes is not None:
                results.append(_transform_boxes(boxes, matrices, reference_batch.values))
        return results[0] if len(results) == 1 else tuple(results)

    def sample_matrices(self, images: Tensor) -> Tensor:
        """Sample a [B, 3, 3] affine transform for `images` [B, C, H, W], in the convention of `warp_affine`."""
        return _create_identity_matrices(images)

    def skip_rows(self, ink: Tensor) -> Tensor:
        """Set random pixel rows of `ink` [B, C, H, W], whose background is 0, to 0."""
        return ink

    def _warp_ink(self, ink: Tensor, matrices: Tensor) -> Tensor:
        return warp_affine(ink, matrices)

    def _transform_batch(self, batch: _ImageBatch, matrices: Tensor) -> Tensor:
        """Subtract the background, so that zero padding is blank, then transform and add it back."""
        images = batch.values
        if self.paper is None:
            background = batch.estimate_background()
        else:
            background = images.new_full((len(images), 1, 1, 1), self.paper)
        is_background_zero = self.paper == 0 or not background.any()
        chunk_size = len(images) if images.is_cuda else max(2, _CPU_CHUNK_ELEMENTS // images[0].numel())
        result = torch.empty_like(images)
        for start in range(0, len(images), chunk_size):
            chunk = slice(start, start + chunk_size)
            ink = images[chunk] if is_background_zero else images[chunk] - background[chunk]
            ink = self._warp_ink(self.skip_rows(ink), matrices[chunk])
            result[chunk] = ink if is_background_zero else ink + background[chunk]
        return result


class LineSkip(Transform):
    """Delete a fraction of a sketch's lines. The paper does not define a line, so there are four modes.

    Args:
        lines: "rows" deletes pixel rows when the module is called. "strokes", "segments" and "ink" need vector data,
            and apply in `on_strokes`. Of those, only "ink" deletes `fraction` of a sketch with very few strokes.
        fraction: The fraction to delete.
        p: The probability of changing a sketch.
        paper: See `Transform`.
    """

    def __init__(
        self, lines: LineSkipMode = "rows", fraction: float = 0.1, p: float = 0.5, *, paper: float | None = None
    ) -> None:
        super().__init__(paper)
        self.lines = lines
        self.fraction = fraction
        self.p = p

    def on_strokes(self, sketch: Sketch, rng: np.random.Generator) -> Sketch:
        """Apply a vector mode to `sketch` with probability `p`. In the mode "rows", return `sketch` unchanged."""
        if self.lines == "rows" or rng.random() >= self.p:
            return sketch
        return _STROKE_AUGMENTATIONS[self.lines](sketch, rng, self.fraction)

    @override
    def skip_rows(self, ink: Tensor) -> Tensor:
        if self.lines != "rows":
            return ink
        row_probability = self.fraction * (_sample_uniform(ink) < self.p)
        return ink * (torch.rand_like(ink[:, :1, :, :1]) >= row_probability[:, None, None, None])

    @override
    def _warp_ink(self, ink: Tensor, matrices: Tensor) -> Tensor:
        return ink  # the matrices are identities


class Rotation(Transform):
    """Rotate about the center of the image.

    Args:
        degrees: The angle is uniform in [-degrees, degrees].
        p: The probability of rotating an image.
        paper: See `Transform`.
    """

    def __init__(self, degrees: float = 30, p: float = 0.5, *, paper: float | None = None) -> None:
        super().__init__(paper)
        self.degrees = degrees
        self.p = p

    @override
    def sample_matrices(self, images: Tensor) -> Tensor:
        angles = math.radians(self.degrees) * (2 * _sample_uniform(images) - 1) * (_sample_uniform(images) < self.p)
        height_ratio = images.shape[-2] / images.shape[-1]
        matrices = _create_identity_matrices(images)
        matrices[:, 0, 0] = matrices[:, 1, 1] = angles.cos()
        matrices[:, 0, 1] = -angles.sin() * height_ratio
        matrices[:, 1, 0] = angles.sin() / height_ratio
        return matrices


class HorizontalFlip(Transform):
    """Mirror left to right.

    Args:
        p: The probability of flipping an image.
        paper: See `Transform`.
    """

    def __init__(self, p: float = 0.5, *, paper: float | None = None) -> None:
        super().__init__(paper)
        self.p = p

    @override
    def sample_matrices(self, images: Tensor) -> Tensor:
        matrices = _create_identity_matrices(images)
        matrices[:, 0, 0] = torch.where(_sample_uniform(images) < self.p, -1, 1)
        return matrices


class SizedCrop(Transform):
    """Enlarge a random window to the whole image. Its side length, not its area, is uniformly distributed.

    Args:
        min_scale: The minimum side length, as a fraction of the image's.
        max_scale: The maximum side length, as a fraction of the image's.
        paper: See `Transform`.
    """

    def __init__(self, min_scale: float = 0.3, max_scale: float = 1.0, *, paper: float | None = None) -> None:
        super().__init__(paper)
        self.min_scale = min_scale
        self.max_scale = max_scale

    @override
    def sample_matrices(self, images: Tensor) -> Tensor:
        scales = self.min_scale + (self.max_scale - self.min_scale) * _sample_uniform(images)
        matrices = _create_identity_matrices(images)
        for axis in (0, 1):
            matrices[:, axis, axis] = scales
            matrices[:, axis, 2] = (1 - scales) * (2 * _sample_uniform(images) - 1)
        return matrices


class SketchTransforms(Transform):
    """Line skip, rotation, flip and crop, with the paper's parameters.

    Args:
        names: The subset of `TRANSFORM_NAMES` to apply.
        lines: See `LineSkip`.
        paper: See `Transform`.

    Raises:
        InvalidArgumentError: `names` or `lines` has an unknown value.
    """

    def __init__(
        self, names: Sequence[str] = TRANSFORM_NAMES, lines: LineSkipMode = "rows", *, paper: float | None = None
    ) -> None:
        super().__init__(paper)
        if unknown_names := sorted(set(names) - set(TRANSFORM_NAMES)):
            raise InvalidArgumentError(f"Transform names must be among {TRANSFORM_NAMES}, got {unknown_names}")
        if lines not in get_args(LineSkipMode):
            raise InvalidArgumentError(f"`lines` must be one of {get_args(LineSkipMode)}, got {lines!r}")
        self.line_skip = LineSkip(lines) if "line_skip" in names else LineSkip(lines, p=0)
        warps = {"rotation": Rotation(), "flip": HorizontalFlip(), "crop": SizedCrop()}
        self.warps = [warp for name, warp in warps.items() if name in names]

    @override
    def sample_matrices(self, images: Tensor) -> Tensor:
        matrices = _create_identity_matrices(images)
        for warp in self.warps:
            matrices = matrices @ warp.sample_matrices(images)
        return matrices

    @override
    def skip_rows(self, ink: Tensor) -> Tensor:
        return self.line_skip.skip_rows(ink)


def warp_affine(images: Tensor, matrices: Tensor) -> Tensor:
    """Resample images bilinearly, with zero padding.

    Args:
        images: float [B, C, H, W].
        matrices: [B, 3, 3], from output coordinates to input coordinates, both normalized to [-1, 1].

    Returns:
        float [B, C, H, W].
    """
    y, x = ((2 * torch.arange(size, device=images.device) + 1) / size - 1 for size in images.shape[-2:])
    coefficients = matrices[..., None, None]
    source_x, source_y = (
        (coefficients[:, axis, 0] * x + coefficients[:, axis, 2]) + coefficients[:, axis, 1] * y[:, None]
        for axis in (0, 1)
    )
    return remap(images, source_x, source_y, align_corners=False, normalized_coordinates=True)


class _ImageBatch:
    """Converts any supported input to a float tensor, and a result back to the input's type.

    Attributes:
        values: float [B, C, H, W], in the input's value range.
    """

    def __init__(self, image: Any) -> None:
        self._is_pil = isinstance(image, Image.Image)
        self._is_tensor = isinstance(image, Tensor)
        if self._is_pil and image.mode not in ("L", "RGB", "RGBA"):
            opaque_mode = "L" if image.mode == "1" else "RGB"
            image = image.convert("RGBA" if image.has_transparency_data else opaque_mode)
        tensor = image if self._is_tensor else torch.from_numpy(np.array(image))
        max_ndim = 4 if self._is_tensor else 3
        if not 2 <= tensor.ndim <= max_ndim or not tensor.numel():
            raise InvalidArgumentError(
                "An image must be a non-empty array [H, W] or [H, W, C], or a tensor [H, W], [C, H, W] or "
                f"[B, C, H, W], got shape {list(tensor.shape)}"
            )
        self._dtype = tensor.dtype
        self._ndim = tensor.ndim
        if not self._is_tensor and tensor.ndim == 3:
            tensor = tensor.permute(2, 0, 1)
        self.values = tensor[(None,) * (4 - tensor.ndim)].float()

    def estimate_background(self) -> Tensor:
        """Return [B, C, 1, 1]: each image's median near its border, where a sketch has little ink."""
        height, width = self.values.shape[-2:]
        sample_indices = torch.arange(_BACKGROUND_SAMPLES_PER_AXIS, device=self.values.device)
        positions = (sample_indices + 0.5) / _BACKGROUND_SAMPLES_PER_AXIS
        is_near_border = (positions - 0.5).abs() > 0.5 - _BACKGROUND_BAND_FRACTION
        rows, columns = (is_near_border[:, None] | is_near_border).nonzero().T
        samples = self.values[..., (positions * height).long()[rows], (positions * width).long()[columns]]
        return samples.median(-1).values[..., None, None]

    def restore_type(self, values: Tensor) -> Any:
        """Convert float `values` [B, C, H, W] to the input's type, dtype and axes."""
        tensor = (values if self._dtype.is_floating_point else values.round()).to(self._dtype)
        tensor = tensor[(0,) * (4 - self._ndim)]
        if self._is_tensor:
            return tensor
        array = (tensor.permute(1, 2, 0) if self._ndim == 3 else tensor).contiguous().numpy()
        return Image.fromarray(array) if self._is_pil else array


def _transform_boxes(boxes: Any, matrices: Tensor, images: Tensor) -> Any:
    """Return the bounding box of each box's transformed corners, clipped to `images`."""
    box_tensor = torch.as_tensor(boxes, dtype=torch.float32, device=matrices.device)
    batch_size = len(matrices)
    has_batch_axis = box_tensor.shape[:-1][:1] == (batch_size,)
    if box_tensor.numel() and (box_tensor.shape[-1] != 4 or (batch_size > 1 and not has_batch_axis)):
        raise InvalidArgumentError(
            f"`boxes` must have shape [..., 4], or [B, ..., 4] for a batch, got {list(box_tensor.shape)}"
        )
    height, width = images.shape[-2:]
    half_size = box_tensor.new_tensor((width, height)) / 2
    boxes_per_image = box_tensor.numel() // (4 * batch_size)
    corners = box_tensor.reshape(batch_size, boxes_per_image, 4)[..., _BOX_CORNER_INDICES]
    input_to_output = matrices.inverse()[:, None]
    linear, translation = input_to_output[..., :2, :2], input_to_output[..., None, :2, 2]
    corners = ((corners / half_size - 1) @ linear.mT + translation).clamp(-1, 1)
    result = torch.cat([(corners.amin(2) + 1) * half_size, (corners.amax(2) + 1) * half_size], 2)
    result = result.reshape(box_tensor.shape)
    return result if isinstance(boxes, Tensor) else result.cpu().numpy()


def _sample_uniform(images: Tensor) -> Tensor:
    """Return [B]: one value in [0, 1) per image."""
    return torch.rand(len(images), device=images.device)


def _create_identity_matrices(images: Tensor) -> Tensor:
    return torch.eye(3, device=images.device).repeat(len(images), 1, 1)
