"""Columns that are like a given one."""

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats
from rankfill.errors import InputError
from rankfill.methods.scorer import Factored
from rankfill.model.model import Model
from rankfill.propensity import FactoredPropensity
from rankfill.tables.roles import unused_name

_HALF_KNOWN = 10  # cells, in a sparse table


def _correlations(left: Floats, right: Floats, line: int) -> Floats:
    """Of one column of left · rightᵀ with each, over the rows."""
    left = left - left.mean(axis=0, dtype=np.float64)
    turned = right @ (left.T @ left)
    lengths = np.sqrt(np.maximum(np.sum(turned * right, axis=1), 1e-300))
    return np.asarray(turned @ right[line] / (lengths * lengths[line]))


def similar(model: Model, position: int, count: int) -> pl.DataFrame:
    """By the correlation of the columns' predicted values. In a sparse table that is without the rows' offsets, is
    averaged with the like for being chosen, and is shrunk for columns with few cells."""
    if not isinstance(model.scorer, Factored) or not model.row_counts.any():
        raise InputError("This model holds no rows to compare columns by. Use the fit that it came from.")
    left, right, offsets, _ = model.scorer.factors()
    lines, propensity = model.columns.slots[: model.shape[1]], model.scorer.propensity
    sparse = model.schema.regime.is_sparse
    if not sparse:
        left, right = np.column_stack([left, offsets]), np.column_stack([right, np.ones(len(right))])
    line = int(model.columns.slots[position])
    parts = [_correlations(left, right, line)[lines]] * bool(left.size and not model.clicks)
    if sparse and isinstance(propensity, FactoredPropensity) and propensity.link != "log":
        # The first factor is mostly a row's activity times a column's popularity.
        left, right = propensity.left[:-1, 1:], propensity.right[:, 1:]
        parts += [_correlations(left, right, min(line, len(right) - 1))[lines]] * bool(left.size)
    found, counts = np.mean(parts or [np.zeros(len(lines))], axis=0), model.column_counts[lines]
    found = np.where(
        model.are_amounts(np.arange(len(lines))), found * counts / (counts + _HALF_KNOWN * sparse + 1e-9), np.nan
    )
    order = np.argsort(-found, kind="stable")
    order = order[(order != position) & ~np.isnan(found[order])][:count]
    name = unused_name(model.columns.labels.name or "column", ("rank", "similarity"))
    ids = model.columns.labels.series.gather(order)
    return pl.DataFrame({name: ids, "rank": np.arange(1, len(order) + 1), "similarity": found[order]})
