"""Signs that the values have a part in who gets observed. A mask cannot prove it, so these are hints."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from rankfill.common.arrays import Floats, Integers
from rankfill.common.stopping import quietly
from rankfill.data.schema import Schema
from rankfill.kinds.boxcox import choose_power_transform
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.scorer import LowRankScorer
from rankfill.model.fitting import fit
from rankfill.model.settings import Options
from rankfill.tables.observations import Observations
from rankfill.validation.sampling import Unobserved

_FEWEST_CELLS = 30
_WIDE_RANGE = 20.0
# Among a few columns with units of their own, the low ones may be the sparse ones by chance. Among this many, hardly.
_MANY_COLUMNS = 100


def correlation(values: Floats, propensities: Floats) -> float | None:
    """Spearman's, where there is enough to rank."""
    if len(values) < _FEWEST_CELLS or not (np.ptp(values) and np.ptp(propensities)):
        return None
    return float(np.corrcoef(rankdata(values), rankdata(propensities))[0, 1])


def wants_logarithms(values: Floats) -> bool:
    """Whether the values are positive, span a wide range, and have the logarithm as their Box-Cox choice."""
    if len(values) < _FEWEST_CELLS or values.min() <= 0:
        return False
    low, high = np.quantile(values, [0.05, 0.95])
    return bool(high > _WIDE_RANGE * low and choose_power_transform(values[:, None]).powers[0] == 0)


def pile_at_minimum(values: Floats) -> tuple[float, float] | None:
    """The lowest value and its share, where it repeats far more than any other: a code for missing, or a limit."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > 50 and counts[0] >= max(0.02 * len(values), 20 * np.sort(counts[1:])[-1]):
        return float(levels[0]), float(counts[0] / len(values))
    return None


def probability_of_lower(
    train: Observations, rows: Integers, columns: Integers, unobserved: Unobserved, seed: int
) -> tuple[float, float] | None:
    """How often a missing cell is predicted lower than a held-out one, and its standard error under no difference.

    The predictions ignore the mask. A limit may be one for all, or differ by column or by row, so the comparison is
    made in each of those ways that the units allow, and the strongest is kept.
    """
    if min(len(rows), len(unobserved.rows)) < _FEWEST_CELLS:
        return None
    with quietly():  # a rough fit serves
        rough = Options(Bayes(mechanism=False, max_rank=8, max_iterations=40), bounds=False, seed=seed)
        model = fit(rough, replace(train, schema=Schema("array")).decided(), None)[0]
    scorer = model.scorer
    assert isinstance(scorer, LowRankScorer)

    row_slots, column_slots = model.slots(np.r_[rows, unobserved.rows], np.r_[columns, unobserved.columns])
    scores = scorer.scores(row_slots, column_slots)
    views: list[Floats] = [scores - scorer.column_offsets[column_slots]]
    if not scorer.transform.by_column:
        views += [scores, scores - scorer.row_offsets[row_slots]]
    elif len(scorer.right) > _MANY_COLUMNS:
        views.append(scorer.transform.unclipped(scores, column_slots))

    # Mann and Whitney's U, over the number of pairs.
    held_count = len(rows)
    missing_count = len(scores) - held_count
    probability = max((rankdata(view)[:held_count].mean() - (held_count + 1) / 2) / missing_count for view in views)
    standard_error = np.sqrt((1 / held_count + 1 / missing_count) / 12)
    return float(probability), float(standard_error)
