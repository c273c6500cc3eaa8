"""Twelve ordinary tables: the default beside R's missForest, in error and in time.

    python -m benchmarks.tables [--hide random|others|own] [--alone] [NAME ...]

At most 4,000 rows of each lose a fifth of their cells: at random, by another column's value, or by their own.
Without RANKFILL_DATA, the tables are three that scikit-learn ships.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import datasets

import rankfill as rf
from benchmarks.tasks import DATA

NUMERIC = ["abalone", "airfoil", "california", "concrete", "ionosphere", "letter", "vehicle", "wine_red"]
MIXED = ["adult", "credit_g", "diamonds", "penguins"]
SHIPPED = ["breast_cancer", "diabetes", "wine"]
FOREST = """
paths <- commandArgs(TRUE); set.seed(0)
given <- read.csv(paths[1], na.strings = "", stringsAsFactors = TRUE, check.names = TRUE)
seconds <- system.time(filled <- suppressWarnings(missForest::missForest(given))$ximp)[["elapsed"]]
write.csv(filled, paths[2], row.names = FALSE); cat(seconds)
"""


def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def task(name, hide):
    random = np.random.default_rng(0)
    if name in SHIPPED:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    else:
        frame = read(DATA / "tables" / f"{name}.csv")
    if name in NUMERIC:
        frame = frame.drop(columns="label", errors="ignore").select_dtypes("number").dropna().astype(float)
        frame = frame.loc[:, frame.std() > 0]
    frame = frame.iloc[random.permutation(len(frame))[:4000]].reset_index(drop=True)
    probabilities = np.full(frame.shape, 0.2)
    if hide != "random":
        ranks = frame.rank(pct=True).fillna(0.5).to_numpy(float)
        drivers = np.arange(frame.shape[1]) % 4 == 0
        probabilities = expit(4 * (ranks if hide == "own" else ranks[:, np.arange(frame.shape[1]) // 4 * 4]) - 3.7)
        probabilities *= (hide == "own") | ~drivers
    return frame, (random.random(frame.shape) < probabilities) & frame.notna().to_numpy()


def scores(filled, truth, hidden):
    """RMSE in column deviations, and the share of categories that are wrong."""
    numeric = truth.columns.isin(truth.select_dtypes("number").columns)
    numbers = truth.loc[:, numeric]
    errors = ((filled.loc[:, numeric].astype(float) - numbers) / numbers.std(ddof=0)).to_numpy()[hidden[:, numeric]]
    wrong = (filled.loc[:, ~numeric].astype(str) != truth.loc[:, ~numeric].astype(str)).to_numpy()[hidden[:, ~numeric]]
    return np.sqrt(np.mean(errors**2)), wrong.mean() if wrong.size else np.nan


def own(given):
    start = time.perf_counter()
    return rf.complete(given).filled(), time.perf_counter() - start


def miss_forest(given):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "in.csv"), Path(folder, "out.csv")
        given.to_csv(paths[0], index=False)
        command = [
            os.environ.get("RANKFILL_RSCRIPT", "Rscript"),
            "-e",
            " ".join(FOREST.replace("\n", ";").strip(";").split()),
            *paths,
        ]
        seconds = float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
        return read(paths[1]).set_axis(given.columns, axis=1), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hide", choices=["random", "others", "own"], default="random")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("names", nargs="*", default=NUMERIC + MIXED if DATA else SHIPPED)
    options, totals = parser.parse_args(), 0
    own(pd.DataFrame.mask(*task("penguins" if DATA else "wine", "random")))  # compiles, if need be
    print("table, then RMSE, share wrong and seconds: rankfill, missForest")
    for name in options.names:
        truth, hidden = task(name, options.hide)
        found = [each(truth.mask(hidden)) for each in (own, miss_forest)[: 2 - options.alone]]
        figures = np.array([[*scores(filled, truth, hidden), seconds] for filled, seconds in found])
        totals += figures[:, 2]
        print(f"{name:<11}", " | ".join("{:.3f} {:.3f} {:6.1f}".format(*each) for each in figures), flush=True)
    print("seconds in all:", np.round(totals, 1))


if __name__ == "__main__":
    main()
