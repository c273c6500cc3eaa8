"""The default's scorer: several scorers as one, weighted by column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Drawing, Folding, Posterior, Scorer
from rankfill.propensity import FactoredPropensity
from rankfill.validation.holdout import restated

_TIE_BREAK = 1e-9  # of the part past a bound, so that `top` can rank the cells held to it
_LEAST_SHARE = 1e-6  # of the variances, for a candidate that has them and no weight
_NEGLIGIBLE = 1e-7  # a factor this much weaker than the first


def combined(forecasts: Floats, weights: Floats) -> Floats:
    """Candidates' (predictions, uncertainty, noise) as the ensemble's. Where they disagree, it is that much less sure."""
    scores = np.sum(weights * forecasts[:, 0], axis=0)
    shares = (weights + _LEAST_SHARE) * ~np.isnan(forecasts[:, 1])
    variances = np.nansum(shares[:, None] * forecasts[:, 1:], axis=0) / np.maximum(shares.sum(axis=0), 1e-300)
    return np.array([scores, variances[0] + np.sum(weights * (forecasts[:, 0] - scores) ** 2, axis=0), variances[1]])


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedEnsemble(Scorer):
    """`weights` has a row for each part, and adds up to one for each column slot.

    Bare rows and columns have no cell, and go to the `specialist` alone, if a part knows more of them than the others do.
    Draws come from the part at `sampler`. `methods` made the parts, and are not saved.
    """

    parts: tuple[Scorer, ...]
    names: tuple[str, ...]
    weights: Floats
    sampler: int
    bare_rows: Booleans
    bare_columns: Booleans
    specialist: int | None
    methods: tuple[Method, ...] = ()

    def weights_at(self, rows: Integers, columns: Integers) -> Floats:
        """For each part, its weight in these cells."""
        weights = self.weights[:, columns].reshape(len(self.weights), *[1] * (rows.ndim - 1), len(columns))
        if self.specialist is None:
            return weights
        alone = np.eye(len(weights))[self.specialist].reshape(-1, *[1] * rows.ndim)
        return np.where(self.bare_rows[rows] | self.bare_columns[columns], alone, weights)

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        total = np.zeros(np.broadcast_shapes(rows.shape, columns.shape))
        for part, weights in zip(self.parts, self.weights_at(rows, columns), strict=True):
            if weights.any():
                values = part.unclipped(rows, columns)
                held = part.transform.bounds.clip(values, columns)
                past = np.arcsinh((values - held) / (np.abs(held) + 1)) * (np.abs(held) + 1)
                total += weights * self.transform.scores(held + _TIE_BREAK * past, columns)
        return total

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        """The parts give means already, so a Box-Cox scale needs no second correction."""
        if self.transform.tilt:
            return super().unclipped(rows, columns)
        return self.transform.unclipped(self.scores(rows, columns), columns)

    def refitted(self, problem: Problem) -> Self:
        """On other cells in the same slots, at the same weights. It serves for predictions alone."""
        used = zip(self.parts, self.methods, self.weights.max(axis=1), strict=True)
        problem = replace(
            problem, transform=replace(problem.transform, powers=self.transform.powers, shifts=self.transform.shifts)
        )
        parts = (method.again(problem, part) if weighted else part for part, method, weighted in used)
        return replace(self, parts=tuple(parts), specialist=None)

    def continues(self, columns: Integers) -> Booleans:
        own = np.array([part.continues(columns) for part in self.parts])
        return np.asarray(np.sum(own * self.weights[:, columns], axis=0) > 0.99)

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        forecasts = np.array([restated(part, self.transform, rows, columns) for part in self.parts])
        _, uncertainty, noise = combined(forecasts, self.weights_at(rows, columns))
        return uncertainty, noise

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        """The sampler's draws, moved to the ensemble's means unless they follow a distribution of their own."""
        sampler, transform = self.parts[self.sampler], self.transform
        assert isinstance(sampler, Drawing)
        ours = sampler.transform
        move: Floats = np.zeros(1)
        if transform.tilt or not sampler.keeps_shape:
            means = [ours.scores(each.predict(rows[:, None], columns), columns) for each in (self, sampler)]
            move = means[0] - means[1]
        for draw in sampler.draws(cells, rows, columns, count, random):
            moved = ours.unclipped(ours.scores(draw, columns) + move, columns) if np.any(move) else draw
            yield np.minimum(moved, np.where(ours.powers == 1, np.inf, ours.bounds.high)[columns])

    @cached_property
    def _factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        grid = self.scores(np.arange(len(self.bare_rows))[:, None], np.arange(self.weights.shape[1]))
        column_offsets = grid.mean(axis=0)
        row_offsets = (grid := grid - column_offsets).mean(axis=1)
        grid -= row_offsets[:, None]
        turned = grid.shape[1] > grid.shape[0]
        left, right, sizes = tables.balance(*((np.eye(len(grid)), grid.T) if turned else (grid, np.eye(grid.shape[1]))))
        kept = sizes > _NEGLIGIBLE * max(sizes.max(initial=0), 1)
        return left[:, kept], right[:, kept], row_offsets, column_offsets

    def factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Of the combined scores themselves, by their singular values."""
        return self._factors

    @property
    def rank(self) -> int:
        return max((part.rank for part in self.parts if isinstance(part, Posterior)), default=0) or max(
            part.rank for part in self.parts
        )

    @property
    def couples_rows(self) -> bool:
        return any(part.couples_rows for part in self.parts)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        able = {
            number: part
            for number, part in enumerate(self.parts)
            if isinstance(part, Folding) and side in part.folding_sides
        }
        numbers = list(able)
        weights = self.weights[numbers]
        if side:  # new columns get the weights of a column never seen
            weights = np.repeat(weights[:, -1:], layout.cells.shape[1] + 1, axis=1)
        samplers = [place for place, part in enumerate(able.values()) if isinstance(part, Drawing)]
        if not samplers or not weights.sum(axis=0).all():
            raise InputError(
                "This fit learned each column by itself, so it cannot take in new ones. Fit again with them."
            )
        parts = tuple(part.fold(layout, features, side) for part in able.values())
        # A part that shares the ensemble's mechanism has folded it already.
        shared = [
            new.propensity
            for number, new in zip(able, parts, strict=True)
            if self.parts[number].propensity is self.propensity
        ]
        own = self.propensity if isinstance(self.propensity, FactoredPropensity) else None
        bare = np.append(layout.cells.counts[side] == 0, True)
        return replace(
            self,
            transform=self.transform.for_columns(layout.cells) if side else self.transform,
            propensity=shared[0] if shared else own and own.fold(layout, side),
            parts=parts,
            names=tuple(self.names[number] for number in able),
            methods=(),
            weights=weights / weights.sum(axis=0),
            sampler=numbers.index(self.sampler) if self.sampler in able else samplers[0],
            bare_rows=self.bare_rows if side else bare & self.bare_rows[-1],
            bare_columns=bare & self.bare_columns[-1] if side else self.bare_columns,
            specialist=None if self.specialist is None else numbers.index(self.specialist),
        )

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.weights.shape == (len(self.parts), width) == (len(self.names), width))
        require(self.bare_rows.shape == (height,) and self.bare_columns.shape == (width,))
        require(self.specialist is None or 0 <= self.specialist < len(self.parts))
        require(self.weights.min() >= 0 and np.allclose(self.weights.sum(axis=0), 1))
        require(0 <= self.sampler < len(self.parts) and isinstance(self.parts[self.sampler], Drawing))
        for part in self.parts:
            part.verify(height, width, features)
