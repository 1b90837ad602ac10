"""The review page in a browser: decisions, corrections, CSV files and the search.

Filters, pagination and shortcuts are shared with report.html, and are tested in tests/runs/report.
"""

import threading
from http.server import SimpleHTTPRequestHandler
from uuid import uuid4

import pytest
from playwright.sync_api import expect
from support.fake_models import install_fake_models
from support.review import read_photo_column
from support.runs import get_sorted_rows
from support.servers import serve_http
from support.synthetic import SKETCHES, draw_boxes, draw_photo, save_image, write_ndjson

import sketchpair

CORRECTIONS_HEADER = "photo,object,decision,category,x0,y0,x1,y1"
TIMEOUT_SECONDS = 60
POINTS_PER_STROKE = 4  # each mouse move takes a frame


def read_object_values(run, photo, column="category"):
    """Map the number of each remaining object of `photo` to its `column`."""
    return dict(zip(read_photo_column(run, photo, "object"), read_photo_column(run, photo, column)))


def load_csv(page, filename, *lines):
    file = {"name": filename, "mimeType": "text/csv", "buffer": "\r\n".join(lines).encode()}
    page.set_input_files("#load-files", file)


def submit_category(page, object_description, category):
    page.get_by_label(f"Correct {object_description}").click()
    page.keyboard.type(f"{category}\n")


def drag_mouse(page, element, element_size, points):
    """Drag through `points`, in coordinates in which `element` has the (width, height) `element_size`."""
    bounds = element.bounding_box()
    width, height = element_size
    for index, (x, y) in enumerate(points):
        page.mouse.move(bounds["x"] + bounds["width"] * x / width, bounds["y"] + bounds["height"] * y / height)
        if index == 0:
            page.mouse.down()
    page.mouse.up()


# Decisions


def test_decisions_are_saved_at_once_and_can_be_undone_after_a_reload(page, open_review, shared_run):
    run = open_review(shared_run)
    original_rows = get_sorted_rows(run)
    page.get_by_label("Reject sketch 2 of cat in =1+1.png").click()
    page.get_by_label("Reject house in a/x.jpg").click()
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("#status")).to_contain_text("Saved: accept")
    assert read_photo_column(run, "=1+1.png", "rank") == [1, 3]
    assert not read_photo_column(run, "a/x.jpg", "rank")
    assert "unsure.png" in sketchpair.to_dataset(run, split="all")["photo"]
    page.reload()
    expected_counts = "Checked 3 of 10 photos. Rejected 1 photo, 0 objects, 1 pair."
    expect(page.locator("#decision-counts")).to_have_text(expected_counts)
    for _ in range(3):
        page.keyboard.press("u")
    expect(page.locator("#undo")).to_be_disabled()
    assert get_sorted_rows(run) == original_rows


def test_restoring_one_object_of_a_rejected_photo_restores_only_it(page, open_review, annotated_run):
    run = open_review(annotated_run)
    counts = page.locator("#decision-counts")
    page.get_by_label("Reject photo street.png").click()
    page.get_by_label("Restore fish in street.png").click()
    expect(counts).to_contain_text("Rejected 0 photos, 3 objects, 0 pairs")
    assert read_object_values(run, "street.png") == {3: "fish"}
    page.keyboard.press("x")
    expect(counts).to_contain_text("Rejected 1 photo, 0 objects, 0 pairs")
    page.get_by_label("Restore photo street.png").click()
    expect(counts).to_contain_text("Rejected 0 photos, 0 objects, 0 pairs")
    assert get_sorted_rows(run) == get_sorted_rows(annotated_run)


def test_undo_in_a_scene_selects_the_changed_object(page, open_review, annotated_run):
    open_review(annotated_run)
    for key in "jjjjxkkkku":
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("Undo: reject fish in street.png")
    expect(page.locator(".selected")).to_have_accessible_name("fish in street.png")


