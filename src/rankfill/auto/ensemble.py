"""The default's scorer: a stacked ensemble of scorers, weighted by column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Drawing, Folding, Posterior, Redrawing, Scorer
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.validation.holdout import restated

_TIE_BREAK = 1e-9  # of the part past a bound, so that `top` can rank the cells clipped to it
_LEAST_SHARE = 1e-6  # of the variances, for a candidate that has them and no weight


def combined(forecasts: Floats, weights: Floats) -> Floats:
    """Candidates' (predictions, uncertainty, noise) as the ensemble's. Their disagreement adds to its uncertainty."""
    predictions = forecasts[:, 0]
    scores = np.sum(weights * predictions, axis=0)
    disagreement = np.sum(weights * (predictions - scores) ** 2, axis=0)

    has_variances = ~np.isnan(forecasts[:, 1])
    shares = (weights + _LEAST_SHARE) * has_variances
    uncertainty, noise = np.nansum(shares[:, None] * forecasts[:, 1:], axis=0) / np.maximum(shares.sum(axis=0), 1e-300)
    return np.array([scores, uncertainty + disagreement, noise])


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedEnsemble(Scorer):
    """`weights` has a row for each part, and adds up to one for each column slot.

    Bare rows and columns have no cell. They go to the `specialist` alone, if a part knows more of them than the others
    do. Draws come from the part at `sampler`, and then from each slot's part in `redrawers`, unless that is −1.
    `methods` made the parts, and are not saved.
    """

    parts: tuple[Scorer, ...]
    names: tuple[str, ...]
    weights: Floats
    sampler: int
    redrawers: Integers
    bare_rows: Booleans
    bare_columns: Booleans
    specialist: int | None
    methods: tuple[Method, ...] = ()

    def weights_at(self, rows: Integers, columns: Integers) -> Floats:
        """For each part, its weight in these cells."""
        row_axes = (1,) * (rows.ndim - 1)  # one for a grid, and none for a list of cells
        weights = self.weights[:, columns].reshape(len(self.weights), *row_axes, len(columns))
        if self.specialist is None:
            return weights
        specialist_alone = np.eye(len(weights))[self.specialist].reshape(-1, *row_axes, 1)
        return np.where(self.bare_rows[rows] | self.bare_columns[columns], specialist_alone, weights)

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        total = np.zeros(np.broadcast_shapes(rows.shape, columns.shape))
        for part, weights in zip(self.parts, self.weights_at(rows, columns), strict=True):
            if weights.any():
                values = part.unclipped(rows, columns)
                clipped = part.transform.bounds.clip(values, columns)
                sizes = np.abs(clipped) + 1
                damped_excess = np.arcsinh((values - clipped) / sizes) * sizes
                total += weights * self.transform.scores(clipped + _TIE_BREAK * damped_excess, columns)
        return total

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        """The parts give means already, so a Box-Cox scale needs no second correction."""
        if self.transform.tilt:
            return super().unclipped(rows, columns)
        return self.transform.unclipped(self.scores(rows, columns), columns)

    def refitted(self, problem: Problem) -> Self:
        """On other cells in the same slots, at the same weights. It serves for predictions alone."""
        transform = replace(problem.transform, powers=self.transform.powers, shifts=self.transform.shifts)
        problem = replace(problem, transform=transform)
        parts = tuple(
            method.again(problem, part) if weights.any() else part
            for part, method, weights in zip(self.parts, self.methods, self.weights, strict=True)
        )
        return replace(self, parts=parts, specialist=None)

    def forgetting_rows(self) -> Self:
        return replace(self, parts=tuple(part.forgetting_rows() for part in self.parts))

    def continues(self, columns: Integers) -> Booleans:
        by_part = np.array([part.continues(columns) for part in self.parts])
        return np.asarray(np.sum(by_part * self.weights[:, columns], axis=0) > 0.99)

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        forecasts = np.array([restated(part, self.transform, rows, columns) for part in self.parts])
        _, uncertainty, noise = combined(forecasts, self.weights_at(rows, columns))
        return uncertainty, noise

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        sampler = self.parts[self.sampler]
        assert isinstance(sampler, Drawing)
        if np.all(self.redrawers < 0):
            return self._moved(sampler, sampler.draws(cells, rows, columns, count, random), rows, columns)

        slots = np.arange(len(self.redrawers))
        drafts = self._moved(sampler, sampler.draws(cells, rows, slots, count, random), rows, slots)
        drafts = (np.where(self.redrawers < 0, draft, np.nan) for draft in drafts)
        for number in np.unique(self.redrawers[self.redrawers >= 0]):
            part, own = self.parts[number], self.redrawers == number
            redrawn = cast(Redrawing, part).redraws(cells, rows, drafts, own, random)
            drafts = self._moved(part, redrawn, rows, slots, own)
        return (draft[:, columns] for draft in drafts)

    def _moved(
        self, part: Scorer, draws: Iterator[Floats], rows: Integers, columns: Integers, own: Booleans | bool = True
    ) -> Iterator[Floats]:
        """A part's draws in its `own` columns, moved to the ensemble's means unless they keep the columns' shapes."""
        transform = part.transform
        shifts: Floats = np.zeros(1)
        if self.transform.tilt or not part.keeps_shape:
            ensemble_means = transform.scores(self.predict(rows[:, None], columns), columns)
            shifts = ensemble_means - transform.scores(part.predict(rows[:, None], columns), columns)

        # The inverse of a power transform can overshoot by far.
        ceilings = np.where(transform.powers == 1, np.inf, transform.bounds.high)[columns]
        for draw in draws:
            moved = transform.unclipped(transform.scores(draw, columns) + shifts, columns) if np.any(shifts) else draw
            yield np.where(own, np.minimum(moved, ceilings), draw)

    @cached_property
    def _factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        grid = self.scores(np.arange(len(self.bare_rows))[:, None], np.arange(self.weights.shape[1]))
        return tables.factors_of(grid)

    def factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Of the combined scores themselves, by their singular values."""
        return self._factors

    @property
    def rank(self) -> int:
        posterior_rank = max((part.rank for part in self.parts if isinstance(part, Posterior)), default=0)
        return posterior_rank or max(part.rank for part in self.parts)

    @property
    def couples_rows(self) -> bool:
        return any(part.couples_rows for part in self.parts)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        """With the parts that can fold in this side, and their weights scaled to add up to one again."""
        foldable = {
            number: part
            for number, part in enumerate(self.parts)
            if isinstance(part, Folding) and side in part.folding_sides
        }
        kept = list(foldable)
        weights = self.weights[kept]
        if side:  # new columns get the weights of a column never seen
            weights = np.repeat(weights[:, -1:], layout.cells.shape[1] + 1, axis=1)
        samplers = [place for place, part in enumerate(foldable.values()) if isinstance(part, Drawing)]
        if not samplers or not weights.sum(axis=0).all():
            raise InputError(
                "This fit learned each column by itself, so it cannot take in new ones. Fit again with them."
            )

        folded = {number: part.fold(layout, features, side) for number, part in foldable.items()}
        is_bare = np.append(layout.cells.counts[side] == 0, True)
        return replace(
            self,
            transform=self.transform.for_columns(layout.cells) if side else self.transform,
            propensity=self._folded_propensity(folded, layout, side),
            parts=tuple(folded.values()),
            names=tuple(self.names[number] for number in kept),
            methods=(),
            weights=weights / weights.sum(axis=0),
            sampler=kept.index(self.sampler) if self.sampler in kept else samplers[0],
            redrawers=np.where(self.redrawers >= 0, np.searchsorted(kept, self.redrawers), -1)
            if not side
            else np.full(weights.shape[1], -1),
            bare_rows=self.bare_rows if side else is_bare & self.bare_rows[-1],
            bare_columns=is_bare & self.bare_columns[-1] if side else self.bare_columns,
            specialist=None if self.specialist is None else kept.index(self.specialist),
        )

    def _folded_propensity(self, folded_parts: dict[int, Scorer], layout: Layout, side: int) -> Propensity | None:
        # A part that shares the ensemble's propensities has folded them already.
        for number, folded in folded_parts.items():
            if self.parts[number].propensity is self.propensity:
                return folded.propensity
        return self.propensity.fold(layout, side) if isinstance(self.propensity, FactoredPropensity) else None

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.weights.shape == (len(self.parts), width) == (len(self.names), width))
        require(self.bare_rows.shape == (height,) and self.bare_columns.shape == (width,))
        require(self.specialist is None or 0 <= self.specialist < len(self.parts))
        require(self.weights.min() >= 0 and np.allclose(self.weights.sum(axis=0), 1))
        require(0 <= self.sampler < len(self.parts) and isinstance(self.parts[self.sampler], Drawing))
        require(
            self.redrawers.shape == (width,) and np.all((self.redrawers >= -1) & (self.redrawers < len(self.parts)))
        )
        require(all(isinstance(self.parts[number], Redrawing) for number in self.redrawers[self.redrawers >= 0]))
        for part in self.parts:
            part.verify(height, width, features)
