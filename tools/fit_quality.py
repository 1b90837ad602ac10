"""Refit the shipped quality model, quality.json, to the model-labelled grades in quality_grades.csv.

That file has each graded pair's features as they were when it was graded. After a change to a feature's meaning, make
new rows: `--sample PHOTOS OUTPUT` pairs the photos, and writes numbered contact sheets and a CSV with empty grades.
benchmarks/grades.py defines the grades.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from contact_sheet import TILE_SIZE_PER_LINE_WIDTH, create_tile, overlay_ink, write_sheets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from sketchpair.images.decode import load_photo
from sketchpair.images.discovery import find_photos
from sketchpair.matching.quality import QUALITY_WEIGHTS_PATH, standardize_features
from sketchpair.matching.records import Query
from sketchpair.pairing.components import PipelineComponents, create_settings
from sketchpair.runtime.backend import Backend
from sketchpair.sketches.raster import rasterize_sketch

GRADES_PATH = Path(__file__).with_name("quality_grades.csv")
KEY_COLUMNS = ("photo", "object", "sketch_id", "grade")
L2_PENALTY = 10.0
FOLD_COUNT = 10


def sample_pairs(photo_directory, output_directory):
    """Write one pair of each photo's main object, at ranks that take turns."""
    components = PipelineComponents(create_settings(), Backend())
    tiles, rows = [], []
    for index, name in enumerate(find_photos(photo_directory)):
        photo = load_photo(photo_directory / name, components.locator.decode_size)
        ((photo_object,),) = components.locator.locate([photo], [[]])
        ((ranking,),) = components.pipeline.matcher.match_photos([[Query(photo, photo_object, "train")]])
        match = ranking.matches[index % len(ranking.matches)]
        sketch = match.placement.sketch.with_points(match.placement.sketch.points / photo.scale)
        ink = rasterize_sketch(sketch, *photo.pixels.shape[1::-1], max(photo.pixels.shape) / TILE_SIZE_PER_LINE_WIDTH)
        tiles.append(create_tile(overlay_ink(photo.pixels, ink), f"{index} {photo_object.name}"))
        rows.append(dict(zip(KEY_COLUMNS, (name, 0, match.sketch.id, ""))) | match.quality_features)
    write_sheets(tiles, output_directory)
    with (output_directory / "grades.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def fit_model():
    with GRADES_PATH.open(newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in KEY_COLUMNS]
    values = np.array([[float(row[name]) for name in names] for row in rows])
    means, deviations = np.nanmean(values, 0), np.nanstd(values, 0)
    inputs, is_usable = standardize_features(values, means, deviations), [row["grade"] == "usable" for row in rows]

    model, photos = LogisticRegression(alpha=L2_PENALTY), [row["photo"] for row in rows]
    predictions = cross_val_predict(
        model, inputs, is_usable, groups=photos, cv=GroupKFold(FOLD_COUNT), method="predict_proba"
    )
    print(
        f"{len(rows)} pairs. The AUC, cross-validated by photo, is {roc_auc_score(is_usable, predictions[:, 1]):.3f}."
    )
    model.fit(inputs, is_usable)
    parameters = np.column_stack([means, deviations, model.coef_[0]]).round(5).tolist()
    content = {"bias": round(float(model.intercept_[0]), 5), "features": dict(zip(names, parameters))}
    QUALITY_WEIGHTS_PATH.write_text(json.dumps(content, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", nargs=2, type=Path, metavar=("PHOTOS", "OUTPUT"))
    arguments = parser.parse_args()
    if arguments.sample:
        sample_pairs(*arguments.sample)
    else:
        fit_model()


if __name__ == "__main__":
    main()
