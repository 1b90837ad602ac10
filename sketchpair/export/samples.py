"""Rendering a run's rows into samples: the encoded images and the metadata that every format writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, override

import cv2
import numpy as np
import pyarrow as pa
from streamable import stream

from .. import progress
from ..errors import InvalidArgumentError
from ..images.pixels import encode_image, fit_size
from ..models.edges import MAX_EDGE_PIXELS, EdgeDetector, get_edge_worker_count, load_edge_detector
from ..runs.run import Run
from ..runs.schema import EXPORTED_COLUMNS, SCHEMA, ObjectRows, Row
from ..runtime.backend import Backend
from ..runtime.cpu import get_cpu_count
from .descriptions import NAMED_BOX_COLUMNS, PhotoDescriber
from .edge_maps import MAX_EDGE_MAP_SIZE
from .masks import draw_instance_map, draw_mask, get_mask_polygons
from .rendering import ExportStyle, PhotoView, draw_scene, get_width_quantile
from .scenes import Scene
from .selection import PairSelection

_JPEG_QUALITY = 95
_BOX_TYPE = pa.list_(pa.float32())
_SCENE_COLUMNS = ["photo", "split", "width", "height", "photo_sha256"]
_SCENE_OBJECT_COLUMNS = [name for name in EXPORTED_COLUMNS if name not in _SCENE_COLUMNS]
_SCENE_OBJECT_TYPE = pa.struct([*map(SCHEMA.field, _SCENE_OBJECT_COLUMNS), pa.field("image_box", _BOX_TYPE)])
_SCENE_SCHEMA = pa.schema(
    [
        *map(SCHEMA.field, [*_SCENE_COLUMNS, "rank", "quality", "human"]),
        pa.field("objects", pa.list_(_SCENE_OBJECT_TYPE)),
    ]
)

# "jpeg": a JPEG photo and grayscale PNG sketches. "rgb_png": both as RGB PNGs. "side_by_side": each sketch's PNG also
# has the photo, on its right.
type ImageEncoding = Literal["jpeg", "rgb_png", "side_by_side"]


@dataclass(frozen=True)
class EncodedPhoto:
    """An exported photo, which the samples of its objects share unless each has its own crop.

    Attributes:
        index: The index of its first sample.
        width: In pixels, after resizing and cropping.
        height: In pixels, after resizing and cropping.
        content: The photo: a JPEG, or a PNG with the encoding "rgb_png".
        edge_png: Its edge map, if edge maps are exported.
    """

    index: int
    width: int
    height: int
    content: bytes
    edge_png: bytes | None

    @property
    def key(self) -> str:
        """A filename stem that no other photo of the export has."""
        return f"{self.index:08d}"


@dataclass(frozen=True)
class Sample:
    """One object with its rendered sketches, of which each makes one pair with the photo.

    Attributes:
        index: The object's index in the export.
        photo: The photo that shows the object.
        objects: The object's rows, as the only item. A `SceneSample` has an item per object.
        boxes: For each of `objects`, x0, y0, x1, y1 in pixels of `photo`.
        polygons: For each of `objects`, the polygons [N, 2] of its mask in pixels of `photo`.
        mask_png: If masks are exported: 255 on the object or, for scenes, the result of `draw_instance_map`.
        sketch_pngs: One image per pair, in order of rank.
        captions: One caption per pair.
    """

    index: int
    photo: EncodedPhoto
    objects: Sequence[ObjectRows]
    boxes: list[list[float]]
    polygons: list[list[np.ndarray]]
    mask_png: bytes | None
    sketch_pngs: list[bytes]
    captions: list[str]

    @property
    def first_row(self) -> Row:
        """The best row of the first object."""
        return self.objects[0].rows[0]

    @property
    def split(self) -> str:
        """The photo's split."""
        return self.first_row.split

    @property
    def category(self) -> str | None:
        """The class of the object."""
        return self.first_row.object_class

    @property
    def is_first_of_photo(self) -> bool:
        """Whether no earlier sample has the same `photo`."""
        return self.photo.index == self.index

    @property
    def ranks(self) -> list[int]:
        """The rank of each pair, from 1."""
        return [row.rank for row in self.objects[0].rows]

    @property
    def rows_by_pair(self) -> list[list[Row]]:
        """For each pair, the rows that its sketch image draws."""
        return [[row] for row in self.objects[0].rows]

    @property
    def key(self) -> str:
        """A filename stem that no other sample of the export has."""
        return f"{self.index:08d}"

    @property
    def pair_keys(self) -> list[str]:
        """For each pair, a filename stem that no other pair of the export has."""
        return [f"{self.key}_{rank}" for rank in self.ranks]

    def to_records(self) -> list[dict[str, Any]]:
        """Return each pair's metadata as JSON values, starting with its caption as `text`."""
        return [
            {"text": caption, **row.to_dict(EXPORTED_COLUMNS), "image_box": self.boxes[0]}
            for row, caption in zip(self.objects[0].rows, self.captions)
        ]

    def to_table(self) -> pa.Table:
        """Return the same metadata as `to_records`, without `text`."""
        image_boxes = pa.array(self.boxes * len(self.sketch_pngs), _BOX_TYPE)
        return self.objects[0].table.append_column("image_box", image_boxes)


