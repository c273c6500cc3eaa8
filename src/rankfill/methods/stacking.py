"""Stacking: each candidate's weight in the ensemble, from its errors on the validation cells."""

import numpy as np
import scipy

from rankfill.common.arrays import Booleans, Floats, Integers

_PRIOR_CELLS = 200  # that the whole table's errors count for, in each column
_FAR_BEHIND = 3.0  # times the best candidate's squared error. A weight on such a one mostly fits noise
_CLEARLY_BEHIND = 3.0  # standard errors
_LEAST_WEIGHT = 0.02
_LEAST_GAIN = 1e-3  # a candidate that lowers the squared error by less is not worth its refit


def on_simplex(gram: Floats) -> Floats:
    """Minimise wᵀ · gram · w over weights that are not negative and add up to one."""
    sizes = np.sqrt(np.maximum(np.diag(gram), 1e-24 * abs(np.trace(gram)) + 1e-300))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes) + 1e-9 * np.eye(len(gram)))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T

    # Non-negative least squares: the last equation keeps the weights' sum from zero, and only their ratios matter.
    system = np.vstack([root, sizes.min() / sizes])
    target = np.eye(len(system))[-1]
    weights = scipy.optimize.nnls(system, target, maxiter=100 * len(gram))[0] / sizes
    return np.asarray(weights / weights.sum())


def column_grams(errors: Floats, columns: Integers, weights: Floats, width: int) -> Floats:
    """For each column, Σ weight · e eᵀ over its cells. `errors` has a row for each candidate."""
    grams = np.empty((width, len(errors), len(errors)))
    for first, second in zip(*np.tril_indices(len(errors)), strict=True):
        products = weights * errors[first] * errors[second]
        grams[:, first, second] = grams[:, second, first] = np.bincount(columns, products, width)
    return grams


def stacking_weights(errors: Floats, columns: Integers, weights: Floats, owners: Integers) -> Floats:
    """A weight for each candidate and column slot: those of least squared error, shrunk towards the table's.

    The slots that `owners` gives one owner, a category's, share their weights.
    """
    width = len(owners)
    cell_owners = owners[columns]
    table_gram = column_grams(errors, np.zeros_like(columns), weights / weights.sum(), 1)[0]

    # Within a column, the weights are scaled to add up to its effective sample size.
    totals, total_squares = np.bincount(cell_owners, weights), np.bincount(cell_owners, weights**2)
    cell_weights = weights * totals[cell_owners] / total_squares[cell_owners]
    grams = column_grams(errors, cell_owners, cell_weights, width)
    slots_per_owner = np.maximum(np.bincount(owners, minlength=width), 1)
    counts = np.bincount(cell_owners, cell_weights, width) / slots_per_owner
    return shrunk_weights(table_gram, grams, counts)[:, owners]


def equal_weights(
    among: Booleans, learned: Floats, errors: Floats, columns: Integers, weights: Floats, owners: Integers
) -> Floats:
    """On the candidates `among` that are not clearly behind the `learned` weights. Where all are, those stand."""
    lags = weights * (errors**2 - np.sum(learned[:, columns] * errors, axis=0) ** 2)
    totals, squares = (
        np.array([np.bincount(owners[columns], each, len(owners))[owners] for each in terms])
        for terms in (lags, lags**2)
    )
    is_close = among[:, None] & (totals <= _CLEARLY_BEHIND * np.sqrt(squares))
    return np.where(is_close.any(axis=0), is_close / np.maximum(is_close.sum(axis=0), 1), learned)


def shrunk_weights(table_gram: Floats, grams: Floats, counts: Floats) -> Floats:
    """From the table's mean Gram matrix of errors, and each column's summed over its `counts` cells.

    Candidates far behind the best get no weight. Those that add little are dropped by backward elimination.
    """
    losses = np.diag(table_gram)
    kept = np.flatnonzero(losses <= _FAR_BEHIND * losses.min())
    weights, loss = _weights_among(kept, table_gram, grams, counts)
    for candidate in np.argsort(weights.max(axis=1))[:-1]:
        if weights[candidate].max() > 0.5:
            break
        rest = kept[kept != candidate]
        if weights[candidate].any():
            weights_without, loss_without = _weights_among(rest, table_gram, grams, counts)
        else:
            weights_without, loss_without = weights, loss
        if loss_without < (1 + _LEAST_GAIN) * loss:
            kept, weights, loss = rest, weights_without, loss_without

    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum(axis=0))


def _weights_among(kept: Integers, table_gram: Floats, grams: Floats, counts: Floats) -> tuple[Floats, float]:
    """The best weights on the `kept` candidates, and their loss. A column with no cell takes the table's."""
    among = np.ix_(kept, kept)
    table_weights = on_simplex(table_gram[among])
    table_loss = max(float(table_weights @ table_gram[among] @ table_weights), 1e-300)
    weights = np.zeros((len(table_gram), len(grams)))
    weights[kept] = table_weights[:, None]

    loss = 0.0
    for column in np.flatnonzero(counts):
        gram = grams[column][among]
        # The prior cells have the table's pattern of errors, at this column's size.
        column_loss = max(table_weights @ gram @ table_weights, 0)
        gram = gram + _PRIOR_CELLS * table_gram[among] * column_loss / (counts[column] * table_loss)
        column_weights = on_simplex(gram)
        weights[kept, column] = column_weights
        loss += column_weights @ gram @ column_weights
    return weights, loss or table_loss


def owners_and_units(categories: list[Integers], scales: Floats) -> tuple[Integers, Floats]:
    """For each slot: the slot whose weights it shares, and what an error of one score counts for.

    The slots of one category or angle share their weights, and their errors count in the encoding's own unit.
    """
    owners = np.arange(len(scales))
    units = np.ones(len(scales))
    for slots in categories:
        owners[slots] = slots[0]
        units[slots] = 2 * scales[slots]
    return owners, units
