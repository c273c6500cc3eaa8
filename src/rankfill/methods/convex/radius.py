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
    exact = spectrum.can_be_exact(cells.shape)
    if exact:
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
    scale = LEAST_SCALE * half_squares(cells)
    state = Iterate.zero(cells.shape, np.float64)
    sweeps = 0
    last_ridge, last_norm = max(largest, 1e-12), 0.0
    ridge = last_ridge / 2
    tol = max(0.01, goal.tol / 4)

    for _ in range(_MOST_SOLVES):
        inner_goal = Goal(tol, max(goal.max_iterations - sweeps, 1), goal.seed, rough=tol > goal.tol)
        state = solve(cells, Regulariser(ridge, rates), state, inner_goal)
        sweeps += state.sweeps

        norm = Regulariser(1.0, rates).value(state.left, state.right)
        shrink = np.sqrt(radius / max(norm, radius))
        answer = replace(state, left=shrink * state.left, right=shrink * state.right, sweeps=sweeps)
        certificate = _certify(cells, answer, rates, radius, scale, goal)
        if certificate.converged or sweeps >= goal.max_iterations:
            break

        next_ridge = _secant_step(ridge, norm, last_ridge, last_norm, radius)
        last_ridge, last_norm = ridge, norm
        ridge = next_ridge
        # The solves need only be as exact as the penalty is near.
        tol = max(min(tol, abs(norm / radius - 1) / 30), 1e-14)
    return ridge if certificate.converged else last_ridge, replace(answer, certificate=certificate)


def _secant_step(ridge: float, norm: float, last_ridge: float, last_norm: float, radius: float) -> float:
    """The next ridge to try, kept near this one."""
    slope = (norm - last_norm) / (ridge - last_ridge) if ridge != last_ridge else 0.0
    if not slope < 0:  # the norm falls as the ridge grows, though rough solves can hide it
        slope = -max(norm, radius) / ridge
    return float(np.clip(ridge + (radius - norm) / slope, ridge / 3, 2 * ridge))
