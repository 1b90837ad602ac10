"""Create the default photo model and detectors.

Other modules call these functions instead of the constructors, so this is the only module in which a test replaces
the pretrained networks. No function here downloads or loads weights: `prepare()` or the first inference does.
"""

from collections.abc import Mapping, Sequence

from ..runtime.backend import Backend
from .detectors import CocoDetector, ObjectDetector, OpenVocabularyDetector, PhraseDetector
from .photo_model import PhotoModel, SiglipPhotoModel


def create_photo_model(backend: Backend, thread_count: int = 1) -> PhotoModel:
    """Return SigLIP, which uses `thread_count` CPU threads per call."""
    return SiglipPhotoModel(backend, thread_count)


def create_coco_detector(backend: Backend) -> ObjectDetector:
    """Return DETR, whose class names are COCO's."""
    return CocoDetector(backend)


def create_open_vocabulary_detector(
    backend: Backend, phrases_by_category: Mapping[str, Sequence[str]]
) -> PhraseDetector:
    """Return OWL-ViT, set up to detect the categories of `phrases_by_category`."""
    return OpenVocabularyDetector(backend, phrases_by_category)
