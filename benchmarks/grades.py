"""Summarize the model-labelled grades in grades.csv, which are of sheets from tools/contact_sheet.py.

usable    The sketch reads as the thing, lies on it, and has about its view and pose. A scene sketch reads as the scene,
          with its dominant things in place.
marginal  It lies on the thing, but is illegible or reads as something else.
wrong     It would teach the wrong geometry: another view or direction, one sketch over several things, a whole sketch
          on a part or a close-up, or a sketch beside the thing.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from sketchpair.runs.quality import DEFAULT_MIN_QUALITY

GRADES_PATH = Path(__file__).with_suffix(".csv")
THRESHOLDS = (0.0, 0.5, DEFAULT_MIN_QUALITY, 0.8)
CALIBRATION_EDGES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.01)

type Rows = list[dict[str, str]]


def is_exported(row: dict[str, str], min_quality: float = DEFAULT_MIN_QUALITY) -> bool:
    return row["confident"] == "True" and float(row["quality"]) >= min_quality


def format_share(rows: Rows, grade: str) -> str:
    return f"{np.mean([row['grade'] == grade for row in rows]):.3f} {grade}"


def report_pairs(name: str, rows: Rows) -> None:
    qualities = np.array([float(row["quality"]) for row in rows])
    print(f"{name}: AUC {roc_auc_score([row['grade'] == 'usable' for row in rows], qualities):.3f}")
    for threshold in THRESHOLDS:
        exported = [row for row in rows if is_exported(row, threshold)]
        shares = f"{format_share(exported, 'usable')}, {format_share(exported, 'wrong')}"
        print(f"  from {threshold}: {len(exported)} of {len(rows)} exported, {shares}")
    bins = np.digitize(qualities, CALIBRATION_EDGES)
    for index in np.unique(bins):
        members = [row for row, row_bin in zip(rows, bins) if row_bin == index]
        print(
            f"  quality {qualities[bins == index].mean():.2f}: {len(members)} pairs, {format_share(members, 'usable')}"
        )


def report_photos(best_rows: Rows, traced_rows: Rows) -> None:
    exported = {row["photo"] for row in best_rows if is_exported(row)}
    human = exported & {row["photo"] for row in best_rows if row["grade"] == "usable"}
    traced = {row["photo"] for row in traced_rows if row["grade"] == "usable"}
    photo_sets = {
        "an exported pair": exported,
        "a usable exported pair": human,
        "a usable trace": traced,
        "either, with --traced add": human | traced,
        "either, with --traced fill": human | (traced - exported),
    }
    for description, photos in photo_sets.items():
        print(f"{len(photos)} of {len(best_rows)} ordinary photos have {description}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    rows_by_sheet = defaultdict[str, Rows](list)
    with GRADES_PATH.open(newline="") as file:
        for row in csv.DictReader(file):
            rows_by_sheet[row["sheet"]].append(row)
    for name in ("cluttered pairs", "ordinary pairs"):
        report_pairs(name, rows_by_sheet[name])
    report_pairs("both", rows_by_sheet["cluttered pairs"] + rows_by_sheet["ordinary pairs"])
    report_photos(rows_by_sheet["ordinary best"], rows_by_sheet["ordinary traced"])
    # A scene that is not exported has the grade `omitted`.
    for name in ("scenes with people", "scenes with TU-Berlin's people", "other scenes"):
        rows = rows_by_sheet[name]
        print(f"{len(rows)} {name}: {format_share(rows, 'usable')}, {format_share(rows, 'omitted')}")


if __name__ == "__main__":
    main()
