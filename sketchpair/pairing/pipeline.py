"""The batch pipeline: decode the photos, detect their objects, match and place sketches, and build the rows.

A photo's rows depend only on its job, the gallery and the settings, and never on the rest of its batch.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..categories import get_object_name
from ..detection.locators import Locator
from ..detection.objects import LOW_CONFIDENCE_CAP, PhotoObject
from ..errors import InputWarning, UnreadableImageError
from ..images.decode import Photo
from ..matching.matcher import Matcher
from ..matching.records import Query, Ranking
from ..runs.jobs import PairingJob, PhotoResult
from ..runs.manifest import ALGORITHM_VERSION
from ..runs.object_identity import assign_object_ids, normalize_box
from ..runs.report.preview import create_preview
from ..runs.schema import Row
from ..sources.annotation import compute_annotations_digest
from ..sources.source import FileFingerprint, decode_non_blank

# The skip reason of a photo that has no object, or too few sketches left for any of them.
NO_OBJECT_REASON = "no object was found"


@dataclass(frozen=True)
class _DecodedJob:
    job: PairingJob
    photo: Photo
    fingerprint: FileFingerprint
    annotations_digest: str | None


@dataclass(frozen=True)
class PairingPipeline:
    """Pairs batches of photos. Several threads may call it at once.

    Attributes:
        locator: Finds each photo's objects.
        matcher: Ranks sketches for each object, and places them on it.
    """

    locator: Locator
    matcher: Matcher

    def pair_batch(self, jobs: Sequence[PairingJob], with_previews: bool = True) -> list[PhotoResult]:
        """Pair the photos of `jobs`.

        Args:
            jobs: One batch.
            with_previews: Whether to render the previews that the report shows.

        Returns:
            One result for each job, with its rows or its skip reason. Photos that cannot be decoded come first.
        """
        results, batch = [], []
        for job in jobs:
            try:
                batch.append(self._decode_photo(job))
            except UnreadableImageError as error:
                results.append(PhotoResult(job.photo.name, skip_reason=str(error)))
        if batch:
            results += self._pair_or_skip(batch, with_previews)
        return results

    def _decode_photo(self, job: PairingJob) -> _DecodedJob:
        fingerprint = job.get_fingerprint()
        photo = decode_non_blank(job.photo, self.locator.decode_size)
        return _DecodedJob(job, photo, fingerprint, compute_annotations_digest(job.annotations))

    def _pair_or_skip(self, batch: list[_DecodedJob], with_previews: bool) -> list[PhotoResult]:
        """If a stage rejects a photo, retry each photo of the batch alone, so that only that one is skipped."""
        try:
            return self._detect_and_match(batch, with_previews)
        except UnreadableImageError as error:
            if len(batch) == 1:
                return [PhotoResult(batch[0].job.photo.name, skip_reason=str(error))]
        return [result for decoded in batch for result in self._pair_or_skip([decoded], with_previews)]

    def _detect_and_match(self, batch: list[_DecodedJob], with_previews: bool) -> list[PhotoResult]:
        objects_by_photo = self.locator.locate(
            [decoded.photo for decoded in batch], [decoded.job.annotations for decoded in batch]
        )
        queries_by_photo = [
            [
                Query(decoded.photo, photo_object, decoded.job.split, decoded.job.excluded_sketch_ids)
                for photo_object in objects
            ]
            for decoded, objects in zip(batch, objects_by_photo)
        ]
        rankings_by_photo = self.matcher.match_photos(queries_by_photo)
        return [
            _create_result(decoded, objects, rankings, with_previews)
            for decoded, objects, rankings in zip(batch, objects_by_photo, rankings_by_photo)
        ]


def _create_result(
    decoded: _DecodedJob, objects: list[PhotoObject], rankings: list[Ranking | None], with_previews: bool
) -> PhotoResult:
    """Build one photo's rows and preview. An object's ranking is None if too few sketches were left for it."""
    job, photo = decoded.job, decoded.photo
    matched_objects = [(photo_object, ranking) for photo_object, ranking in zip(objects, rankings) if ranking]
    if not matched_objects:
        return PhotoResult(job.photo.name, skip_reason=NO_OBJECT_REASON)
    if omitted_count := len(objects) - len(matched_objects):
        warnings.warn(
            f"{job.photo.name}: left out {omitted_count} objects, since the gallery has too few sketches to give each "
            "object different ones. Lower `k`, or add sketches.",
            InputWarning,
            stacklevel=2,
        )
    object_ids = assign_object_ids(
        job.known_objects,
        job.rejected_object_ids,
        [
            _get_name(photo_object, None) if photo_object.is_borrowing else ranking.matches[0].sketch.category
            for photo_object, ranking in matched_objects
        ],
        [normalize_box(photo_object.box, photo.width, photo.height) for photo_object, _ in matched_objects],
        is_annotated=all(photo_object.located_by == "user" for photo_object, _ in matched_objects),
    )
    rows_by_object = [
        _create_rows(decoded, photo_object, ranking, object_index, object_ids[object_index])
        for object_index, (photo_object, ranking) in enumerate(matched_objects)
    ]
    edge_maps = [ranking.features.edge_map for _, ranking in matched_objects]
    preview = create_preview(photo, edge_maps, rows_by_object) if with_previews else {}
    return PhotoResult(job.photo.name, [row for rows in rows_by_object for row in rows], preview)


def _create_rows(
    decoded: _DecodedJob, photo_object: PhotoObject, ranking: Ranking, object_index: int, object_id: int
) -> list[Row]:
    """Build one object's `k` rows, best first."""
    job, photo = decoded.job, decoded.photo
    outline = [(polygon * photo.scale).round().ravel().tolist() for polygon in ranking.features.region.polygons]
    # The whole frame is not a detection, so it is neither confident nor unsure.
    is_confident = None if photo_object.located_by == "frame" else photo_object.is_confident and ranking.framing_matches
    confidence = photo_object.confidence
    if not ranking.framing_matches:
        confidence = min(confidence or 0, LOW_CONFIDENCE_CAP)
    return [
        Row(
            photo=job.photo.name,
            object=object_index,
            rank=rank,
            score=match.score,
            sketch_id=match.sketch.id,
            category=match.sketch.category,
            name=_get_name(photo_object, None if photo_object.is_borrowing else match.sketch.category),
            borrowed=photo_object.is_borrowing,
            quality=match.quality,
            confident=is_confident,
            box=np.array(photo_object.box, float).tolist(),
            split=job.split,
            confidence=confidence,
            label=photo_object.label,
            width=photo.width,
            height=photo.height,
            source=match.sketch.source,
            human=match.sketch.source != "practice",
            strokes=match.sketch,
            placed_strokes=match.placement.sketch,
            traced_strokes=ranking.features.traced_sketch,
            turned=match.placement.orientation.degrees,
            mirrored=match.placement.orientation.is_mirrored,
            warp=match.placement.warp,
            fit=match.placement.alignment.mask_iou,
            undetected_area=photo_object.undetected_area,
            located_by=photo_object.located_by,
            outline=outline,
            caption=job.photo.caption,
            annotations_digest=decoded.annotations_digest,
            pool=ranking.pool_size,
            algorithm_version=ALGORITHM_VERSION,
            photo_id=job.photo_id,
            object_id=object_id,
            photo_sha256=decoded.fingerprint.sha256,
            photo_bytes=decoded.fingerprint.size,
            photo_mtime=decoded.fingerprint.mtime,
        )
        for rank, match in enumerate(ranking.matches, 1)
    ]


def _get_name(photo_object: PhotoObject, category: str | None) -> str | None:
    return get_object_name(photo_object.label or photo_object.name, category)
