"""When the value itself decides: detection limits, and a small random sample. Run: python -m benchmarks.selection"""

import numpy as np
from scipy.special import ndtr

import rankfill as rf
from benchmarks import tasks
from benchmarks.assessment import simulated_table

DRAWS = 5


def root_mean_square(errors):
    return float(np.sqrt(np.mean(errors**2)))


def scores(data, truth):
    """On the cells that `truth` has and `data` lacks."""
    cells = np.nonzero(np.isnan(data) & ~np.isnan(truth))
    values, censored = truth[cells], rf.complete(data, rf.Bayes(below_limit=True))
    low, high = censored.interval(*cells)
    centres, deviations = np.nanmean(data, axis=0)[cells[1]], np.nanstd(data, axis=0)[cells[1]]
    fills = {
        "below limit": censored.predict(*cells),
        "bayes": rf.complete(data, "bayes").predict(*cells),
        "column minimum": np.nanmin(data, axis=0)[cells[1]],
        "down-shifted normal": np.random.default_rng(0).normal(centres - 1.8 * deviations, 0.3 * deviations),
    }
    probabilities = censored.detection(0, 0, np.nanquantile(truth, [0.01, 0.99]))
    return {name: root_mean_square(fill - values) for name, fill in fills.items()} | {
        "coverage": np.mean((low <= values) & (values <= high)),
        "rise of the curve": probabilities[1] - probabilities[0],
    }


def show(name, runs):
    print(f"{name:<28}", ", ".join(f"{key} {np.mean([run[key] for run in runs]):.3f}" for key in runs[0]), flush=True)


def softly_limited(table, share, width, random):
    limit = np.nanquantile(table, share)
    return np.where(random.random(table.shape) < ndtr((table - limit) / width), table, np.nan)


def with_reference(method):
    """A random 5% of Coat's test cells is the reference. The rest that are not in training are scored."""
    train, test = (rf.read(tasks.DATA / "coat" / f"{part}.ascii", missing=0) for part in ("train", "test"))
    plain, runs = rf.complete(train, method), []
    for seed in range(10):
        reference = test.select(np.random.default_rng(seed).random(len(test)) < 0.05)
        rest = test.without(reference).without(train)
        fits = {"without": plain, "with": rf.complete(train, method, reference=reference)}
        errors = {name: fit.predict(rest.rows, rest.columns) - rest.values for name, fit in fits.items()}
        runs.append({f"mean error {name}": each.mean() for name, each in errors.items()})
        runs[-1] |= {f"RMSE {name}": root_mean_square(each) for name, each in errors.items()}
    return runs


def main():
    randoms = [np.random.default_rng(seed) for seed in range(DRAWS)]
    tables = [simulated_table(random) for random in randoms]
    censored_cells = [softly_limited(table, 0.2, 0.7, random) for table, random in zip(tables, randoms, strict=True)]
    show("soft limit", list(map(scores, censored_cells, tables)))
    show("the same, transposed", [scores(data.T, table.T) for data, table in zip(censored_cells, tables, strict=True)])
    at_random = [
        np.where(each.random(table.shape) < 0.2, np.nan, table) for table, each in zip(tables, randoms, strict=True)
    ]
    show("hidden at random", list(map(scores, at_random, tables)))
    if not tasks.DATA:
        return
    proteins = np.log2(rf.read(tasks.DATA / "ubilength" / "lfq.csv", missing=0).to_dense())
    show("UbiLength", [scores(softly_limited(proteins, 0.1, 0.7, random), proteins) for random in randoms])
    for method in ("bayes", "ipw"):
        show(f"Coat with a reference, {method}", with_reference(method))


if __name__ == "__main__":
    main()
