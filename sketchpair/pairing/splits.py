"""Assigns each photo of a run to a split: the one that the input states, or one chosen by the `splits` fractions."""

import copy
import posixpath
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..errors import InputWarning, InvalidArgumentError, format_truncated_list
from ..runs.diff import RunDiff
from ..runs.settings import PairingSettings, ResolvedSettings
from ..runs.split_store import SplitEntry, SplitStore
from ..runs.splits import choose_split, get_stated_split_fractions
from ..sources.source import SourcePhoto
from ..sources.stated_splits import TRAIN_SPLIT, merge_splits
from .inputs import PhotoInput


@dataclass(frozen=True)
class SplitAssignment:
    """Photos' splits. Mappings are by photo id.

    Attributes:
        splits: The split of each photo that has one.
        skip_reasons: Why each other photo cannot have one.
    """

    splits: dict[str, str]
    skip_reasons: dict[str, str]


def collect_stated_splits(
    photos: PhotoInput, label_splits: Mapping[str, str], stored_settings: ResolvedSettings | None
) -> dict[str, str]:
    """Merge the splits that the photos and their label files state.

    Args:
        photos: The input.
        label_splits: The label files' splits, by photo name.
        stored_settings: The settings of the run that is resumed, if any.

    Returns:
        Splits by photo name.
    """
    # Renaming the root directory must not give stated splits to a run that has none.
    uses_root_name = stored_settings is None or stored_settings.uses_stated_splits
    return merge_splits([photos.splits_with_root if uses_root_name else photos.splits, label_splits])


def apply_stated_splits(
    settings: PairingSettings,
    photos: PhotoInput,
    stated_splits: Mapping[str, str],
    stored_settings: ResolvedSettings | None,
) -> PairingSettings:
    """Derive the run's splits from the input, for a call without the `splits` option.

    Args:
        settings: The call's settings.
        photos: The input.
        stated_splits: The result of `collect_stated_splits`.
        stored_settings: The settings of the run that is resumed, if any. It keeps its splits even if one is now empty.

    Returns:
        `settings` with those splits, or unchanged if the input states none but "train".
    """
    if stored_settings and stored_settings.uses_stated_splits:
        return copy.replace(settings, splits=stored_settings.splits, uses_stated_splits=True)
    split_names = set(stated_splits.values())
    if split_names <= {TRAIN_SPLIT}:
        return settings
    if len(stated_splits) < len(photos.paths):
        split_names.add(TRAIN_SPLIT)
    return copy.replace(settings, splits=get_stated_split_fractions(split_names), uses_stated_splits=True)


def check_split_options(settings: PairingSettings, photos: PhotoInput, label_splits: Mapping[str, str]) -> None:
    """Check a call that has the `splits` option, and warn if it overrides splits that the input states.

    Args:
        settings: The call's settings.
        photos: The input.
        label_splits: The label files' splits, by photo name.

    Raises:
        InvalidArgumentError: `group_by` is set, and the photos are not in subdirectories.
    """
    if settings.group_by and not any("/" in path for path in photos.paths.values()):
        raise InvalidArgumentError(
            "`group_by='folder'` needs photos in several directories, but these have no directory or share one."
        )
    stated_splits = merge_splits([photos.splits, label_splits])
    if held_out_counts := Counter(split for split in stated_splits.values() if split != TRAIN_SPLIT):
        listing = format_truncated_list(f"{split} {count:,}" for split, count in sorted(held_out_counts.items()))
        warnings.warn(
            f"`splits` overrides the splits that the input states ({listing}). Omit it to keep them.",
            InputWarning,
            stacklevel=2,
        )


