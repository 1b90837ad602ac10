"""report.html in a browser. The review page has the same filters, pagination and shortcuts."""

import json
import shutil
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from support.review import post_decision
from support.runs import get_sorted_rows, overwrite_rows
from support.synthetic import draw_boxes, draw_photo, save_image

import sketchpair
from sketchpair import Run
from sketchpair.runs.quality import get_best_quality
from sketchpair.runs.report import page as report_page

SMALL_PHONE_VIEWPORT = {"width": 320, "height": 568}


@pytest.fixture(scope="session")
def three_page_run(pair, tmp_path_factory):
    """Ninety photos, 00.png to 89.png, which are a cat, a fish and an unsure object in turn."""
    root = tmp_path_factory.mktemp("three-pages")
    for index in range(90):
        category = ["cat", "fish", "nothing"][index % 3]
        save_image(draw_photo(category, index, (64, 48)), root / "images" / f"{index:02}.png")
    return pair(root / "images", out=root / "run", k=2)


@pytest.fixture(scope="session")
def scene_run(pair, tmp_path_factory):
    """Six scenes, each with a house and two cats."""
    root = tmp_path_factory.mktemp("cat-scenes")
    lines = ["photo,class,x0,y0,x1,y1"]
    for index in range(6):
        objects = [
            ("house", (10, 10, 250 - 20 * index, 160 + 25 * index)),
            ("cat", (270, 10, 390, 60 + 15 * index)),
            ("cat", (270, 170, 330 + 12 * index, 290)),
        ]
        save_image(draw_boxes(objects), root / "images" / f"{index}.png")
        for category, box in objects:
            lines.append(",".join(map(str, [f"{index}.png", category, *box])))
    (root / "boxes.csv").write_text("\n".join(lines))
    return pair(root / "images", out=root / "run", annotations=root / "boxes.csv", k=2)


def open_report(page, run, fragment=""):
    """Open the report, and wait for its previews."""
    page.goto(run.report.as_uri() + fragment)
    expect(page.locator(".tiles:empty")).to_have_count(0)


def press_keys(page, keys):
    for key in keys:
        page.keyboard.press(key)


def locate_card(page, photo_name):
    return page.locator("article", has=page.get_by_text(photo_name, exact=True))


def locate_photo_names(page):
    return page.locator("article h2 span")


def locate_selected_photo_name(page):
    return page.locator("article:has(.selected) h2 span")


def list_best_rows_worst_first(run):
    """Return each object's first row, sorted by the object's highest quality or, if it has none, by its score."""

    def get_sort_key(rows):
        quality = get_best_quality(row["quality"] for row in rows)
        return round(rows[0]["score"], 3) if quality is None else quality

    rows_by_object = [list(rows) for _, rows in groupby(get_sorted_rows(run), itemgetter("photo", "object"))]
    return [rows[0] for rows in sorted(rows_by_object, key=get_sort_key)]


def download_exclusions(page):
    with page.expect_download() as download:
        page.click("#download-exclusions")
    return download.value.path()


# Filters and sorting


def test_filters_update_the_list_and_the_count(page, shared_run):
    open_report(page, shared_run)
    expect(page.locator("#match-count")).to_have_text("10 photos")
    expect(page.get_by_text("<img src=x onerror=alert(1)>.png")).to_be_visible()
    page.select_option("[name=show]", "unsure")
    expect(locate_photo_names(page)).to_have_text(["unsure.png"])
    expect(page.locator("#match-count")).to_have_text("1 photo")
    page.select_option("[name=show]", "confident")
    page.select_option("#filters [name=category]", "cat")
    page.check("[name=overlay]")
    expect(page.locator(".pair .overlay path")).to_have_count(12)
    page.fill("[name=find]", "no such name")
    expect(page.locator("main")).to_have_text("No photo passes these filters.")


def test_worst_first_sorts_by_the_best_quality_of_each_object(page, judged_run):
    open_report(page, judged_run, "#sort=worst")
    expect(locate_photo_names(page)).to_have_text(["unsure.png", "poor.png", "street.png", "fox.png"])


