"""The detection curve: from limits that the user knows, or learned from which cells went undetected."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.censoring.detection import HARD_SLOPE, Detection, hazard
from rankfill.common.arrays import Floats
from rankfill.data.labels import Labels
from rankfill.engine.layout import Axis
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.bayes.sites import Sites, settling
from rankfill.transforms.transform import Transform

_STEEPEST = 100.0
_HELD_STEPS = 25
_CELLS_FOR_FREE_TERMS = 50


@dataclass(frozen=True, eq=False)
class KnownLimits:
    """A limit for each column's slot or, if `by_row`, each row's, in the data's units."""

    limits: Floats
    by_row: bool

    @classmethod
    def of(cls, given: Any, problem: Problem) -> "KnownLimits":
        layout = problem.layout
        limits, by_row = _matched(given, layout.rows.labels, layout.columns.labels)
        if not np.isfinite(limits).all() or (problem.transform.log and limits.min() <= 0):
            requirement = "a finite number above zero" if problem.transform.log else "a finite number"
            raise InputError(f"Every detection limit must be {requirement}.")

        data = problem.data
        # A few values just below a limit are usual. Many mean that it is in other units.
        below = data.values < limits[data.rows if by_row else data.columns]
        if below.mean() > 0.25:
            raise InputError(
                f"{below.mean():.0%} of the observed values lie below their detection limit. "
                "Give the limits in the data's own units."
            )

        axis: Axis = layout.rows if by_row else layout.columns
        return cls(np.bincount(axis.slots, limits) / axis.copies, by_row)

    def curve(self, transform: Transform, flat: Detection) -> Detection:
        """The slots of extra ids get the median limit."""
        limits = np.full(len(flat.rows if self.by_row else flat.columns), np.median(self.limits))
        limits[: len(self.limits)] = self.limits
        hard = replace(flat, slope=HARD_SLOPE, dropout=0.0)
        if self.by_row:  # the columns share one unit, so the first stands for all
            return replace(hard, rows=-HARD_SLOPE * transform.scores(limits, slice(1)))
        return replace(hard, columns=-HARD_SLOPE * transform.scores(limits, slice(None)))


def _matched(given: Any, rows: Labels, columns: Labels) -> tuple[Floats, bool]:
    """A limit for each column or for each row, and whether they go by row. Columns are tried first."""
    advice = "Give one number, or a mapping or sequence with one for each column, or with one for each row."
    try:
        named = dict(given.items()) if hasattr(given, "items") else None
        numbers = np.asarray(given if named is None else list(named.values()), dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"The detection limits must be numbers. {advice}") from None
    if not numbers.ndim:
        return np.full(len(columns), numbers), False

    for labels in (columns, rows):
        by_row = labels is rows
        if named is not None:
            places = Labels.of(list(named)).search(labels.values)
            if np.all(places >= 0):
                return numbers[places], by_row
        else:
            matrix_shape = (len(labels), 1) if by_row else (1, len(labels))
            if numbers.shape in ((len(labels),), matrix_shape):
                return numbers.ravel(), by_row
    raise InputError(
        f"The detection limits match neither the {len(columns):,} columns nor the {len(rows):,} rows. {advice}"
    )


