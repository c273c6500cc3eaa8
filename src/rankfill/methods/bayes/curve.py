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
            raise InputError(f"Every detection limit must be a finite number{' above zero' * problem.transform.log}.")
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
        """Lines past the slots get the median limit."""
        limits = np.full(len(flat.rows if self.by_row else flat.columns), np.median(self.limits))
        limits[: len(self.limits)] = self.limits
        terms: dict[str, Any] = {
            "rows" if self.by_row else "columns": -HARD_SLOPE
            * transform.scores(limits, slice(1 if self.by_row else None))
        }
        return replace(flat, **terms, slope=HARD_SLOPE, dropout=0.0)


def _matched(given: Any, rows: Labels, columns: Labels) -> tuple[Floats, bool]:
    advice = "Give one number, or a mapping or sequence with one for each column, or with one for each row."
    try:
        named = dict(given.items()) if hasattr(given, "items") else None
        numbers = np.asarray(given if named is None else list(named.values()), dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"The detection limits must be numbers. {advice}") from None
    if not numbers.ndim:
        return np.full(len(columns), numbers), False
    for labels in (columns, rows):
        if named is not None and np.all((found := Labels.of(list(named)).search(labels.values)) >= 0):
            return numbers[found], labels is rows
        if named is None and numbers.shape in (
            (len(labels),),
            (len(labels), 1) if labels is rows else (1, len(labels)),
        ):
            return numbers.ravel(), labels is rows
    raise InputError(
        f"The detection limits match neither the {len(columns):,} columns nor the {len(rows):,} rows. {advice}"
    )


class CurveLearner:
    """Gauss-Newton steps on the curve's likelihood. Row and column terms are shrunk by variances learned on the way,
    so the same model serves with samples as rows or as columns. A side that is not `free` has next to none."""

    def __init__(self, sites: Sites, free: tuple[bool, bool], level: float) -> None:
        self.sites, self.free = sites, free
        self.lines = [np.r_[seen, missed] for seen, missed in zip(sites.observed, sites.missing, strict=True)]
        self.variances, self.level, self.steps = [0.01 if each else 1e-4 for each in free], level, 0

    def step(self, curve: Detection, means: Floats, variances: Floats, shares: Floats) -> Detection:
        """The arguments describe the missing cells' values, as if it were not known that they are missing, and
        their chances of having been too low."""
        lines, seen = self.lines, self.sites.values
        terms = [curve.rows, curve.columns - self.level]
        signs = np.r_[np.ones(len(seen)), -1 / np.sqrt(1 + curve.slope**2 * variances)]
        linear = curve.rows[lines[0]] + curve.columns[lines[1]] + curve.slope * np.r_[seen, means]
        z = np.maximum(signs * linear, -30)
        ratio = hazard(z)
        shares = np.r_[np.ones(len(seen)), shares]
        weights, gradients = signs**2 * np.maximum(shares * ratio * (z + ratio), 1e-6), shares * signs * ratio
        along = np.r_[seen, means] - linear * signs**2 * curve.slope * np.r_[np.zeros(len(seen)), variances]
        stiffness = [np.bincount(lines[side], weights, len(terms[side])) + 1 / self.variances[side] for side in (0, 1)]

        def additive(weighted: Floats, held: list[Floats]) -> tuple[list[Floats], Floats]:
            """The shrunk row and column terms that best explain a weighted target, and their sum by cell."""
            found: list[Floats] = [np.zeros(len(each)) for each in terms]
            for side in (1, 0) * 4:
                rest = weighted - weights * found[1 - side][lines[1 - side]]
                sums = np.bincount(lines[side], rest, len(terms[side]))
                found[side] = (sums - held[side] / self.variances[side]) / stiffness[side]
            return found, found[0][lines[0]] + found[1][lines[1]]

        # The level and the slope move jointly, with the terms profiled out.
        shared, nothing = np.stack([np.ones(len(along)), along]), [np.zeros_like(each) for each in terms]
        moves, explained = additive(gradients, terms)
        responses, absorbed = zip(*(additive(weights * each, nothing) for each in shared), strict=True)
        hessian = (shared * weights) @ (shared - absorbed).T + 1e-2 * np.eye(2)
        step = np.linalg.solve(hessian, shared @ (gradients - weights * explained) - 1e-2 * np.array([0, curve.slope]))
        length = 1 / max(1.0, abs(step[1]) / (0.3 * (1 + abs(curve.slope))))
        length *= settling(self.steps)
        self.steps += 1
        for side in (0, 1):
            move = moves[side] - step[0] * responses[0][side] - step[1] * responses[1][side]
            terms[side] = terms[side] + np.clip(length * move, -2, 2)
            informed = float(np.sum(1 - 1 / (self.variances[side] * stiffness[side])))
            # Where lines have few cells, free terms would explain their gaps before the slope had its turn.
            if self.free[side] and (self.steps > _HELD_STEPS or len(along) > _CELLS_FOR_FREE_TERMS * len(terms[side])):
                self.variances[side] = float(np.clip(terms[side] @ terms[side] / max(informed, 1e-9), 1e-4, 1e4))
        self.level += length * step[0]
        slope = float(np.clip(curve.slope + length * step[1], 0, _STEEPEST))
        return replace(curve, rows=terms[0], columns=self.level + terms[1], slope=slope)