def test_a_card_shows_the_name_the_qualities_and_the_trace(page, judged_run):
    open_report(page, judged_run, "#category=fox")
    expect(page.locator("h2 b")).to_have_text("fox (borrowed sketches)")
    expect(page.locator(".pair span").last).to_have_text("3 · quality 1.00 · cat")
    expect(page.locator(".pair.low span")).to_contain_text(["1 · low"])
    expect(page.locator(".traced:has(path)")).to_contain_text("not human")


def test_accepting_an_object_clears_its_low_quality(page, judged_run):
    open_report(page, judged_run, "#show=low&find=poor")
    expect(page.locator("mark")).to_have_text("low quality")
    page.get_by_role("button", name="Accept fish").click()
    expect(page.locator("mark")).to_have_text("accepted")
    expect(page.locator(".pair.low")).to_have_count(0)


def test_an_object_that_the_review_accepted_is_not_of_low_quality(page, judged_run, copy_run):
    run = copy_run(judged_run)
    post_decision(run, "poor.png", objects={0: {"accepted": True}})
    report_page.write_report(run)
    open_report(page, run, "#show=low")
    expect(locate_photo_names(page)).to_have_text(["street.png", "unsure.png"])


def test_worst_first_sorts_the_whole_run(page, three_page_run):
    open_report(page, three_page_run)
    page.select_option("[name=sort]", "worst")
    best_rows = list_best_rows_worst_first(three_page_run)
    expect(locate_photo_names(page)).to_have_text([row["photo"] for row in best_rows[:40]])


def test_worst_first_sorts_and_selects_the_objects_of_the_category(page, scene_run):
    cat_rows = [row for row in list_best_rows_worst_first(scene_run) if row["category"] == "cat"]
    open_report(page, scene_run, "#category=cat&sort=worst")
    expect(locate_photo_names(page)).to_have_text(list(dict.fromkeys(row["photo"] for row in cat_rows)))
    expect(page.locator(".selected .pair").first).to_have_attribute("title", cat_rows[0]["sketch_id"])
    for _ in range(3):
        page.keyboard.press("j")
        expect(page.locator(".selected b")).to_have_text("cat")


def test_counts_and_categories_follow_each_decision(page, three_page_run):
    house_option = page.locator("#filters [name=category] option", has_text="house")
    open_report(page, three_page_run, "#show=unchecked")
    press_keys(page, "x" + "jx" * 10)
    expect(page.locator("#match-count")).to_have_text("1 to 29 of 79 photos")
    press_keys(page, "c")
    page.keyboard.type("house\n")
    expect(house_option).to_have_count(1)
    press_keys(page, "u")
    expect(house_option).to_have_count(0)


def test_object_with_null_confidence_is_neither_unsure_nor_confident(page, shared_run, copy_run):
    run = copy_run(shared_run)
    for shard_path in run.shards:
        table = pq.read_table(shard_path)
        index = table.column_names.index("confident")
        pq.write_table(table.set_column(index, "confident", pa.nulls(len(table), pa.bool_())), shard_path)
    report_page.write_report(Run.open(run))
    open_report(page, run)
    expect(page.locator("mark:visible")).to_have_count(0)
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    for filter_value in ("unsure", "confident"):
        page.select_option("[name=show]", filter_value)
        expect(page.locator("#match-count")).to_have_text("0 photos")


# The selection and shortcuts


def test_shortcuts_make_decisions_and_the_toolbar_never_hides_the_focus(page, three_page_run):
    open_report(page, three_page_run)
    expect(page.locator(".pair")).to_have_count(80)
    press_keys(page, "2jxja" + "j" * 12 + "k" * 8)
    toolbar_bounds = page.locator("nav").bounding_box()
    assert page.locator("article:has(:focus)").bounding_box()["y"] >= toolbar_bounds["y"] + toolbar_bounds["height"]
    expect(page.locator("article mark:visible:not(.unsure)")).to_have_text(["checked", "rejected", "accepted"])
    page.keyboard.press("u")
    expect(locate_card(page, "02.png").locator("mark")).to_have_text("unsure")
    for _ in range(6):
        page.keyboard.press("Shift+Tab")
        if page.locator("#next-page:focus").count():
            break
    expect(page.locator("#next-page")).to_be_focused()


