"""Seeded sequences of changes to a photo directory, checked against a model of what must hold after each `pair`."""

import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import pytest
from support.review import post_decision
from support.runs import get_sorted_rows
from support.synthetic import draw_textured_photo, save_image

from sketchpair import Run
from sketchpair.runs.previews import read_previews

STEP_COUNT = int(os.environ.get("FUZZ_STEPS", 45))
SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 2)))
CATEGORIES = ("cat", "fish", "house")
# The first two overlap, as a duplicate annotation does.
BOXES = ((20, 20, 200, 200), (30, 25, 205, 200), (220, 30, 310, 120))

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


class SimulatedKill(BaseException):
    """No handler for `Exception` catches it, as none would run in a killed process."""


@dataclass(eq=False)
class ModelPhoto:
    """`objects` maps an index of BOXES to a category, and `edit` numbers the versions of the image of `seed`."""

    seed: int
    objects: dict
    edit: int = 0
    split: str | None = None
    is_rejected: bool = False
    rejected_boxes: set = field(default_factory=set)

    def write_file(self, path):
        save_image(draw_textured_photo(self.seed).point(lambda value: max(value - self.edit, 0)), path, quality=95)


class StateMachine:
    """Applies random steps to a directory and to its model. `pending` has the photos changed since the last `pair`."""

    def __init__(self, seed, pair, root, mode):
        self.random, self.pair, self.root, self.mode = random.Random(seed), pair, root, mode
        self.numbers = count(1)
        self.photos = {}  # by name
        self.deleted = []
        self.pending = set()
        self.labels_are_stale = True
        for _ in range(4):
            self.add_photo()
        self.pair_and_check()

    def create_name(self):
        return f"{self.random.choice('ab')}/{next(self.numbers)}.png"

    def choose_name(self):
        """Two changes to one photo between updates, such as a rename and an edit, would leave no evidence."""
        return self.random.choice([name for name, photo in self.photos.items() if photo not in self.pending] or [None])

    def put_photo(self, name, photo):
        self.photos[name] = photo
        self.pending.add(photo)
        photo.write_file(self.root / "images" / name)

    def pop_photo(self, name):
        (self.root / "images" / name).unlink()
        return self.photos.pop(name)

    def sample_objects(self):
        indices = (
            self.random.sample(range(len(BOXES)), self.random.randint(1, 3)) if self.mode == "annotations" else [0]
        )
        return {index: self.random.choice(CATEGORIES) for index in indices}

    def add_photo(self):
        self.put_photo(self.create_name(), ModelPhoto(next(self.numbers), self.sample_objects()))
        self.labels_are_stale = True

    def duplicate_photo(self):
        if name := self.choose_name():
            original = self.photos[name]
            self.pending.add(original)
            self.put_photo(
                self.create_name(), ModelPhoto(original.seed, self.sample_objects(), original.edit, original.split)
            )
            self.labels_are_stale = True

    def has_duplicate(self, photo):
        return sum(other.seed == photo.seed for other in [*self.photos.values(), *self.deleted]) > 1

    def delete_photo(self):
        """Leave two photos in each directory, since an empty one is taken for an unmounted drive."""
        if (name := self.choose_name()) and sum(other.startswith(name[0]) for other in self.photos) > 2:
            photo = self.pop_photo(name)
            self.deleted.append(photo)
            self.pending.update(other for other in [photo, *self.photos.values()] if other.seed == photo.seed)

    def restore_photo(self):
        restorable = [photo for photo in self.deleted if photo not in self.pending and not self.has_duplicate(photo)]
        if restorable:
            self.deleted.remove(restorable[0])
            self.put_photo(self.create_name(), restorable[0])

    def rename_photo(self):
        if (name := self.choose_name()) and not self.has_duplicate(self.photos[name]):
            self.put_photo(self.create_name(), self.pop_photo(name))

    def convert_photo(self):
        if (name := self.choose_name()) and not self.has_duplicate(self.photos[name]):
            self.put_photo(self.create_name().replace(".png", ".jpg"), self.pop_photo(name))

    def swap_photos(self):
        first, second = self.choose_name(), self.choose_name()
        if first != second and first[-3:] == second[-3:]:
            photos = self.photos[first], self.photos[second]
            if not any(map(self.has_duplicate, photos)):
                self.put_photo(first, photos[1])
                self.put_photo(second, photos[0])

    def edit_photo(self):
        if name := self.choose_name():
            self.photos[name].edit = next(self.numbers) % 40 + 1
            self.put_photo(name, self.photos[name])

    def relabel_photo(self):
        if name := self.choose_name():
            photo = self.photos[name]
            index = self.random.choice(list(photo.objects))
            if len(photo.objects) > 1 and self.random.random() < 0.6:
                del photo.objects[index]
            else:
                photo.objects[index] = self.random.choice(CATEGORIES)
            photo.objects = dict(self.random.sample(list(photo.objects.items()), len(photo.objects)))
            self.pending.add(photo)
            self.labels_are_stale = True

    def toggle_rejection(self):
        self.pair_and_check()
        name = self.choose_name()
        photo = self.photos[name]
        if self.mode == "annotations" and self.random.random() < 0.7:
            photo.rejected_boxes ^= {self.random.choice(list(photo.objects))}
        else:
            photo.is_rejected = not photo.is_rejected
        run = Run.open(self.root / "run")
        rows = [row for _, table in run.read_raw_tables() for row in table.to_pylist() if row["photo"] == name]
        objects = {
            str(row["object"]): {"rejected": BOXES.index(tuple(row["box"])) in photo.rejected_boxes} for row in rows
        }
        post_decision(run, name, rejected=photo.is_rejected, objects=objects)

    def kill_pair(self):
        """Stop `pair` at a random write, and at every write after it, as a killed process would."""
        remaining_writes = self.random.randrange(14)

        def wrap_function(function):
            def call_until_killed(path, *arguments, **options):
                nonlocal remaining_writes
                if str(path).startswith(str(self.root / "run")) and not str(path).endswith(".lock"):
                    remaining_writes -= function is not os.unlink or not str(path).endswith(".partial")
                    if remaining_writes < 0:
                        raise SimulatedKill
                return function(path, *arguments, **options)

            return call_until_killed

        with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
            replacements = {name: wrap_function(getattr(os, name)) for name in ("replace", "unlink")}
            for name, replacement in replacements.items():
                patch.setattr(os, name, replacement)
            self.run_pair()

    def run_pair(self):
        lines = [
            f"{name},{category},{','.join(map(str, BOXES[index]))}"
            for name, photo in self.photos.items()
            for index, category in photo.objects.items()
        ]
        (self.root / "labels.csv").write_text("\n".join(["photo,class,x0,y0,x1,y1", *lines]))
        options = {self.mode: self.root / "labels.csv"} if self.labels_are_stale else {}
        return self.pair(self.root / "images", k=1, out=self.root / "run", splits="train=0.5,test=0.5", **options)

    def pair_and_check(self):
        run = self.run_pair()
        self.pending, self.labels_are_stale = set(), False
        assert not run.skipped
        assert sorted(run.photo_names) == sorted(self.photos)
        assert sorted((row["photo"], tuple(row["box"]), row["category"]) for row in get_sorted_rows(run)) == sorted(
            (name, BOXES[index], category)
            for name, photo in self.photos.items()
            for index, category in photo.objects.items()
            if not (photo.is_rejected or index in photo.rejected_boxes)
        )
        for shard, table in run.read_raw_tables(["photo", "split"]):
            previews = read_previews(run.get_previews_path(shard), self.photos)
            for name, split in zip(*table.to_pydict().values()):
                photo = self.photos[name]
                photo.split = photo.split or split
                assert split == photo.split
                assert previews[name]["pairs"][0]["category"] in photo.objects.values()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["labels", "annotations"])
def test_labels_splits_and_decisions_follow_their_photos_and_objects(pair, tmp_path, mode, seed):
    machine = StateMachine(seed, pair, tmp_path, mode)
    steps = [
        machine.add_photo,
        machine.convert_photo,
        machine.duplicate_photo,
        machine.edit_photo,
        machine.kill_pair,
        machine.pair_and_check,
        machine.toggle_rejection,
        machine.relabel_photo,
        machine.delete_photo,
        machine.rename_photo,
        machine.restore_photo,
        machine.swap_photos,
    ]
    steps += [machine.toggle_rejection, machine.kill_pair]  # twice as likely as the others
    for _ in range(STEP_COUNT):
        step = machine.random.choice(steps)
        step()
        print(step.__name__, {name: photo.seed for name, photo in machine.photos.items()})
    machine.pair_and_check()
