"""The accuracy table: `rankfill.complete(data)` with nothing set, beside its peers. --alone leaves the peers out."""

import sys
import time

import numpy as np
from scipy import sparse

import rankfill as rf
from benchmarks import peers, tasks

ROWS = {
    "Coat, test cells not in training": (1.025, lambda: [tasks.coat()]),
    "The same, with features": (1.010, lambda: [tasks.coat(features=True)]),
    "MovieLens small": (0.794, lambda: [tasks.movielens()]),
    "bfi, in column deviations": (0.838, lambda: [tasks.bfi()]),
    "UbiLength, log₂": (0.460, lambda: [tasks.ubilength()]),
}
SIMULATED = {"Simulation, n = 1,000, five draws": (1.04, lambda: [tasks.simulation(seed) for seed in range(5)])}


def standardised(task):
    """What a peer is given, and the function that takes its predictions back to the data's units."""
    train, test = task.train, task.test
    centres, scales = np.full(train.shape[1], train.values.mean()), np.full(train.shape[1], train.values.std())
    if task.table:
        centres, scales = np.nanmean(train.to_dense(), axis=0), np.nanstd(train.to_dense(), axis=0)
    values = (train.values - centres[train.columns]) / scales[train.columns]
    job = {"train": sparse.coo_matrix((values, (train.rows, train.columns)), train.shape)}
    job["wanted"] = test.rows.copy(), test.columns.copy()
    return job, lambda predictions: centres[test.columns] + scales[test.columns] * predictions


def own(task):
    start = time.perf_counter()
    fit = rf.complete(task.train, **task.features)
    seconds = time.perf_counter() - start
    return task.error(task.predictions(fit)), seconds


def rivals(task):
    job, restore = standardised(task)
    features = tuple(task.features.get(side) for side in ("row_features", "column_features"))
    predictions = [
        None if task.features else peers.run("cmfrec", "predict", **job)[0],
        peers.run("myfm", "trace", **job, rank=12, features=features)[0][-1][1],
        peers.run("iterative_imputer", "predict", **job)[0] if task.table else None,
    ]
    return [np.nan if each is None else task.error(restore(each)) for each in predictions]


def main():
    print("| Task | cmfrec | myfm | IterativeImputer | rankfill | Target | rankfill, seconds |\n" + "|---" * 7 + "|")
    for name, (target, make) in ((ROWS if tasks.DATA else {}) | SIMULATED).items():
        draws = make()
        own(draws[0])  # compiles, if need be
        error, seconds = np.mean([own(task) for task in draws], axis=0)
        others = [np.nan] * 3 if "--alone" in sys.argv else np.mean([rivals(task) for task in draws], axis=0)
        shown = " | ".join("–" if np.isnan(each) else f"{each:.3f}" for each in others)
        print(f"| {name} | {shown} | **{error:.3f}** | {target:.3f} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
