"""Weights, units and offsets are settled first and taken out, so that what is left is convex and can be certified."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from rankfill.common.arrays import Floats
from rankfill.common.certificate import Certificate
from rankfill.engine.cells import Cells
from rankfill.errors import InputError
from rankfill.methods.base import Problem, Reference
from rankfill.methods.convex import weights as weighting
from rankfill.methods.convex.estimate import ConvexEstimate, RowRule
from rankfill.methods.convex.offsets import Offsets, fit_offsets
from rankfill.methods.scaling import Scaling, fit_scaling, uncentred_scaling
from rankfill.propensity import Propensity, PropensityModel

_LARGEST_TILT = 1.5


@dataclass(frozen=True, eq=False)
class Prepared:
    """`cells` are weighted and standardised, and `centred` have their offsets taken out too."""

    cells: Cells
    centred: Cells
    offsets: Offsets
    scaling: Scaling
    propensity: Propensity
    rule: RowRule
    center: bool
    dtype: type

    @property
    def unit(self) -> float:
        """Penalties, radii and objectives are in the data's unit, or in standard units if each column has its own."""
        return 1.0 if self.scaling.by_column else float(self.scaling.scales[0]) or 1.0

    @property
    def rates(self) -> tuple[Floats, Floats]:
        return np.ones(self.cells.shape[0]), np.ones(self.cells.shape[1])

    def in_units(self, certificate: Certificate) -> Certificate:
        square = self.unit * self.unit
        return replace(
            certificate, objective=square * certificate.objective, absolute_gap=square * certificate.absolute_gap
        )

    def estimate(self, left: Floats, right: Floats, **rule: Any) -> ConvexEstimate:
        """With a last line of zeros on each side, for ids never seen."""
        left, right = (np.pad(side, ((0, 1), (0, 0))) for side in (left, right))
        rows, columns = np.append(self.offsets.rows, 0), self.offsets.mean + np.append(self.offsets.columns, 0)
        return ConvexEstimate(left, right, rows, columns, self.scaling, replace(self.rule, **rule))

    @property
    def description(self) -> str:
        parts = ["centred" if self.center else "uncentred"]
        if self.scaling.by_column:
            parts.append("a scale for each column")
        if self.rule.tilt:
            parts.append(f"weights tilted by {self.rule.tilt:.3g} a deviation to match the reference")
        return ", ".join(parts)


def prepare(problem: Problem, weights: Any, center: bool, column_scales: bool | None, dtype: type) -> Prepared:
    if column_scales and not center:
        raise InputError("column_scales=True needs center=True. Leave one of them out.")
    cells, propensity = weighting.weigh(problem, weights)
    if center:
        scaling = fit_scaling(cells, False if column_scales is None and problem.shared_scale else column_scales)
    else:
        scaling = uncentred_scaling(cells)
    mean = weighting.mean_weight(cells)
    cells = scaling.standardise(weighting.divided(cells, mean), dtype)
    tilt = 0.0 if problem.reference is None else _tilt(cells, scaling, problem.reference)
    if tilt:
        cells = weighting.tilted(cells, tilt)
        cells = weighting.divided(cells, again := weighting.mean_weight(cells))
        mean *= again
    cells.counts = problem.layout.cells.counts
    offsets = fit_offsets(cells) if center else Offsets.none(cells.shape)
    centred = offsets.taken_from(cells) if center else cells
    rule = RowRule(offsets.stiffness, mean if isinstance(weights, PropensityModel) else 0.0, tilt)
    return Prepared(cells, centred, offsets, scaling, propensity, rule, center, dtype)


def _tilt(cells: Cells, scaling: Scaling, reference: Reference) -> float:
    """The tilt of the propensities at which weighted offsets are right on average at the reference cells."""
    fresh = ~reference.observed
    rows, columns = reference.rows[fresh], reference.columns[fresh]
    values = scaling.standard(reference.values[fresh], columns)

    def excess(tilt: float) -> float:
        offsets = fit_offsets(weighting.tilted(cells, tilt))
        errors = offsets.mean + offsets.rows[rows] + offsets.columns[columns] - values
        return float(errors.sum() - 4 * tilt)  # the last term keeps a handful of cells from moving every weight

    for end in (-_LARGEST_TILT, _LARGEST_TILT):
        if excess(end) * end >= 0:
            return end
    return float(brentq(excess, -_LARGEST_TILT, _LARGEST_TILT, xtol=1e-4))
