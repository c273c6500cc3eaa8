"""Tests of a mask: uniform against row-by-column, and row-by-column against low-rank."""

import numpy as np
from scipy.special import chdtrc, logit, ndtr

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.propensity import Propensity
from rankfill.tables.observations import Observations
from rankfill.validation.sampling import Unobserved, fit_mechanism, marking

_MOST_TRAINED = 2_000_000
_MOST_HELD = 200_000
_HELD_SHARE = 0.25
_FEWEST_ORDERED = 30


def thin(data: Observations, random: np.random.Generator) -> tuple[Observations, Integers]:
    """Cells to fit on, and the indices of others to judge by, in random order. Both are bounded in number."""
    held = min(int(_HELD_SHARE * len(data)), _MOST_HELD)
    order = random.choice(len(data), min(len(data), held + _MOST_TRAINED), replace=False)
    return data.select(marking(len(data), order[held:])), order[:held]


def evenness(counts: Integers, lengths: Integers) -> float:
    """The p-value of Pearson's statistic for one rate in every line, given the total.

    Its first three moments are matched, since the plain χ² law fails where a line expects under a few cells.
    """
    counts, sizes = counts[lengths > 0], lengths[lengths > 0].astype(float)
    lines, area = len(counts), sizes.sum()
    rate = counts.sum() / area
    if lines < 2 or lines == area or not 0 < rate < 1:
        return 1.0
    variances = sizes * rate * (1 - rate)
    statistic = np.sum((counts - sizes * rate) ** 2 / variances) - 1 / variances.mean()  # less half a step
    variance = 2 * (lines - 1) * (1 - lines / area)
    third = 8 * (lines - 1) + 4 * (1 - 2 * rate) ** 2 * np.sum((1 - 1 / sizes) / variances)
    degrees_of_freedom = 8 * variance**3 / third**2
    excess = (statistic - (lines - 1) * area / (area - 1)) / np.sqrt(variance)
    return float(chdtrc(degrees_of_freedom, max(degrees_of_freedom + excess * np.sqrt(2 * degrees_of_freedom), 0)))


def interaction(
    data: Observations,
    skipped: Observations | None,
    rates: list[Floats],
    held: Integers,
    mechanism: Propensity,
    random: np.random.Generator,
    seed: int,
) -> float:
    """The p-value of row-by-column missingness against low-rank. `mechanism` was fitted without the `held` cells.

    Take two held-out cells whose two crossings are both missing. If a cell's odds are a row's factor times a
    column's, the crossings were just as likely to be the observed pair. So the difference in the mechanism's logits
    between the pairs is symmetric about zero, unless the mechanism has found something more. If it is the rows' and
    columns' `rates` that multiply, one pair is likelier by a known amount. Both readings must be rejected.
    """
    free = data.shape[0] * data.shape[1] - len(data) - (0 if skipped is None else len(skipped))
    rate = len(data) / (len(data) + free)
    if swapped := free < len(data):  # crossings are seldom both missing, so swap the roles
        gaps = Unobserved.sample(data, skipped, random, free)
        data = data.marking(gaps.rows, gaps.columns)
        train, held = thin(data, random)
        if len(held) < 2:
            return 1.0
        mechanism = fit_mechanism(train, skipped, seed)
    first, second = np.split(held[: len(held) // 2 * 2], 2)
    rows, columns = data.rows[np.array([first, second] * 2)], data.columns[np.array([first, second, second, first])]
    crossed: Booleans = np.all(data.find(rows[2:], columns[2:]) < 0, axis=0)
    if skipped is not None:
        crossed &= np.all(skipped.find(rows[2:], columns[2:]) < 0, axis=0)
    rows, columns = rows[:, crossed], columns[:, crossed]
    if not rows.size:
        return 1.0
    signs = np.array([1, 1, -1, -1])
    probabilities = np.clip(mechanism.at(rows.ravel(), columns.ravel()), 1e-12, 1 - 1e-12)
    differences = signs @ logit(probabilities).reshape(rows.shape)
    product = np.clip(rates[0][rows] * rates[1][columns] / rate, 1e-12, 0.98)
    tilts = np.tanh(signs @ logit(product) / (-2 if swapped else 2))
    return max(_sign_test(differences, np.zeros(len(tilts))), _sign_test(differences, tilts))


def _sign_test(differences: Floats, tilts: Floats) -> float:
    """The p-value of the differences' sum, if each kept its sign with probability (1 + tilt)/2."""
    deviation = np.sqrt(differences**2 @ (1 - tilts**2))
    return float(ndtr(differences @ (tilts - 1) / deviation)) if deviation > 1e-6 else 1.0


def looks_ordered(data: Observations) -> bool:
    """Whether values are like those in the row before, in most columns. One sorted column is not enough."""
    if data.schema.order is not None or data.is_long or data.shape[0] < _FEWEST_ORDERED:
        return False
    some = slice(_MOST_HELD)
    before = data.find(data.rows[some] - 1, data.columns[some])
    columns, now = data.columns[some][before >= 0], data.values[some][before >= 0]
    counts = np.bincount(columns)
    steps = np.bincount(columns, (now - data.values[before[before >= 0]]) ** 2)
    spreads = np.bincount(columns, (now - (np.bincount(columns, now) / np.maximum(counts, 1))[columns]) ** 2)
    # Independent rows would give steps of twice the spread.
    judged = (counts >= _FEWEST_ORDERED / 2) & (spreads > 0)
    return bool(judged.any() and np.mean(steps[judged] < 0.5 * spreads[judged]) > 0.5)
