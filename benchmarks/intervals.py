"""Coverage of 90% intervals on cells that were never observed.

python -m benchmarks.intervals [--methods bayes ipw ...] [--draws 3]
"""

import argparse

import numpy as np

import rankfill as rf
from benchmarks.tasks import DATA
from rankfill.presets import PRESETS

LEVEL = 0.9


def intervals(fit, hidden):
    rows, columns = np.nonzero(hidden)
    return fit.interval(rows, columns, LEVEL)


def interval_score(low, high, values):
    """Gneiting and Raftery's: the width, plus 2/α times the distance of each miss. Lower is better."""
    return np.mean(high - low + 2 / (1 - LEVEL) * np.maximum(0, np.maximum(low - values, values - high)))


def on_simulation(method, seed, size=600, rank=11):
    """Coverage of fresh noisy values: overall, and in each fifth of true propensity from the lowest."""
    simulation = rf.datasets.simulate(size, rank, seed=seed)
    hidden = np.isnan(simulation.data.to_dense())
    values = np.random.default_rng([seed, 1]).normal(simulation.truth[hidden], simulation.noise)
    low, high = intervals(rf.complete(simulation.data, method), hidden)
    covered = (low <= values) & (values <= high)
    fifths = np.array_split(covered[np.argsort(simulation.propensity[hidden])], 5)
    return {"all": covered.mean()} | {f"fifth {at + 1}": part.mean() for at, part in enumerate(fifths)}


def on_uneven_noise(method, seed, shape=(600, 100)):
    """Rank 4. Half the columns have four times the noise deviation; a fifth of the rows have five cells, others 40%.

    The constant width that the interval score is held against is the best one, chosen on the very cells scored.
    """
    random = np.random.default_rng(seed)
    height, width = shape
    truth = random.normal(size=(height, 4)) @ random.normal(size=(4, width))
    noisy, thin = np.arange(width) % 2 == 0, np.arange(height) % 5 == 0
    table = random.normal(truth, np.where(noisy, 2.0, 0.5))
    places = random.random(shape).argsort(axis=1)
    hidden = places >= np.where(thin, 5, 0.4 * width)[:, None]
    fit = rf.complete(np.where(hidden, np.nan, table), method)
    (rows, columns), values = np.nonzero(hidden), table[hidden]
    low, high = intervals(fit, hidden)
    covered, centres = (low <= values) & (values <= high), fit.predict(rows, columns)
    reach = np.quantile(np.abs(values - centres), LEVEL)
    groups = {"quiet": ~noisy[columns], "noisy": noisy[columns], "five cells": thin[rows], "other rows": ~thin[rows]}
    return {name: covered[group].mean() for name, group in groups.items()} | {
        "score": interval_score(low, high, values),
        "constant's score": interval_score(centres - reach, centres + reach, values),
    }


def on_coat(method, folder):
    train, test = (
        rf.read(folder / "coat" / name, layout="wide", header=False, missing=0).to_dense()
        for name in ("train.ascii", "test.ascii")
    )
    hidden = np.isnan(train) & ~np.isnan(test)
    low, high = intervals(rf.complete(train, method), hidden)
    return {"all": np.mean((low <= test[hidden]) & (test[hidden] <= high)), "width": np.mean(high - low)}


def show(design, method, runs):
    figures = ", ".join(f"{name} {np.mean([run[name] for run in runs]):.3f}" for name in runs[0])
    print(f"{design:<13} {method:<15} {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(PRESETS))
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    for method in options.methods:
        show("simulation", method, [on_simulation(method, seed) for seed in range(options.draws)])
        show("uneven noise", method, [on_uneven_noise(method, seed) for seed in range(options.draws)])
        if DATA:
            show("Coat", method, [on_coat(method, DATA)])


if __name__ == "__main__":
    main()
