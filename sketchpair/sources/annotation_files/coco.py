"""COCO JSON: a dataset with its images and categories, or the bare list of results that detectors write."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import msgspec
import numpy as np

from ...categories import load_coco_class_names
from ...errors import InvalidInputError, format_truncated_list
from ...geometry import compute_iou
from ...images.image_file import MAX_PIXELS
from ..annotation import Annotation, ImageSize, Outline
from . import label_studio
from .parsing import (
    ExcludedAnnotation,
    ImageAnnotations,
    ParsedAnnotations,
    Shape,
    parse_image_size,
    parse_numbers,
    parse_pixel_box,
    parse_score,
    read_file_bytes,
)

MAX_RECORDS_PER_IMAGE = 100_000  # far more than any photo has, and than can be paired
_MAX_INTERNED_COORDINATES = 500_000
_MIN_BBOX_OUTLINE_IOU = 0.7  # below this, a record's `bbox` is replaced by the bounding box of its mask
_POLYGON_TOLERANCE_PIXELS = 0.8  # for simplifying the contours of a run-length mask
_MIN_POLYGON_POINTS = 3
_PARSE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError)
_NON_FINITE_LITERAL = re.compile(rb"(?<=[:,\[\s])(NaN|-?Infinity)(?=\s*[,\]}])")
_NUMBERED_STEM = re.compile(r"(?:COCO_\w+_)?0*(\d+)")
_COCO_STEM = re.compile(r"(COCO_\w+_)?\d{12}")


class _Dataset(msgspec.Struct):
    """Records stay as slices of the file until their photo is matched. As Python objects they are 10 times larger."""

    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw]
    categories: list[dict[str, Any]]
    info: Any = None


class _RecordHeader(msgspec.Struct):
    """The fields of an annotation record that are needed before its photo is matched."""

    image_id: Any
    category_id: Any
    file_name: Any = None


_decode_file = msgspec.json.Decoder(_Dataset | list[msgspec.Raw]).decode
_decode_header = msgspec.json.Decoder(_RecordHeader).decode


def read_coco(path: Path, photo_names: Collection[str]) -> ParsedAnnotations:
    """Read a COCO JSON file.

    Args:
        path: The file.
        photo_names: The photos' POSIX paths, which resolve the image ids in a list of results.

    Raises:
        InvalidInputError: If the file is not COCO JSON for object detection.
    """
    try:
        content = _decode_file(_read_strict_json(path))
        return (
            _parse_results(path, content, photo_names) if isinstance(content, list) else _parse_dataset(path, content)
        )
    except _PARSE_ERRORS as error:
        is_syntax_error = isinstance(error, msgspec.DecodeError) and not isinstance(error, msgspec.ValidationError)
        if is_syntax_error or isinstance(error, UnicodeError | RecursionError):
            raise InvalidInputError(f"{path} is not JSON: {error}.") from error
        raise InvalidInputError(
            f"{path} is not in COCO's object detection format: {_describe_error(error)}. "
            "Export it as COCO, YOLO or Pascal VOC."
        ) from error


def _read_strict_json(path: Path) -> bytes:
    """Return UTF-8 in which the NaN and Infinity that Python writes are a number that `parse_numbers` rejects."""
    content = read_file_bytes(path)
    encoding = json.detect_encoding(content)
    if encoding != "utf-8":
        content = content.decode(encoding).encode()
    return _NON_FINITE_LITERAL.sub(b"1e999", content) if b"NaN" in content or b"Infinity" in content else content


def _parse_dataset(path: Path, dataset: _Dataset) -> ParsedAnnotations:
    class_names = {str(category["id"]): str(category["name"]) for category in dataset.categories}
    parser = _RecordParser(class_names)
    entries = []
    records_by_image: dict[str, list[msgspec.Raw]] = {}
    for raw_image in dataset.images:
        image = json.loads(bytes(raw_image))
        image_id = str(image["id"])
        if image_id in records_by_image:
            raise InvalidInputError(f"{path}: two images have the id {image_id}, so their objects are ambiguous.")
        location = f"{path}, image {image_id}"
        frame = parse_image_size(image.get("width"), image.get("height"))
        name = str(image.get("file_name") or image["coco_url"])
        records = records_by_image[image_id] = []  # filled by the next loop
        entries.append(ImageAnnotations(location, [name], partial(parser.parse_records, location, records, frame)))
    for record in dataset.annotations:
        header = _decode_header(record)
        for field, known_ids in (("image_id", records_by_image), ("category_id", class_names)):
            if (value := str(getattr(header, field))) not in known_ids:
                raise InvalidInputError(f"{path}: an annotation has the {field} {value}, which is not listed.")
        records_by_image[str(header.image_id)].append(record)
    if label_studio.is_label_studio(dataset.info):
        entries = label_studio.merge_entries(entries)
    return ParsedAnnotations(entries, class_names.values())


def _parse_results(path: Path, results: Sequence[msgspec.Raw], photo_names: Collection[str]) -> ParsedAnnotations:
    """An image's id is its file's stem without leading zeros. Classes are numbers, except on COCO's own photos."""
    stems = [PurePosixPath(name).stem for name in photo_names]
    stems_by_id = {match[1]: stem for stem in stems if (match := _NUMBERED_STEM.fullmatch(stem))}
    records_by_name = defaultdict(list)
    category_ids = set()
    for record in results:
        header = _decode_header(record)
        category_ids.add(str(header.category_id))
        name = str(header.file_name or stems_by_id.get(str(header.image_id), header.image_id))
        records_by_name[name].append(record)
    class_names, numbering_hint = (
        _infer_class_names(category_ids) if all(map(_COCO_STEM.fullmatch, stems)) else ({}, "")
    )
    parser = _RecordParser(class_names)
    entries = []
    for name, records in records_by_name.items():
        location = f"{path}, image {name}"
        entries.append(ImageAnnotations(location, [name], partial(parser.parse_records, location, records, None)))
    return ParsedAnnotations(entries, class_names.values(), numbering_hint)


