"""The low-rank missing mechanism of Mao, Wong and Chen: fit, choose β, then winsorise or re-estimate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require_choice, require_positive
from rankfill.common.stopping import Stop
from rankfill.engine import tables
from rankfill.engine.layout import Layout
from rankfill.errors import InputError, LimitError
from rankfill.propensity import dense, factored
from rankfill.propensity.aic import choose_by_aic
from rankfill.propensity.base import FactoredPropensity, PropensityModel, with_typical
from rankfill.propensity.likelihood import Likelihood
from rankfill.propensity.links import LINKS
from rankfill.propensity.simple import UniformPropensity

_QUANTILE_CELLS = 500_000
_FLOOD = 16
# In factored form: AIC's choice lies within a few times the noise's edge, and the rough ranks allow no fine search.
_FIRST_EDGES = 3.4
_REFINEMENTS = 1
STAGE = "missing mechanism"

Curve = list[tuple[float, float, int]]


@dataclass(frozen=True, kw_only=True)
class LowRankPropensity(PropensityModel):
    """θ = link(μ + Z), by maximum likelihood over all cells, less `penalty` · ‖Z‖*, with ΣZ = 0: equation (3.1).

    `trim` then bounds |Z| by `beta`, which is by default the (1 − t) quantile of |Z|: "winsorise" clips, and
    "re-estimate" fits Z again inside the bound at `refit_penalty`, equation (3.4). Penalties left unset are chosen
    by AIC. `alpha1` bounds |μ| and `alpha2` bounds |Z| in the first fit. `intercept=False` is the 1-bit form: no μ.
    """

    penalty: float | None = None
    trim: Literal["winsorise", "re-estimate"] | None = "winsorise"
    t: float = 0.1
    beta: float | None = None
    refit_penalty: float | None = None
    link: Literal["logistic", "probit"] = "logistic"
    intercept: bool = True
    alpha1: float | None = None
    alpha2: float | None = None
    solver: Literal["fast", "printed"] = "fast"
    tol: float = 1e-3

    def __post_init__(self) -> None:
        require_positive(self, "penalty", "refit_penalty")
        require_positive(self, "tol", required=True)
        require_positive(self, "t", zero=True, required=True)
        require_positive(self, "beta", "alpha1", "alpha2", zero=True)
        require_choice("trim", self.trim, ("winsorise", "re-estimate", None))
        require_choice("link", self.link, LINKS)
        require_choice("solver", self.solver, dense.SOLVERS)
        if self.t >= 1:
            raise InputError(f"t is the share of cells trimmed, so it must be below 1; got {self.t}.")

    @property
    def factorable(self) -> bool:
        return (self.link, self.solver, self.alpha1, self.alpha2) == ("logistic", "fast", None, None)

    def fit(self, layout: Layout, seed: int) -> FactoredPropensity:
        if layout.rate == 1:
            return UniformPropensity().fit(layout, seed)
        return self.trimmed(layout, self.untrimmed(layout, seed), seed)

    def untrimmed(self, layout: Layout, seed: int) -> FactoredPropensity:
        """Problem (3.1): densely and with a certificate where the matrix is small, and otherwise in factored form."""
        problem = self._dense_problem(layout)
        if problem is not None:
            return self._solve_dense(layout, problem, self.penalty)
        if not self.factorable:
            raise LimitError(
                f"The probit link, alpha1, alpha2 and the printed solver take at most {limits.DENSE_SOLVER_CELLS:,} "
                "cells, on one machine. Leave them unset: the logistic link without bounds has no such limit."
            )
        return self._solve_factored(layout, seed)

    def _solve_factored(self, layout: Layout, seed: int) -> FactoredPropensity:
        likelihood = Likelihood(layout, seed)
        start = factored.start(likelihood, self.intercept)
        tolerance = self.tol / 10

        def solve(penalty: float, warm: factored.Factors | None) -> factored.Factors:
            return factored.solve(likelihood, warm or start, penalty, self.intercept, tolerance, seed)

        def along_path(penalty: float, warm: factored.Factors | None) -> factored.Factors:
            """Roughly, since AIC moves by whole ranks. A flood of new ones has lost already, and is not followed."""
            if warm is None:  # the largest penalty leaves no factor
                zeros = (tables.zeros(count, 1, np.float32) for count in layout.mask.shape)
                return replace(start, loss=likelihood(start.offset, *zeros)[0])
            most = min(2 * warm.rank + _FLOOD, limits.FACTOR_WIDTH)
            return factored.solve(likelihood, warm, penalty, self.intercept, self.tol, seed, most)

        curve: Curve = []
        if self.penalty is None:
            _, _, singular_values = factored.probe(likelihood, start, width=8, seed=seed, rounds=4)
            largest = 1.01 * singular_values.max(initial=0)
            edge = factored.noise_edge(likelihood)
            penalty, factors, curve = choose_by_aic(
                along_path, float(largest), layout.mask.shape, STAGE, _FIRST_EDGES * edge, _REFINEMENTS, edge
            )
            factors = solve(penalty, factors)
        else:
            penalty = self.penalty
            factors = solve(penalty, None)
        return described(layout, factors, penalty, curve, "logistic", factors.rank)

    def trimmed(self, layout: Layout, fit: FactoredPropensity, seed: int) -> FactoredPropensity:
        """Winsorise an untrimmed fit, or go on from it to problem (3.4)."""
        if self.trim is None or not fit.left.any():
            return fit
        beta = _quantile(fit, 1 - self.t, seed) if self.beta is None else self.beta
        wants_refit = self.trim == "re-estimate" and beta > 0

        problem = self._dense_problem(layout) if wants_refit else None
        if problem is not None:
            problem = replace(problem, box=beta, offset=fit.offset, zero_sum=False)
            refit = self._solve_dense(layout, problem, self.refit_penalty)
            return replace(refit, description=f"{refit.description}, re-estimated within ±{beta:.3g}")

        description = f"{fit.description}, winsorised at ±{beta:.3g}"
        if wants_refit:
            description += f" (re-estimation takes at most {limits.DENSE_SOLVER_CELLS:,} cells, on one machine)"
        return replace(fit, box=min(beta, fit.box), description=description)

    def _dense_problem(self, layout: Layout) -> dense.MaskProblem | None:
        height, width = layout.mask.shape
        if height * width > limits.DENSE_SOLVER_CELLS or layout.data is None:
            return None

        mask = np.zeros((height, width), bool)
        applies = np.ones((height, width), bool)
        for shard in layout.mask.run(lambda shard: shard):
            cells = shard.first + shard.pattern.rows(), shard.pattern.indices
            mask[cells] = applies[cells] = shard.weights > 0
        return dense.MaskProblem(
            mask,
            self.link,
            box=np.inf if self.alpha2 is None else self.alpha2,
            offset=None if self.intercept else 0.0,
            offset_bound=np.inf if self.alpha1 is None else self.alpha1,
            zero_sum=self.intercept,
            row_copies=layout.rows.copies,
            column_copies=layout.columns.copies,
            applies=None if applies.all() else applies,
        )

    def _solve_dense(self, layout: Layout, problem: dense.MaskProblem, penalty: float | None) -> FactoredPropensity:
        curve: Curve = []
        solve = partial(dense.solve, problem, solver=self.solver, tol=self.tol)
        if penalty is None:
            penalty, solution, curve = choose_by_aic(
                lambda penalty, warm: solve(penalty, start=warm),
                dense.largest_penalty(problem),
                layout.mask.shape,
                STAGE,
            )
        else:
            solution = solve(penalty)

        reason = Stop.of(solution.converged)
        reason.warn("The missing mechanism's solver", "Raise its tol or its penalty.", solution.gap, self.tol)
        certificate = Certificate(
            solution.objective,
            solution.gap,
            solution.gap * solution.objective,
            reason,
            solution.iterations,
            infeasibility=solution.infeasibility,
        )
        fit = described(layout, solution, penalty, curve, self.link, solution.rank)
        return replace(fit, box=problem.box, certificate=certificate)


def described(
    layout: Layout, fit: factored.Factors | dense.Solution, penalty: float, curve: Curve, link: str, rank: int
) -> FactoredPropensity:
    return FactoredPropensity(
        layout.rows,
        layout.columns,
        f"{link}, rank {rank} at penalty {penalty:.3g}{' (AIC)' if curve else ''}",
        fit.offset,
        with_typical(fit.left, layout.rows),
        with_typical(fit.right, layout.columns),
        link,
        rank=rank,
        penalty=penalty,
        curve=tuple(curve),
    )


def _quantile(fit: FactoredPropensity, level: float, seed: int) -> float:
    """A quantile of |Z| over all cells, or over a sample of them in a large matrix."""
    rows, columns = fit.rows.slots, fit.columns.slots
    if len(rows) * len(columns) <= limits.DENSE_SOLVER_CELLS:
        scores: Floats = fit.left[rows] @ fit.right[columns].T
    else:
        random = np.random.default_rng(seed)
        sample = random.choice(rows, _QUANTILE_CELLS), random.choice(columns, _QUANTILE_CELLS)
        scores = tables.pair_products(fit.left, fit.right, *sample)
    return float(np.quantile(np.abs(scores), level))
