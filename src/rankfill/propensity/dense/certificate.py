"""How far an iterate is from optimal and from feasible, whichever solver made it."""

import numpy as np

from rankfill.common.arrays import Array
from rankfill.propensity.dense.mask import Mask
from rankfill.propensity.dense.problem import Point, Solution


def split_forces(cells: Mask, iterate: Point) -> tuple[Array, Array, Array]:
    """Write the multipliers as observed − missing − box: what the likelihood can supply from inside the box, on its
    two kinds of cell, and the rest."""
    box = cells.problem.box
    margins = np.array([-iterate.offset, iterate.offset])  # of a missing cell and an observed one, at Z = 0
    missing_low, observed_low = cells.link.negative_gradient(margins + box).astype(cells.dtype)
    missing_high, observed_high = cells.link.negative_gradient(margins - box).astype(cells.dtype)

    force = iterate.multiplier + iterate.sum_multiplier
    observed = np.clip(force, observed_low, observed_high) * (cells.signs > 0)
    missing = np.clip(-force, missing_low, missing_high) * (cells.signs < 0)
    box_force = observed - missing - force if box < np.inf else np.zeros_like(force)
    return observed, missing, box_force


def fitted_rank(cells: Mask, iterate: Point, deviations: Array) -> int:
    """The rank of Z, less the directions that are there only to flatten it against the box.

    Those are many and small, and are not free parameters. A direction counts if a Newton step on its singular value,
    with the box's force taken away, would leave it positive. With the box inactive, all count.
    """
    if cells.problem.box == np.inf:
        return len(iterate.singular_values)
    margins = cells.signs * (iterate.offset + cells.clip(deviations))
    curvature = cells.applicable(cells.link.curvature(margins, cells.link.negative_gradient(margins)))

    def by_direction(forces: Array, power: int) -> Array:
        left = iterate.left**power * cells.row_copies[:, None]
        right = iterate.right**power * cells.column_copies[:, None]
        return np.asarray(np.sum(left * (forces @ right), axis=0))

    _, _, box_force = split_forces(cells, iterate)
    return int(np.count_nonzero(by_direction(curvature, 2) + by_direction(box_force, 1) > 0))


def lower_bound(cells: Mask, iterate: Point, penalty: float) -> float:
    """A value that no feasible point's objective is below.

    Take residuals R, box forces B and a number ν (zero without ΣZ = 0) with ‖R − B − νJ‖op ≤ penalty. Then

        objective ≥ Σ entropy(|R|) − box · Σ|B| − μ ΣR

    at every feasible point. The iterate's multipliers are split into R and B, and repaired until they qualify.
    """
    problem = cells.problem
    box = float(problem.box)
    offset = iterate.offset
    observed, missing, box_force = split_forces(cells, iterate)

    upward, downward = cells.total(observed), cells.total(missing)
    if problem.offset is not None:
        offset_cost = offset * (upward - downward)
    elif abs(offset) == problem.offset_bound:
        offset_cost = abs(offset * (upward - downward))
    else:
        # A free μ needs ΣR = 0. Scaling the stronger side down keeps every residual possible.
        if upward > downward:
            observed *= downward / upward
        elif downward > upward:
            missing *= upward / downward
        offset_cost = 0.0

    norm = cells.operator_norm(observed - missing - box_force - iterate.sum_multiplier)
    scale = penalty / norm if norm > penalty else 1.0
    box_cost = box * cells.total(np.abs(box_force)) if box < np.inf else 0.0
    return cells.total(cells.link.entropy(scale * (observed + missing))) - scale * (box_cost + offset_cost)


def infeasibility(cells: Mask, deviations: Array) -> float:
    outside = float(max(deviations.max(), -deviations.min())) - cells.problem.box
    off_centre = abs(cells.total(deviations)) / cells.count if cells.problem.zero_sum else 0.0
    return max(outside, off_centre)


def certify(cells: Mask, iterate: Point, penalty: float, tol: float, iterations: int) -> Solution:
    deviations = iterate.left @ iterate.right.T
    loss = cells.loss(iterate.offset + cells.clip(deviations))
    objective = loss + penalty * float(iterate.singular_values.sum())
    # A slightly infeasible point can score below the bound, which is no more converged than scoring above it.
    gap = abs(objective - lower_bound(cells, iterate, penalty)) / max(objective, 1.0)
    violation = infeasibility(cells, deviations)
    return Solution(
        iterate.offset,
        iterate.left,
        iterate.right,
        iterate.singular_values,
        iterate.multiplier,
        iterate.sum_multiplier,
        penalty=penalty,
        rank=fitted_rank(cells, iterate, deviations),
        loss=loss,
        objective=objective,
        gap=gap,
        infeasibility=violation,
        iterations=iterations,
        converged=gap <= tol and violation <= tol**0.5,
    )