def _infer_class_names(category_ids: set[str]) -> tuple[dict[str, str], str]:
    """Return class names by id if the ids show which of COCO's numberings is used, and otherwise an explanation."""
    used_names = [name for name in load_coco_class_names() if name]
    numberings = {
        "1 to 90": {str(index): name for index, name in enumerate(load_coco_class_names()) if name},
        "1 to 80": {str(index): name for index, name in enumerate(used_names, 1)},
        "0 to 79": {str(index): name for index, name in enumerate(used_names)},
    }
    if "1" in category_ids and "0" not in category_ids:  # bicycles but no person, COCO's most frequent class
        del numberings["0 to 79"]
    numberings = {id_range: names for id_range, names in numberings.items() if category_ids <= names.keys()}
    if not numberings:
        return {}, ""
    sorted_ids = sorted(category_ids, key=int)
    meanings = {id_range: tuple(names[key] for key in sorted_ids) for id_range, names in numberings.items()}
    if len(set(meanings.values())) == 1:
        return next(iter(numberings.values())), ""
    options = (f"{format_truncated_list(names)} if ids run from {id_range}" for id_range, names in meanings.items())
    return {}, f" The category_id values fit several of COCO's numberings: {'; '.join(options)}."


class _RecordParser:
    """Parses the annotation records of one file, given its class names by category id."""

    def __init__(self, class_names: Mapping[str, str]) -> None:
        self._class_names = class_names
        self._interned_coordinates: dict[float, float] = {}

    def parse_records(self, location: str, records: Sequence[msgspec.Raw], frame: ImageSize | None) -> list[Annotation]:
        if len(records) > MAX_RECORDS_PER_IMAGE:
            raise InvalidInputError(
                f"{location} has {len(records):,} annotations, and the limit is {MAX_RECORDS_PER_IMAGE:,}. "
                "Check their image_id values."
            )
        try:
            return [self._parse_record(json.loads(bytes(record)), frame) for record in records]
        except _PARSE_ERRORS as error:
            raise InvalidInputError(f"{location}: an annotation cannot be read: {_describe_error(error)}.") from error

    def _parse_record(self, record: Mapping[str, Any], frame: ImageSize | None) -> Annotation:
        category_id = str(record["category_id"])
        label = str(record.get("category_name") or self._class_names.get(category_id, category_id))
        score = None if record.get("score") is None else parse_score(record["score"])
        # CVAT, whose records have attributes, marks every painted mask as a crowd.
        if int(record.get("iscrowd") or 0) and "attributes" not in record:
            return ExcludedAnnotation(label=label, reason="crowds")
        if score == 0:  # a detector's padding, which need not have a valid box
            return Annotation(label=label, confidence=score)
        segmentation = record.get("segmentation") or []
        if isinstance(segmentation, dict):
            frame = frame or parse_image_size(*segmentation["size"][::-1])
            polygons = _trace_rle_mask(segmentation, frame)
        else:
            polygons = _parse_polygons(segmentation)
        shape = _parse_shape(record, polygons, frame)
        outline = shape.outline and self._intern_outline(shape.outline)
        return Annotation(box=shape.box, outline=outline, frame=frame, label=label, confidence=score)

    def _intern_outline(self, outline: Outline) -> Outline:
        """Share equal float objects. Rounded coordinates repeat, and then take 8 bytes each instead of 40."""
        if len(self._interned_coordinates) > _MAX_INTERNED_COORDINATES:
            self._interned_coordinates.clear()
        intern = self._interned_coordinates.setdefault
        # Zero is not interned: -0.0 equals 0.0, but has another digest.
        return tuple(tuple(value and intern(value, value) for value in polygon) for polygon in outline)


