import shutil

import pytest
from support.fake_models import FakePhotoModel
from support.review import ReviewClient, read_photo_column
from support.runs import get_sorted_rows, overwrite_rows
from support.synthetic import draw_photo, save_image

from sketchpair import Run
from sketchpair.errors import RunMismatchError
from sketchpair.pairing.pipeline import PairingPipeline
from sketchpair.runs.manifest import ALGORITHM_VERSION
from sketchpair.runs.review_store import ReviewStore


@pytest.fixture
def fox_run(pair, borrowing_options, tmp_path):
    """A run of one photo, whose object the model has named a fox, and whose sketch is borrowed from `cat`."""
    save_image(draw_photo("fox"), tmp_path / "images/a.png")
    return pair(tmp_path / "images", out=tmp_path / "run", **borrowing_options)


@pytest.fixture
def paired_labels(fox_run, monkeypatch):
    """The category and the label of each annotation that is paired after `fox_run` was made."""
    labels, pair_batch = [], PairingPipeline.pair_batch

    def record_labels(pipeline, jobs):
        labels.extend((annotation.category, annotation.label) for job in jobs for annotation in job.annotations)
        return pair_batch(pipeline, jobs)

    monkeypatch.setattr(PairingPipeline, "pair_batch", record_labels)
    return labels


@pytest.mark.parametrize(
    ("label", "expected", "expected_name"),
    [(None, (None, "fox"), "fox"), ("wolf", (None, "wolf"), "wolf"), ("cat", ("cat", None), "cat")],
)
def test_correction_of_a_borrowed_object_ignores_its_sketchs_category(
    fox_run, paired_labels, label, expected, expected_name
):
    ReviewClient(fox_run, photo_model=None).post_correction("a.png", label, [10, 20, 120, 100])
    assert paired_labels == [expected]
    assert read_photo_column(fox_run, "a.png", "name") == [expected_name]
    assert read_photo_column(fox_run, "a.png", "borrowed") == [expected_name != "cat"]


def test_moving_a_box_keeps_the_name_of_a_kind(fox_run, paired_labels):
    overwrite_rows(fox_run, "a.png", name="kitten", borrowed=False)
    ReviewClient(fox_run, photo_model=None).post_correction("a.png", box=[10, 20, 120, 100])
    assert paired_labels == [("cat", "kitten")]


def test_correction_to_the_category_removes_the_name_of_a_kind(fox_run):
    overwrite_rows(fox_run, "a.png", name="kitten", borrowed=False)
    ReviewClient(fox_run, photo_model=None).post_correction("a.png", "cat")
    assert read_photo_column(fox_run, "a.png", "name") == ["cat"]


def test_upgrade_pairs_a_borrowed_correction_by_its_name(pair, borrowing_options, fox_run, paired_labels):
    ReviewClient(fox_run, photo_model=None).post_correction("a.png", box=[10, 20, 120, 100])
    store = ReviewStore(fox_run.folder)
    ((photo_id, review),) = store.read_reviews().items()
    review.objects[0].corrected_rows[0].update(category="cat", borrowed=True, algorithm_version=ALGORITHM_VERSION - 1)
    store.amend_review(photo_id, review)
    pair(fox_run.images, out=fox_run.folder, **borrowing_options)
    assert paired_labels == [(None, "fox")] * 2


def test_correction_needs_a_category_in_a_run_with_categories(pair, borrowing_options, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run", categories="cat,fish", **borrowing_options)
    assert ReviewClient(run, photo_model=None).post_correction("cat/0.png", "fox").status_code == 400


def test_correction_gives_the_rows_of_the_same_annotation(pair, image_directory, tmp_path):
    run = pair(image_directory, out=tmp_path / "run")
    ReviewClient(run).post_correction("cat/0.png", "fish", [10, 20, 120, 100])
    (tmp_path / "boxes.csv").write_text("photo,class,x0,y0,x1,y1\ncat/0.png,fish,10,20,120,100")
    reference_run = pair(image_directory, out=tmp_path / "reference", annotations=tmp_path / "boxes.csv")
    photo_columns = {"annotations_digest": None, "undetected_area": 0}  # a correction does not replace them
    expected_rows = [row | photo_columns for row in get_sorted_rows(reference_run)]
    assert [row for row in get_sorted_rows(run) if row["photo"] == "cat/0.png"] == expected_rows


def test_correction_excludes_rejected_sketches(shared_run, copy_run):
    run = copy_run(shared_run)
    client = ReviewClient(run)
    rejected_ids = read_photo_column(run, "train.jpg", "sketch_id")[:2]
    client.post_review("train.jpg", sketches=rejected_ids)
    client.post_correction("train.jpg", "cat")
    assert len(set(read_photo_column(run, "train.jpg", "sketch_id")) - set(rejected_ids)) == 3


def test_corrections_use_each_sketch_in_one_split(shared_run, copy_run):
    run = copy_run(shared_run)
    client = ReviewClient(run)
    for name in run.photo_names:
        assert client.post_correction(name, "house").status_code == 200
    assignments = {(row["sketch_id"], row["split"]) for row in get_sorted_rows(run, "sketch_id", "split")}
    assert len(assignments) == len({sketch_id for sketch_id, _ in assignments})


def test_unknown_category_is_refused_without_a_model(shared_run, copy_run, monkeypatch):
    run = copy_run(shared_run)
    monkeypatch.setattr(FakePhotoModel, "embed_phrases", lambda *_: pytest.fail("the photo model was called"))
    response = ReviewClient(run).post_correction("a/x.jpg", "zeppelin")
    assert response.status_code == 400
    assert "zeppelin" in response.text
    assert not run.read_reviews()


def test_misspelled_category_gets_a_suggestion(shared_run, copy_run):
    response = ReviewClient(copy_run(shared_run)).post_correction("a/x.jpg", "huose")
    assert response.status_code == 400
    assert "house" in response.text


def test_correction_needs_the_runs_gallery_at_any_path(pair, gallery_path, image_directory, tmp_path):
    original_path = shutil.copy(gallery_path, tmp_path / "custom.ndjson")
    run = pair(image_directory, out=tmp_path / "run", sketches=original_path)
    moved_path = shutil.move(original_path, image_directory / "custom.ndjson")
    other_path = tmp_path / "other.ndjson"
    other_path.write_text("".join(gallery_path.read_text().splitlines(keepends=True)[1:]))
    assert "custom.ndjson" in ReviewClient(run).post_correction("cat/0.png", "fish").text
    assert "--sketches" in ReviewClient(run, sketches=other_path).post_correction("cat/0.png", "fish").text
    assert ReviewClient(run, sketches=moved_path).post_correction("cat/0.png", "fish").status_code == 200


@pytest.mark.slow
def test_run_keeps_its_encoder_after_the_name_is_given_to_other_weights(pair, image_directory, tmp_path):
    directory = pair(image_directory, out=tmp_path / "run", encoder="light").folder
    manifest_path = directory / "settings.json"
    manifest_path.write_text(manifest_path.read_text().replace('"light"', '"retrieval"'))
    assert ReviewClient(Run.open(directory)).post_correction("cat/0.png", "fish").status_code == 200
    save_image(draw_photo("cat", 9), image_directory / "new.png")
    with pytest.raises(RunMismatchError, match="light"):
        pair(image_directory, out=directory, encoder="retrieval")
    assert "new.png" in pair(image_directory, out=directory, encoder="light").photo_names
