"""Create a locator, with its networks and its vocabulary, from plain arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from ..categories import ClassMapper, LabelMapper, Vocabulary, get_prompts
from ..errors import DownloadError
from ..io.storage import PACKAGE_DATA_DIRECTORY, compute_digest, compute_file_digest
from ..metrics import l2_normalize
from ..models.detectors import CALIBRATION_PHOTO_PATHS
from ..models.factory import create_coco_detector, create_open_vocabulary_detector, create_photo_model
from ..models.photo_model import SEGMENTATION_HEAD_PATH, SUBJECT_PROBE_PATH, PhotoModel
from ..models.pretrained import OWL, PRETRAINED_MODELS, SIGLIP
from ..runtime.backend import Backend
from .config import DetectionConfig
from .locators import AnnotationLocator, ModelLocator
from .vision_models import Detectors, VisionModels

# Increment when a located object changes: after a change to this package, to the pre- and postprocessing in models/,
# or to the prompts and category groups in categories.py.
DETECTION_VERSION = 2

_SUGGESTION_COUNT = 3


def create_locator(
    backend: Backend,
    gallery_categories: Sequence[str],
    *,
    uses_quickdraw_semantics: bool,
    categories: Sequence[str] = (),
    label_map: Mapping[str, str] | None = None,
    photo_model: PhotoModel | None = None,
    annotated: bool = False,
    all_objects: bool = False,
    match_parts: bool = False,
    config: DetectionConfig | None = None,
) -> AnnotationLocator:
    """Create the locator of a run or of a search. Its networks load on first use, or in `prepare()`.

    Args:
        backend: The device and precision to run at.
        gallery_categories: The categories that have sketches. If there are none, objects are not classified.
        uses_quickdraw_semantics: Whether those names mean what they did to the players of Quick, Draw!
        categories: The user's words to choose among. By default, every category, every key of `label_map` and the
            open vocabulary.
        label_map: Maps the user's words to categories.
        photo_model: The user's model, or None for SigLIP. The detectors run only with SigLIP, because their scores
            are fused with similarities on its scale.
        annotated: Whether the objects come from annotations instead of the models.
        all_objects: Whether to return every object of a photo, or only its main one.
        match_parts: Whether annotated objects need features for matching by parts.
        config: The thresholds and weights, or None for the defaults.

    Returns:
        An `AnnotationLocator` if `annotated`, and otherwise a `ModelLocator`.

    Raises:
        UnknownCategoryError: A word of `categories` or a value of `label_map` is not a category.
    """
    label_map = label_map or {}
    model = photo_model or create_photo_model(backend)
    label_mapper = create_label_mapper(gallery_categories, label_map, model, uses_quickdraw_semantics)
    words = categories or (*gallery_categories, *label_map)
    phrases_by_category = _group_phrases_by_category(words, label_mapper, uses_quickdraw_semantics)
    detectors = None
    if phrases_by_category and not (photo_model or annotated):
        detectors = _create_detectors(backend, phrases_by_category, label_mapper, uses_quickdraw_semantics)
    mapped_words = {phrase: word for word in label_map for phrase in get_prompts(word, uses_quickdraw_semantics)}
    models = VisionModels(
        model,
        phrases_by_category,
        detectors,
        mapped_words,
        config or DetectionConfig(),
        is_builtin=photo_model is None,
        uses_open_vocabulary=not (photo_model or categories),
    )
    locator_class = AnnotationLocator if annotated else ModelLocator
    return locator_class(models, all_objects, match_parts)


def create_label_mapper(
    gallery_categories: Sequence[str],
    label_map: Mapping[str, str],
    photo_model: PhotoModel | None,
    uses_quickdraw_semantics: bool,
) -> LabelMapper:
    """Create the mapper from the user's words to a gallery's categories.

    Args:
        gallery_categories: The categories that have sketches.
        label_map: Maps the user's words to categories.
        photo_model: Suggests categories of similar meaning for an unknown word. If None, only spelling is compared.
        uses_quickdraw_semantics: Whether the categories' names mean what they did to the players of Quick, Draw!

    Returns:
        The mapper.

    Raises:
        UnknownCategoryError: A value of `label_map` is not a category.
    """

    def find_similar(words: Sequence[str]) -> dict[str, list[str]]:
        if photo_model is None:
            return {}
        return find_similar_categories(photo_model, words, gallery_categories, uses_quickdraw_semantics)

    return LabelMapper(Vocabulary(gallery_categories, find_similar), label_map)


def find_similar_categories(
    photo_model: PhotoModel, words: Sequence[str], categories: Sequence[str], uses_quickdraw_semantics: bool
) -> dict[str, list[str]]:
    """Find the three categories that are nearest in meaning to each word.

    Args:
        photo_model: Embeds the words and the categories.
        words: The words to look up.
        categories: The categories to choose from.
        uses_quickdraw_semantics: Whether their names mean what they did to the players of Quick, Draw!

    Returns:
        Each word's categories, nearest first. It is empty if the text encoder cannot be downloaded.
    """
    category_phrases = [get_prompts(category, uses_quickdraw_semantics)[0] for category in categories]
    word_phrases = [get_prompts(word, uses_quickdraw_semantics=False)[0] for word in words]
    try:
        category_embeddings = photo_model.embed_phrases(category_phrases)
        word_embeddings = photo_model.embed_phrases(word_phrases)
    except DownloadError:
        return {}
    mean = category_embeddings.mean(0)  # the component that all phrases share carries no meaning
    similarities = (word_embeddings - mean) @ l2_normalize(category_embeddings - mean).T
    nearest_indices = np.argsort(-similarities, kind="stable")[:, :_SUGGESTION_COUNT]
    return {word: [categories[index] for index in indices] for word, indices in zip(words, nearest_indices)}


def compute_detection_cache_key() -> str:
    """Return a digest of the code, the default config and the data that the default locator's results depend on."""
    data_paths = [
        PACKAGE_DATA_DIRECTORY / "recognition" / "meanings.toml",
        PACKAGE_DATA_DIRECTORY / "recognition" / "names.toml",
        PACKAGE_DATA_DIRECTORY / "recognition" / "classes.toml",
        PACKAGE_DATA_DIRECTORY / "protocol" / "categories.txt",
        PACKAGE_DATA_DIRECTORY / "protocol" / "coco-names.tsv",
        SUBJECT_PROBE_PATH,
        SEGMENTATION_HEAD_PATH,
        SIGLIP.shipped_phrases_path,
        OWL.shipped_phrases_path,
        *CALIBRATION_PHOTO_PATHS,
    ]
    return compute_digest(
        DETECTION_VERSION,
        asdict(DetectionConfig()),
        [(model.revision, model.version) for model in PRETRAINED_MODELS],
        [compute_file_digest(path) for path in data_paths],
    )


