"""Detection limits on real tables, heavy tails and proteins. Run: python -m benchmarks.laboratory"""

import numpy as np
from scipy import stats
from scipy.special import expit

import rankfill as rf
from benchmarks import tables
from benchmarks.selection import root_mean_square, show

BELOW = rf.Bayes(below_limit=True)
LIMITS = {"soft": (3, -0.9), "softer": (1.5, -1.2), "hard": (1e3, -0.7)}  # the slope and middle of a logistic curve


def standardised(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def under(limit, truth, seed):
    slope, middle = LIMITS[limit]
    gaps = np.random.default_rng(seed).random(truth.shape) >= expit(slope * (truth - middle))
    data = np.where(gaps, np.nan, truth)
    fit = rf.complete(data, BELOW)
    errors, cells = (fit.filled() - truth)[gaps], np.nonzero(gaps)
    low, high = fit.interval(*cells)
    probabilities = fit.detection(*np.indices(truth.shape), truth)
    return {
        "RMSE": root_mean_square(errors),
        "column minimum": root_mean_square((np.nanmin(data, axis=0) - truth)[gaps]),
        "size of mean error": abs(errors.mean()),
        "coverage": np.mean((low <= truth[gaps]) & (truth[gaps] <= high)),
        "error of the curve": np.abs(probabilities - expit(slope * (truth - middle))).mean(),
    }


def metabolites(seed):
    """200 × 80, with heavy tails in factors and noise, and a skew of its own in each column."""
    random = np.random.default_rng(seed)
    signal = random.standard_t(5, (200, 6)) @ (random.normal(size=(6, 80)) * 0.75 ** np.arange(6)[:, None])
    table = standardised(standardised(signal) * random.uniform(0.5, 1.2, 80) + 0.6 * random.standard_t(3, (200, 80)))
    skews = random.normal(0.15, 0.2, 80)
    return standardised(np.expm1(skews * np.clip(table, -5, 5)) / skews)


def proteins(seed, count=2000):
    """Five samples against five. A tenth of the proteins change, and a fortieth are switched off."""
    random, some, few = np.random.default_rng(seed), count // 10, count // 40
    levels, noise = random.normal(25, 2, count), (0.75 / random.chisquare(5, count)) ** 0.5
    truth = np.r_[random.choice([-1, 1], some) * random.uniform(1, 3, some), [-10] * few, [0] * (count - some - few)]
    levels[truth == -10] = random.normal(27, 1, few)
    logs = levels[:, None] + noise[:, None] * random.normal(size=(count, 10)) + np.outer(truth, np.arange(10) >= 5)
    detected = random.random(logs.shape) < expit(1.8 * (logs - 23.3))
    detected &= random.random(logs.shape) > 0.03
    listed = detected.reshape(count, 2, 5).sum(axis=2).max(axis=1) > 1
    return np.where(detected, logs, np.nan)[listed], truth[listed]


def found_by(p_values, truth):
    found = stats.false_discovery_control(np.nan_to_num(p_values, nan=1)) < 0.05
    return {
        "false share": np.mean(truth[found] == 0),
        "true": np.sum(truth[found] != 0),
        "on/off": found[truth == -10].mean(),
    }


def t_tests(table):
    return stats.ttest_ind(table[:, :5], table[:, 5:], axis=1).pvalue


def pooled_tests(draws):
    differences = [draw[:, :5].mean(axis=1) - draw[:, 5:].mean(axis=1) for draw in draws]
    variances = [(draw[:, :5].var(axis=1) + draw[:, 5:].var(axis=1)) / 4 for draw in draws]
    return rf.pool(differences, variances, degrees_of_freedom=8).p_value


def main():
    runs = {}
    for seed in range(5):
        data, truth = proteins(seed)
        fit, spread = rf.complete(data, BELOW), np.nanstd(data, axis=0)
        shifted = np.random.default_rng(seed).normal(np.nanmean(data, axis=0) - 1.8 * spread, 0.3 * spread, data.shape)
        tests = {
            "a down-shifted normal": t_tests(np.where(np.isnan(data), shifted, data)),
            "filled()": t_tests(fit.filled()),
            "one draw": t_tests(fit.sample(1)[0]),
            "twenty draws, median p": np.median([t_tests(draw) for draw in fit.sample(20)], axis=0),
            "twenty draws, pooled": pooled_tests(fit.sample(20)),
        }
        for name, p_values in tests.items():
            runs.setdefault(name, []).append(found_by(p_values, truth))
    for name, each in runs.items():
        show(name, each)
    for limit in LIMITS:
        show(f"{limit}: 200 × 80", [under(limit, metabolites(seed), seed) for seed in range(5)])
        found = []
        for name in tables.NUMERIC if tables.DATA else tables.SHIPPED:
            found.append(under(limit, standardised(tables.task(name)[0].to_numpy()), 0))
            show(f"{limit}: {name}", found[-1:])
        show(f"{limit}: all tables", found)


if __name__ == "__main__":
    main()
