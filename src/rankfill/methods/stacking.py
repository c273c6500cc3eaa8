"""How much to trust each candidate, from its errors on held-out cells."""

import numpy as np
import scipy

from rankfill.common.arrays import Floats, Integers

_LEAST_WEIGHT = 0.02
_LEAST_GAIN = 1e-3  # a candidate that lowers the squared error by less is not worth its refit


def on_simplex(gram: Floats) -> Floats:
    """Minimise wᵀ · gram · w over weights that are not negative and add up to one."""
    sizes = np.sqrt(np.maximum(np.diag(gram), 1e-24 * np.trace(gram) + 1e-300))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes) + 1e-9 * np.eye(len(gram)))
    system = np.vstack([np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, sizes.min() / sizes])
    weights = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=100 * len(gram))[0] / sizes
    return np.asarray(weights / weights.sum())


def column_grams(errors: Floats, columns: Integers, weights: Floats, width: int) -> Floats:
    """For each column, Σ weight · e eᵀ over its cells. `errors` has a line for each candidate."""
    grams = np.empty((width, len(errors), len(errors)))
    for first, second in zip(*np.tril_indices(len(errors)), strict=True):
        grams[:, first, second] = grams[:, second, first] = np.bincount(
            columns, weights * errors[first] * errors[second], width
        )
    return grams


def stacking_weights(
    errors: Floats, columns: Integers, weights: Floats, owners: Integers, by_column: bool, prior_cells: int
) -> Floats:
    """A weight for each candidate and line of the columns: those of least squared error, shrunk towards the table's.

    The lines that `owners` gives one owner, a category's, share their weights. The table's own errors count for
    `prior_cells` cells in each column.
    """
    width, owned = len(owners), owners[columns]
    table = column_grams(errors, np.zeros_like(columns), weights / weights.sum(), 1)[0]
    grams = column_grams(errors, owned, np.ones(len(columns)) if by_column else weights / weights.max(), width)
    counts = np.bincount(owned, None if by_column else weights / weights.max(), width) / np.maximum(
        np.bincount(owners, minlength=width), 1
    )
    return shrunk_weights(table, grams, counts, prior_cells)[:, owners]


def shrunk_weights(table: Floats, grams: Floats, counts: Floats, prior_cells: float) -> Floats:
    """From the table's mean Gram matrix of errors, and each column's summed over its `counts` cells."""

    def solved(kept: Integers) -> tuple[Floats, float]:
        whole, among = np.zeros((len(table), len(grams))), np.ix_(kept, kept)
        overall = on_simplex(table[among])
        whole[kept], level = overall[:, None], max(float(overall @ table[among] @ overall), 1e-300)
        loss = 0.0
        for column in np.flatnonzero(counts >= prior_cells / 20):
            own = grams[column][among]
            own = own + prior_cells * table[among] * (overall @ own @ overall) / (counts[column] * level)
            whole[kept, column] = found = on_simplex(own)
            loss += found @ own @ found
        return whole, loss or level

    kept = np.arange(len(table))
    weights, loss = solved(kept)
    for candidate in np.argsort(weights.max(axis=1))[:-1]:
        if weights[candidate].max() > 0.5:
            break
        rest = kept[kept != candidate]
        without, worse = (weights, loss) if not weights[candidate].any() else solved(rest)
        if worse < (1 + _LEAST_GAIN) * loss:
            kept, weights, loss = rest, without, worse
    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum(axis=0))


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