def test_accepting_one_unsure_object_leaves_the_other_unchecked(page, open_review, pair, tmp_path):
    photo = draw_boxes([("nothing", (10, 10, 200, 200)), ("nothing", (250, 50, 390, 190))])
    save_image(photo, tmp_path / "images/two.png")
    (tmp_path / "boxes.csv").write_text("photo,class,x0,y0,x1,y1\ntwo.png,,10,10,200,200\ntwo.png,,250,50,390,190")
    run = open_review(pair(tmp_path / "images", out=tmp_path / "run", annotations=tmp_path / "boxes.csv"))
    page.keyboard.press("a")
    expect(page.locator("#status")).to_contain_text("Saved: accept")
    page.select_option("[name=show]", "unchecked")
    page.reload()
    expect(page.locator(".selected mark")).to_have_text("unsure")
    expect(page.locator("#decision-counts")).to_contain_text("Checked 0 of 1")
    page.get_by_text("Accept", exact=True).click()
    expect(page.locator("#match-count")).to_have_text("0 photos")
    assert read_object_values(run, "two.png", "confident") == {0: True, 1: True}


def test_unsaved_decision_is_not_shown(page, open_review, review_servers, shared_run):
    open_review(shared_run)
    other_page = page.context.new_page()
    other_page.goto(page.url)
    other_page.locator(".pair").first.click()
    expect(other_page.locator("[aria-pressed=true]")).to_have_count(1)
    page.locator(".pair").last.click()
    expect(page.locator("#error")).to_contain_text("Not saved. The run has changed")
    expect(page.locator("[aria-pressed=true]")).to_have_count(0)
    page.get_by_role("button", name="Reload").click()
    expect(page.locator("[aria-pressed=true]")).to_have_count(1)
    expect(page.locator(".tiles:empty")).to_have_count(0)
    review_servers[0].close()
    page.locator(".pair").last.click()
    expect(page.locator("#error")).to_contain_text("The server does not respond")


def test_report_shows_the_reviewed_run(page, open_review, review_servers, annotated_run):
    run = open_review(annotated_run)
    page.get_by_label("Reject house in street.png").click()
    submit_category(page, "cat in lone.png", "house")
    expect(page.locator("#status")).to_contain_text("Saved: correct")
    review_servers[0].close()
    page.goto(run.report.as_uri())
    expect(page.locator("article b")).to_have_text(["house", "cat", "cat", "fish"])
    expect(page.locator(".pair")).to_have_count(12)
    shown_ids = page.locator(".pair").evaluate_all("tiles => tiles.map((tile) => tile.title)")
    assert shown_ids == [row["sketch_id"] for row in get_sorted_rows(run)]


# Corrections


def test_corrected_category_and_box_get_new_sketches(page, open_review, annotated_run):
    run = open_review(annotated_run)
    submit_category(page, "cat in lone.png", "dragoon")
    expect(page.locator("#editor-status.error")).to_contain_text("dragoon")
    page.fill("#editor [name=category]", "Fish")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Reject sketch 1 of fish in lone.png")).to_be_visible()
    assert read_photo_column(run, "lone.png", "category") == ["fish"] * 3
    assert read_photo_column(run, "lone.png", "box") == [[10, 100, 390, 200]] * 3

    page.get_by_label("Correct fish in lone.png").click()
    drag_mouse(
        page, page.locator("#editor-canvas .photo image").first, (400, 300), [(390, 200), (300, 220), (200, 250)]
    )
    page.get_by_text("Find sketches").click()
    expect(page.locator("dialog")).to_be_hidden()
    assert read_photo_column(run, "lone.png", "box")[0] == pytest.approx([10, 100, 200, 250], abs=2)
    for rank, sketch_id in enumerate(read_photo_column(run, "lone.png", "sketch_id"), 1):
        expect(page.get_by_label(f"Reject sketch {rank} of fish in lone.png")).to_have_attribute("title", sketch_id)