@dataclass(frozen=True)
class SceneSample(Sample):
    """The objects of a photo, which each sketch image shows together. `index` is that of the first object.

    Attributes:
        scenes: One scene per sketch image.
    """

    scenes: Sequence[Scene]

    @property
    @override
    def category(self) -> str:
        return "scene"

    @property
    @override
    def ranks(self) -> list[int]:
        return [scene.rank for scene in self.scenes]

    @property
    @override
    def rows_by_pair(self) -> list[list[Row]]:
        return _get_scene_rows(self.scenes, self.objects)

    @override
    def to_records(self) -> list[dict[str, Any]]:
        boxes = {object_rows.rows[0].object: box for object_rows, box in zip(self.objects, self.boxes)}
        return [
            {
                "text": caption,
                **self.first_row.to_dict(_SCENE_COLUMNS),
                "rank": scene.rank,
                "quality": scene.quality,
                "human": all(row.human for row in rows),
                "objects": [row.to_dict(_SCENE_OBJECT_COLUMNS) | {"image_box": boxes[row.object]} for row in rows],
            }
            for scene, caption, rows in zip(self.scenes, self.captions, self.rows_by_pair)
        ]

    @override
    def to_table(self) -> pa.Table:
        return pa.Table.from_pylist(self.to_records(), _SCENE_SCHEMA)


def render_samples(
    selection: PairSelection,
    style: ExportStyle,
    with_edges: bool,
    with_masks: bool,
    device: str,
    image_encoding: ImageEncoding = "jpeg",
) -> Iterator[Sample]:
    """Yield the samples of `selection` in order, rendered on a thread pool.

    Args:
        selection: The pairs to render. It must compose scenes if `style` draws them.
        style: How to render them.
        with_edges: Whether to add edge maps, from the run's edge detector.
        with_masks: Whether to add the objects' masks.
        device: Where the edge detector runs.
        image_encoding: How photos and sketches are encoded.

    Raises:
        InvalidArgumentError: If an edge map would have more than MAX_EDGE_PIXELS.
        InvalidInputError: If a photo is unreadable or has changed since it was paired.
    """
    edge_detector, worker_count = None, get_cpu_count()
    if with_edges:
        worker_count = get_edge_worker_count(_find_max_edge_map_size(selection, style))
        edge_detector = load_edge_detector(
            selection.run.manifest.settings.edges, Backend(device), thread_count=get_cpu_count() // worker_count
        )
    renderer = _SampleRenderer(selection.run, style, edge_detector, with_masks, image_encoding)
    photos = stream(_enumerate_photos(selection))
    with progress.track_progress("Exporting", selection.counts.photo_count) as advance:
        for samples in photos.map(lambda arguments: renderer.render_photo(*arguments), concurrency=worker_count):
            yield from samples
            advance(1)