def _parse_shape(record: Mapping[str, Any], polygons: Sequence[np.ndarray], frame: ImageSize | None) -> Shape:
    """Combine the record's `bbox` with the `polygons` of its mask. One of the two may be absent."""
    if polygons and not record.get("bbox"):
        return Shape.from_polygons(polygons)
    x, y, width, height = parse_pixel_box(record["bbox"])
    box = np.array([x, y, x + width, y + height])
    if not polygons:
        degrees = float(parse_numbers((record.get("attributes") or {}).get("rotation", 0)))
        return Shape.from_rotated_box(box, degrees, frame)
    mask_shape = Shape.from_polygons(polygons)
    if compute_iou(box, np.array(mask_shape.box)) > _MIN_BBOX_OUTLINE_IOU:
        return Shape(tuple(box.tolist()), mask_shape.outline)
    return mask_shape


def _parse_polygons(segmentation: Sequence[Any]) -> list[np.ndarray]:
    """Return float64 arrays [N, 2] from a list of flat polygons, or from a single one."""
    is_single_polygon = bool(segmentation) and not isinstance(segmentation[0], list)
    flat_polygons = [segmentation] if is_single_polygon else segmentation
    polygons = (parse_numbers(coordinates).reshape(-1, 2) for coordinates in flat_polygons)
    return [polygon for polygon in polygons if len(polygon) >= _MIN_POLYGON_POINTS]


def _trace_rle_mask(rle: Mapping[str, Any], frame: ImageSize | None) -> list[np.ndarray]:
    """Return the outer contours [N, 2] of a run-length encoded mask, scaled to `frame`."""
    from pycocotools import mask as mask_codec

    height, width = map(int, rle["size"])
    if not 0 < height * width <= MAX_PIXELS or min(height, width) < 1:
        raise ValueError(f"its mask is {width} x {height} pixels")
    if isinstance(rle["counts"], list):  # uncompressed
        if sum(rle["counts"]) != height * width:
            raise ValueError("its mask's counts do not add up to its size")
        rle = mask_codec.frPyObjects(rle, height, width)
    mask = np.ascontiguousarray(mask_codec.decode(rle))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    scale = np.divide(frame or (width, height), (width, height))
    polygons = (cv2.approxPolyDP(contour, _POLYGON_TOLERANCE_PIXELS, closed=True)[:, 0] for contour in contours)
    # Contours are pixel indices, and 0.5 moves them to pixel centers.
    return [(polygon + 0.5) * scale for polygon in polygons if len(polygon) >= _MIN_POLYGON_POINTS]


def _describe_error(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
