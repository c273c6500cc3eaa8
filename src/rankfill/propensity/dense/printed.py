"""Algorithms 1 and 2 of Mao, Wong and Chen's supplement inside backtracking FISTA, in the supplement's steps.

Its symbols here: Z `deviations`, G₁ `centred`, G₂ and G `boxed`, H `…_dual`, L `lipschitz`, u `COUPLING`, and
Z_old + ∇ℓ/L `target`. A large problem is better served by `fast`; this file is the one to read beside the paper.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from rankfill.common.arrays import Array
from rankfill.propensity.dense.certificate import certify
from rankfill.propensity.dense.mask import Mask
from rankfill.propensity.dense.problem import Point, Solution

COUPLING = 1.0
BACKTRACKING = 1.5
MOST_INNER_STEPS = 200


class Shrunk(NamedTuple):
    """A thresholded matrix, whole and as factors, and what the thresholding took off it."""

    deviations: Array
    left: Array
    right: Array
    singular_values: Array
    removed: Array


class Forces(NamedTuple):
    """The multipliers of the box and of ΣZ = 0. The supplement leaves the first H open; these carry it over."""

    box: Array | float = 0.0
    sum: float = 0.0


def soft_threshold(cells: Mask, matrix: Array, threshold: float) -> Shrunk:
    """The supplement's SVT."""
    left, values, right = linalg.svd(cells.scaled(matrix), full_matrices=False, check_finite=False)
    kept = values > threshold
    values = values[kept] - threshold
    left, right = cells.balanced(left[:, kept], values, right[kept].T)
    deviations = left @ right.T
    return Shrunk(deviations, left, right, values, matrix - deviations)


def algorithm_1(
    cells: Mask, target: Array, threshold: float, accuracy: float, forces: Forces
) -> tuple[Shrunk, Array, Forces]:
    """Minimise ½‖Z − target‖² + threshold · ‖Z‖* under ΣZ = 0 and the box. Returns Z and the multipliers."""
    u = COUPLING
    z = soft_threshold(cells, target - forces.box - forces.sum, threshold)
    centred = z.deviations - cells.total(z.deviations) / cells.count
    boxed = cells.clip(z.deviations)
    centred_dual = np.full_like(target, -forces.sum)
    boxed_dual = z.removed + forces.sum

    for _ in range(MOST_INNER_STEPS):
        # Step 1. Z is tied to two copies, which halves the threshold; the supplement prints it without the 2.
        z = soft_threshold(cells, (centred + boxed + (centred_dual + boxed_dual) / u) / 2, threshold / (2 * u))
        before = centred + boxed
        # Step 2
        centred = z.deviations - centred_dual / u
        centred -= cells.total(centred) / cells.count
        # Step 3
        boxed = cells.clip((target - boxed_dual + u * z.deviations) / (1 + u))
        # Step 4
        centred_dual = centred_dual - u * (z.deviations - centred)
        boxed_dual = boxed_dual - u * (z.deviations - boxed)
        # Step 5
        if _within(accuracy, z.deviations - centred, z.deviations - boxed, centred + boxed - before):
            break
    return z, 2 * u * z.removed, Forces(target - boxed - boxed_dual, -cells.total(centred_dual) / cells.count)


def algorithm_2(
    cells: Mask, target: Array, threshold: float, accuracy: float, forces: Forces
) -> tuple[Shrunk, Array, Forces]:
    """Minimise ½‖Z − target‖² + threshold · ‖Z‖* under the box, equation (S1.1). Returns as `algorithm_1` does."""
    u = COUPLING
    z = soft_threshold(cells, target - forces.box, threshold)
    boxed = cells.clip(z.deviations)
    dual = z.removed

    for _ in range(MOST_INNER_STEPS):
        # Step 1
        z = soft_threshold(cells, boxed + dual / u, threshold / u)
        before = boxed
        # Step 2
        boxed = cells.clip((target - dual + u * z.deviations) / (1 + u))
        # Step 3
        dual = dual - u * (z.deviations - boxed)
        # Step 4
        if _within(accuracy, z.deviations - boxed, boxed - before):
            break
    return z, u * z.removed, Forces(target - boxed - dual)


def _within(accuracy: float, *differences: Array) -> bool:
    return all(np.abs(difference).max() <= accuracy for difference in differences)


def solve_printed(cells: Mask, penalty: float, tol: float, max_iterations: int, start: Solution | None) -> Solution:
    """Minimise −ℓ(μJ + Z) + penalty · ‖Z‖* by FISTA with backtracking (Beck and Teboulle 2009)."""
    proximal_step = algorithm_1 if cells.problem.zero_sum else algorithm_2
    first = start or cells.null_iterate()
    offset = old_offset = cells.clip_offset(first.offset)
    deviations = old_deviations = np.asarray(first.left @ first.right.T, np.float64)
    lipschitz = cells.link.largest_curvature / BACKTRACKING**2
    momentum = 1.0
    movement = 1.0
    forces = Forces()

    for iteration in range(1, max_iterations + 1):
        old_loss = cells.loss(old_offset + old_deviations)
        gradient = cells.residuals(old_offset + old_deviations)
        # The supplement leaves the inner accuracy open. A fixed share of the last outer step wastes little.
        accuracy = max(movement / 10, tol)
        while True:
            new_offset = cells.clip_offset(old_offset + cells.total(gradient) / (lipschitz * cells.count))
            target = old_deviations + gradient / lipschitz
            z, multiplier, forces = proximal_step(cells, target, penalty / lipschitz, accuracy, forces)
            offset_step = new_offset - old_offset
            step = z.deviations - old_deviations
            model = cells.total(lipschitz / 2 * (offset_step**2 + step**2) - gradient * (offset_step + step))
            if cells.loss(new_offset + z.deviations) <= old_loss * (1 + 1e-12) + model:
                break
            lipschitz *= BACKTRACKING

        iterate = Point(new_offset, z.left, z.right, z.singular_values, lipschitz * multiplier, lipschitz * forces.sum)
        solution = certify(cells, iterate, penalty, tol, iteration)
        if solution.converged:
            break

        next_momentum = (1 + (1 + 4 * momentum**2) ** 0.5) / 2
        reach = (momentum - 1) / next_momentum
        old_offset = new_offset + reach * (new_offset - offset)
        old_deviations = z.deviations + reach * (z.deviations - deviations)
        offset, deviations = new_offset, z.deviations
        momentum = next_momentum
        movement = float(np.abs(step).max())
    return solution
