"""Multiple imputation and Rubin's rules, on regressions whose coefficient of interest is 0.5.

    python -m benchmarks.inference [--repeats 200] [--rows 400] [--alone] [MECHANISM ...] [--designs NAME ...]

The predictor x is missing about four times in ten: at random (MCAR), by the outcome (MAR), or by its own value. The
peers are the complete cases, R's mice with predictive mean matching, and the single fill of R's missForest.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import rankfill as rf
from benchmarks.peers import r_imputers

TRUTH, DRAWS = 0.5, 10
# Each design's formula, and its term of interest.
DESIGNS = {
    "linear": ("y ~ x + z", "x"),
    "interaction": ("y ~ x * z", "x:z"),
    "square": ("y ~ x + I(x**2) + z", "I(x ** 2)"),
    "schools": ("y ~ x + z + C(school)", "x"),
}
MECHANISMS = ["MCAR", "MAR", "self-masking"]


def study(design, seed, rows=400, mechanism="MAR"):
    random = np.random.default_rng(seed)
    z, noise, own = random.normal(size=(3, rows))
    schools = np.arange(rows) // 10
    intakes = random.normal(size=rows)[schools]
    x = 0.5 * z + 0.866 * own
    terms = {"linear": x, "interaction": x + x * z, "square": x**2, "schools": x + intakes / TRUTH}[design]
    y = TRUTH * terms + 0.5 * z + noise
    cause = {"MCAR": np.zeros(rows), "MAR": (y - y.mean()) / y.std(), "self-masking": x}[mechanism]
    table = pd.DataFrame({"y": y, "x": np.where(random.random(rows) < expit(1.5 * cause - 0.6), np.nan, x), "z": z})
    return table.assign(school=[f"s{school}" for school in schools]) if design == "schools" else table


def analysed(design, tables):
    """The pooled estimate, and whether its 95% interval covers the truth. One table is analysed as it stands."""
    formula, term = DESIGNS[design]
    fits = [smf.ols(formula, table).fit() for table in tables]
    estimates, variances = np.array([(fit.params[term], fit.bse[term] ** 2) for fit in fits]).T
    if len(fits) == 1:
        low, high = fits[0].conf_int().loc[term]
    else:
        low, high = rf.pool(estimates, variances, degrees_of_freedom=fits[0].df_resid).interval
    return estimates.mean(), low <= TRUTH <= high


def own(design, seed, rows=400, mechanism="MAR"):
    return analysed(design, rf.complete(study(design, seed, rows, mechanism), threads=1).sample(DRAWS, seed=seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--alone", action="store_true", help="leave R out")
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS))
    parser.add_argument("mechanisms", nargs="*", default=MECHANISMS)
    options = parser.parse_args()
    seeds = range(options.repeats)

    for mechanism in options.mechanisms:
        for design in options.designs:
            given = [study(design, seed, options.rows, mechanism) for seed in seeds]
            imputed = {"complete cases": [[table.dropna()] for table in given]}
            if not options.alone:
                imputed |= {"mice": r_imputers.mice(given, DRAWS)[0], "missForest": r_imputers.miss_forest(given)[0]}
            found = {name: [analysed(design, tables) for tables in each] for name, each in imputed.items()}
            with ProcessPoolExecutor() as pool:
                found["rankfill"] = list(pool.map(partial(own, design, rows=options.rows, mechanism=mechanism), seeds))
            figures = ("{} {:.3f} ({:.1%})".format(name, *np.mean(each, axis=0)) for name, each in found.items())
            print(f"{mechanism}, {design}:", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main()
