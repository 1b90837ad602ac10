"""Galleries: Quick, Draw!, the user's sketches, or several combined. Each is parsed once, cached and memory-mapped."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import override

import pyarrow as pa
import pyarrow.compute as pc
from streamable import stream

from .. import progress
from ..categories import PERSON, load_category_names, normalize_label
from ..errors import InvalidArgumentError, InvalidInputError
from ..images.decode import DECODE_VERSION
from ..io import hub
from ..io.cache import get_or_build_entry
from ..io.storage import Paths, compute_digest, compute_file_digest, to_path_list, write_json
from ..sketches import DEFAULT_PER_CATEGORY, quickdraw
from ..sketches.provenance import Attribution
from ..sketches.readers import READER_VERSION, find_sketch_files, read_files
from ..sketches.readers.parquet import read_attribution
from ..synonyms import find_builtin_category
from .sketch_set import SKETCH_STORE_VERSION, SketchSet, merge_sketch_sets, read_record_batches, write_record_batches

# None for Quick, Draw! alone, one path or Hub id, or two or more in sorted order, of which one may be QUICKDRAW_NAME.
type GalleryPaths = str | tuple[str, ...] | None

HUB_FILENAME = "sketches.parquet"
QUICKDRAW_NAME = "quickdraw"
STICK_FIGURE_CATEGORY = "yoga"

_WHOLE_GALLERY_NAME = "the gallery"
_LOAD_CONCURRENCY = 4
_ID_PREFIX_LENGTH = 8  # characters of a gallery's identity
# The files in a custom gallery's cache entry.
_SKETCHES_FILENAME = "sketches.arrow"
_SKIPPED_FILENAME = "skipped.json"


def normalize_gallery_paths(sketches: Paths) -> GalleryPaths:
    """Return the form of a `sketches` argument that settings hold, which is the same for any order or repetition.

    An existing path becomes absolute, since a worker may start in another directory. The string "quickdraw" means
    Quick, Draw!, unless it is the only item and a file or directory has that name.
    """
    items = to_path_list(sketches)
    names = set()
    for item in items:
        path = Path(item).expanduser()
        is_keyword = item == QUICKDRAW_NAME and len(items) > 1
        names.add(str(path.absolute()) if path.exists() and not is_keyword else os.fspath(item))
    if len(names) > 1:
        return tuple(sorted(names))
    return None if names <= {QUICKDRAW_NAME} else names.pop()


def includes_quickdraw(paths: GalleryPaths) -> bool:
    """Return whether the default gallery is among `paths`."""
    return paths is None or QUICKDRAW_NAME in to_path_list(paths)


def open_gallery(sketches: Paths = None, per_category: int = DEFAULT_PER_CATEGORY) -> Gallery:
    """Open a gallery, or several as one.

    Args:
        sketches: One or more of a file, a directory, USER/NAME[@REVISION] on the Hub, and "quickdraw". The default is
            Quick, Draw! alone.
        per_category: The number of sketches to take from each Quick, Draw! category.

    Returns:
        The gallery. A custom one is read now, and a Quick, Draw! category when it is first loaded.

    Raises:
        InvalidArgumentError: `per_category` is not the default, and `sketches` does not include Quick, Draw!.
        InvalidInputError: See `CustomGallery` and `CombinedGallery`.
        DownloadError: A gallery could not be downloaded from the Hub.
    """
    paths = normalize_gallery_paths(sketches)
    if per_category != DEFAULT_PER_CATEGORY and not includes_quickdraw(paths):
        raise InvalidArgumentError(
            f"`per_category` applies only to Quick, Draw!, and `sketches` does not include {QUICKDRAW_NAME!r}, got "
            f"{per_category}."
        )
    galleries = [_open_single_gallery(str(name), per_category) for name in to_path_list(paths or QUICKDRAW_NAME)]
    if len(galleries) > 1:  # copies of one gallery count once
        galleries = list({gallery.identity: gallery for gallery in galleries}.values())
    return CombinedGallery(galleries) if len(galleries) > 1 else galleries[0]


def _open_single_gallery(name: str, per_category: int) -> Gallery:
    if name == QUICKDRAW_NAME:
        return QuickDrawGallery(per_category)
    if repository := hub.parse_repository(name):
        advice = f"No directory {name} exists either. Check the name, and log in if it is private."
        return CustomGallery(hub.download_snapshot(*repository, [HUB_FILENAME], advice, "dataset") / HUB_FILENAME, name)
    return CustomGallery(Path(name))


class Gallery(ABC):
    """A collection of sketches, by category.

    Attributes:
        name: For messages.
        categories: The category names, or an empty tuple if the sketches have none.
        sources: The `SketchSource` values of the sketches.
        skipped: The name of each unreadable file or sketch, with the reason.
        attribution: The attribution that a published gallery file stores.
    """

    name: str = _WHOLE_GALLERY_NAME
    categories: tuple[str, ...]
    sources: frozenset[str]
    skipped: Mapping[str, str] = {}
    attribution = Attribution()

    @property
    @abstractmethod
    def identity(self) -> str:
        """A string that changes when the sketches do.

        Runs store it and resume only if it is equal, so it must not depend on any cache version.
        """

    @property
    def uses_quickdraw_semantics(self) -> bool:
        """Whether category names mean what they did in Quick, Draw!, where a bat is the animal."""
        return "custom" not in self.sources

    @property
    def uses_yoga_for_person(self) -> bool:
        """Whether people get `yoga` sketches, many of which are stick figures. Quick, Draw! has no people."""
        return self.uses_quickdraw_semantics and STICK_FIGURE_CATEGORY in self.categories

    @property
    def object_categories(self) -> tuple[str, ...]:
        """The categories that an object in a photo can have: `categories`, and `person` if `uses_yoga_for_person`."""
        needs_person = self.uses_yoga_for_person and PERSON not in self.categories
        return (*self.categories, PERSON) if needs_person else self.categories

    @abstractmethod
    def load_category(self, category: str) -> SketchSet:
        """Return the sketches of one of `categories`. Raises DownloadError if they cannot be downloaded."""

    def load_object_category(self, category: str) -> SketchSet:
        """Return the sketches for an object of one of `object_categories`. Stick figures keep the category `yoga`."""
        return merge_sketch_sets(
            [self.load_category(name) for name in self._list_sketch_categories(category)], category
        )

    def download_category(self, category: str) -> None:
        """Download what `load_object_category` needs, if anything, without parsing it."""
        return

    def load_all(self, categories: Sequence[str] = ()) -> SketchSet:
        """Return the sketches of `categories`, or by default every sketch, with the categories in sorted order."""
        names = sorted(set(categories or self.categories))
        subsets = []
        with progress.track_progress("Reading the gallery", len(names)) as advance:
            for subset in stream(names).map(self.load_category, concurrency=_LOAD_CONCURRENCY):
                subsets.append(subset)
                advance(1)
        cache_key = compute_digest([subset.cache_key for subset in subsets])
        batches = [batch for subset in subsets for batch in subset.batches]
        return SketchSet(cache_key, _WHOLE_GALLERY_NAME, batches, subsets)

    def _list_sketch_categories(self, object_category: str) -> list[str]:
        """Return the `categories` whose sketches serve for `object_category`."""
        if object_category == PERSON and self.uses_yoga_for_person:
            return [name for name in (STICK_FIGURE_CATEGORY, PERSON) if name in self.categories]
        return [object_category]


class QuickDrawGallery(Gallery):
    """The first sketches that the game recognized in each Quick, Draw! category.

    Args:
        per_category: The number of sketches to take from each category.
    """

    name = "Quick, Draw!"
    sources = frozenset({"quickdraw"})

    def __init__(self, per_category: int) -> None:
        self.per_category = per_category
        self._local_files = quickdraw.find_local_files() or {}
        self.categories = tuple(sorted(self._local_files)) or load_category_names()

    @property
    @override
    def identity(self) -> str:
        file_sizes = {category: path.stat().st_size for category, path in self._local_files.items()}
        return f"Quick, Draw! {compute_digest(self.per_category, file_sizes)}"

    @override
    def load_category(self, category: str) -> SketchSet:
        def write_sketches(output_path: Path) -> None:
            write_record_batches(quickdraw.load_category_sketches(category, self.per_category), output_path)

        source_path = quickdraw.fetch_category_file(category, self.per_category)
        cache_key = _compute_sketches_key(_get_file_state(source_path), self.per_category)
        path = get_or_build_entry(f"sketches/{cache_key}.arrow", write_sketches)
        return SketchSet(cache_key, category, read_record_batches(path), is_append_only=True)

    @override
    def download_category(self, category: str) -> None:
        for name in self._list_sketch_categories(category):
            quickdraw.fetch_category_file(name, self.per_category)


class CustomGallery(Gallery):
    """The user's sketches, in any format that has a reader.

    Args:
        root: A file or a directory.
        name: For messages. The default is the last component of `root`.

    Raises:
        InvalidInputError: No sketch can be read, most files are photos, or only some sketches have a category.
    """

    def __init__(self, root: Path, name: str | None = None) -> None:
        self.name = name or root.name
        self._root = root
        self._files = find_sketch_files(root, only_recognized=True)
        self._cache_key = _compute_sketches_key(
            [(file.name, file.category, file.is_quickdraw, _get_file_state(file.path)) for file in self._files]
        )
        entry_directory = get_or_build_entry(f"sketches/{self._cache_key}", self._write_cache_entry)
        self.skipped = json.loads((entry_directory / _SKIPPED_FILENAME).read_bytes())

        self._batches_by_category: dict[str | None, list[pa.RecordBatch]] = defaultdict(list)
        for batch in read_record_batches(entry_directory / _SKETCHES_FILENAME):
            self._batches_by_category[batch["category"][0].as_py()].append(batch)
        if None in self._batches_by_category and len(self._batches_by_category) > 1:
            sketch_id = self._batches_by_category[None][0]["id"][0].as_py()
            raise InvalidInputError(
                f"{sketch_id} has no category, unlike other sketches in {root}. Move it into a subdirectory."
            )
        self.categories = tuple(sorted(category for category in self._batches_by_category if category is not None))
        batches = chain.from_iterable(self._batches_by_category.values())
        self.sources = frozenset(source for batch in batches for source in batch["source"].unique().to_pylist())

        # A stored attribution covers the gallery only if its file is the whole gallery.
        first_file = self._files[0]
        if len(self._files) == 1 and first_file.path.suffix == ".parquet" and first_file.name not in self.skipped:
            self.attribution = read_attribution(first_file.path)

    @cached_property
    @override
    def identity(self) -> str:
        # It is a digest of the files' bytes, so that a better reader in a later release does not change it.
        def write_identity(output_path: Path) -> None:
            readable_files = [file for file in self._files if _get_file_state(file.path)]
            output_path.write_text(
                compute_digest([(file.name, compute_file_digest(file.path)) for file in readable_files])
            )

        return get_or_build_entry(f"sketches/{self._cache_key}.digest", write_identity).read_text()

    @override
    def load_category(self, category: str) -> SketchSet:
        return SketchSet(compute_digest(self._cache_key, category), category, self._batches_by_category[category])

    @override
    def load_all(self, categories: Sequence[str] = ()) -> SketchSet:
        if self.categories:
            return super().load_all(categories)
        return SketchSet(self._cache_key, _WHOLE_GALLERY_NAME, self._batches_by_category[None])

    def list_distinct_ids(self) -> pa.Array:
        """Return the ids of all the sketches, each once."""
        batches = chain.from_iterable(self._batches_by_category.values())
        return pa.chunked_array([batch["id"] for batch in batches]).unique()

    def _write_cache_entry(self, output_directory: Path) -> None:
        skip_reasons: dict[str, str] = {}
        output_directory.mkdir()
        with progress.track_progress(f"Reading {self.name}", len(self._files)) as advance:
            files = stream(self._files).do(lambda _: advance(1))
            write_record_batches(read_files(files, self._root, skip_reasons), output_directory / _SKETCHES_FILENAME)
        write_json(output_directory / _SKIPPED_FILENAME, skip_reasons)


class CombinedGallery(Gallery):
    """Several galleries as one, whatever their order. Categories that name the same thing are merged.

    A sketch's id gets a prefix from its gallery's identity if another of the galleries could have the same id.

    Args:
        galleries: Two or more galleries with distinct identities, of which at most one is a `QuickDrawGallery`.

    Raises:
        InvalidInputError: Only some of `galleries` have categories.
    """

    def __init__(self, galleries: Sequence[Gallery]) -> None:
        # Quick, Draw! is first, so that its sketches have the same rows and splits as they have alone.
        self._galleries = sorted(galleries, key=lambda item: (not isinstance(item, QuickDrawGallery), item.identity))
        uncategorized_names = [gallery.name for gallery in galleries if not gallery.categories]
        if 0 < len(uncategorized_names) < len(galleries):
            raise InvalidInputError(
                f"The sketches in {uncategorized_names[0]} have no categories, so `sketches` cannot combine them with "
                "a gallery that has. Move them into a subdirectory that is named after their category."
            )
        self._members_by_category = self._group_categories()
        self.categories = tuple(sorted(self._members_by_category))
        self.sources = frozenset(source for gallery in galleries for source in gallery.sources)
        self.skipped = {
            f"{gallery.name}: {name}": reason for gallery in self._galleries for name, reason in gallery.skipped.items()
        }
        self.attribution = Attribution.combine(
            [gallery.attribution for gallery in self._galleries if "custom" in gallery.sources]
        )

    @property
    @override
    def identity(self) -> str:
        return f"Combined {compute_digest([gallery.identity for gallery in self._galleries])}"

    @property
    @override
    def uses_quickdraw_semantics(self) -> bool:
        return any(gallery.uses_quickdraw_semantics for gallery in self._galleries)

    @override
    def load_category(self, category: str) -> SketchSet:
        parts = [
            self._relabel_sketches(self._galleries[gallery_index].load_category(name), gallery_index, category)
            for gallery_index, name in self._members_by_category[category]
        ]
        return merge_sketch_sets(parts, category)

    @override
    def download_category(self, category: str) -> None:
        for sketch_category in self._list_sketch_categories(category):
            for gallery_index, name in self._members_by_category[sketch_category]:
                self._galleries[gallery_index].download_category(name)

    @override
    def load_all(self, categories: Sequence[str] = ()) -> SketchSet:
        if self.categories:
            return super().load_all(categories)
        parts = [self._relabel_sketches(item.load_all(), index, None) for index, item in enumerate(self._galleries)]
        return merge_sketch_sets(parts, _WHOLE_GALLERY_NAME)

    def _group_categories(self) -> dict[str, list[tuple[int, str]]]:
        """Return the members of each merged category: a gallery's index, and that gallery's name for the category."""
        members_by_category = defaultdict(list)
        names_by_spelling: dict[str, str] = {}
        for gallery_index, gallery in enumerate(self._galleries):
            for name in gallery.categories:
                if isinstance(gallery, QuickDrawGallery):
                    category = name
                else:
                    category = (self.uses_quickdraw_semantics and find_builtin_category(name)) or name
                category = names_by_spelling.setdefault(normalize_label(category), category)
                members_by_category[category].append((gallery_index, name))
        return dict(members_by_category)

    def _relabel_sketches(self, sketches: SketchSet, gallery_index: int, category: str | None) -> SketchSet:
        """Return a set of the gallery at `gallery_index` with unique ids, and with the merged `category`."""
        gallery = self._galleries[gallery_index]
        if isinstance(gallery, QuickDrawGallery):
            return sketches
        prefix, batches = f"{gallery.identity[:_ID_PREFIX_LENGTH]}/", []
        for batch in sketches.batches:
            is_ambiguous = pc.is_in(batch["id"], self._ambiguous_ids)
            ids = pc.if_else(is_ambiguous, pc.binary_join_element_wise(prefix, batch["id"], ""), batch["id"])
            columns = {"id": ids, "category": pa.repeat(pa.scalar(category, pa.string()), len(batch))}
            batches.append(
                pa.record_batch([columns.get(name, batch[name]) for name in batch.schema.names], batch.schema)
            )
        # No cache depends on ids, so a set that keeps its category shares its caches with the gallery alone.
        is_renamed = category is not None and category != sketches.name
        cache_key = compute_digest(sketches.cache_key, category) if is_renamed else sketches.cache_key
        return SketchSet(cache_key, category or sketches.name, batches, gallery_index=gallery_index)

    @cached_property
    def _ambiguous_ids(self) -> pa.Array:
        """The ids that two custom galleries have, or that have the form of Quick, Draw!'s, which are not loaded."""
        custom_galleries = [gallery for gallery in self._galleries if isinstance(gallery, CustomGallery)]
        ids = pa.chunked_array([gallery.list_distinct_ids() for gallery in custom_galleries])
        id_counts = pc.value_counts(ids)
        is_ambiguous = pc.greater(id_counts.field("counts"), 1)
        if isinstance(self._galleries[0], QuickDrawGallery):
            # Google's keys, and the ids of local files that have no keys.
            names = "|".join(map(re.escape, self._galleries[0].categories))
            has_quickdraw_form = pc.match_substring_regex(
                id_counts.field("values"), rf"^(\d{{16}}|({names})\.ndjson:\d+)$"
            )
            is_ambiguous = pc.or_(is_ambiguous, has_quickdraw_form)
        return id_counts.field("values").filter(is_ambiguous)


def _compute_sketches_key(*inputs: object) -> str:
    """Return the cache key of the sketches that are parsed from `inputs`. The category names determine sources."""
    return compute_digest(SKETCH_STORE_VERSION, READER_VERSION, DECODE_VERSION, load_category_names(), *inputs)


def _get_file_state(path: Path) -> tuple[str, int, int] | None:
    """Return the resolved path, size and modification time of a file, or None if it is not readable."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return None
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
