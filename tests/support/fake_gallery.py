"""Matchers over galleries whose features the test specifies, so that no network runs.

By default every sketch is a square, the object is a square, and all other features are equal, so a test varies one
term and observes its effect on the ranking. Sketches are not warped unless the test asks for that.
"""

import math
import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

import cv2
import numpy as np

from sketchpair.detection.objects import PhotoObject
from sketchpair.gallery.gallery import Gallery
from sketchpair.gallery.legibility import LegibilityScores
from sketchpair.gallery.sketch_set import SketchSet, read_record_batches, write_record_batches
from sketchpair.geometry import compute_mask_box
from sketchpair.images.decode import Photo
from sketchpair.images.region import Region
from sketchpair.matching import matcher, pool
from sketchpair.matching.config import FittingConfig, RankingConfig
from sketchpair.matching.legibility import LegibilityResult
from sketchpair.matching.placement import create_target
from sketchpair.matching.records import Query, QueryFeatures
from sketchpair.metrics import l2_normalize
from sketchpair.models.descriptors import GLOBAL_DIM, GRID_CHANNELS, GRID_SIZE, GridDescriptor
from sketchpair.runtime.backend import Backend
from sketchpair.sketches.raster import render_batch
from sketchpair.sketches.sketch import Sketch

EMBEDDING_DIM = 256
PHOTO_SIZE = 160


def create_rectangle(width, height):
    return [(0, 0), (width, 0), (width, height), (0, height), (0, 0)]


SQUARE = create_rectangle(100, 100)
TRIANGLE = [(0, 0), (100, 50), (0, 100), (0, 0)]  # it points to the right
DOT, LINE = [(1, 1)], [(0, 0), (9, 0)]
MALLET = [(0, 0), (70, 0), (70, 30), (35, 30), (35, 120), (20, 120), (20, 30), (0, 30), (0, 0)]  # its head is up


def create_descriptor(cells, global_axis=None):
    """Return a descriptor whose grid is 0 except at `cells`, which maps (row, column, channel) to a value."""
    grid = np.zeros((GRID_SIZE, GRID_SIZE, GRID_CHANNELS), np.float32)
    for position, value in cells.items():
        grid[position] = value
    global_embedding = np.zeros(GLOBAL_DIM, np.float32)
    if global_axis is not None:
        global_embedding[global_axis] = 1
    return GridDescriptor(grid / np.linalg.norm(grid), global_embedding)


@dataclass
class SketchSpec:
    """A sketch and its features.

    Attributes:
        id: Its id.
        edge_similarity: The cosine similarity of its embedding with that of any edge map.
        polyline: Its only stroke.
        cluster: Sketches with the same cluster have parallel embeddings, apart from `edge_similarity`.
        descriptor: Its grid descriptor. The default is orthogonal to all others.
        category: Replaces the gallery's default category.
        margin: This and the remaining fields are its `LegibilityScores`.
    """

    id: str
    edge_similarity: float = 0.5
    polyline: list = field(default_factory=lambda: SQUARE)
    cluster: str | None = None
    descriptor: GridDescriptor | None = None
    category: str | None = None
    margin: float = 0.0
    probability: float = 1.0
    head: float = math.nan
    person: float = 5.0


class FakeGallery(Gallery):
    identity = "fake"

    def __init__(self, sketches, directory):
        self.categories = tuple(dict.fromkeys(sketch.category for sketch in sketches))
        self.sources = frozenset({sketches[0].source})
        self._sketch_sets = {}
        for category in self.categories:
            path = directory / f"{uuid.uuid4().hex}.arrow"
            write_record_batches([sketch for sketch in sketches if sketch.category == category], path)
            self._sketch_sets[category] = SketchSet(path.stem, category, read_record_batches(path))

    def load_category(self, category):
        return self._sketch_sets[category]


class PixelEncoder:
    """An encoder whose embedding is the blurred image, so that it depends on the shape and its orientation."""

    cache_key = "pixels"
    architecture = SimpleNamespace(size=32)
    backend = Backend("cpu")

    def prepare(self):
        pass

    def embed_images(self, images):
        blurred = [cv2.blur(image, (5, 5))[::2, ::2].ravel() for image in images]
        return l2_normalize(np.array(blurred, np.float32))

    def iter_embeddings(self, sketches):
        yield self.embed_images(render_batch(sketches, self.architecture.size, 1))


class SpecEncoder(PixelEncoder):
    """An encoder that returns the features in `specs`. Every edge map's embedding is the first basis vector."""

    cache_key = "specs"

    def __init__(self, specs):
        self._embeddings, self._descriptors = {}, {}
        cluster_axes = {}
        for index, spec in enumerate(specs):
            embedding = self._embeddings[spec.id] = np.zeros(EMBEDDING_DIM, np.float32)
            axis = cluster_axes.setdefault(spec.cluster or spec.id, index + 1)
            embedding[[0, axis]] = spec.edge_similarity, math.sqrt(1 - spec.edge_similarity**2)
            self._descriptors[spec.id] = spec.descriptor or create_descriptor({(6, 6, index): 1})

    def embed_images(self, images):
        return np.tile(np.eye(1, EMBEDDING_DIM, dtype=np.float32), (len(images), 1))

    def iter_embeddings(self, sketches):
        yield np.stack([self._embeddings[sketch.id] for sketch in sketches])

    def adapt_photo(self, descriptor):
        return descriptor

    def iter_descriptors(self, sketches):
        descriptors = [self._descriptors[sketch.id] for sketch in sketches]
        yield GridDescriptor(
            np.stack([descriptor.grid for descriptor in descriptors]),
            np.stack([descriptor.global_embedding for descriptor in descriptors]),
        )


