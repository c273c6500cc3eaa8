"""Whether a column tells anything of the others. One that is named as an id is set aside only if it does not."""

from contextlib import suppress
from itertools import compress

import numpy as np
import polars as pl
from scipy.special import fdtrc

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats
from rankfill.data.regime import SPARSE_SHARE
from rankfill.errors import InputError
from rankfill.tables.roles import INDEX_NAME, names_unit
from rankfill.tables.times import times_of

_MOST_ROWS = 3000
_MOST_COLUMNS = 40
_LEVEL = 1e-3  # of the test, over all the columns together
_LEAST_SHARE = 0.05  # of a column's remaining variance. Less would lower its error by under 3%
_NEGLIGIBLE = 1e-9


def worth_fitting(names: list[str], has_header: bool, dense: Floats, is_key: Booleans) -> Booleans:
    """Which of a table's columns stay in the matrix: all but the keys that tell nothing of the others."""
    fitted = ~is_key
    if fitted.all() or not fitted.any() or not len(dense):
        return fitted
    others = dense[:, fitted]
    if _is_one_variable(list(compress(names, fitted)) if has_header else [], others):
        return fitted
    tested = [column for column in np.flatnonzero(is_key) if not _numbers_rows(names[column], dense[:, column])]
    if tested:
        fitted[tested] = _informative(dense[:, tested], others)
    return fitted


def _is_one_variable(names: list[str], dense: Floats) -> bool:
    """Whether the columns are items or periods. An id beside those is a key of the matrix, and no variable."""
    if np.mean(~np.isnan(dense)) < SPARSE_SHARE:
        return True
    with suppress(InputError):
        return len(names) > 1 and times_of(pl.Series(names), "time") is not None
    return True  # dates that could be read in two ways


def _numbers_rows(name: str, values: Floats) -> bool:
    """Serial numbers under an id's name give only a row's position."""
    values = np.sort(values[~np.isnan(values)])
    return bool(
        INDEX_NAME.fullmatch(name) or (names_unit(name) and np.all(np.diff(values) == 1) and values[:1].sum() <= 1)
    )


def _informative(candidates: Floats, others: Floats) -> Booleans:
    """Which candidates explain some of what the rest leave unexplained in any one of `others`, by an F test.

    Each has a column for a variable, with NaN at its gaps. A candidate enters as a factor or, if it has many values,
    as a slope and a few steps.
    """
    from scipy.linalg import orth  # slow to load, and only a table with keys needs it

    step = 1 + len(others) // _MOST_ROWS
    candidates, others = candidates[::step], others[::step]
    others = others[:, np.isfinite(others).any(axis=0)]
    others = others[:, :: 1 + others.shape[1] // _MOST_COLUMNS]
    scores = _standardised(others)
    terms = {number: _terms(values) for number, values in enumerate(candidates.T) if np.isfinite(values).any()}

    found = np.zeros(candidates.shape[1], bool)
    for target, observed in enumerate(np.isfinite(others).T):
        rest = np.delete(scores[observed], target, axis=1)[:, : observed.sum() // 4]
        basis = orth(np.column_stack([np.ones(len(rest)), rest]))
        residuals = scores[observed, target] - basis @ (basis.T @ scores[observed, target])
        for number, own in terms.items():
            found[number] = found[number] or _explains(own[observed], residuals, basis, _LEVEL / others.shape[1])
    return found


def _explains(terms: Floats, residuals: Floats, basis: Floats, level: float) -> bool:
    """`residuals` are those of a regression on the orthonormal `basis`, to which the terms are added."""
    terms = terms - basis @ (basis.T @ terms)
    variances, directions = np.linalg.eigh(terms.T @ terms)
    is_new = variances > _NEGLIGIBLE * len(terms)
    explained = np.sum((directions[:, is_new].T @ (terms.T @ residuals)) ** 2 / variances[is_new])
    total = residuals @ residuals

    freedom_before = len(terms) - basis.shape[1]
    freedom_after = freedom_before - is_new.sum()
    if not is_new.any() or freedom_after < 1 or total < _NEGLIGIBLE * len(terms):
        return False
    variance_after = max(total - explained, 1e-300) / freedom_after
    share = 1 - variance_after / (total / freedom_before)
    p_value = fdtrc(is_new.sum(), freedom_after, explained / is_new.sum() / variance_after)
    return bool(share > _LEAST_SHARE and p_value < level)


def _standardised(values: Floats) -> Floats:
    """With gaps at the mean."""
    values = np.where(np.isfinite(values), values, np.nan)
    values = values / np.maximum(np.nanmax(np.abs(values), axis=0), 1e-300)  # so that no square overflows
    scores = (values - np.nanmean(values, axis=0)) / np.maximum(np.nanstd(values, axis=0), 1e-12)
    return np.asarray(np.nan_to_num(scores))


def _terms(values: Floats) -> Floats:
    distinct, groups = np.unique(values, return_inverse=True)
    if len(distinct) > min(len(values) / 2, limits.LEVELS):
        groups = groups * int(len(values) ** (1 / 3)) // len(distinct)
    return np.column_stack([_standardised(values[:, None]), groups[:, None] == np.arange(1, groups.max() + 1)])
