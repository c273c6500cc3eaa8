"""A regression on a table with gaps: draw several completions, fit each, and pool them by Rubin's rules.

    python examples/pool_regression.py [bfi.csv]

With the bfi survey, it regresses the item N1 on two others and on age. Without, it simulates a table.
"""

import sys

import numpy as np
from scipy import stats

import rankfill as rf


def regress(table, outcome, predictors):
    """Least squares: the coefficients (intercept first), their variances, and the degrees of freedom."""
    design = np.column_stack([np.ones(len(table)), table[:, predictors]])
    coefficients, squares, *_ = np.linalg.lstsq(design, table[:, outcome])
    freedom = len(design) - design.shape[1]
    return coefficients, squares[0] / freedom * np.diag(np.linalg.inv(design.T @ design)), freedom


def pool(fits, level=0.95):
    """Rubin's rules, with Barnard and Rubin's degrees of freedom: the estimates and their interval's ends."""
    estimates, variances, freedoms = (np.array(each) for each in zip(*fits, strict=True))
    count, complete = len(fits), freedoms[0]
    between = (1 + 1 / count) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    lost = between / total
    freedom = 1 / (lost**2 / (count - 1) + (complete + 3) / ((complete + 1) * complete * (1 - lost)))
    centre, reach = estimates.mean(axis=0), stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(total)
    return centre, centre - reach, centre + reach


def main(path=None, count=20):
    if path:
        data = rf.read(path, layout="wide", row="id")
        names = ["N1", "N2", "E2", "age"]
        table, (outcome, *predictors) = data.to_dense(), data.column_labels.locate(names)
    else:
        random = np.random.default_rng(0)
        table = random.normal(size=(400, 2)) @ random.normal(size=(2, 10)) + random.normal(size=(400, 10))
        table[random.random(table.shape) < 0.2] = np.nan
        names, outcome, predictors = ["column 0", "column 1", "column 2"], 0, [1, 2]

    draws = rf.complete(table).sample(count)
    pooled = pool([regress(draw, outcome, predictors) for draw in draws])
    print(f"Regression of {names[0]}, pooled over {len(draws)} draws, with 95% intervals")
    for name, estimate, low, high in zip(["intercept", *names[1:]], *pooled, strict=True):
        print(f"  {name:<10} {estimate:8.4f}  ({low:.4f}, {high:.4f})")
    return pooled


if __name__ == "__main__":
    main(*sys.argv[1:2])
