"""Are the scores of `evaluate` right, and do the tests of `diagnose` hold their level?

python -m benchmarks.assessment [--tables 50]
"""

import argparse

import numpy as np
from scipy.special import expit, ndtr

import rankfill as rf
from rankfill.data.labels import Labels

UNIFORM = [((200, 100), 0.2), ((30, 8), 0.7), ((1000, 12), 0.97), ((3000, 2000), 0.00005)]


def corrected_scores(seed, known, shape=(200, 100), method="bayes"):
    """Each estimator's MSE and standard error over the true all-cell MSE, where rarely seen rows are noisier.

    The truth is that of another fit to as many cells, scored on fresh noise in every cell.
    """
    random = np.random.default_rng(seed)
    activity = random.normal(size=(shape[0], 1))
    propensity = np.clip(expit(1.2 * activity + 0.5 * random.normal(size=shape[1]) - 0.8), 0.04, 1)
    truth = 0.5 * random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1]))
    noise = np.broadcast_to(0.5 + 2 * expit(-2 * activity), shape)
    table, draw = random.normal(truth, noise), random.random(shape)
    data, given = np.where(draw < propensity, table, np.nan), propensity if known else None
    found = rf.evaluate(data, {"fit": method}, split="cells", propensity=given, seed=seed)
    fitted = rf.complete(np.where(draw < 0.8 * propensity, table, np.nan), method).predict(*np.indices(shape))
    true = np.mean((fitted - truth) ** 2 + noise**2)
    return {name: (score.mse / true, score.mse_error / true) for name, score in found.scores["fit"].items()}


def masked(propensity, random):
    return np.where(random.random(propensity.shape) < propensity, 1.0, np.nan)


def uniform_mask(shape, rate, random):
    count = random.binomial(shape[0] * shape[1], rate)
    rows, columns = np.divmod(random.choice(shape[0] * shape[1], count, replace=False), shape[1])
    return rf.Observations.from_cells(rows, columns, np.ones(count), *map(Labels.range, shape))


def patterned_mask(kind, random, shape=(200, 100)):
    if kind == "rates multiply":
        return masked(np.outer(*(random.uniform(0.2, 0.95, length) for length in shape)), random)
    logits = random.normal(size=(shape[0], 1)) + random.normal(size=shape[1]) - 1
    if kind == "low-rank":
        logits += 0.7 * random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1]))
    return masked(expit(logits), random)


def simulated_table(random, shape=(300, 30)):
    """Rank 3, with offsets and noise of deviation 0.7."""
    table = random.normal(size=(shape[0], 3)) @ random.normal(size=(3, shape[1])) + random.normal(0, 0.7, shape)
    return table + (random.normal(size=shape[1]) + random.normal(size=(shape[0], 1)))


def hidden_values(kind, random, shape=(300, 30)):
    """A fifth of the cells hidden: at random, or under a soft limit, for all or by column or by row."""
    table = simulated_table(random, shape)
    if kind == "at random":
        return np.where(random.random(shape) < 0.2, np.nan, table)
    limit = np.quantile(table, 0.2, axis={"one limit": None, "by column": 0, "by row": 1}[kind], keepdims=True)
    return np.where(random.random(shape) < ndtr((table - limit) / 0.7), table, np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=50)
    tables, random = parser.parse_args().tables, np.random.default_rng(0)
    for shape, rate in UNIFORM:
        values = np.array([rf.diagnose(uniform_mask(shape, rate, random)).p_uniform for _ in range(2 * tables)])
        print(
            f"uniform {shape} at {rate}: p < 0.05 in {np.mean(values < 0.05):.3f}, 0.01 in {np.mean(values < 0.01):.3f}"
        )
    for kind in ("odds multiply", "rates multiply", "low-rank"):
        found = [rf.diagnose(patterned_mask(kind, random)).pattern for _ in range(tables)]
        print(f"{kind}: { ({name: found.count(name) for name in sorted(set(found))}) }", flush=True)
    for kind in ("at random", "one limit", "by column", "by row"):
        found = [rf.diagnose(hidden_values(kind, random)).censored for _ in range(tables // 2)]
        print(f"hidden {kind}: called censored in {sum(found)} of {len(found)}", flush=True)
    for known in (True, False):
        runs = [corrected_scores(seed, known) for seed in range(tables)]
        for name in runs[0]:
            ratios, errors = np.array([run[name] for run in runs]).T
            print(
                f"{'true' if known else 'fitted'} propensities, {name}: MSE / true MSE {ratios.mean():.3f} "
                f"± {ratios.std() / np.sqrt(len(runs)):.3f}, deviation {ratios.std():.3f}, stated {errors.mean():.3f}"
            )


if __name__ == "__main__":
    main()
