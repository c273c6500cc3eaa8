"""Three ways to hide the cells of a table. Each returns the table, in the order to score it, and a mask of the hidden.

The third result names, for each column, the column whose values decided its gaps. It is empty under MCAR.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

MOST_ROWS = 4000
SLOPE, INTERCEPT = 1.5, -1.2  # of the log odds of a gap, on a cause's uniform score: about three rows in ten


def uniform_scores(column):
    """Ranks with mean 0 and variance 1. A category's levels rank in their order of appearance."""
    return (ranked(column, pct=True).fillna(0.5) - 0.5) * np.sqrt(12)


def ranked(column, pct=False):
    if pd.api.types.is_numeric_dtype(column) and column.dtype != bool:
        return column.rank(pct=pct)
    codes = pd.Series(pd.factorize(column)[0], column.index)
    return codes.rank(pct=True) if pct else codes


def mcar(table, seed=0):
    """A fifth of the cells, completely at random."""
    random = np.random.default_rng(seed)
    table = table.iloc[random.permutation(len(table))[:MOST_ROWS]].reset_index(drop=True)
    return table, table.notna() & (random.random(table.shape) < 0.2), {}


def mar(table, seed=1):
    """Sections of up to three columns are skipped together, by the value of a related column that is never hidden."""
    random = np.random.default_rng(seed)
    numbers = table.select_dtypes("number")
    observed_shares = numbers.notna().mean()
    is_eligible = (observed_shares > min(0.98, observed_shares.max() - 0.1)) & (numbers.nunique() > 2)
    eligible = numbers.columns[is_eligible]
    spared = eligible[random.permutation(len(eligible))[: max(1, numbers.shape[1] // 4)]]
    scores = table[spared].apply(uniform_scores)

    waiting = table.columns[random.permutation(table.shape[1])].drop(spared)
    hidden = pd.DataFrame(False, table.index, table.columns)
    causes = {}
    while len(waiting):
        size = random.integers(1, 4)
        section, waiting = waiting[:size], waiting[size:]
        cause = scores.corrwith(ranked(table[section[0]])).abs().fillna(0).idxmax()
        uniforms = random.random(len(table))
        direction = random.choice([-1, 1])
        hidden.loc[uniforms < expit(direction * SLOPE * scores[cause] + INTERCEPT), section] = True
        causes |= dict.fromkeys(section, cause)
    return table, hidden & table.notna(), causes


def self_masking(table, seed=2):
    """Each cell goes missing by its own value, high or low at random by column. No method can be unbiased here."""
    random = np.random.default_rng(seed)
    directions = random.choice([-1, 1], table.shape[1])
    probabilities = expit(directions * SLOPE * table.apply(uniform_scores) + INTERCEPT)
    return table, table.notna() & (random.random(table.shape) < probabilities), {}


MECHANISMS = {"MCAR": mcar, "MAR": mar, "self-masking": self_masking}