def test_shortcuts_work_while_a_filter_has_the_focus(page, shared_run):
    open_report(page, shared_run)
    for name, value in [("category", "cat"), ("show", "")]:
        select = page.locator(f"#filters [name={name}]")
        select.select_option(value)
        for key in "ac":
            select.focus()
            page.keyboard.press(key)
        expect(page.locator("dialog")).to_be_visible()
        expect(select).to_have_value(value)
        page.keyboard.press("Escape")
    page.locator("[name=sort]").focus()
    page.keyboard.press("j")
    expect(page.locator("section").nth(1)).to_be_focused()


def test_selection_survives_the_overlay_a_reload_and_back(page, three_page_run):
    open_report(page, three_page_run, "#show=unchecked")
    press_keys(page, "x" + "j" * 15 + "o2")
    expect(page.locator("[aria-pressed=true]")).to_have_accessible_name("Reject sketch 2 of cat in 15.png")
    expect(page.locator(".pair .overlay")).to_have_count(80)
    press_keys(page, "jj")
    page.reload()
    expect(locate_selected_photo_name(page)).to_have_text("17.png")
    expect(page.locator(".selected")).to_be_in_viewport(ratio=0.9)
    press_keys(page, "n")
    page.go_back()
    expect(locate_selected_photo_name(page)).to_have_text("17.png")


# Completing a page


def test_done_skips_no_photo_when_the_filtered_list_shrinks(page, three_page_run):
    open_report(page, three_page_run, "#show=unchecked")
    for first_photo in ("40.png", "80.png"):
        page.keyboard.press("d")
        expect(locate_photo_names(page).first).to_have_text(first_photo)
    expect(page.locator("#decision-counts")).to_contain_text("Checked 80 of 90")


def test_done_checks_only_the_objects_that_pass_the_filter(page, scene_run):
    open_report(page, scene_run, "#category=cat")
    page.keyboard.press("d")
    expect(page.locator("#undo")).to_be_enabled()
    open_report(page, scene_run, "#show=unchecked")
    expect(page.locator("section:not(.collapsed) b")).to_have_text(["house"] * 6)
    page.keyboard.press("d")
    expect(page.locator("#decision-counts")).to_contain_text("Checked 6 of 6")


def test_done_stays_on_the_last_page_and_undo_returns_to_its_page(page, three_page_run):
    open_report(page, three_page_run)
    for first_photo in ("40.png", "80.png"):
        page.keyboard.press("d")
        expect(locate_selected_photo_name(page)).to_have_text(first_photo)
    page.keyboard.press("d")
    expect(page.locator("#status")).to_have_text("That was the last page.")
    expect(page.locator("#match-count")).to_have_text("81 to 90 of 90 photos")
    expect(page.locator("#page-number")).to_have_value("3")
    expect(page.locator("#page-count")).to_have_text("of 3")
    press_keys(page, "duu")
    expect(page.locator("#match-count")).to_have_text("41 to 80 of 90 photos")
    expect(page.locator("#decision-counts")).to_contain_text("Checked 40 of 90")


def test_done_on_the_last_unchecked_page_shows_the_remaining_photos(page, three_page_run):
    open_report(page, three_page_run, "#show=unchecked")
    press_keys(page, "nnd")
    expect(page.locator("#match-count")).to_have_text("41 to 80 of 80 photos")
    expect(page.locator("#page-count")).to_have_text("of 2")


# Stored decisions and exclude.csv


def test_decisions_filters_and_page_survive_a_reload_and_back(page, three_page_run):
    def leave_and_go_back():
        page.goto("about:blank")
        page.go_back()

    open_report(page, three_page_run)
    page.select_option("[name=show]", "confident")
    page.click("#next-page")
    name = locate_photo_names(page).nth(3).inner_text()
    locate_card(page, name).locator(".pair").nth(1).click()
    for reopen_page in (page.reload, leave_and_go_back):
        reopen_page()
        expect(page.locator("#match-count")).to_have_text("41 to 60 of 60 photos")
        expect(page.locator("[name=show]")).to_have_value("confident")
        expect(page.locator("[aria-pressed=true]")).to_have_accessible_name(f"Reject sketch 2 of fish in {name}")


