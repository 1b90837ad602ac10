"""The database of a review. Each step stores the whole state of the photos that it changes, so undo is a deletion.

The tables are `steps(step, what)`, where `what` is the description, and `marks(photo_id, step, marks)`, where `marks`
is a `PhotoReview` as JSON.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from ..errors import CorruptDataError, FileSystemError, FormatVersionError, RunMismatchError
from .directory import REVIEW_FILENAME
from .review import PhotoReview

REVIEW_FORMAT_VERSION = 2
_CREATE_STATEMENTS = (
    "CREATE TABLE steps (step INTEGER PRIMARY KEY AUTOINCREMENT, what TEXT NOT NULL)",
    "CREATE TABLE marks (photo_id TEXT, step INTEGER, marks TEXT NOT NULL, PRIMARY KEY (photo_id, step))",
    "CREATE INDEX by_step ON marks (step)",
    f"PRAGMA user_version = {REVIEW_FORMAT_VERSION}",
)
_SELECT_LATEST = "SELECT photo_id, marks, max(step) FROM marks {where} GROUP BY photo_id ORDER BY max(step)"
# SQLite's primary result codes for a damaged file, and for one whose tables are not those above.
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_PRIMARY_CODE_MASK = 0xFF


class StaleVersionError(RunMismatchError):
    """The review or the run has changed since the caller read it."""

    def __init__(
        self, message: str = "The run has changed since this page was loaded, in another tab or by `sketchpair pair`."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class ReviewStep:
    """One entry of the undo history.

    Attributes:
        number: It is never reused. 0 is the state before any decision.
        description: What the step did, for display.
    """

    number: int = 0
    description: str = ""


class ReviewStore:
    """The review database of a run. Each method is one transaction, and may raise as `connect_database` does.

    Args:
        directory: The run's `state_directory`.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / REVIEW_FILENAME

    @property
    def exists(self) -> bool:
        """False for an empty file too, which a failed first write leaves and which SQLite may be unable to lock."""
        return self._path.exists() and self._path.stat().st_size > 0

    def read_reviews(self, photo_ids: Collection[str] | None = None) -> dict[str, PhotoReview]:
        """Return the current reviews of `photo_ids` by id. The default is all, with the most recent last."""
        if not self.exists:
            return {}
        with self._begin_transaction() as database:
            return _select_reviews(database, photo_ids)

    def read_last_step(self) -> ReviewStep:
        """Return the step that `undo_step` would delete, or step 0 if there is none."""
        if not self.exists:
            return ReviewStep()
        with self._begin_transaction() as database:
            return _select_last_step(database)

    def add_step(self, previous_step_number: int, description: str, reviews: Mapping[str, PhotoReview]) -> None:
        """Record one step. The reviews of objects that a photo currently lacks are kept, since those may return.

        Args:
            previous_step_number: The last step that the caller has seen.
            description: What the step does, for display.
            reviews: The new state of each changed photo, by photo id.

        Raises:
            StaleVersionError: The last step is not `previous_step_number`.
        """
        with self._begin_after_step(previous_step_number) as database:
            step_number = database.execute("INSERT INTO steps (what) VALUES (?)", [description]).lastrowid
            previous_reviews = _select_reviews(database, reviews)
            rows = (
                (photo_id, step_number, _merge_object_reviews(previous_reviews.get(photo_id), review))
                for photo_id, review in reviews.items()
            )
            _insert_reviews(database, rows)

    def undo_step(self, step_number: int) -> list[str]:
        """Delete the last step, and return the ids of the photos that it had changed.

        Raises:
            StaleVersionError: The last step is not `step_number`.
        """
        with self._begin_after_step(step_number) as database:
            rows = database.execute("SELECT photo_id FROM marks WHERE step = ?", [step_number]).fetchall()
            for table in ("steps", "marks"):
                database.execute(f"DELETE FROM {table} WHERE step = ?", [step_number])
        return [photo_id for (photo_id,) in rows]

    def amend_review(self, photo_id: str, review: PhotoReview) -> None:
        """Replace a photo's current review without adding a step."""
        with self._begin_transaction("IMMEDIATE") as database:
            (step_number,) = database.execute("SELECT max(step) FROM marks WHERE photo_id = ?", [photo_id]).fetchone()
            _insert_reviews(database, [(photo_id, step_number, review)])

    def import_history(self, steps: Iterable[ReviewStep], reviews: Iterable[tuple[str, int, PhotoReview]]) -> None:
        """Insert `steps`, and `reviews` as (photo id, step number, review)."""
        with self._begin_transaction("IMMEDIATE") as database:
            database.executemany("INSERT INTO steps VALUES (?, ?)", ((step.number, step.description) for step in steps))
            _insert_reviews(database, reviews)

    @contextmanager
    def _begin_after_step(self, step_number: int) -> Iterator[sqlite3.Connection]:
        with self._begin_transaction("IMMEDIATE") as database:
            if _select_last_step(database).number != step_number:
                raise StaleVersionError
            yield database

    @contextmanager
    def _begin_transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        # Entering the connection itself commits on success and rolls back on an exception.
        with connect_database(self._path) as database, database:
            database.execute(f"BEGIN {mode}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > REVIEW_FORMAT_VERSION:
                raise FormatVersionError(
                    f"{self._path} comes from a newer sketchpair: its format version is {version}, and this release "
                    f"reads up to {REVIEW_FORMAT_VERSION}. Upgrade to open it."
                )
            if not version:
                for statement in _CREATE_STATEMENTS:
                    database.execute(statement)
            yield database


@contextmanager
def connect_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the review database at `path`, and convert the errors that SQLite raises while it is open.

    Raises:
        CorruptDataError: The file is not a valid review database.
        FileSystemError: It cannot be read, written or locked.
    """
    try:
        with closing(sqlite3.connect(path)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        # An error that the Python module raises itself has no code.
        is_corrupt = (getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK) in _CORRUPTION_CODES
        error_type = CorruptDataError if is_corrupt else FileSystemError
        raise error_type(f"The review database {path} cannot be used: {error}.") from error


def _select_reviews(database: sqlite3.Connection, photo_ids: Collection[str] | None) -> dict[str, PhotoReview]:
    if photo_ids is None:
        rows = database.execute(_SELECT_LATEST.format(where="")).fetchall()
    else:
        query = _SELECT_LATEST.format(where="WHERE photo_id = ?")
        rows = [row for photo_id in photo_ids for row in database.execute(query, [photo_id])]
    return {photo_id: PhotoReview.from_json(json.loads(text)) for photo_id, text, _ in rows}


def _select_last_step(database: sqlite3.Connection) -> ReviewStep:
    row = database.execute("SELECT step, what FROM steps ORDER BY step DESC LIMIT 1").fetchone()
    return ReviewStep(*row) if row else ReviewStep()


def _insert_reviews(database: sqlite3.Connection, rows: Iterable[tuple[str, int | None, PhotoReview]]) -> None:
    values = ((photo_id, step_number, json.dumps(review.to_json())) for photo_id, step_number, review in rows)
    database.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", values)


def _merge_object_reviews(previous: PhotoReview | None, current: PhotoReview) -> PhotoReview:
    """Return `current` with its objects keyed by id, plus those of `previous` that it lacks."""
    previous_objects = previous.resolve_for_version(current.sha256).objects if previous else {}
    current_objects = {review.object_id: review for review in current.objects.values()}
    return replace(current, objects=previous_objects | current_objects)
