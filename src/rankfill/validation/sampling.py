"""The weights that make scattered held-out cells stand for the cells that were never observed."""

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
        taken -= np.arange(len(taken))  # now the number of free cells before each taken one
        return cls(*np.divmod(ranks + np.searchsorted(taken, ranks, "right"), width), total)

    @classmethod
    def of(cls, layout: Layout, random: np.random.Generator) -> Self:
        """Where a cluster holds the cells, any cells are drawn, and the observed among them are left out."""
        if layout.data is not None:
            return cls.sample(layout.data, layout.skipped, random)
        rows, columns = (random.integers(length, size=SAMPLED_CELLS) for length in layout.shape)
        seen = np.zeros(SAMPLED_CELLS, int)
        layout.cells.run(_mark_seen, layout.rows.slots[rows], layout.columns.slots[columns], Total(seen))
        return cls(rows[seen == 0], columns[seen == 0], layout.shape[0] * layout.shape[1] - layout.cells.size)


def _mark_seen(shard: Shard, rows: Integers, columns: Integers, seen: Integers) -> None:
    pattern = shard.pattern
    own = np.flatnonzero((rows >= shard.first) & (rows < shard.first + len(pattern)))
    keys = (rows[own] - shard.first).astype(np.int64) * pattern.width + columns[own]
    seen[own] += np.isin(keys, pattern.rows().astype(np.int64) * pattern.width + pattern.indices)


def marking(count: int, chosen: Integers) -> Booleans:
    marks = np.zeros(count, bool)
    marks[chosen] = True
    return marks


def importance_weights(held: Floats, sampled: Floats, total: int) -> Floats:
    """How many of `total` unobserved cells each held-out cell stands for: (1 − θ)/θ, up to a constant.

    Both kinds of cell are given by their fitted propensities, which only sort them into strata. The ratio is then
    counted in each stratum, so a shrunken fit does not flatten the weights, and no single cell can dominate them.
    """
    cuts = [0]
    for cut in np.round(_STRATA * len(held)).astype(int):
        if min(cut - cuts[-1], len(held) - cut) >= _SMALLEST_STRATUM:
            cuts.append(cut)
    edges = np.unique(np.sort(held)[cuts[1:]])
    edges = edges[edges > held.min()]
    strata = np.searchsorted(edges, held, "right")
    sizes = np.bincount(strata)
    # One pseudo-cell for each stratum keeps every weight above zero in a nearly complete table.
    shares = np.bincount(np.searchsorted(edges, sampled, "right"), minlength=len(sizes)) + sizes / sizes.mean()
    return np.asarray((total * shares / shares.sum() / sizes)[strata])


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0


def fit_mechanism(data: Matrix, skipped: Matrix | None, seed: int) -> Propensity:
    return QuickPropensity().fit(lay_out(data, skipped), seed)
