"""Time both review pages in Chromium on a large run.

Usage: python benchmarks/review.py RUN WORK [PHOTOS]

RUN is any run of `pair`. Its photos are repeated under other names, 64 to a shard, which takes 3 GB for 100,000.
"""

import argparse
import copy
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from playwright.sync_api import Page, sync_playwright

import sketchpair
from sketchpair import Run
from sketchpair.io.parquet import write_table
from sketchpair.io.storage import write_file
from sketchpair.runs.manifest import write_manifest
from sketchpair.runs.previews import format_preview_line, read_previews
from sketchpair.runs.report.page import write_report

PHOTOS_PER_SHARD = 64
IS_PAGE_LOADED = "document.querySelector('article') && !document.querySelector('.tiles:empty')"


def rename_photo(rows: pa.Table, name: str) -> pa.Table:
    for column in ("photo", "photo_id"):
        rows = rows.set_column(rows.schema.get_field_index(column), column, pa.repeat(name, len(rows)))
    return rows


def repeat_run(source_run: Run, directory: Path, photo_count: int) -> Run:
    """Write a run in which each photo `x` recurs as `N/x`, where each N is a link to the photo directory."""
    table, names = source_run.table(), source_run.photo_names
    previews = {}
    for shard in source_run.shards:
        previews |= read_previews(source_run.get_previews_path(shard), names)
    rows_by_photo = {name: table.filter(pc.field("photo") == name) for name in names}
    renames = [(f"{index // len(names)}/{name}", name) for index, name in enumerate(islice(cycle(names), photo_count))]
    (directory / "images").mkdir(parents=True)
    for index in range(photo_count // len(names) + 1):
        (directory / "images" / str(index)).symlink_to(source_run.images)
    shard_row_counts = {}
    for start in range(0, photo_count, PHOTOS_PER_SHARD):
        shard_renames = renames[start : start + PHOTOS_PER_SHARD]
        shard_table = pa.concat_tables(rename_photo(rows_by_photo[old], new) for new, old in shard_renames)
        write_table(directory / f"pairs/{start:08d}.parquet", shard_table.combine_chunks())
        preview_lines = [format_preview_line(new, previews[old]) for new, old in shard_renames]
        write_file(directory / f"previews/{start:08d}.js", "".join(preview_lines))
        shard_row_counts[f"{start:08d}.parquet"] = len(shard_table)
    manifest = copy.replace(source_run.manifest, images=str(directory / "images"), shard_row_counts=shard_row_counts)
    write_manifest(directory, manifest)
    return Run.open(directory)


@contextmanager
def print_duration(label: str, page: Page | None = None, condition: str = IS_PAGE_LOADED) -> Iterator[None]:
    """Time the block and, if `page` is given, the wait until the JavaScript `condition` holds."""
    start_time = time.perf_counter()
    yield
    if page:
        page.wait_for_function(f"() => {condition}", timeout=120_000)
    print(f"| {label} | {time.perf_counter() - start_time:.2f} s |", flush=True)


def time_navigation(page: Page, kind: str, url: str) -> None:
    with print_duration(f"{kind}: open", page):
        page.goto(url)
    with print_duration(f"{kind}: next page", page):
        page.keyboard.press("n")
    with print_duration(f"{kind}: reject a pair", page, "document.querySelector('[aria-pressed=true]')"):
        page.keyboard.press("1")
    with print_duration(f"{kind}: worst first", page):
        page.select_option("[name=sort]", "worst")
    with print_duration(f"{kind}: filter", page):
        page.select_option("[name=show]", "confident")


def time_corrections(page: Page) -> None:
    current_category = page.locator("article b").first.inner_text()  # correcting to it would change nothing
    categories = [name for name in ("cat", "dog", "horse") if name != current_category]
    for label, category in zip(("first correction, loading the models", "a later correction"), categories):
        is_corrected = f"document.querySelector('.pair').ariaLabel.includes('of {category} in')"
        with print_duration(f"review: {label}", page, is_corrected):
            page.locator("article").first.get_by_text("Correct", exact=True).click()
            page.keyboard.type(f"{category}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=int, nargs="?", default=100_000)
    args = parser.parse_args()
    directory = args.work.resolve() / str(args.photos)
    run = Run.open(directory) if directory.exists() else repeat_run(Run.open(args.run), directory, args.photos)
    (directory / "review.sqlite").unlink(missing_ok=True)
    with print_duration("write report.html"):
        write_report(run)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        time_navigation(page, "report", run.report.as_uri())
        with print_duration("review: start"):
            server = sketchpair.review(run)
        try:
            time_navigation(page, "review", server.url)
            time_corrections(page)
        finally:
            with print_duration("review: close, rewriting the report"):
                server.close()


if __name__ == "__main__":
    main()