def test_unchanged_correction_saves_nothing(page, open_review, shared_run):
    run = open_review(shared_run)
    category = read_object_values(run, "unsure.png")[0]
    for text in ("", category.upper()):
        submit_category(page, f"{category} in unsure.png", text)
        expect(page.locator("dialog")).to_be_hidden()
    assert not run.read_reviews()


def test_correction_removes_a_rejected_pair_from_the_counts(page, open_review, shared_run):
    open_review(shared_run)
    page.get_by_label("Reject sketch 1 of cat in train.jpg").click()
    expect(page.locator("#decision-counts")).to_contain_text("0 objects, 1 pair")
    submit_category(page, "cat in train.jpg", "fish")
    expect(page.locator("#decision-counts")).to_contain_text("0 objects, 0 pairs")


def test_correction_downloads_its_category_without_blocking_decisions(page, open_review, pair, tmp_path, monkeypatch):
    prefix = uuid4().hex  # downloads are cached by URL, and the cache outlives the test
    download_started, download_released = threading.Event(), threading.Event()

    class BucketHandler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "bucket")

        def do_GET(self):
            if self.path.endswith("/fish.ndjson"):
                download_started.set()
                download_released.wait(TIMEOUT_SECONDS)
            super().do_GET()

    for category in ("cat", "fish"):
        sketches = [sketch for sketch in SKETCHES if sketch.category == category]
        write_ndjson(sketches, tmp_path / f"bucket/{prefix}/{category}.ndjson")
    for index in range(2):
        save_image(draw_photo("cat", index), tmp_path / f"images/{index}.png")
    with serve_http(BucketHandler) as url:
        monkeypatch.setenv("SKETCHPAIR_QUICKDRAW_URL", f"{url}/{prefix}")
        run = open_review(pair(tmp_path / "images", out=tmp_path / "run", sketches=None, categories="cat", keep=1))
        submit_category(page, "cat in 0.png", "house")
        expect(page.locator("#editor-status.error")).to_contain_text("house.ndjson")
        page.keyboard.type("fish\n")
        assert download_started.wait(TIMEOUT_SECONDS)
        page.keyboard.press("Escape")
        page.get_by_label("Reject cat in 1.png").click()
        expect(page.locator("#status")).to_contain_text("Saved: reject")
        submit_category(page, "cat in 1.png", "zeppelin")
        expect(page.locator("#editor-status.error")).to_contain_text("zeppelin")
        download_released.set()
        expect(page.get_by_label("Reject sketch 1 of fish in 0.png")).to_be_visible()
    expect(page.locator("dialog")).to_be_visible()
    assert [read_object_values(run, name) for name in ("0.png", "1.png")] == [{0: "fish"}, {}]


# CSV files


def test_files_from_a_report_load_into_the_review(page, open_review, shared_run, tmp_path):
    page.goto(shared_run.report.as_uri())
    submit_category(page, "cat in train.jpg", "house")
    page.get_by_role("button", name="Accept").click()
    page.get_by_label("Reject cat in =1+1.png").click()
    for filename in ("exclude.csv", "corrections.csv"):
        with page.expect_download() as download:
            page.get_by_text(f"Save {filename}").click()
        download.value.save_as(tmp_path / filename)
    run = open_review(shared_run)
    page.set_input_files("#load-files", list(tmp_path.glob("*.csv")))
    expect(page.locator("#status")).to_contain_text("from corrections.csv")
    assert read_photo_column(run, "train.jpg", "category") == ["house"] * 3
    assert read_photo_column(run, "unsure.png", "confident") == [True] * 3
    assert not read_photo_column(run, "=1+1.png", "rank")


