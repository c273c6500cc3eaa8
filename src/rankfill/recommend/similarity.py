"""Columns that are like a given one."""

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats
from rankfill.errors import InputError
from rankfill.methods.scorer import Factored
from rankfill.model.model import Model
from rankfill.propensity import FactoredPropensity
from rankfill.tables.roles import unused_name

_HALF_KNOWN = 10  # in a sparse table, a column with this many cells has its similarity halved
_ROUNDING = 1e-12


def _correlations(left: Floats, right: Floats, slot: int) -> Floats:
    """Of one column of left · rightᵀ with each, over the rows."""
    left = left - left.mean(axis=0, dtype=np.float64)
    turned = right @ (left.T @ left)
    variances = np.sum(turned * right, axis=1)
    # A constant column correlates with none, and its variance is only rounding error.
    deviations = np.sqrt(np.where(variances > _ROUNDING * variances.max(), variances, np.inf))
    return np.asarray(turned @ right[slot] / (deviations * deviations[slot]))


def _mean_correlations(model: Model, scorer: Factored, position: int) -> Floats:
    """Of one column with each: in their predicted values and, in a sparse table, in their propensities."""
    is_sparse = model.schema.regime.is_sparse
    slots = model.columns.slots[: model.shape[1]]
    slot = int(model.columns.slots[position])
    correlations = []

    left, right, offsets, _ = scorer.factors()
    if not is_sparse:
        left = np.column_stack([left, offsets])
        right = np.column_stack([right, np.ones(len(right))])
    if left.size and not model.clicks:
        correlations.append(_correlations(left, right, slot)[slots])

    propensity = model.scorer.propensity
    if is_sparse and isinstance(propensity, FactoredPropensity) and propensity.link != "log":
        # The first factor is mostly a row's activity times a column's popularity.
        left = propensity.left[:-1, 1:]
        right = propensity.right[:, 1:]
        if left.size:
            correlations.append(_correlations(left, right, min(slot, len(right) - 1))[slots])

    return np.asarray(np.mean(correlations, axis=0)) if correlations else np.zeros(len(slots))


def similar(model: Model, position: int, count: int) -> pl.DataFrame:
    """By the correlation of the columns' predicted values. In a sparse table that is without the rows' offsets, is
    averaged with the correlation of their propensities, and is shrunk for columns with few cells."""
    if not isinstance(model.scorer, Factored) or not model.row_counts.any():
        raise InputError("This model holds no rows to compare columns by. Use the fit that it came from.")

    correlations = _mean_correlations(model, model.scorer, position)
    counts = model.column_counts[model.columns.slots[: model.shape[1]]]
    prior_count = _HALF_KNOWN if model.schema.regime.is_sparse else 0
    shrunk = correlations * counts / (counts + prior_count + 1e-9)
    similarities = np.where(model.are_amounts(np.arange(len(counts))), shrunk, np.nan)

    order = np.argsort(-similarities, kind="stable")
    order = order[(order != position) & ~np.isnan(similarities[order])][:count]
    name = unused_name(model.columns.labels.name or "column", ("rank", "similarity"))
    ids = model.columns.labels.series.gather(order)
    return pl.DataFrame({name: ids, "rank": np.arange(1, len(order) + 1), "similarity": similarities[order]})
