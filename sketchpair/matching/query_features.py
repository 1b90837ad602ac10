"""The first step of matching: computing the features of a batch of objects."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from ..categories import PERSON
from ..detection.objects import PhotoObject
from ..detection.proposals import FACE
from ..gallery.features import downsample_silhouette
from ..images.pixels import resize_image
from ..models.descriptors import GridDescriptor
from ..models.edges import EdgeDetector
from ..models.encoders.encoder import Encoder
from ..sketches.raster import center_image
from ..sketches.sketch import Sketch
from .config import TracingConfig
from .outline import ObjectCanvas, create_region, extract_outlines
from .records import Orientation, Query, QueryFeatures, QueryView
from .tracing import trace_strokes
from .views import ObjectImages, undo_orientation


def detect_window_edges(queries: Sequence[Query], detector: EdgeDetector, image_size: int) -> np.ndarray:
    """Detect the edges in the context window of each query's object, in one call to the detector.

    Args:
        queries: N queries, at least one.
        detector: The edge detector.
        image_size: The size of the squares that `detector` takes.

    Returns:
        uint8 [N, image_size, image_size] with edges 255 on 0. Each window is stretched, so that any objects form a
        batch.
    """
    crops = [query.photo.pixels[query.photo_object.region.context_window] for query in queries]
    return detector(np.stack([resize_image(crop, image_size, image_size) for crop in crops]))


def trace_object(query: Query, window_edges: np.ndarray, config: TracingConfig) -> QueryFeatures:
    """Sharpen an object's mask and trace it, from its `window_edges`. The result has no views yet."""
    region, photo = query.photo_object.region, query.photo
    canvas = ObjectCanvas.from_region(region, photo.pixels, window_edges, config)
    outlines = extract_outlines(canvas, config, snap=not query.photo_object.has_user_outline)
    if not query.photo_object.has_user_outline:
        region = create_region(outlines, canvas, region)
    has_face = query.photo_object.is_head_only is not None or query.photo_object.category in (PERSON, FACE)
    relative_size = (region.box[2:] - region.box[:2]).max() / max(region.mask.shape)
    detail = min(1.0, float(relative_size) / config.full_detail_size)
    strokes = [
        np.clip(canvas.to_photo(stroke) * photo.scale, 0, (photo.width, photo.height))
        for stroke in trace_strokes(canvas, outlines, config, has_face=has_face, detail=detail)
    ]
    tolerance = config.simplification_tolerance * float(np.min(photo.scale / canvas.scale))
    traced_sketch = Sketch.from_strokes(strokes).simplify_strokes(tolerance)
    return QueryFeatures(region.extract_edges(window_edges), region, [], traced_sketch)


def extract_box_descriptor(photo_object: PhotoObject) -> GridDescriptor | None:
    """Return an object's grid descriptor, or None if the photo model left no tokens for it.

    It is resampled from the forward pass that detected the object, so it needs no other.
    """
    features = photo_object.features
    if features is None or features.tokens is None:
        return None
    x0, y0, x1, y1 = features.window
    box_in_window = photo_object.region.box - (x0, y0, x0, y0)
    return GridDescriptor.from_box(features.embedding, features.tokens, box_in_window, (x1 - x0, y1 - y0))


def compute_views(
    objects: Sequence[ObjectImages], orientations: Sequence[Sequence[Orientation]], encoder: Encoder
) -> list[list[QueryView]]:
    """Compute the views of a batch of objects, in one call to the encoder.

    Args:
        objects: Each object's images.
        orientations: For each object, the orientations to try its sketches in.
        encoder: Embeds the edge maps.

    Returns:
        For each object, one view per orientation.
    """
    turned = [
        (orientation, undo_orientation(images, orientation))
        for images, object_orientations in zip(objects, orientations)
        for orientation in object_orientations
    ]
    edge_maps = [center_image(images.edge_map, encoder.architecture.size) for _, images in turned]
    views = (
        QueryView(
            orientation,
            embedding,
            aspect_ratio=images.mask.shape[1] / images.mask.shape[0],
            silhouette=downsample_silhouette(images.mask),
            descriptor=images.descriptor,
        )
        for (orientation, images), embedding in zip(turned, encoder.embed_images(np.stack(edge_maps)))
    )
    return [list(islice(views, len(object_orientations))) for object_orientations in orientations]
