"""TU-Berlin as a gallery, from either of its archives, alone and combined with Quick, Draw!."""

import pytest
from PIL import Image
from support.synthetic import SKETCHES, compute_chamfer_distance, save_image

from sketchpair import render, synonyms
from sketchpair.categories import PERSON, load_category_names
from sketchpair.gallery.gallery import open_gallery

# A directory of TU-Berlin, and its category beside Quick, Draw!.
COMBINED_CATEGORIES = {
    "bear (animal)": "bear",
    "crane (machine)": "crane (machine)",
    "person walking": "person",
    "train": "train",
    "tv": "television",
}
SVG_TEMPLATE = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "http://www.w3.org/Graphics/SVG/1.1/DTD/svg11.dtd">
<svg viewBox="0 0 800 800" xmlns="http://www.w3.org/2000/svg" version="1.1">
<g fill="none" stroke="black" stroke-width="1.5"><g transform="translate(90,90) scale(2) translate(-5,-5)">
{paths}
</g></g></svg>"""


def write_svg(sketch, path):
    polylines = (" L".join(f"{x} {y}" for x, y in stroke) for stroke in sketch.strokes)
    path.parent.mkdir(parents=True)
    path.write_text(SVG_TEMPLATE.format(paths="\n".join(f'<path d="M{polyline} "/>' for polyline in polylines)))


def write_png(sketch, path):
    save_image(Image.fromarray(~render(sketch, 1111, 3)), path)


@pytest.mark.slow
@pytest.mark.parametrize("suffix, write_sketch", [("svg", write_svg), ("png", write_png)], ids=["svg", "png"])
def test_archive_is_read_whole_and_joins_quickdraw(tmp_path, suffix, write_sketch):
    filenames = [f"{name}/{number}.{suffix}" for number, name in enumerate(COMBINED_CATEGORIES, 1)]
    for sketch, filename in zip(SKETCHES[::24], filenames):
        write_sketch(sketch, tmp_path / filename)
    (tmp_path / "filelist.txt").write_text("\n".join(filenames))
    gallery = open_gallery(tmp_path)
    assert (gallery.categories, gallery.load_all().ids, gallery.skipped) == (tuple(COMBINED_CATEGORIES), filenames, {})
    assert max(map(compute_chamfer_distance, gallery.load_all(), SKETCHES[::24])) < 1
    expected_categories = {*load_category_names(), *COMBINED_CATEGORIES.values()}
    assert set(open_gallery([tmp_path, "quickdraw"]).categories) == expected_categories


@pytest.mark.parametrize(
    "name, expected",
    [
        ("car (sedan)", "car"),
        ("person sitting", "person"),
        ("ice-cream-cone", "ice cream"),
        ("wineglass", "wine glass"),
        ("socks", "sock"),
        ("pigeon", "bird"),
        ("bus", "bus"),
        ("computer-mouse", None),
        ("pipe (for smoking)", None),
    ],
)
def test_name_joins_its_quickdraw_category(name, expected):
    assert synonyms.find_builtin_category(name) == expected


def test_synonyms_lead_to_builtin_categories():
    assert set(synonyms._index_spellings().values()) == {*load_category_names(), PERSON}


def test_real_svg_files_join_quickdraw(data_directory):
    gallery = open_gallery([data_directory / "sketch-formats/svg", "quickdraw"], per_category=10)
    sources = [sketch.source for sketch in gallery.load_category("airplane")]
    assert (sources, gallery.skipped) == (["quickdraw"] * 10 + ["custom"] * 5, {})


def test_real_png_files_are_traced_to_the_lines_of_their_svg_files(data_directory):
    if not (data_directory / "sketch-formats/png").is_dir():
        pytest.skip("needs sketch-formats/png: TU-Berlin's PNG file for each file in sketch-formats/svg")
    traced, drawn = (open_gallery(data_directory / "sketch-formats" / name).load_all() for name in ("png", "svg"))
    assert [name.removesuffix("png") for name in traced.ids] == [name.removesuffix("svg") for name in drawn.ids]
    assert max(map(compute_chamfer_distance, traced, drawn)) < 1
