"""Which variables are fitted and weighted by their relative errors.

Where positive rows differ in size many times over, as countries or proteins do, the largest would choose the weights,
and their errors would swamp the smallest. Every candidate then works on the variable's Box-Cox scale.
"""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.regime import Regime
from rankfill.methods.base import Problem
from rankfill.methods.ordered import grid
from rankfill.transforms.power import power_transform_of

_WIDE = np.log(20)  # between the rows at the 5th and the 95th percentile of size


def on_relative_scale(problem: Problem) -> Problem:
    """The problem with such variables at their Box-Cox powers."""
    order, transform, dense = problem.order, problem.transform, problem.layout.dense
    if transform.log or problem.schema.regime is Regime.SERIES:
        return problem
    is_grouped = order is not None and order.groups is not None
    wide = np.zeros(len(transform.powers), bool)
    if order is not None and is_grouped:
        wide[: dense.shape[1]] = [_rows_differ_in_size(panel) for panel in grid.stacked(order, dense)]
    elif problem.encoding.is_identity and (problem.schema.variables.axis != "columns" or _in_one_unit(dense)):
        wide[:] = _rows_differ_in_size(dense)
    if not wide.any():
        return problem
    chosen = power_transform_of(transform, dense, problem.encoding, problem.layout.columns.slots, not is_grouped)
    if chosen is None:
        return problem
    powers, shifts = np.where(wide, chosen.powers, 1), np.where(wide, chosen.shifts, 0)
    return replace(problem, transform=replace(transform, powers=powers, shifts=shifts))


def _mean_logarithms(values: Floats, axis: int) -> Floats:
    counts = np.sum(values > 0, axis=axis)
    sums = np.log(np.where(values > 0, values, 1)).sum(axis=axis)
    return np.asarray(sums[counts > 0] / counts[counts > 0])


def _rows_differ_in_size(values: Floats) -> bool:
    sizes = _mean_logarithms(values, 1)
    return bool(len(sizes) and not np.any(values < 0) and np.ptp(np.quantile(sizes, [0.05, 0.95])) > _WIDE)


def _in_one_unit(dense: Floats) -> bool:
    sizes = _mean_logarithms(dense, 0)
    return bool(len(sizes) > 2 and np.ptp(sizes) < _WIDE / 2)
