"""Twelve ordinary tables, of which at most 4,000 rows lose a fifth of their cells at random.

    python -m benchmarks.tables [--alone] [NAME ...]

The default stands beside R's missForest. Without RANKFILL_DATA, the tables are three that scikit-learn ships.
"""

import argparse

from sklearn import datasets

from benchmarks import corpus, masking
from benchmarks.peers import r_imputers
from benchmarks.tasks import DATA

NUMERIC = ["abalone", "airfoil", "california", "concrete", "ionosphere", "letter", "vehicle", "wine_red"]
MIXED = ["adult", "credit_g", "diamonds", "penguins"]
SHIPPED = ["breast_cancer", "diabetes", "wine"]


def task(name):
    """The table, and a mask of its hidden cells."""
    if name in SHIPPED:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).data
    else:
        frame = corpus.read(DATA / "tables" / f"{name}.csv")
    if name in NUMERIC:
        frame = frame.drop(columns="label", errors="ignore").select_dtypes("number").dropna().astype(float)
        frame = frame.loc[:, frame.std() > 0]
    return masking.mcar(frame)[:2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave missForest out")
    parser.add_argument("names", nargs="*", default=NUMERIC + MIXED if DATA else SHIPPED)
    options = parser.parse_args()
    corpus.own(*task("penguins" if DATA else "wine"), {})  # compiles, if need be
    print("table, then RMSE, share wrong and CPU seconds: rankfill, missForest")
    for name in options.names:
        truth, hidden = task(name)
        found = [corpus.own(truth, hidden, {})]
        if not options.alone:
            ((filled,),), seconds = r_imputers.miss_forest([truth.mask(hidden)])
            found.append({"seconds": seconds, **corpus.accuracy(filled, truth, hidden)})
        figures = ("{rmse:.3f} {wrong:.3f} {seconds:6.1f}".format(**each) for each in found)
        print(f"{name:<11}", " | ".join(figures), flush=True)


if __name__ == "__main__":
    main()
