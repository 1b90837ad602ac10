"""Describing the sketches with which photos are searched."""

from collections.abc import Iterator, Sequence

from ..errors import InvalidArgumentError
from ..io.storage import PathLike
from ..models.descriptor_extraction import TeacherFeatureCache, ViewModel, extract_sketch_descriptors
from ..models.descriptors import GridDescriptor
from ..models.encoders.architecture import COMPACT_BACKBONE, TUNED_BACKBONE
from ..models.encoders.encoder import Encoder
from ..models.factory import create_photo_model
from ..runtime.backend import Backend
from ..runtime.cpu import get_cpu_count
from ..sketches.sketch import Sketch
from .trained_features import TunedViewModel


class QueryEncoder:
    """The sketch side of a search.

    Args:
        encoder: None for SigLIP alone. A student from `train distil` or the compact recipe of `train sbir` replaces
            SigLIP, and is faster. Any other encoder from `train sbir` adapts the descriptors of SigLIP.
        device: "auto", "cpu" or "cuda".

    Attributes:
        encoder: The loaded encoder, or None.

    Raises:
        InvalidArgumentError: `encoder` does not produce descriptors in the space of photos.
    """

    def __init__(self, encoder: PathLike | None, device: str) -> None:
        self._backend = Backend(device)
        self.encoder = None if encoder is None else Encoder.load(encoder, device)
        if self.encoder and not self.encoder.architecture.is_student:
            raise InvalidArgumentError(
                f"{encoder} embeds only sketches, so it cannot search photos. Omit `encoder`, or pass "
                "`encoder='distil'` or an encoder from `sketchpair train distil` or `sketchpair train sbir`."
            )
        self._view_model = self._create_view_model(get_cpu_count())
        is_student = self.encoder and (
            self.encoder.architecture.photo_backbone == COMPACT_BACKBONE or not self.encoder.head
        )
        self._student = self.encoder if is_student else None

    def describe_sketch(self, sketch: Sketch) -> GridDescriptor:
        """Return the descriptor of one sketch."""
        if self._student:
            return next(self._student.iter_descriptors([sketch]))[0]
        return self._apply_adapter(extract_sketch_descriptors(self._view_model, [sketch])[0])

    def describe_sketches(self, sketches: Sequence[Sketch]) -> Iterator[GridDescriptor]:
        """Return the descriptor of each sketch. SigLIP's part is cached, so that other encoders can reuse it."""
        if self._student:
            batches = self._student.iter_descriptors(sketches)
            return (batch[row] for batch in batches for row in range(len(batch.grid)))
        features = TeacherFeatureCache(sketches, self._backend, self._create_view_model(thread_count=1))
        return (self._apply_adapter(features[[row]][0]) for row in range(len(sketches)))

    def _create_view_model(self, thread_count: int) -> ViewModel:
        if self.encoder and self.encoder.architecture.photo_backbone == TUNED_BACKBONE:
            return TunedViewModel(self.encoder, thread_count)
        return create_photo_model(self._backend, thread_count)

    def _apply_adapter(self, descriptor: GridDescriptor) -> GridDescriptor:
        return self.encoder.adapt_sketch(descriptor) if self.encoder else descriptor
