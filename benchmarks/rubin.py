"""How often Rubin-pooled 95% intervals cover a known regression coefficient.

    python -m benchmarks.rubin [--tables 200] [--seed 0]

Each table has 300 rows and 12 columns: three factors, with loadings of its own, plus noise that differs by column.
Column 0 is regressed on columns 1 and 2, and the true slopes follow from the covariance. About 30% of the cells are
hidden, at random (MCAR) or by the value of the last column, which is always observed (MAR).
"""

import argparse

import numpy as np
from scipy.special import expit

import rankfill as rf
from examples.pool_regression import pool, regress

SHAPE, RANK, DRAWS = (300, 12), 3, 10


def one_table(mechanism, seed):
    """For both slopes: whether the pooled interval covers, whether that of a single fill does, and the pooled bias."""
    random = np.random.default_rng(seed)
    loadings, noise = random.normal(size=(RANK, SHAPE[1])), random.uniform(0.6, 1.4, SHAPE[1])
    covariance = loadings.T @ loadings + np.diag(noise**2)
    slopes = np.linalg.solve(covariance[1:3, 1:3], covariance[1:3, 0])
    table = random.normal(size=(SHAPE[0], RANK)) @ loadings + noise * random.normal(size=SHAPE)
    driver = table[:, -1:] / np.sqrt(covariance[-1, -1])
    hidden = random.random(SHAPE) < (0.3 if mechanism == "MCAR" else expit(1.2 * driver - 1.1))
    hidden[:, -1] = False
    fit = rf.complete(np.where(hidden, np.nan, table))
    pooled = pool([regress(draw, 0, [1, 2]) for draw in fit.sample(DRAWS, seed=seed)])
    single = pool([regress(fit.filled(), 0, [1, 2])] * 2)
    covers = [(low[1:] <= slopes) & (slopes <= high[1:]) for _, low, high in (pooled, single)]
    return *covers, (pooled[0][1:] - slopes) * np.sign(slopes)


def coverage(mechanism, tables, seed=0):
    return np.mean([one_table(mechanism, seed + number) for number in range(tables)], axis=(0, 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for mechanism in ("MCAR", "MAR"):
        pooled, single, bias = coverage(mechanism, options.tables, options.seed)
        print(f"{mechanism:<5} pooled {pooled:.3f}, one fill {single:.3f}, bias away from zero {bias:+.4f}", flush=True)


if __name__ == "__main__":
    main()
