"""Scenes whose network outputs a test states directly, for exercising the detection cascade.

A scene's photo stores each pixel's coordinates and the scene's index in its channels, so the scripted networks can tell
which scene and which crop they were given.
"""

import random
from dataclasses import dataclass, field

import numpy as np

from sketchpair.categories import get_prompt_group, get_prompts
from sketchpair.detection.factory import create_locator
from sketchpair.geometry import compute_ious
from sketchpair.images.decode import Photo
from sketchpair.models import factory
from sketchpair.models.detectors import Detections
from sketchpair.models.photo_model import ImageEncodings
from sketchpair.runtime.backend import Backend
from sketchpair.sources.annotation import Annotation

PHOTO_SIZE = 200
MASK_SIZE = 100
COCO_CLASS_NAMES = ["cat", "dog", "person", "dining table", "boat", "kite"]
# `widget` and `brick wall` are custom categories. The others are built in.
CATEGORIES = [
    "cat", "dog", "person", "table", "sailboat", "canoe", "house", "lion", "beach", "hand", "face", "t-shirt",
    "widget", "brick wall",
]  # fmt: skip
PHRASE_GROUPS = ["surfaces", "writing", "heads", "bodies", "company", "several"]
# Entries of the open vocabulary: an animal, which is also a distractor, a COCO class, a place and a kind of cat.
NAMES = ["fox", "kite", "kitchen", "kitten"]
# An embedding has one axis for each of these. Every other phrase has a similarity of 0.
AXES = [*CATEGORIES, *PHRASE_GROUPS, *NAMES]
_AXES_BY_PHRASE = {
    phrase: axis
    for axis, name in enumerate(AXES)
    for phrase in (get_prompt_group(name) if name in PHRASE_GROUPS else get_prompts(name))
}


@dataclass
class SceneObject:
    """A box in pixels, with its crop's `similarities` by axis, and each detector's scores for it by class name."""

    box: tuple
    similarities: dict = field(default_factory=dict)
    coco: dict = field(default_factory=dict)
    open_vocabulary: dict = field(default_factory=dict)


@dataclass
class Scene:
    """A photo: the whole photo's `similarities` by axis, its objects, its subject mask and the user's annotation."""

    similarities: dict = field(default_factory=dict)
    objects: list = field(default_factory=list)
    subject_box: tuple = (40, 40, 160, 160)
    mask_value: float = 1.0
    annotations: list = field(default_factory=list)


def create_embedding(similarities):
    """Return the embedding that has the given similarity to each axis."""
    embedding = np.zeros(len(AXES), np.float32)
    for name, similarity in similarities.items():
        embedding[AXES.index(name)] = similarity
    return embedding


def create_soft_mask(box, value=1.0):
    """Return a soft mask that is `value` inside `box`, which is in pixels of a photo, and 0 elsewhere."""
    x0, y0, x1, y1 = (round(coordinate * MASK_SIZE / PHOTO_SIZE) for coordinate in box)
    soft_mask = np.zeros((MASK_SIZE, MASK_SIZE), np.float32)
    soft_mask[y0:y1, x0:x1] = value
    return soft_mask


def create_photo(scene_index):
    y, x = np.mgrid[:PHOTO_SIZE, :PHOTO_SIZE]
    return Photo(np.dstack([x, y, np.full_like(x, scene_index)]).astype(np.uint8), PHOTO_SIZE, PHOTO_SIZE)


class ScriptedPhotoModel:
    """Gives a whole photo its scene's outputs, and a crop those of the object that it overlaps most."""

    name = "scripted"

    def __init__(self, scenes=()):
        self.scenes = scenes
        self.batch_sizes = []

    def prepare(self):
        pass

    def encode_images(self, images):
        self.batch_sizes.append(len(images))
        embeddings, subject_masks = [], []
        for image in images:
            x, y, scene_index = image[0, 0].tolist()
            scene = source = self.scenes[scene_index]
            if image.shape[:2] != (PHOTO_SIZE, PHOTO_SIZE) and scene.objects:
                window = np.array([x, y, x + image.shape[1], y + image.shape[0]])
                source = scene.objects[compute_ious(np.array([item.box for item in scene.objects]), window).argmax()]
            embeddings.append(create_embedding(source.similarities))
            subject_masks.append(create_soft_mask(scene.subject_box, scene.mask_value))
        # Every crop's object lacks its top left corner, which distinguishes a refined mask from a rectangle.
        object_masks = np.stack([1 - create_soft_mask((0, 0, 80, 80))] * len(images))
        return ImageEncodings(np.stack(embeddings), np.stack(subject_masks), object_masks)

    def embed_phrases(self, phrases):
        embeddings = np.zeros((len(phrases), len(AXES)), np.float32)
        for row, phrase in enumerate(phrases):
            if phrase in _AXES_BY_PHRASE:
                embeddings[row, _AXES_BY_PHRASE[phrase]] = 1
        return embeddings