class FakeScorer:
    """A `LegibilityScorer` whose result are `score_sketch(sketch)` and `embed_sketch(sketch)`, by default constants."""

    def __init__(self, score_sketch=lambda sketch: 0.0, embed_sketch=lambda sketch: [1.0]):
        self._score_sketch, self._embed_sketch = score_sketch, embed_sketch

    def score_sketches(self, sketches):
        return LegibilityResult(
            np.array(list(map(self._embed_sketch, sketches))), np.array(list(map(self._score_sketch, sketches)))
        )


def create_fake_matcher(
    monkeypatch,
    directory,
    specs,
    *,
    category="cat",
    source="quickdraw",
    k=1,
    splits=None,
    keep_fraction=0.999,
    matcher_class=matcher.RerankingMatcher,
    edge_encoder=None,
    warps=False,
    scorer=None,
    **config_overrides,
):
    """Return a matcher over `specs`, with the default `RankingConfig` except for `config_overrides`.

    The default `keep_fraction` turns legibility on, but drops no sketch of a small gallery.
    """
    monkeypatch.setenv("SKETCHPAIR_CACHE", str(directory / "cache"))
    scores_by_id = {spec.id: (spec.margin, spec.probability, spec.head, spec.person) for spec in specs}

    def load_legibility_scores(sketch_set, encoder):
        score_rows = [scores_by_id[sketch_id] for sketch_id in sketch_set.id_column.to_pylist()]
        return LegibilityScores(*np.array(score_rows, np.float32).T)

    monkeypatch.setattr(pool, "load_legibility_scores", load_legibility_scores)
    monkeypatch.setattr(matcher, "extract_box_descriptor", lambda photo_object: photo_object.features)
    monkeypatch.setattr(matcher, "LegibilityScorer", lambda *_: scorer or FakeScorer())
    # Each sketch is translated, because a pool has only one of several identical sketches.
    sketches = [
        Sketch.from_strokes([np.add(spec.polyline, index)], spec.id, spec.category or category, source)
        for index, spec in enumerate(specs)
    ]
    settings = pool.PoolSettings(k, splits or {"train": 1.0}, keep_fraction)
    spec_encoder = SpecEncoder(specs)
    pools = pool.SketchPoolCache(
        FakeGallery(sketches, directory),
        (),
        settings,
        RankingConfig(**config_overrides),
        edge_encoder or spec_encoder,
        spec_encoder,
    )
    return matcher_class(pools, "canny", warps)


def create_query(polygon=SQUARE, *, degrees=0, **options):
    """Return a query for a black `polygon` on a white photo that is then rotated clockwise by `degrees`."""
    mask = cv2.fillPoly(np.zeros((PHOTO_SIZE, PHOTO_SIZE), np.uint8), [np.add(polygon, 20).astype(np.int32)], 1)
    return create_mask_query(np.ascontiguousarray(np.rot90(mask, -degrees // 90)).astype(bool), **options)


def create_mask_query(mask, *, category="cat", descriptor=None, split="train", excluded_ids=(), **fields):
    """Return a query for the black object of a bool `mask` on a white photo. `fields` are those of `PhotoObject`."""
    box = compute_mask_box(mask).astype(int)
    photo = Photo(np.dstack([np.where(mask, 0, 255).astype(np.uint8)] * 3), *mask.shape[::-1])
    photo_object = PhotoObject(tuple(box.tolist()), Region(mask, box), "model", category, features=descriptor, **fields)
    return Query(photo, photo_object, split, excluded_ids)


def create_box_mask(box, shape=(PHOTO_SIZE, PHOTO_SIZE)):
    x0, y0, x1, y1 = box
    mask = np.zeros(shape, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def create_query_target(query, **config_overrides):
    """Return the placement target of a query's mask, with no traced sketch."""
    features = QueryFeatures(np.zeros((1, 1), np.uint8), query.photo_object.region, [])
    return create_target(query.photo, query.photo_object.box, features, FittingConfig(**config_overrides))


def is_inside_box(sketch, box, tolerance=0.01):
    return bool(
        (sketch.box[:2] >= np.subtract(box[:2], tolerance)).all()
        and (sketch.box[2:] <= np.add(box[2:], tolerance)).all()
    )


def match_query(fake_matcher, query=None):
    """Return the ranking of `query`, or of the default query."""
    [[ranking]] = fake_matcher.match_photos([[query or create_query()]])
    return ranking


def get_match_ids(ranking):
    return [match.sketch.id for match in ranking.matches]