class CurveLearner:
    """Gauss-Newton steps on the curve's likelihood. Row and column terms are shrunk by variances learned on the way,
    so the same model serves with samples as rows or as columns. A side that is not `free` has next to none."""

    def __init__(self, sites: Sites, free: tuple[bool, bool], level: float) -> None:
        self.sites = sites
        self.free = free
        # By side, the slot of each observed cell and then of each missing one.
        self.slots = [np.r_[observed, missing] for observed, missing in zip(sites.observed, sites.missing, strict=True)]
        self.variances = [0.01 if is_free else 1e-4 for is_free in free]
        self.level = level
        self.steps = 0

    def step(self, curve: Detection, means: Floats, variances: Floats, shares: Floats) -> Detection:
        """The arguments describe the missing cells' values, as if it were not known that they are missing, and
        their probabilities of having been too low."""
        terms = [curve.rows, curve.columns - self.level]
        weights, gradients, slope_regressor = self._linearised(curve, means, variances, shares)
        precisions = [
            np.bincount(self.slots[side], weights, len(terms[side])) + 1 / self.variances[side] for side in (0, 1)
        ]

        # The level and the slope move jointly, with the terms profiled out.
        regressors = np.stack([np.ones(len(slope_regressor)), slope_regressor])
        zero_terms = [np.zeros_like(side_terms) for side_terms in terms]
        moves, explained = self._backfit(gradients, terms, weights, precisions)
        regressor_fits = [
            self._backfit(weights * regressor, zero_terms, weights, precisions) for regressor in regressors
        ]
        responses, absorbed = zip(*regressor_fits, strict=True)
        hessian = (regressors * weights) @ (regressors - absorbed).T + 1e-2 * np.eye(2)
        gradient = regressors @ (gradients - weights * explained) - 1e-2 * np.array([0, curve.slope])
        level_step, slope_step = np.linalg.solve(hessian, gradient)

        length = 1 / max(1.0, abs(slope_step) / (0.3 * (1 + abs(curve.slope))))
        length *= settling(self.steps)
        self.steps += 1
        for side in (0, 1):
            move = moves[side] - level_step * responses[0][side] - slope_step * responses[1][side]
            terms[side] = terms[side] + np.clip(length * move, -2, 2)
            self._learn_variance(side, terms[side], precisions[side])
        self.level += length * level_step
        slope = float(np.clip(curve.slope + length * slope_step, 0, _STEEPEST))
        return replace(curve, rows=terms[0], columns=self.level + terms[1], slope=slope)

    def _linearised(
        self, curve: Detection, means: Floats, variances: Floats, shares: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """By cell: the probit log likelihood's curvature and gradient in the linear predictor, and the predictor's
        derivative in the slope. A missing cell's value is integrated out, which flattens its curve."""
        observed = self.sites.values
        values = np.r_[observed, means]
        signs = np.r_[np.ones(len(observed)), -1 / np.sqrt(1 + curve.slope**2 * variances)]
        linear = curve.rows[self.slots[0]] + curve.columns[self.slots[1]] + curve.slope * values
        z = np.maximum(signs * linear, -30)
        ratio = hazard(z)

        shares = np.r_[np.ones(len(observed)), shares]
        weights = signs**2 * np.maximum(shares * ratio * (z + ratio), 1e-6)
        gradients = shares * signs * ratio
        slope_regressor = values - linear * signs**2 * curve.slope * np.r_[np.zeros(len(observed)), variances]
        return weights, gradients, slope_regressor

    def _backfit(
        self, weighted_target: Floats, terms: list[Floats], weights: Floats, precisions: list[Floats]
    ) -> tuple[list[Floats], Floats]:
        """The shrunk moves of the row and column `terms` that best explain a target, and their sum by cell."""
        slots = self.slots
        moves: list[Floats] = [np.zeros(len(side_terms)) for side_terms in terms]
        for side in (1, 0) * 4:
            residuals = weighted_target - weights * moves[1 - side][slots[1 - side]]
            sums = np.bincount(slots[side], residuals, len(terms[side]))
            moves[side] = (sums - terms[side] / self.variances[side]) / precisions[side]
        return moves, moves[0][slots[0]] + moves[1][slots[1]]

    def _learn_variance(self, side: int, terms: Floats, precisions: Floats) -> None:
        # Where members have few cells, free terms would explain their gaps before the slope had its turn.
        many_cells = len(self.slots[side]) > _CELLS_FOR_FREE_TERMS * len(terms)
        if self.free[side] and (self.steps > _HELD_STEPS or many_cells):
            degrees_of_freedom = float(np.sum(1 - 1 / (self.variances[side] * precisions)))
            self.variances[side] = float(np.clip(terms @ terms / max(degrees_of_freedom, 1e-9), 1e-4, 1e4))
