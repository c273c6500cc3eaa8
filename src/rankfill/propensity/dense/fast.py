"""One over-relaxed ADMM loop: likelihood and constraints on one side, the nuclear norm on the other."""

import numpy as np
from scipy import linalg

from rankfill.common.arrays import Array
from rankfill.propensity.dense.certificate import certify, infeasibility
from rankfill.propensity.dense.mask import Mask
from rankfill.propensity.dense.problem import Point, Solution

RELAXATION = 1.6
SPARE_DIRECTIONS = 12
LONGEST_STEP = 2.0


class Thresholder:
    """Soft-thresholds a slowly changing matrix, with one step of subspace iteration a call."""

    def __init__(self, cells: Mask, right: Array) -> None:
        self.cells = cells
        self.random = np.random.default_rng(0)
        self.basis = self._resized(np.asarray(right * cells.column_scale, cells.dtype), right.shape[1])

    def _resized(self, basis: Array, rank: int) -> Array:
        width = min(rank + SPARE_DIRECTIONS + rank // 4, *self.cells.signs.shape)
        fresh = self.random.standard_normal((len(basis), max(width - basis.shape[1], 0)))
        return np.hstack([basis[:, :width], fresh], dtype=basis.dtype)

    def __call__(self, matrix: Array, threshold: float) -> tuple[Array, Array, Array]:
        """Balanced factors of the thresholded matrix, and its singular values."""
        row_scale, column_scale = self.cells.row_scale, self.cells.column_scale
        while True:
            image = row_scale * (matrix @ (column_scale * self.basis))
            left, _ = linalg.qr(image, mode="economic", overwrite_a=True, check_finite=False)
            right = column_scale * ((row_scale * left).T @ matrix).T

            squares, rotation = linalg.eigh(right.T @ right, check_finite=False, driver="evd")
            values = np.sqrt(np.maximum(squares[::-1], 1e-20))
            rotation = np.ascontiguousarray(rotation[:, ::-1])
            right = right @ rotation / values

            rank = int(np.count_nonzero(values > max(threshold, 1e-9)))
            self.basis = self._resized(right, rank)
            # If every direction tried is above the threshold there may be more: look again, more widely.
            if rank < len(values) or rank == min(matrix.shape):
                values = values[:rank] - threshold
                return *self.cells.balanced(left @ rotation[:, :rank], values, right[:, :rank]), values


def likelihood_step(
    cells: Mask, boxed: Array, offset: float, sum_multiplier: float, anchor: Array, coupling: float
) -> tuple[Array, float, float]:
    """One Newton step on −ℓ(μJ + X) + coupling/2 · ‖X − anchor‖² under the constraints. Returns X, μ and ν."""
    margins = boxed + offset
    margins *= cells.signs
    residuals = cells.link.negative_gradient(margins)
    curvature = cells.applicable(cells.link.curvature(margins, residuals))
    residuals *= cells.signs
    stiffness = curvature + coupling

    moved = anchor - boxed
    moved *= coupling
    moved += residuals
    moved -= sum_multiplier
    moved /= stiffness
    # Far out in a tail the curvature is no guide to what lies ahead.
    np.clip(moved, -LONGEST_STEP, LONGEST_STEP, out=moved)
    moved += boxed

    if cells.problem.zero_sum:
        reach = 1 / stiffness
        shift = cells.total(cells.clip(moved)) / cells.total(reach)
        sum_multiplier += shift
        moved -= shift * reach
    moved = cells.clip(moved)
    if cells.problem.offset is None:
        step = cells.total(residuals - curvature * (moved - boxed)) / max(cells.total(curvature), 1e-30)
        offset = cells.clip_offset(offset + min(max(step, -1), 1))
    return moved, offset, sum_multiplier


def _adapted_coupling(
    coupling: float, natural: float, apart: float, moved: float, must_stiffen: bool, iteration: int
) -> float:
    """Stiffen while X and Z disagree more than Z moves, and soften otherwise; ever more gently, so that it settles."""
    imbalance = min(max((apart + 1e-30) / (moved + 1e-30), 1 / 5), 5)
    if must_stiffen:
        imbalance = max(imbalance, 2)
    power = 0.25 / (1 + (iteration / 50) ** 2)
    adapted: float = max(coupling * imbalance**power, natural / 100)
    return adapted


def solve_fast(cells: Mask, penalty: float, tol: float, max_iterations: int, start: Solution | None) -> Solution:
    """Minimise −ℓ(μJ + X) + penalty · ‖Z‖* subject to X = Z, with the box and the zero sum imposed on X (`boxed`)."""
    first = start or cells.null_iterate()
    offset = cells.clip_offset(first.offset)
    sum_multiplier = first.sum_multiplier if cells.problem.zero_sum else 0.0
    deviations = np.asarray(first.left @ first.right.T, cells.dtype)
    boxed = cells.clip(deviations)
    threshold = Thresholder(cells, first.right)

    loss = cells.loss(offset + boxed)
    # The coupling should be near the loss's mean curvature, which rises and falls with the mean loss.
    natural = cells.link.largest_curvature * max(loss, 1.0) / cells.count
    coupling = natural
    dual = np.asarray(first.multiplier / coupling, cells.dtype)
    certify_below = tol / 2 * max(loss, 1.0)
    certify_by = 0

    for iteration in range(1, max_iterations + 1):
        anchor = deviations - dual
        boxed, offset, sum_multiplier = likelihood_step(cells, boxed, offset, sum_multiplier, anchor, coupling)
        dual += RELAXATION * boxed
        dual += (1 - RELAXATION) * deviations
        left, right, values = threshold(dual, penalty / coupling)
        before = deviations
        deviations = left @ right.T
        dual -= deviations

        # A certificate costs several iterations, so the residuals first say whether it is likely to succeed.
        apart = cells.total(np.square(deviations - boxed))
        moved = cells.total(np.square(deviations - before))
        estimate = coupling * (apart + moved * max(coupling / natural, 1))
        promising = estimate <= certify_below or 0 < certify_by <= iteration
        outside = promising and infeasibility(cells, deviations) > tol**0.5
        if iteration == max_iterations or (promising and not outside):
            iterate = Point(offset, left, right, values, coupling * dual, sum_multiplier)
            solution = certify(cells, iterate, penalty, tol, iteration)
            if solution.converged:
                break
            # The estimate goes as the residuals squared; the gap, at worst, as the residuals.
            certify_below = estimate * (tol / max(solution.gap, 1.5 * tol)) ** 2
            certify_by = iteration + 8 + iteration // 2

        must_stiffen = outside and estimate <= certify_below
        adapted = _adapted_coupling(coupling, natural, apart, moved, must_stiffen, iteration)
        dual *= coupling / adapted
        coupling = adapted
    return solution
