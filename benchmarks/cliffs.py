"""The error just below and just above each size at which the default changes how it works.

    python -m benchmarks.cliffs [NAME ...]

Both fits of a pair are scored on the same cells. The last figure is the larger error over the smaller.
"""

import sys

import numpy as np
import pandas as pd

import rankfill as rf


def curved(rows, columns, observed=0.8):
    """Rows near a surface of two dimensions, which a linear model needs many factors for."""
    random = np.random.default_rng(0)
    angles = random.uniform(-2, 2, (rows, 2)) @ random.normal(0, 1.5, (2, columns)) + random.uniform(0, 6, columns)
    truth = np.sin(angles) + 0.05 * random.normal(size=angles.shape)
    return truth, random.random(truth.shape) > observed


def skewed(rows, columns, observed=0.2):
    """Positive columns in units of their own."""
    random = np.random.default_rng(0)
    logs = 0.6 * random.normal(size=(rows, 2)) @ random.normal(size=(2, columns))
    truth = np.exp(logs + 0.2 * random.normal(size=logs.shape)) * 10.0 ** random.integers(-2, 4, columns)
    return truth, random.random(truth.shape) > observed


def error(truth, hidden, scored):
    """In column deviations, within the top left block of the shape `scored`."""
    errors = np.where(hidden, rf.complete(np.where(hidden, np.nan, truth)).filled() - truth, np.nan)
    rows, columns = scored
    return np.sqrt(np.nanmean((errors[:rows, :columns] / truth[:rows, :columns].std(axis=0)) ** 2))


def across(table, *shapes):
    truth, hidden = table
    return [error(truth[:rows, :columns], hidden[:rows, :columns], shapes[0]) for rows, columns in shapes]


def by_columns(count, rows=1000):
    return across(curved(rows, count + 1), (rows, count), (rows, count + 1))


def by_rows(count, columns=6):
    return across(curved(count + 1, columns), (count, columns), (count + 1, columns))


def by_cells(count, columns):
    truth, hidden = skewed(6 * count // columns, columns)
    rows = np.searchsorted(np.cumsum(np.sum(~hidden, axis=1)), count)
    return across((truth, hidden), (rows - 1, columns), (rows + 2, columns))


def by_share():
    """A quarter of the cells observed, below which a table counts as sparse."""
    truth, hidden = skewed(1500, 30, observed=0.253)
    fewer = hidden | (np.random.default_rng(1).random(hidden.shape) < 0.02)
    return [error(truth, each, truth.shape) for each in (fewer, hidden)]


def by_levels(count):
    """The larger table has one more row, with a level of its own."""
    random = np.random.default_rng(0)
    sites = np.r_[np.arange(1500) % count, count]
    truth = random.normal(0, 5, count + 1)[sites] + 0.3 * random.normal(size=len(sites))
    hidden = random.random(len(sites)) < 0.1
    table = pd.DataFrame({"site": [f"s{site}" for site in sites], "x": random.normal(size=len(sites))})
    table["y"] = np.where(hidden, np.nan, truth)
    fills = [rf.complete(table[:rows]).filled()["y"][:1500] for rows in (1500, 1501)]
    return [np.sqrt(np.mean((each - truth[:1500])[hidden[:1500]] ** 2)) for each in fills]


def by_zero():
    """Rows that differ many times in size, without and with one zero. The error is the median relative one."""
    random = np.random.default_rng(0)
    truth = np.exp(random.normal(8, 2.5, (300, 1)) + 0.1 * random.normal(size=(300, 8)))
    hidden = random.random(truth.shape) < 0.15
    given = np.where(hidden, np.nan, truth)
    with_zero = given.copy()
    with_zero[truth[:, 0].argmin(), 0] = 0
    return [np.median(np.abs(rf.complete(each).filled() / truth - 1)[hidden]) for each in (given, with_zero)]


def by_periods(count, series, frequency, observed=0.85):
    """Trends with a season of twelve periods. The error is in the data's units."""
    random, steps = np.random.default_rng(0), np.arange(count + 1)[:, None]
    slopes = 0.02 * random.normal(size=(count + 1, series)).cumsum(axis=0) + 0.1
    truth = slopes.cumsum(axis=0) + 3 * np.sin(steps * np.pi / 6 + random.random(series))
    truth += 0.3 * random.normal(size=truth.shape)
    hidden = random.random(truth.shape) > observed
    hidden[count - 1 :] = False  # a further period would help the last gaps
    table = pd.DataFrame(np.where(hidden, np.nan, truth), pd.date_range("2000", periods=count + 1, freq=frequency))
    fills = [rf.complete(table[:periods]).filled().to_numpy()[:count] for periods in (count, count + 1)]
    return [np.sqrt(np.mean((each - truth[:count])[hidden[:count]] ** 2)) for each in fills]


PAIRS = {
    "48 columns": lambda: by_columns(48),
    "160 columns": lambda: by_columns(160),
    "twice as many columns as rows": lambda: by_columns(80, rows=40),
    "16 levels": lambda: by_levels(17),
    "32 indicators": lambda: by_levels(31),
    "100 levels": lambda: by_levels(100),
    "141 rows": lambda: by_rows(141),
    "1,040 rows": lambda: by_rows(1040),
    "12,000 rows": lambda: by_rows(12_000),
    "30,000 rows": lambda: by_rows(29_999),
    "a quarter observed": by_share,
    "20,000 sparse cells": lambda: by_cells(20_000, 30),
    "a million sparse cells in all": lambda: across(skewed(5001, 200), (5000, 200), (5001, 200)),
    "60 months": lambda: by_periods(59, 5, "MS"),
    "300 periods": lambda: by_periods(300, 200, "D"),
    "a million sparse hours in all": lambda: by_periods(10_000, 100, "h", observed=0.045),
    "one zero": by_zero,
}


def main(names):
    for name in names or PAIRS:
        errors = PAIRS[name]()
        print(f"{name:<34}{errors[0]:.4f} {errors[1]:.4f} {max(errors) / min(errors):.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