def test_local_storage_keeps_its_format(page, shared_run):
    open_report(page, shared_run)
    tile = page.get_by_label("Reject sketch 1 of cat in train.jpg")
    tile.click()
    expect(tile).to_have_attribute("aria-pressed", "true")
    sketch_ids = [tile.get_attribute("title")]
    expected_review = {"rejected": False, "checked": True, "sketches": sketch_ids, "objects": {}, "of": '[[0,"cat"]]'}
    (stored_json,) = page.evaluate("Object.values(localStorage)")
    assert json.loads(stored_json) == [["train.jpg", expected_review]]


def test_saved_exclusions_apply_to_an_export_and_load_back(page, shared_run):
    open_report(page, shared_run)
    locate_card(page, "=1+1.png").locator(".pair").first.click()
    locate_card(page, "é, 猫 -1.JPG").get_by_text("Reject", exact=True).click()
    csv_path = download_exclusions(page)
    assert '"\'=1+1.png"' in csv_path.read_text()
    dataset = sketchpair.to_dataset(shared_run, split="all", exclude=csv_path)
    assert [rank for name, rank in zip(dataset["photo"], dataset["rank"]) if name == "=1+1.png"] == [2, 3]
    assert len(dataset) == 23
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#decision-counts")).to_contain_text("Rejected 0 photos, 0 objects, 0 pairs")
    page.set_input_files("#load-files", csv_path)
    expect(page.locator("#decision-counts")).to_contain_text("Rejected 1 photo, 0 objects, 1 pair")


def test_invalid_file_changes_nothing(page, shared_run):
    open_report(page, shared_run)
    for text, expected_message in [
        ("a,b\n1,2", "lacks the columns"),
        ("photo;sketch_id\na/x.jpg;\nunknown.png;", "no photo unknown.png"),
        ("photo,sketch_id\na/x.jpg,4.87964E+15", "has rounded"),
    ]:
        page.set_input_files("#load-files", {"name": "exclude.csv", "mimeType": "text/csv", "buffer": text.encode()})
        expect(page.locator("#error")).to_contain_text(expected_message)
        expect(page.locator("#decision-counts")).to_contain_text("Checked 0 of 10")


@pytest.mark.parametrize(("label", "is_accepted"), [("fox", True), ("n02119789", False)])
def test_imported_correction_may_be_a_name_with_no_category_but_not_an_id(
    page, shared_run, copy_run, label, is_accepted
):
    run = copy_run(shared_run)
    html = run.report.read_text()
    assert "GALLERY_CATEGORIES = [];" in html  # only the report of a Quick, Draw! run lists its categories
    run.report.write_text(html.replace("GALLERY_CATEGORIES = [];", 'GALLERY_CATEGORIES = ["cat"];'))
    open_report(page, run)
    text = f"photo,decision,category\ntrain.jpg,correct,{label}"
    page.set_input_files("#load-files", {"name": "corrections.csv", "mimeType": "text/csv", "buffer": text.encode()})
    if is_accepted:
        expect(locate_card(page, "train.jpg")).to_contain_text(label)
    else:
        expect(page.locator("#error")).to_contain_text(label)


@pytest.mark.parametrize(("keys", "expected_name"), [("", "kitten"), ("cat", "cat")])
def test_correction_keeps_a_name_unless_it_is_replaced_by_the_category(page, shared_run, copy_run, keys, expected_name):
    run = copy_run(shared_run)
    overwrite_rows(run, "train.jpg", name="kitten")
    report_page.write_report(Run.open(run))
    open_report(page, run)
    page.get_by_label("Correct kitten in train.jpg").click()
    page.keyboard.type(keys)
    page.fill("[name=x0]", "1")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Saved")
    with page.expect_download() as download:
        page.click("#download-corrections")
    assert f'"correct","{expected_name}"' in download.value.path().read_text()