def _group_phrases_by_category(
    words: Sequence[str], label_mapper: LabelMapper, uses_quickdraw_semantics: bool
) -> dict[str, list[str]]:
    """Return each category's phrases. A mapped word adds its own: with fox=dog, foxes are found, and are dogs."""
    categories_by_word = label_mapper.resolve_labels(dict.fromkeys(words, "`categories`"))
    phrases_by_category: dict[str, list[str]] = {}
    for word in words:
        category = categories_by_word[word]
        is_category_name = label_mapper.vocabulary.get(word) == category
        phrases = get_prompts(category if is_category_name else word, uses_quickdraw_semantics)
        phrases_by_category.setdefault(category, []).extend(phrases)
    return phrases_by_category


def _create_detectors(
    backend: Backend,
    phrases_by_category: Mapping[str, Sequence[str]],
    label_mapper: LabelMapper,
    uses_quickdraw_semantics: bool,
) -> Detectors:
    coco_detector = create_coco_detector(backend)
    class_mapper = ClassMapper(label_mapper, coco_detector.class_names, uses_quickdraw_semantics)
    coco_categories = []
    for class_name in coco_detector.class_names:
        categories = class_mapper.get_matching_categories(class_name)
        coco_categories.append(tuple(category for category in categories if category in phrases_by_category))
    return Detectors(coco_detector, coco_categories, create_open_vocabulary_detector(backend, phrases_by_category))
