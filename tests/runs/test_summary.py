import pytest
from support.synthetic import draw_photo, save_image

from sketchpair.errors import RunSummaryWarning


def test_pair_warns_with_the_unsure_and_skipped_counts(pair, image_directory, tmp_path):
    save_image(draw_photo("nothing"), image_directory / "unsure.png")
    (image_directory / "broken.jpg").touch()
    with pytest.warns(RunSummaryWarning, match=r": 1\..*`include_unsure=True`.*: 1\..*skipped\.csv"):
        pair(image_directory, out=tmp_path / "run")


def test_lines_name_flags_and_omissions_name_parameters(annotated_run):
    assert "--label-map kite=" in " ".join(annotated_run.summary.lines())
    assert "`label_map='kite=" in " ".join(annotated_run.summary.list_omissions())


def test_the_summary_counts_good_borrowed_and_low_quality_objects(judged_run):
    summary = judged_run.summary
    assert (summary.object_count, summary.good_count, summary.borrowed_count) == (5, 2, 1)
    assert "2 of 5 objects" in " ".join(summary.lines())
    assert any(": 2." in line and "`traced='fill'`" in line for line in summary.list_omissions())
