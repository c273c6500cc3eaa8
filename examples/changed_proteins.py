"""Which proteins differ between two groups of samples? From raw intensities to a list with 5% false discoveries.

python examples/changed_proteins.py [lfq.csv TREATED CONTROL]

The file has a row for each protein, columns named like Ubi4_1 and Ctrl_1, and 0 where nothing was detected. Without
one, an experiment is simulated.
"""

import sys

import numpy as np
import polars as pl
from scipy.stats import false_discovery_control, t

import rankfill as rf

PRIOR_FREEDOM = 3  # a few replicates say little of a protein's variance, so it is drawn towards the usual one


def compare(logs, first, second):
    """Each protein's difference of means, and the p-value of a moderated t-test."""
    degrees_of_freedom = first.sum() + second.sum() - 2
    squares = sum(logs[:, group].var(axis=1) * group.sum() for group in (first, second))
    variances = (squares + PRIOR_FREEDOM * np.median(squares) / degrees_of_freedom) / (
        degrees_of_freedom + PRIOR_FREEDOM
    )
    differences = logs[:, first].mean(axis=1) - logs[:, second].mean(axis=1)
    errors = np.sqrt(variances * (1 / first.sum() + 1 / second.sum()))
    return differences, 2 * t.sf(np.abs(differences) / errors, degrees_of_freedom + PRIOR_FREEDOM)


def changes(data, treated, control, draws=20):
    samples = data.column_labels.values.tolist()
    groups = np.array([name.rpartition("_")[0].rpartition(".")[2] for name in samples])
    features = pl.DataFrame({"id": samples, "group": groups})
    fit = rf.complete(data, rf.Bayes(below_limit=True), log=True, column_features=features)
    print(fit)

    # Never test `fit.filled()`: its fills have no noise. Test each draw, and take the median p-value.
    first, second = groups == treated, groups == control
    found = [compare(np.log2(draw.select(samples).to_numpy()), first, second) for draw in fit.sample(draws)]
    differences, p_values = np.median(found, axis=0)
    proteins = data.row_labels.values.tolist()
    # A protein that neither group shows twice would be tested on its draws alone.
    seen = ~np.isnan(data.to_dense())
    tested, q_values = np.maximum(seen[:, first].sum(axis=1), seen[:, second].sum(axis=1)) >= 2, np.ones(len(seen))
    q_values[tested] = false_discovery_control(p_values[tested])
    table = {"protein": proteins, "log2_change": differences, "q": q_values}
    return pl.DataFrame(table).with_columns(switched_off=pl.col("protein").is_in(fit.summary["switched_off"]))


def simulated(seed=0):
    """The intensities, and each protein's true change."""
    random, count = np.random.default_rng(seed), 1000
    truth = np.r_[random.choice([-2.0, 2.0], 100), np.full(25, -9.0), np.zeros(count - 125)]
    levels = np.where(truth < -5, random.normal(28, 1, count), random.normal(25, 2, count))
    logs = (
        levels[:, None]
        + np.outer(truth, np.arange(8) < 4)
        + random.gamma(8, 0.05, (count, 1)) * random.normal(size=(count, 8))
    )
    seen = (logs + 0.8 * random.normal(size=logs.shape) > 23) & (random.random(logs.shape) > 0.02)
    names, kept = [f"{group}_{at}" for group in ("Treated", "Ctrl") for at in range(1, 5)], seen.sum(axis=1) > 1
    frame = pl.DataFrame(np.where(seen, 2**logs, np.nan)[kept], names)
    return rf.Observations.of(
        frame.insert_column(0, pl.Series("protein", [f"P{at}" for at in np.flatnonzero(kept)]))
    ), truth[kept]


def main(path=None, treated="Treated", control="Ctrl"):
    data = simulated()[0] if path is None else rf.read(path, missing=0)
    found = changes(data, treated, control).filter(pl.col("q") < 0.05).sort("q")
    print(f"{len(found)} proteins differ between {treated} and {control}:\n{found}")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