class ScriptedDetector:
    """Returns every object of a scene, with the scores in its attribute `score_attribute`."""

    def __init__(self, scenes, class_names, score_attribute):
        self.scenes = scenes
        self.class_names = class_names
        self.score_attribute = score_attribute
        self.batch_sizes = []

    def prepare(self):
        pass

    def detect(self, images):
        self.batch_sizes.append(len(images))
        return [self._detect_objects(self.scenes[image[0, 0, 2]]) for image in images]

    def score_phrase(self, detections, phrase):
        return detections.embeddings @ ScriptedPhotoModel().embed_phrases([phrase])[0]

    def _detect_objects(self, scene):
        objects = [*scene.objects, SceneObject((0, 0, 1, 1))]  # a real detector always returns a box
        scores = [[getattr(item, self.score_attribute).get(name, 0.0) for name in self.class_names] for item in objects]
        embeddings = [[item.open_vocabulary.get(name, 0.0) for name in AXES] for item in objects]
        return Detections(np.array([item.box for item in objects]) / PHOTO_SIZE, np.array(scores), np.array(embeddings))


class ScriptedNetworks:
    """Replaces the default networks, and runs the real factory, locator and cascade on scenes."""

    def __init__(self, monkeypatch):
        self.scenes = []
        self.photo_model = ScriptedPhotoModel(self.scenes)
        self.coco = ScriptedDetector(self.scenes, COCO_CLASS_NAMES, "coco")
        self.open_vocabulary = ScriptedDetector(self.scenes, [*CATEGORIES, ""], "open_vocabulary")
        monkeypatch.setattr(factory, "SiglipPhotoModel", lambda *_: self.photo_model)
        monkeypatch.setattr(factory, "CocoDetector", lambda *_: self.coco)
        monkeypatch.setattr(factory, "OpenVocabularyDetector", lambda *_: self.open_vocabulary)

    def locate_batch(self, scenes, **options):
        """Return the objects of each of up to 256 scenes. `options` are keywords of `create_locator`."""
        self.scenes[:] = scenes
        locator = create_locator(Backend("cpu"), CATEGORIES, uses_quickdraw_semantics=True, **options)
        photos = [create_photo(index) for index in range(len(scenes))]
        return locator.locate(photos, [scene.annotations for scene in scenes])

    def locate(self, scene, **options):
        """Return the objects of one scene."""
        return self.locate_batch([scene], **options)[0]

    def count_images(self):
        """Return how many images the photo model, the COCO detector and the open-vocabulary detector were given."""
        return tuple(sum(network.batch_sizes) for network in (self.photo_model, self.coco, self.open_vocabulary))


def generate_scenes(count):
    """Return a fixed sequence of random scenes, whose scores straddle the thresholds of the default config."""
    rng = random.Random(0)

    def choose(options):
        return options[int(rng.random() * len(options))]  # only `random()` is stable across Python versions

    def generate_box():
        width, height = (choose([15, 30, 60, 100, 140, 195]) for _ in range(2))
        x, y = (int(rng.random() * (PHOTO_SIZE + 1 - size)) for size in (width, height))
        return x, y, x + width, y + height

    def generate_similarities(category):
        return {
            choose(CATEGORIES): 0.1 * rng.random(),
            category: 0.03 + 0.1 * rng.random(),
            "surfaces": 0.08 * rng.random(),
            "heads": 0.006 * rng.random(),
            "company": 0.02 * rng.random(),
            "several": 0.007 * rng.random(),
        }

    scenes = []
    for _ in range(count):
        categories = [choose([*CATEGORIES, "cat", "dog", "person", "person", "house"]) for _ in range(2)]
        subject_box, objects = generate_box(), []
        for _ in range(choose([0, 1, 2, 4, 7])):
            category = choose(categories)
            coco_class = {"table": "dining table", "sailboat": "boat", "canoe": "boat"}.get(category, category)
            objects.append(
                SceneObject(
                    box=choose([subject_box, generate_box(), generate_box()]),
                    similarities=generate_similarities(category),
                    coco={coco_class: 1 - 0.6 * rng.random() ** 4},
                    open_vocabulary={choose([category, category, "face", ""]): 0.6 * rng.random()},
                )
            )
        annotations = choose([[], [], [], [Annotation(categories[0])]])
        mask_value = choose([1.0, 1.0, 0.9, 0.8, 0.7, 0.4])
        scenes.append(Scene(generate_similarities(categories[0]), objects, subject_box, mask_value, annotations))
    return scenes
