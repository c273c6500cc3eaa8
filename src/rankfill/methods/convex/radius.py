"""The nuclear norm as a constraint: search for the penalty whose answer has that norm."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.certificate import Certificate
from rankfill.common.stopping import Stop
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.methods.convex import spectrum
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.convex.residuals import Residuals
from rankfill.methods.convex.solver import LEAST_SCALE, NORM_ERROR, Goal, Iterate, half_squares, solve

_MOST_SOLVES = 80


def _certify(
    cells: Cells, state: Iterate, rates: tuple[Floats, Floats], radius: float, scale: float, goal: Goal
) -> Certificate:
    """gap = radius · ‖G‖op − ⟨G, A⟩, or the loss itself where that is less."""
    if cells.shape[1] > cells.shape[0]:
        return _certify(cells.turned(), state.transposed(), rates[::-1], radius, scale, goal)
    residuals = Residuals(cells, tables.padded(state.left, np.float64), tables.padded(state.right, np.float64))
    operator = spectrum.Operator(residuals, rates[0] ** -0.5, rates[1] ** -0.5)
    if exact := spectrum.can_be_exact(cells.shape):
        norm = spectrum.Exact(operator, state.right, 0).norm
    else:
        probes = np.random.default_rng(goal.seed).standard_normal((cells.shape[1], 16))
        subspace = spectrum.Subspace(operator, state.right / operator.column_scales[:, None], probes, 3)
        subspace.refine(NORM_ERROR * goal.tol)
        norm = subspace.norm
    gap = float(np.clip(radius * norm - residuals.along + 2 * residuals.loss, 0, residuals.loss))
    relative = gap / (max(residuals.loss, scale) or 1)
    return Certificate(residuals.loss, relative, gap, Stop.of(relative <= goal.tol), state.sweeps, not exact)


def solve_within(
    cells: Cells, radius: float, rates: tuple[Floats, Floats], largest: float, goal: Goal
) -> tuple[float, Iterate]:
    """The penalty, and a certified answer within the radius. At the `largest` penalty the answer is zero."""
    state, scale, sweeps = Iterate.zero(cells.shape, np.float64), LEAST_SCALE * half_squares(cells), 0
    largest = max(largest, 1e-12)
    tried, ridge, tol = [(largest, 0.0)], largest / 2, max(0.01, goal.tol / 4)
    for _ in range(_MOST_SOLVES):
        inner = Goal(tol, max(goal.max_iterations - sweeps, 1), goal.seed, rough=tol > goal.tol)
        state = solve(cells, Regulariser(ridge, rates), state, inner)
        sweeps += state.sweeps
        norm = Regulariser(1.0, rates).value(state.left, state.right)
        shrink = np.sqrt(radius / max(norm, radius))
        answer = replace(state, left=shrink * state.left, right=shrink * state.right, sweeps=sweeps)
        certificate = _certify(cells, answer, rates, radius, scale, goal)
        if certificate.converged or sweeps >= goal.max_iterations:
            break
        # A secant step, kept short. The solves need only be as exact as the penalty is near.
        (before, norm_before), miss = tried[-1], abs(norm / radius - 1)
        slope = (norm - norm_before) / (ridge - before) if ridge != before else 0.0
        tried.append((ridge, norm))
        slope = slope if slope < 0 else -max(norm, radius) / ridge
        ridge = float(np.clip(ridge + (radius - norm) / slope, ridge / 3, 2 * ridge))
        tol = max(min(tol, miss / 30), 1e-14)
    return tried[-1][0] if not certificate.converged else ridge, replace(answer, certificate=certificate)
