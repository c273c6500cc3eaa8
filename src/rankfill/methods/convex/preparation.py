"""Weights, units and offsets are settled first and taken out, so that what is left is convex and can be certified."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from rankfill.common.arrays import Floats
from rankfill.common.certificate import Certificate
from rankfill.engine.cells import Cells
from rankfill.errors import InputError
from rankfill.methods.base import Problem, Reference
from rankfill.methods.convex import weights as weighting
from rankfill.methods.convex.offsets import Offsets, fit_offsets
from rankfill.methods.convex.scorer import ConvexScorer, RowRule
from rankfill.propensity import Propensity, PropensityModel
from rankfill.transforms.transform import Transform

_LARGEST_TILT = 1.5


@dataclass(frozen=True, eq=False)
class Prepared:
    """`cells` are weighted and standardised, and `centred` have their offsets taken out too."""

    cells: Cells
    centred: Cells
    offsets: Offsets
    transform: Transform
    propensity: Propensity
    rule: RowRule
    center: bool
    dtype: type[np.floating[Any]]
    slot_counts: tuple[int, int]

    @property
    def unit(self) -> float:
        """Penalties, radii and objectives are in the data's unit, or in standard units if each column has its own."""
        return 1.0 if self.transform.by_column else float(self.transform.scales[0]) or 1.0

    @property
    def rates(self) -> tuple[Floats, Floats]:
        return np.ones(self.cells.shape[0]), np.ones(self.cells.shape[1])

    def in_units(self, certificate: Certificate) -> Certificate:
        square = self.unit * self.unit
        return replace(
            certificate, objective=square * certificate.objective, absolute_gap=square * certificate.absolute_gap
        )

    def scorer(self, *factors: Floats, rule: dict[str, Any] | None = None, **scorer_fields: Any) -> ConvexScorer:
        """From the left and right factors, if any. `rule` says how a new row gets its factor."""
        extra = [slots - count for slots, count in zip(self.slot_counts, self.cells.shape, strict=True)]
        sides = factors or [np.zeros((count, 0)) for count in self.cells.shape]
        left, right = (np.pad(side, ((0, more), (0, 0))) for side, more in zip(sides, extra, strict=True))

        offsets = self.offsets
        row_rule = replace(self.rule, stiffness=offsets.stiffness, column_stiffness=offsets.column_stiffness)
        return ConvexScorer(
            transform=self.transform,
            propensity=self.propensity,
            left=left,
            right=right,
            row_offsets=np.pad(offsets.rows, (0, extra[0])),
            column_offsets=offsets.mean + np.pad(offsets.columns, (0, extra[1])),
            rule=replace(row_rule, **(rule or {})),
            **scorer_fields,
        )

    @property
    def description(self) -> str:
        parts = ["centred" if self.center else "uncentred"]
        if self.transform.by_column:
            parts.append("a scale for each column")
        if self.rule.tilt:
            parts.append(f"weights tilted by {self.rule.tilt:.3g} per standard deviation to match the reference")
        return ", ".join(parts)


def prepare(
    problem: Problem,
    *,
    weights: Any = None,
    center: bool = True,
    column_scales: bool | None = None,
    offsets: bool = True,
    dtype: type[np.floating[Any]] = np.float64,
) -> Prepared:
    if column_scales and not center:
        raise InputError("column_scales=True needs center=True. Leave one of them out.")

    cells, propensity = weighting.weigh(problem, weights)
    cells.counts = problem.layout.cells.counts
    transform = problem.transform.standardised(cells, column_scales) if center else problem.transform.uncentred(cells)
    mean_weight = weighting.mean_weight(cells)
    cells = transform.apply(weighting.divided(cells, mean_weight), dtype)

    tilt = _tilt(cells, transform, problem.reference) if problem.reference is not None else 0.0
    if tilt:
        cells = weighting.tilted(cells, tilt)
        tilted_mean_weight = weighting.mean_weight(cells)
        cells = weighting.divided(cells, tilted_mean_weight)
        mean_weight *= tilted_mean_weight
    cells.counts = problem.layout.cells.counts

    if center and offsets:
        fitted_offsets = fit_offsets(cells)
        centred = fitted_offsets.taken_from(cells)
    else:
        fitted_offsets = Offsets.none(cells.shape)
        centred = cells
    rule = RowRule(np.inf, np.inf, mean_weight if isinstance(weights, PropensityModel) else 0.0, tilt)
    return Prepared(cells, centred, fitted_offsets, transform, propensity, rule, center, dtype, problem.slot_counts)


def _tilt(cells: Cells, transform: Transform, reference: Reference) -> float:
    """The tilt of the propensities at which weighted offsets are right on average at the reference cells."""
    rows, columns = reference.rows, reference.columns
    values = transform.scores(reference.values, columns)

    def excess(tilt: float) -> float:
        offsets = fit_offsets(weighting.tilted(cells, tilt))
        errors = offsets.mean + offsets.rows[rows] + offsets.columns[columns] - values
        return float(errors.sum() - 4 * tilt)  # the last term keeps a handful of cells from moving every weight

    for end in (-_LARGEST_TILT, _LARGEST_TILT):
        if excess(end) * end >= 0:
            return end
    return float(scipy.optimize.brentq(excess, -_LARGEST_TILT, _LARGEST_TILT, xtol=1e-4))
