"""Whether a column tells anything of the others. One that is named as an id is set aside only if it does not."""

import numpy as np
from scipy.special import fdtrc

from rankfill import limits
from rankfill.common.arrays import Floats

_MOST_ROWS = 3000
_MOST_COLUMNS = 40
_LEVEL = 1e-3  # of the test, over all the columns together
_LEAST_SHARE = 0.05  # of a column's remaining variance. Less would lower its error by under 3%


def informs(candidate: Floats, others: Floats) -> bool:
    """Whether `candidate` explains some of what the rest leave unexplained in any one of `others`, by an F test.

    NaN marks a gap. The candidate enters as a factor and, if it has many values, as a slope and a few steps.
    """
    rows = np.flatnonzero(np.isfinite(candidate))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    candidate, others = candidate[rows], others[rows]
    seen = np.isfinite(others)
    usable = np.flatnonzero(seen.sum(axis=0) > 2)
    if not usable.size:
        return False
    chosen = usable[:: 1 + len(usable) // _MOST_COLUMNS]
    seen = seen[:, chosen]
    scores = _standardised(np.where(seen, others[:, chosen], np.nan))
    terms = _terms(candidate)

    for target in range(len(chosen)):
        observed = seen[:, target]
        rest = np.delete(scores[observed], target, axis=1)[:, : observed.sum() // 4]
        without = np.column_stack([np.ones(len(rest)), rest])
        before, used_before = _residual_squares(without, scores[observed, target])
        after, used = _residual_squares(np.column_stack([without, terms[observed]]), scores[observed, target])
        added, left = used - used_before, len(rest) - used
        if added < 1 or left < 1 or before < 1e-9 * len(rest):
            continue
        share = 1 - (after / left) / (before / (len(rest) - used_before))
        statistic = ((before - after) / added) / max(after / left, 1e-300)
        if share > _LEAST_SHARE and fdtrc(added, left, statistic) < _LEVEL / len(chosen):
            return True
    return False


def _standardised(values: Floats) -> Floats:
    """With gaps at the mean."""
    values = values / np.maximum(np.nanmax(np.abs(values), axis=0), 1e-300)  # so that no square overflows
    scores = (values - np.nanmean(values, axis=0)) / np.maximum(np.nanstd(values, axis=0), 1e-12)
    return np.asarray(np.nan_to_num(scores))


def _terms(values: Floats) -> Floats:
    distinct, groups = np.unique(values, return_inverse=True)
    if len(distinct) > min(len(values) / 2, limits.LEVELS):
        groups = groups * int(len(values) ** (1 / 3)) // len(distinct)
    return np.column_stack([_standardised(values[:, None]), groups[:, None] == np.arange(1, groups.max() + 1)])


def _residual_squares(design: Floats, outcome: Floats) -> tuple[float, int]:
    """Of a least-squares fit, with the design's rank."""
    coefficients, _, rank, _ = np.linalg.lstsq(design.T @ design, design.T @ outcome, rcond=1e-10)
    return float(np.sum((outcome - design @ coefficients) ** 2)), int(rank)
