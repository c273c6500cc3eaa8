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


def thin(data: Observations, random: np.random.Generator) -> tuple[Observations, Integers]:
    """Cells to fit on, and the indices of others to judge by, in random order. Both are bounded in number."""
    held_count = min(int(_HELD_SHARE * len(data)), _MOST_HELD)
    order = random.choice(len(data), min(len(data), held_count + _MOST_TRAINED), replace=False)
    return data.select(marking(len(data), order[held_count:])), order[:held_count]


def evenness(counts: Integers, lengths: Integers) -> float:
    """The p-value of Pearson's statistic for one rate in every unit (row or column), given the total.

    Its first three moments are matched, since the plain χ² law fails where a unit expects under a few cells.
    """
    counts = counts[lengths > 0]
    sizes = lengths[lengths > 0].astype(float)
    units = len(counts)
    area = sizes.sum()
    rate = counts.sum() / area
    if units < 2 or units == area or not 0 < rate < 1:
        return 1.0

    variances = sizes * rate * (1 - rate)
    statistic = np.sum((counts - sizes * rate) ** 2 / variances) - 1 / variances.mean()  # with a continuity correction

    mean = (units - 1) * area / (area - 1)
    variance = 2 * (units - 1) * (1 - units / area)
    third_moment = 8 * (units - 1) + 4 * (1 - 2 * rate) ** 2 * np.sum((1 - 1 / sizes) / variances)

    degrees_of_freedom = 8 * variance**3 / third_moment**2
    standardised = (statistic - mean) / np.sqrt(variance)
    chi_squared = degrees_of_freedom + standardised * np.sqrt(2 * degrees_of_freedom)
    return float(chdtrc(degrees_of_freedom, max(chi_squared, 0)))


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
    gap_count = data.shape[0] * data.shape[1] - len(data) - (0 if skipped is None else len(skipped))
    rate = len(data) / (len(data) + gap_count)
    swapped = gap_count < len(data)
    if swapped:  # crossings are seldom both missing, so the gaps take the part of the observed cells
        gaps = Unobserved.sample(data, skipped, random, gap_count)
        data = data.marking(gaps.rows, gaps.columns)
        train, held = thin(data, random)
        if len(held) < 2:
            return 1.0
        mechanism = fit_mechanism(train, skipped, seed)

    rows, columns = _rectangles(data, skipped, held)
    if not rows.size:
        return 1.0

    signs = np.array([1, 1, -1, -1])
    probabilities = np.clip(mechanism.at(rows.ravel(), columns.ravel()), 1e-12, 1 - 1e-12)
    differences = signs @ logit(probabilities).reshape(rows.shape)
    p_odds_multiply = _sign_test(differences, np.zeros(len(differences)))

    rate_products = np.clip(rates[0][rows] * rates[1][columns] / rate, 1e-12, 0.98)
    tilts = np.tanh(signs @ logit(rate_products) / (-2 if swapped else 2))
    p_rates_multiply = _sign_test(differences, tilts)
    return max(p_odds_multiply, p_rates_multiply)


def _rectangles(data: Observations, skipped: Observations | None, held: Integers) -> tuple[Integers, Integers]:
    """Rows and columns, each (4, rectangles): two `held` cells, then their two crossings, which are both missing."""
    first, second = np.split(held[: len(held) // 2 * 2], 2)
    rows = data.rows[np.array([first, second, first, second])]
    columns = data.columns[np.array([first, second, second, first])]

    both_missing: Booleans = np.all(data.find(rows[2:], columns[2:]) < 0, axis=0)
    if skipped is not None:
        both_missing &= np.all(skipped.find(rows[2:], columns[2:]) < 0, axis=0)
    return rows[:, both_missing], columns[:, both_missing]


def _sign_test(differences: Floats, tilts: Floats) -> float:
    """The p-value of the differences' sum, if each kept its sign with probability (1 + tilt)/2."""
    standard_deviation = np.sqrt(differences**2 @ (1 - tilts**2))
    if standard_deviation > 1e-6:
        return float(ndtr(differences @ (tilts - 1) / standard_deviation))
    return 1.0
