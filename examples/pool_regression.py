"""A regression on a table with gaps: draw several completions, fit each, and pool them by Rubin's rules.

    python examples/pool_regression.py [bfi.csv]

With the bfi survey, it regresses the item N1 on two others and on age. Without, it simulates a table.
"""

import sys

import numpy as np

import rankfill as rf


def regress(table, outcome, predictors):
    """Least squares: the coefficients (intercept first), their variances, and the degrees of freedom."""
    design = np.column_stack([np.ones(len(table)), table[:, predictors]])
    coefficients, squares, *_ = np.linalg.lstsq(design, table[:, outcome])
    degrees_of_freedom = len(design) - design.shape[1]
    return coefficients, squares[0] / degrees_of_freedom * np.diag(np.linalg.inv(design.T @ design)), degrees_of_freedom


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
    estimates, variances, degrees = zip(*(regress(draw, outcome, predictors) for draw in draws), strict=True)
    pooled = rf.pool(estimates, variances, degrees_of_freedom=degrees[0])
    print(f"Regression of {names[0]}, pooled over {len(draws)} draws, with 95% intervals")
    for name, estimate, low, high in zip(["intercept", *names[1:]], pooled.estimate, *pooled.interval, strict=True):
        print(f"  {name:<10} {estimate:8.4f}  ({low:.4f}, {high:.4f})")
    return pooled


if __name__ == "__main__":
    main(*sys.argv[1:2])