def test_exclusion_of_a_replaced_sketch_is_counted_and_the_other_rows_apply(page, open_review, shared_run):
    run = open_review(shared_run)
    load_csv(page, "exclude.csv", "photo,sketch_id", "train.jpg,replaced")
    expect(page.locator("#error")).to_contain_text("no row matches")
    assert not run.read_reviews()
    load_csv(page, "exclude.csv", "Photo;Sketch_ID", "a/x.jpg;", "train.jpg;replaced", "'@broken.jpg;")
    expect(page.locator("#load-summary")).to_contain_text("Loaded 1 decision from exclude.csv. 1 row matched nothing")
    expect(page.locator("#load-summary")).to_contain_text("line 3")
    assert not read_object_values(run, "a/x.jpg")


def test_corrections_load_atomically_as_one_undo_step(page, open_review, shared_run):
    run = open_review(shared_run)
    original_rows = get_sorted_rows(run)
    valid_lines = [CORRECTIONS_HEADER, "unsure.png,0,accept,,,,,", "train.jpg,0,correct,house,,,,"]
    for invalid_line in [
        "a/x.jpg,0,correct,fihs,,,,",
        "a/x.jpg,0,correct,fish,900,900,950,950",
        "a/x.jpg,0,correct,fish,1,2,3,",
        "a/x.jpg,0,accept,fish,,,,",
        "train.jpg,0,correct,fish,,,,",
    ]:
        load_csv(page, "corrections.csv", *valid_lines, "", invalid_line)
        expect(page.locator("#error:visible")).to_contain_text("corrections.csv, line 5")
        page.get_by_text("Dismiss").click()
        assert not run.read_reviews()
    load_csv(page, "corrections.csv", *valid_lines, "a/x.jpg,0,correct,fish,,,,")
    expect(page.locator("#load-summary")).to_contain_text("Loaded 3 decisions")
    assert [read_object_values(run, name) for name in ("train.jpg", "a/x.jpg")] == [{0: "house"}, {0: "fish"}]
    assert read_object_values(run, "unsure.png", "confident") == {0: True}
    page.keyboard.press("u")
    expect(page.locator("#undo")).to_be_disabled()
    assert get_sorted_rows(run) == original_rows


def test_rounded_id_is_an_error_but_a_replaced_id_that_ends_in_zero_is_not(page, open_review, pair, image_directory):
    gallery_path = write_ndjson(SKETCHES, image_directory.parent / "keyed.ndjson", with_keys=True)
    run = open_review(pair(image_directory, out=image_directory.parent / "run", sketches=gallery_path))
    valid_lines = ["photo,sketch_id", "fish/2.png,"]
    rounded_id = read_photo_column(run, "cat/0.png", "sketch_id")[0][:15] + "0"
    load_csv(page, "exclude.csv", *valid_lines, f"cat/0.png,{rounded_id}")
    expect(page.locator("#error")).to_contain_text("line 3: a spreadsheet has rounded")
    assert not run.read_reviews()
    load_csv(page, "exclude.csv", *valid_lines, "cat/0.png,5123456789012340")
    expect(page.locator("#load-summary")).to_contain_text("1 row matched nothing")


# The search


def test_search_finds_the_photos_that_are_not_rejected(page, open_review, shared_run, monkeypatch):
    install_fake_models(monkeypatch)
    open_review(shared_run)
    page.get_by_label("Reject house in a/x.jpg").click()
    expect(page.locator("#status")).to_contain_text("Saved")
    page.click("#show-search")
    expect(page.locator("#index-status")).to_have_text("Searching 9 objects.", timeout=120_000)
    for stroke in SKETCHES[0].centred(256, 0.1).strokes[:2]:
        points = stroke[:: max(len(stroke) // POINTS_PER_STROKE, 1)].tolist()
        drag_mouse(page, page.locator("#sketch-pad"), (256, 256), points)
    expect(page.locator("#search-results a")).to_have_count(9)
    assert "a/x.jpg" not in page.locator("#search-results span").all_inner_texts()
    page.locator("#search-results a", has_text="turned.jpg").click()
    expect(page.locator("article h2 span")).to_have_text(["turned.jpg"])
