"""The importance weights that make scattered held-out cells stand for the cells that were never observed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.matrix import Matrix
from rankfill.engine.cells import Total
from rankfill.engine.layout import Layout, lay_out
from rankfill.engine.shard import Shard
from rankfill.propensity import Propensity, QuickPropensity

SAMPLED_CELLS = 100_000
# Strata of propensity, as shares of the held-out cells. They are finer where a cell has to stand for many.
_STRATA = np.array([0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_SMALLEST_STRATUM = 40


@dataclass(frozen=True, eq=False)
class Unobserved:
    """An even sample of the `total` cells that apply and have no value."""

    rows: Integers
    columns: Integers
    total: int

    @classmethod
    def sample(
        cls, data: Matrix, skipped: Matrix | None, random: np.random.Generator, most: int = SAMPLED_CELLS
    ) -> Self:
        height, width = data.shape
        taken = data.rows.astype(np.int64) * width + data.columns
        if skipped is not None:
            taken = np.union1d(taken, skipped.rows.astype(np.int64) * width + skipped.columns)
        total = height * width - len(taken)
        ranks = np.arange(total) if total <= most else np.sort(random.choice(total, most, replace=False))

        # A free cell's flat place is its rank among the free ones, plus the taken ones before it.
        taken -= np.arange(len(taken))  # now the number of free cells before each taken one
        rows, columns = np.divmod(ranks + np.searchsorted(taken, ranks, "right"), width)
        return cls(rows, columns, total)

    @classmethod
    def of(cls, layout: Layout, random: np.random.Generator) -> Self:
        """Where a cluster holds the cells, any cells are drawn, and the observed among them are left out."""
        if layout.data is not None:
            return cls.sample(layout.data, layout.skipped, random)

        height, width = layout.shape
        rows = random.integers(height, size=SAMPLED_CELLS)
        columns = random.integers(width, size=SAMPLED_CELLS)
        seen = np.zeros(SAMPLED_CELLS, int)
        layout.cells.run(_mark_seen, layout.rows.slots[rows], layout.columns.slots[columns], Total(seen))
        return cls(rows[seen == 0], columns[seen == 0], height * width - layout.cells.size)


def _mark_seen(shard: Shard, rows: Integers, columns: Integers, seen: Integers) -> None:
    pattern = shard.pattern
    in_shard = np.flatnonzero((rows >= shard.first) & (rows < shard.first + len(pattern)))
    sampled_keys = (rows[in_shard] - shard.first).astype(np.int64) * pattern.width + columns[in_shard]
    observed_keys = pattern.rows().astype(np.int64) * pattern.width + pattern.indices
    seen[in_shard] += np.isin(sampled_keys, observed_keys)


def marking(count: int, chosen: Integers) -> Booleans:
    """A mask of this length that is true at the chosen places."""
    marks = np.zeros(count, bool)
    marks[chosen] = True
    return marks


def importance_weights(held: Floats, sampled: Floats, total: int) -> Floats:
    """How many of `total` unobserved cells each held-out cell stands for: (1 − θ)/θ, up to a constant.

    Both kinds of cell are given by their fitted propensities, which only sort them into strata. The ratio is then
    counted in each stratum, so a shrunken fit does not flatten the weights, and no single cell can dominate them.
    """
    edges = _stratum_edges(held)
    strata = np.searchsorted(edges, held, "right")
    held_counts = np.bincount(strata)
    sampled_counts = np.bincount(np.searchsorted(edges, sampled, "right"), minlength=len(held_counts))

    # One pseudo-cell for each stratum keeps every weight above zero in a nearly complete table.
    smoothed_counts = sampled_counts + held_counts / held_counts.mean()
    stratum_weights = total * smoothed_counts / smoothed_counts.sum() / held_counts
    return np.asarray(stratum_weights[strata])


def _stratum_edges(propensities: Floats) -> Floats:
    """The propensity at which each stratum but the first begins. No stratum is empty."""
    cuts = [0]
    for cut in np.round(_STRATA * len(propensities)).astype(int):
        if min(cut - cuts[-1], len(propensities) - cut) >= _SMALLEST_STRATUM:
            cuts.append(cut)
    edges = np.unique(np.sort(propensities)[cuts[1:]])
    return np.asarray(edges[edges > propensities.min()])


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0


def fit_mechanism(data: Matrix, skipped: Matrix | None, seed: int) -> Propensity:
    return QuickPropensity().fit(lay_out(data, skipped), seed)