@dataclass(frozen=True)
class _SampleRenderer:
    run: Run
    style: ExportStyle
    edge_detector: EdgeDetector | None
    with_masks: bool
    image_encoding: ImageEncoding

    def render_photo(self, start_index: int, objects: Sequence[ObjectRows], scenes: Sequence[Scene]) -> list[Sample]:
        """Return the samples of one photo's `objects`, with indices from `start_index`."""
        object_groups = [objects] if scenes else [[object_rows] for object_rows in objects]
        best_rows = [object_rows.rows[0] for object_rows in objects]
        named_boxes = [row.to_dict(NAMED_BOX_COLUMNS) for row in best_rows]
        samples: list[Sample] = []
        previous_view = None
        for index, (group, view) in enumerate(zip(object_groups, self._create_views(object_groups)), start_index):
            if view is not previous_view:
                photo, describer = self._encode_photo(index, view), PhotoDescriber(view, best_rows[0], named_boxes)
            samples.append(self._render_sample(index, photo, view, describer, group, scenes))
            previous_view = view
        return samples

    def _create_views(self, object_groups: Sequence[Sequence[ObjectRows]]) -> Iterator[PhotoView]:
        """Yield the view of one photo for each of `object_groups`. Without `square`, it is always the same object."""
        row, size = object_groups[0][0].rows[0], self.style.size
        if not self.style.square:
            yield from repeat(PhotoView.from_photo(self.run.read_pixels(row, size), row), len(object_groups))
            return
        # The photo is decoded at the resolution that the smallest crop needs.
        boxes = [_get_enclosing_box(group, self.style.placed) for group in object_groups]
        keeps_context = self.style.square == "photo"
        min_box_size = min(max(x1 - x0, y1 - y0, 1) for x0, y0, x1, y1 in boxes)
        min_crop_size = min(row.width, row.height) if keeps_context else min_box_size
        decode_size = round(size * max(row.width, row.height) / min_crop_size)
        full_view = PhotoView.from_photo(self.run.read_pixels(row, decode_size), row)
        for box in boxes:
            yield full_view.crop_square(box, size, keeps_context)

    def _render_sample(
        self,
        index: int,
        photo: EncodedPhoto,
        view: PhotoView,
        describer: PhotoDescriber,
        objects: Sequence[ObjectRows],
        scenes: Sequence[Scene],
    ) -> Sample:
        style, best_rows = self.style, [object_rows.rows[0] for object_rows in objects]
        boxes = [view.transform_box(row.box) for row in best_rows]
        polygons = [get_mask_polygons(row, view) for row in best_rows]
        mask_png = self._encode_mask(best_rows, view) if self.with_masks else None
        rows_by_pair = _get_scene_rows(scenes, objects) if scenes else [[row] for row in objects[0].rows]
        pngs = [self._encode_sketch(self._draw_pair(rows, view), view) for rows in rows_by_pair]
        captions = [describer.get_caption(rows, style) for rows in rows_by_pair]
        if scenes:
            return SceneSample(index, photo, objects, boxes, polygons, mask_png, pngs, captions, scenes)
        return Sample(index, photo, objects, boxes, polygons, mask_png, pngs, captions)

    def _draw_pair(self, rows: Sequence[Row], view: PhotoView) -> np.ndarray:
        if self.style.scenes:
            return draw_scene(rows, view, self.style)
        return self.style.draw_sketch(self.style.position_sketch(rows[0], view), view, get_width_quantile(*rows))

    def _encode_mask(self, rows: Sequence[Row], view: PhotoView) -> bytes:
        mask = draw_instance_map(rows, view) if self.style.scenes else draw_mask(rows[0], view).view(np.uint8) * 255
        return encode_image(mask, ".png")

    def _encode_photo(self, index: int, view: PhotoView) -> EncodedPhoto:
        edge_png = None
        if self.edge_detector is not None:
            edge_map = self.edge_detector(view.pixels[None])[0]
            edge_png = encode_image(self._apply_ink_color(edge_map), ".png")
        suffix = ".png" if self.image_encoding == "rgb_png" else ".jpg"
        return EncodedPhoto(index, *view.size, encode_image(view.pixels, suffix, _JPEG_QUALITY), edge_png)

    def _encode_sketch(self, image: np.ndarray, view: PhotoView) -> bytes:
        image = self._apply_ink_color(image)
        if self.image_encoding != "jpeg":
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        if self.image_encoding == "side_by_side":
            image = np.hstack([image, view.pixels])
        return encode_image(image, ".png")

    def _apply_ink_color(self, white_on_black: np.ndarray) -> np.ndarray:
        return white_on_black if self.style.ink == "white" else ~white_on_black


def _enumerate_photos(selection: PairSelection) -> Iterator[tuple[int, list[ObjectRows], list[Scene]]]:
    """Yield each photo's objects and scenes after the index of its first object. An object in no scene is omitted."""
    start_index = 0
    for objects, scenes in selection.iterate_photos_with_scenes():
        if scenes:
            drawn_numbers = {values["object"] for scene in scenes for values in scene.rows}
            objects = [object_rows for object_rows in objects if object_rows.rows[0].object in drawn_numbers]
        yield start_index, objects, scenes
        start_index += len(objects)


def _find_max_edge_map_size(selection: PairSelection, style: ExportStyle) -> int:
    """Return the longest side of any edge map in pixels. Raise InvalidArgumentError if a map is too large."""
    max_size = 0
    for table in selection.iterate_tables(["photo", "width", "height"]):
        for photo_name, photo_width, photo_height in zip(*table.to_pydict().values()):
            size = style.size or max(photo_width, photo_height)
            width, height = (size, size) if style.square else fit_size(photo_width, photo_height, size)
            if width * height > MAX_EDGE_PIXELS:
                raise InvalidArgumentError(
                    f"`with_edges=True` allows at most {MAX_EDGE_PIXELS // 1_000_000} megapixels, but {photo_name} "
                    f"would be {width} x {height}. Pass a `size` of {MAX_EDGE_MAP_SIZE} or less."
                )
            max_size = max(max_size, width, height)
    return max_size


def _get_scene_rows(scenes: Sequence[Scene], objects: Sequence[ObjectRows]) -> list[list[Row]]:
    """Return, for each of `scenes`, the rows of `objects` that it draws."""
    rows_by_key = {(row.object, row.rank): row for object_rows in objects for row in object_rows.rows}
    return [[rows_by_key[values["object"], values["rank"]] for values in scene.rows] for scene in scenes]


def _get_enclosing_box(objects: Sequence[ObjectRows], includes_ink: bool) -> list[float]:
    """Return the box around `objects` and, if `includes_ink`, around their placed sketches, which may exceed them."""
    rows = [row for object_rows in objects for row in object_rows.rows]
    boxes = np.array([row.box for row in rows] + [row.placed_strokes.box for row in rows if includes_ink])
    return [*boxes[:, :2].min(0), *boxes[:, 2:].max(0)]
