"""Pascal VOC: one XML file for each photo."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InvalidInputError
from ..annotation import Annotation, ImageSize
from .parsing import (
    ImageAnnotations,
    ParsedAnnotations,
    Shape,
    parse_image_size,
    parse_numbers,
    parse_pixel_box,
    read_file_bytes,
)


def read_voc(files: Sequence[tuple[str, Path]]) -> ParsedAnnotations:
    """Read Pascal VOC files. Iterating over the entries raises InvalidInputError if a file is malformed.

    Args:
        files: The name of each XML file, relative to the annotation directory, and its path.
    """
    return ParsedAnnotations(_create_entry(name, path) for name, path in files)


def _create_entry(name: str, path: Path) -> ImageAnnotations:
    # The XML file's own name comes first: its `filename` element goes stale when photos are renamed.
    names = [name.rpartition(".")[0], _parse_xml(path).findtext("filename", "")]
    return ImageAnnotations(str(path), names, partial(_load_objects, path))


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_file_bytes(path))
    except (ElementTree.ParseError, ValueError) as error:
        raise InvalidInputError(f"{path} is not XML: {error}.") from error
    if root.tag != "annotation":
        raise InvalidInputError(
            f"{path} is not in Pascal VOC's format: its root element must be <annotation>, got <{root.tag}>. "
            "Export it as COCO, YOLO or Pascal VOC."
        )
    return root


def _load_objects(path: Path) -> list[Annotation]:
    root = _parse_xml(path)  # parsed again, since the element trees of a whole dataset take many times its size
    try:
        frame = parse_image_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
        return [_parse_object(element, frame) for element in root.findall("object")]
    except ValueError as error:
        raise InvalidInputError(f"{path}: a size or a bndbox is missing or invalid: {error}.") from error


def _parse_object(element: ElementTree.Element, frame: ImageSize | None) -> Annotation:
    box = parse_pixel_box([element.findtext(f"bndbox/{edge}", "") for edge in ("xmin", "ymin", "xmax", "ymax")])
    degrees = float(parse_numbers(element.findtext("attributes/attribute[name='rotation']/value") or 0))
    shape = Shape.from_rotated_box(box, degrees, frame)
    label = element.findtext("name", "").strip() or None
    return Annotation(box=shape.box, outline=shape.outline, frame=frame, label=label)
