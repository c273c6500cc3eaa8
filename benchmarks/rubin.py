"""How often Rubin-pooled 95% intervals cover a known coefficient, over simulated tables of 300 rows.

    python -m benchmarks.rubin [TABLES]

The outcomes, and the predictor of the weak slope, lack 30% of their cells.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import rankfill as rf

ROWS, DRAWS = 300, 10


def weak_slope(random):
    table = pd.DataFrame(random.normal(size=(ROWS, 8)), columns=list("yxabcdef"))
    return (
        table.assign(y=table.y + 0.5 * table.x),
        ["y", "x"],
        0.5,
        lambda draw: sm.OLS(draw.y, sm.add_constant(draw.x)),
    )


def group_effect(random):
    table = pd.DataFrame({"arm": random.choice(["drug", "placebo"], ROWS), "a": random.normal(size=ROWS)})
    table["y"] = 2 * (table.arm == "drug") + random.normal(size=ROWS)
    return table, ["y"], 2.0, lambda draw: sm.OLS(draw.y, sm.add_constant(1.0 * (draw.arm == "drug")))


def logistic(random):
    table = pd.DataFrame(random.normal(size=(ROWS, 2)), columns=list("xa"))
    table["y"] = 1.0 * (random.random(ROWS) < expit(table.x))
    return table, ["y"], 1.0, lambda draw: sm.GLM(draw.y, sm.add_constant(draw.x), sm.families.Binomial())


def interaction(random):
    table = pd.DataFrame(random.normal(size=(ROWS, 2)), columns=list("xa"))
    table["y"] = table.x + table.a + 0.5 * table.x * table.a + random.normal(size=ROWS)
    return table, ["y"], 0.5, lambda draw: sm.OLS(draw.y, sm.add_constant(draw[["x", "a"]].assign(z=draw.x * draw.a)))


def one_table(make, seed):
    """Whether the interval covers the last coefficient, and the estimate over the truth."""
    table, holed, truth, model = make(random := np.random.default_rng(seed))
    table[holed] = table[holed].mask(random.random((ROWS, len(holed))) < 0.3)
    fits = [model(draw).fit() for draw in rf.complete(table, threads=1).sample(DRAWS, seed=seed)]
    pooled = rf.pool(
        *np.array([(fit.params.iloc[-1], fit.bse.iloc[-1] ** 2) for fit in fits]).T, degrees_of_freedom=fits[0].df_resid
    )
    return pooled.interval[0] <= truth <= pooled.interval[1], pooled.estimate / truth


def main(tables="200"):
    with ProcessPoolExecutor() as pool:
        for make in (weak_slope, group_effect, logistic, interaction):
            covered, ratio = np.mean(list(pool.map(one_table, [make] * int(tables), range(int(tables)))), axis=0)
            print(f"{make.__name__:<13} covered {covered:.1%}, bias {ratio - 1:+.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