def assign_splits(
    store: SplitStore,
    settings: PairingSettings,
    photos: PhotoInput,
    stated_splits: Mapping[str, str],
    diff: RunDiff,
    photo_ids: Collection[str],
) -> SplitAssignment:
    """Assign photos to splits.

    A photo keeps its split unless the input states another. Near-duplicates share a split, or one is skipped.

    Args:
        store: The run's earlier assignments. It is updated, but not saved.
        settings: Gives the splits, `group_by`, and whether the stated splits apply.
        photos: The input.
        stated_splits: The result of `collect_stated_splits`.
        diff: Gives each photo's record, and its split if it has rows.
        photo_ids: The photos to assign.

    Returns:
        A split or a skip reason for each of `photo_ids`.
    """
    known_splits = {photo_id: photo.split for photo_id, photo in diff.paired.items()} | store.get_splits()
    store.remove_photos({photo_id for photo_id, split in known_splits.items() if split not in settings.splits})
    known_splits = {photo_id: split for photo_id, split in known_splits.items() if split in settings.splits}
    if settings.uses_stated_splits:
        required = _assign_stated_splits(settings, stated_splits, diff, known_splits, photo_ids)
        # Deleting or moving a photo is how the user resolves a conflict between two stated splits.
        moved_ids = {
            photo_id
            for photo_id in photo_ids
            if photo_id in known_splits and known_splits[photo_id] != required.splits.get(photo_id)
        }
        store.remove_photos(moved_ids | {photo_id for photo_id, record in diff.records.items() if record.is_deleted})
    else:
        required = SplitAssignment(_assign_group_splits(settings, photos, diff, known_splits) | known_splits, {})

    skip_reasons = dict(required.skip_reasons)
    records = [diff.records[photo_id] for photo_id in photo_ids if photo_id not in skip_reasons]
    if len(settings.splits) == 1:
        (only_split,) = settings.splits
        return SplitAssignment({record.photo_id: only_split for record in records}, skip_reasons)

    # A fixed photo already has rows, so it keeps its split whatever its near-duplicates are.
    fixed_photos: list[tuple[SplitEntry, SourcePhoto]] = []
    new_photos: list[tuple[SplitEntry, SourcePhoto]] = []
    stored_versions = store.get_versions()
    for record in records:
        if (record.photo_id, record.sha256) in stored_versions:
            continue
        entry = SplitEntry(record.photo_id, record.name, record.sha256, required.splits.get(record.photo_id))
        paired_photo = diff.paired.get(record.photo_id)
        is_fixed = paired_photo and paired_photo.fingerprint.sha256 == record.sha256 and not settings.uses_stated_splits
        (fixed_photos if is_fixed else new_photos).append((entry, photos.source.get_photo(record.name)))
    store.rename_photos({photo_id: record.name for photo_id, record in diff.records.items()})
    conflicts = store.add_photos(fixed_photos, new_photos, settings.splits, evict_training=settings.uses_stated_splits)
    for record in records:
        if reason := conflicts.get((record.photo_id, record.sha256)):
            skip_reasons[record.photo_id] = reason
    stored_splits = store.get_splits()
    splits = {photo_id: stored_splits[photo_id] for photo_id in photo_ids if photo_id not in skip_reasons}
    return SplitAssignment(splits, skip_reasons)


def _assign_stated_splits(
    settings: PairingSettings,
    stated_splits: Mapping[str, str],
    diff: RunDiff,
    known_splits: Mapping[str, str],
    photo_ids: Collection[str],
) -> SplitAssignment:
    """Give each photo its stated split, or else its earlier one, or else a default.

    If the input names its training photos, any other may be held out, so it never defaults to "train".
    """
    if TRAIN_SPLIT in settings.splits:
        default_split = TRAIN_SPLIT if stated_splits and TRAIN_SPLIT not in stated_splits.values() else None
    else:
        default_split = next(iter(settings.splits)) if len(settings.splits) == 1 and not stated_splits else None
    splits, skip_reasons, listing = {}, {}, ", ".join(settings.splits)
    for photo_id in photo_ids:
        split = stated_splits.get(diff.records[photo_id].name) or known_splits.get(photo_id) or default_split
        if not split:
            skip_reasons[photo_id] = f"not under a folder of the run's splits ({listing}), nor given one in a table"
        elif split not in settings.splits:
            skip_reasons[photo_id] = f"its split, {split}, is not one of the run's: {listing}"
        else:
            splits[photo_id] = split
    return SplitAssignment(splits, skip_reasons)


def _assign_group_splits(
    settings: PairingSettings, photos: PhotoInput, diff: RunDiff, known_splits: Mapping[str, str]
) -> dict[str, str]:
    """With `group_by`, return the split of each photo's directory, by photo id.

    A directory takes the most common split of its known photos, so that renaming it changes nothing.
    """
    if not settings.group_by:
        return {}
    groups = {diff.photo_ids[name]: group for name, path in photos.paths.items() if (group := posixpath.dirname(path))}
    counts = Counter((group, known_splits[photo_id]) for photo_id, group in groups.items() if photo_id in known_splits)
    group_splits = {group: choose_split(group, settings.splits) for group in set(groups.values())}
    for (group, split), _ in reversed(counts.most_common()):  # the most common is assigned last
        group_splits[group] = split
    return {photo_id: group_splits[group] for photo_id, group in groups.items()}