def test_rejecting_every_sketch_does_not_reject_the_photo(page, shared_run):
    open_report(page, shared_run)
    for tile in locate_card(page, "a/x.jpg").locator(".pair").all():
        tile.click()
    expect(page.locator("#decision-counts")).to_contain_text("Rejected 0 photos, 0 objects, 3 pairs")


# Previews


def test_scene_shows_the_whole_photo_and_a_close_up_of_each_object(page, annotated_run):
    open_report(page, annotated_run)
    page.select_option("#filters [name=category]", "fish")
    expect(page.locator("h3 b")).to_have_text(["house", "cat", "cat", "fish"])
    expect(page.locator(".scene path[d^=M]")).to_have_count(4)
    assert page.locator("section").last.locator("rect").bounding_box()["width"] > 80
    page.get_by_label("Reject fish in street.png").click()
    expect(page.locator(".scene path[d^=M]")).to_have_count(3)
    dataset = sketchpair.to_dataset(annotated_run, exclude=download_exclusions(page))
    assert set(dataset["category"]) == {"house", "cat"}


def test_failed_preview_shows_an_error_and_can_be_retried(page, shared_run, copy_run, monkeypatch):
    monkeypatch.setattr(report_page, "MAX_EMBEDDED_PREVIEWS", 1)
    run = copy_run(shared_run)
    report_page.write_report(run)
    shutil.move(run.folder / "previews", run.folder / "moved")
    page.goto(run.report.as_uri())
    expect(page.get_by_text("must be beside the report")).to_have_count(9)
    shutil.move(run.folder / "moved", run.folder / "previews")
    page.get_by_text("Retry").first.click()
    expect(page.locator(".pair")).to_have_count(30)


def test_report_without_previews_warns_and_checks_only_loaded_photos(page, three_page_run, copy_run, monkeypatch):
    monkeypatch.setattr(report_page, "MAX_EMBEDDED_PREVIEWS", 50)
    run = copy_run(three_page_run)
    report_page.write_report(run)
    shutil.rmtree(run.folder / "previews")
    page.goto(run.report.as_uri())
    expect(page.locator("#missing-previews")).to_contain_text("40 of 90 photos cannot be shown")
    expect(page.locator("#missing-previews")).to_be_visible()
    expect(page.locator(".notice").first).to_contain_text("sketchpair review")
    for first_photo in ("40.png", "80.png"):
        page.keyboard.press("d")
        expect(locate_selected_photo_name(page)).to_have_text(first_photo)
    expect(page.locator("#error")).to_contain_text("30 photos")
    press_keys(page, "xd")
    expect(page.locator("#error")).to_contain_text("10 photos")
    expected_counts = "Checked 50 of 90 photos. Rejected 0 photos, 0 objects, 0 pairs."
    expect(page.locator("#decision-counts")).to_have_text(expected_counts)


# Phones


def test_card_fits_a_phone(page, shared_run):
    page.set_viewport_size({"width": 375, "height": 667})
    open_report(page, shared_run)
    expect(page.locator(".pair")).to_have_count(30)
    assert max(card.bounding_box()["height"] for card in page.locator("article").all()) < 320
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_undo_and_next_stay_in_the_viewport_of_a_phone(page, three_page_run):
    page.set_viewport_size(SMALL_PHONE_VIEWPORT)
    open_report(page, three_page_run)
    page.locator("article").nth(20).get_by_text("Reject", exact=True).click()
    for selector in ("#undo", "#next-page"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == SMALL_PHONE_VIEWPORT["width"]
    page.click("#next-page")
    expect(locate_selected_photo_name(page)).to_have_text("40.png")


def test_scene_does_not_scroll_the_notice_out_of_a_phones_viewport(page, scene_run):
    page.set_viewport_size({"width": 375, "height": 800})
    open_report(page, scene_run)
    expect(page.locator(".notice").first).to_be_in_viewport(ratio=1)
