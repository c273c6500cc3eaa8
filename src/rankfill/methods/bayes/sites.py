"""Undetected cells as "sites": Gaussian pseudo-observations, each with the slope and curvature of its own likelihood.

On a flat detection curve they have no weight, so cells that are missing at random change nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats, Integers
from rankfill.engine.cells import Cells, Local, gathered
from rankfill.engine.shard import Pattern, Shard, starts_of
from rankfill.errors import LimitError


def settling(steps: int) -> float:
    """The share of a step to take. It shrinks late on, since a steep curve and its sites can chase each other."""
    return min(1.0, 40 / (steps + 1))


def require_size(shape: tuple[int, int]) -> None:
    if shape[0] * shape[1] > limits.BELOW_LIMIT_CELLS:
        raise LimitError(
            f"With detection limits every missing cell is visited, so the matrix may have at most "
            f"{limits.BELOW_LIMIT_CELLS:,} cells; this one has {shape[0] * shape[1]:,}. Take it in parts."
        )


@dataclass(frozen=True, eq=False)
class _SiteShard(Shard):
    """A shard whose weighted squares are set apart from its values, so that the noise is learned rightly."""

    squares: Floats

    @cached_property
    def weighted_squares(self) -> Floats:
        return self.squares

    @cached_property
    def flipped(self) -> Shard:
        values, weights, squares = map(self.pattern.by_column, (self.values, self.weights, self.squares))
        return _SiteShard(0, self.pattern.flipped[0], values, weights, squares)


def undetected(mask: Cells, width: int) -> tuple[Integers, Integers]:
    """Every cell that applies and has no value."""
    require_size((mask.shape[0], width))
    missing = np.ones((mask.shape[0], width), bool)
    missing[gathered(mask)[:2]] = False
    rows, columns = np.nonzero(missing)
    return rows, columns


class Sites:
    """`observed` and `missing` list cells by row and column. `cells` must be in standard units."""

    def __init__(self, cells: Cells, missing: tuple[Integers, Integers], width: int, least_noise: float = 0.0) -> None:
        self.shape = cells.shape[0], width
        self.least_noise = least_noise
        rows, columns, self.values = gathered(cells)
        self.observed = rows, columns
        self.missing = missing

        # `order` sorts the observed cells and then the missing ones into one pattern.
        rows, columns = np.r_[rows, missing[0]], np.r_[columns, missing[1]]
        self.order = np.argsort(rows.astype(np.int64) * width + columns, kind="stable")
        starts = starts_of(np.bincount(rows, minlength=self.shape[0]))
        self.pattern = Pattern(starts, columns[self.order].astype(np.int32), width)
        self.terms: Floats | None = None
        self.steps = 0

    def cells(
        self, likelihood_terms: Floats, means: Floats, uncertainty: Floats, noise: Floats
    ) -> tuple[Cells, Floats, Floats]:
        """All cells that apply, and the effective counts of the rows and columns.

        Arguments go by missing cell. `likelihood_terms` is what `site_terms` gives for them.
        """
        gradient, curvature, excess = likelihood_terms
        weights = np.maximum(curvature * noise, 1e-12)
        weighted = weights * means - gradient * noise
        # Chosen so that the cell's expected squared residual, over its weight, moves the noise as EM would.
        squares = excess + noise * weights + 2 * weighted * means - weights * (means**2 + uncertainty)
        terms = np.stack([weights, weighted, squares])

        if self.terms is not None:
            terms = self.terms + 0.7 * settling(self.steps) * (terms - self.terms)
        self.terms = terms
        self.steps += 1

        observed_terms = np.stack([np.ones(len(self.values)), self.values, self.values**2 + self.least_noise])
        weights, weighted, squares = np.hstack([observed_terms, terms]).take(self.order, axis=1)
        shard = _SiteShard(0, self.pattern, weighted / weights, weights, squares)
        cells: Cells = Local(self.shape, [0, self.shape[0]], [shard])
        return cells, self.pattern.row_sums(shard.weights), self.pattern.column_sums(shard.weights)
