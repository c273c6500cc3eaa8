"""A propensity model for each column of a table, and the weights that make its held-out cells stand for its gaps.

Under MAR, the rows that lack a column differ from those that have it. A logistic regression on the rows' other values
says how. Those values' own gaps take their conditional means, which say nothing of the mask.
"""

import numpy as np
from scipy.special import expit, softmax

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.methods.base import Problem
from rankfill.methods.training import Training, fits_one_gaussian

_MOST_PREDICTORS = 5
_LARGEST_SCORE = 3.0  # of a predictor, so that no outlying row has nearly all the odds
_NEWTON_STEPS = 6
_LEAST_EFFECTIVE_SHARE = 0.2  # of a column's held-out cells: stronger weights would trade bias for noise


def _newton(design: Floats, is_gap: Booleans) -> Floats:
    """A logistic regression's coefficients. A standard normal prior keeps them finite where a rule decides the gaps."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(design @ coefficients)
        information = (design.T * probabilities * (1 - probabilities)) @ design + np.eye(len(coefficients))
        coefficients += np.linalg.solve(information, design.T @ (is_gap - probabilities) - coefficients)
    return coefficients


def fit_log_odds(predictors: Floats, is_gap: Booleans, allowed: Booleans) -> Floats:
    """Each predictor's slope in the log odds of a gap. Most are zero, and all are under MCAR.

    Predictors enter by forward selection, while the best one's score test passes the extended BIC.
    """
    threshold = np.log(len(is_gap)) + np.log(max(allowed.sum(), 1))
    slopes = np.zeros(predictors.shape[1])
    chosen: list[int] = []
    probabilities = np.full(len(is_gap), is_gap.mean())
    centred = predictors - predictors.mean(axis=0)
    while len(chosen) < _MOST_PREDICTORS:
        information = (probabilities * (1 - probabilities)) @ centred**2
        statistics = allowed * ((is_gap - probabilities) @ centred) ** 2 / (information + 1)
        if statistics.max(initial=0) < threshold:
            break
        chosen.append(int(statistics.argmax()))
        design = np.column_stack([centred[:, chosen], np.ones(len(is_gap))])
        coefficients = _newton(design, is_gap)
        probabilities = expit(design @ coefficients)
        slopes = np.bincount(chosen, coefficients[:-1], len(slopes)).astype(float)
    return slopes


def _balanced(log_odds: Floats, wanted: float, weights: Floats) -> Floats:
    """The weights times a power of the odds, so that the mean log odds are the `wanted` ones, at the same total.

    A power of 1 gives inverse odds weighting, (1 − θ)/θ. Solving for it also undoes the choice of the held-out rows.
    """
    powers = np.linspace(0, 2, 41)
    shares = softmax(np.log(weights) + powers[:, None] * log_odds, axis=1)
    sizes = 1 / np.sum(shares**2, axis=1)
    imbalances = np.where(sizes >= _LEAST_EFFECTIVE_SHARE * sizes[0], np.abs(shares @ log_odds - wanted), np.inf)
    return np.asarray(shares[imbalances.argmin()] * weights.sum())


def towards_the_gaps(problem: Problem, rows: Integers, columns: Integers, weights: Floats) -> Floats:
    """The weights of some held-out cells, given by slot, tilted in each column towards the rows that lack it."""
    training = Training.of(problem)
    slots = training.gaussian_slots
    held_rows, held_places = np.unique(rows, return_inverse=True)
    scores = training.transform.scores(np.vstack([training.dense, problem.layout.dense[held_rows]])[:, slots], slots)
    # Past the width of one Gaussian, gaps take their columns' means.
    completed = training.gaussian.given(scores).completed if fits_one_gaussian(problem) else np.nan_to_num(scores)
    predictors, held_predictors = np.split(np.clip(completed, -_LARGEST_SCORE, _LARGEST_SCORE), [len(training.dense)])

    applies = _applies(problem)[training.rows]
    weights = weights.copy()
    for own in (*training.numbers, *(category.slots for category in training.categories)):
        cells = np.flatnonzero(np.isin(columns, own))
        asked = applies[:, own[0]]
        is_gap = np.isnan(training.dense[asked, own[0]])
        if len(cells) < 1 / _LEAST_EFFECTIVE_SHARE or not is_gap.any():
            continue
        slopes = fit_log_odds(predictors[asked], is_gap, ~np.isin(slots, own))
        if slopes.any():
            wanted = float(np.mean((predictors @ slopes)[asked][is_gap]))
            weights[cells] = _balanced((held_predictors @ slopes)[held_places[cells]], wanted, weights[cells])
    return weights


def _applies(problem: Problem) -> Booleans:
    """By slot: false at the cells that were skipped, which are no gaps."""
    layout = problem.layout
    applies = np.ones(layout.cells.shape, bool)
    if layout.skipped is not None:
        applies[layout.rows.slots[layout.skipped.rows], layout.columns.slots[layout.skipped.columns]] = False
    return applies
