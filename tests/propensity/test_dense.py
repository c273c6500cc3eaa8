from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, special

from rankfill import limits
from rankfill.errors import InputError, LimitError
from rankfill.propensity.dense import MaskProblem, largest_penalty, solve
from rankfill.propensity.dense.certificate import certify, lower_bound
from rankfill.propensity.dense.mask import Mask
from rankfill.propensity.links import LINKS

PENALTY = 1.2


def draw_mask(shape=(12, 9), seed=0, rank=2):
    random = np.random.default_rng(seed)
    scores = 1.5 * random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1])) - 0.7
    return random.random(shape) < special.expit(scores)


MASK = draw_mask()
APPLIES = np.random.default_rng(1).random(MASK.shape) < 0.85
PROBLEMS = {
    "fit": MaskProblem(MASK, box=0.6, zero_sum=True),
    "fit, offset at its bound": MaskProblem(MASK, box=0.6, zero_sum=True, offset_bound=0.05),
    "fit, no box": MaskProblem(MASK, zero_sum=True),
    "fit, cells left out": MaskProblem(MASK, box=0.6, zero_sum=True, applies=APPLIES),
    "free offset alone": MaskProblem(MASK, applies=APPLIES),
    "re-estimate": MaskProblem(MASK, box=0.5, offset=-0.4),
    "one bit": MaskProblem(MASK, box=0.8, offset=0.0),
}


def plain_objective(problem, offset, deviations, penalty=PENALTY):
    margins = np.where(problem.mask, 1, -1) * (offset + deviations)
    likelihood = special.log_expit(margins) if problem.link == "logistic" else special.log_ndtr(margins)
    applies = True if problem.applies is None else problem.applies
    return -likelihood.sum(where=applies) + penalty * np.linalg.norm(deviations, "nuc")


def reference(problem):
    """(μ, Z) from cvxpy. It has no exact probit loss, so that one is minimised by Newton steps, each a conic solve."""
    offset, deviations = cp.Variable(), cp.Variable(problem.mask.shape)
    constraints = [cp.sum(deviations) == 0] if problem.zero_sum else []
    constraints += [cp.abs(deviations) <= problem.box] if problem.box < np.inf else []
    constraints += [cp.abs(offset) <= problem.offset_bound] if problem.offset_bound < np.inf else []
    constraints += [offset == problem.offset] if problem.offset is not None else []
    margins = cp.multiply(np.where(problem.mask, 1, -1), offset + deviations)

    def minimise(losses):
        loss = cp.sum(losses if problem.applies is None else losses[problem.applies])
        cp.Problem(cp.Minimize(loss + PENALTY * cp.normNuc(deviations)), constraints).solve(cp.CLARABEL)

    if problem.link == "logistic":
        minimise(cp.logistic(-margins))
    else:
        at = np.zeros(problem.mask.shape)
        for _ in range(4):
            hazard = np.exp(-(at**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(at)
            minimise(cp.multiply(hazard * (hazard + at) / 2, (margins - at) ** 2) - cp.multiply(hazard, margins))
            at = margins.value
    return offset.value, deviations.value


@pytest.mark.parametrize(
    ("name", "link"), [(name, "logistic") for name in PROBLEMS] + [("fit", "probit"), ("re-estimate", "probit")]
)
def test_both_solvers_reach_the_reference_optimum(name, link):
    problem = replace(PROBLEMS[name], link=link)
    offset, deviations = reference(problem)
    optimum = plain_objective(problem, offset, deviations)
    assert problem.box == np.inf or np.abs(deviations).max() == pytest.approx(problem.box)

    for solver in ("fast", "printed"):
        solution = solve(problem, PENALTY, solver=solver, tol=1e-8)
        fitted = solution.left @ solution.right.T
        assert solution.converged
        assert solution.objective == pytest.approx(optimum, rel=1e-6)
        assert plain_objective(problem, solution.offset, fitted) == pytest.approx(optimum, rel=1e-5)
        np.testing.assert_allclose(solution.offset + fitted, offset + deviations, atol=3e-3)
        np.testing.assert_allclose(solution.left.T @ solution.left, solution.right.T @ solution.right, atol=1e-6)
        assert np.abs(fitted).max() <= problem.box + solution.infeasibility + 1e-12
        assert not problem.zero_sum or abs(fitted.mean()) <= solution.infeasibility + 1e-12
        assert abs(solution.offset) <= problem.offset_bound
        assert solution.infeasibility <= 1e-4

        for steps in (1, 3, 10):
            early = solve(problem, PENALTY, solver=solver, tol=1e-8, max_iterations=steps)
            assert lower_bound(Mask(problem, np.float64), early, PENALTY) <= optimum * (1 + 1e-7)
            assert early.objective - optimum <= (early.gap + 1e-7) * early.objective


def test_the_gap_agrees_with_a_plain_dual():
    problem = PROBLEMS["re-estimate"]
    solution = solve(problem, PENALTY, tol=1e-9, max_iterations=8)
    multiplier = solution.multiplier * min(1, PENALTY / np.linalg.norm(solution.multiplier, 2))
    best = np.clip(special.logit(np.clip(MASK - multiplier, 0, 1)) - problem.offset, -problem.box, problem.box)
    dual = plain_objective(problem, problem.offset, best, penalty=0) + np.sum(multiplier * best)
    assert not solution.converged
    assert solution.gap == pytest.approx(abs(1 - dual / solution.objective), rel=1e-6)


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_spoiled_answer_is_rejected(name):
    solution = solve(PROBLEMS[name], PENALTY, tol=1e-6)
    cells = Mask(PROBLEMS[name], np.float64)
    assert certify(cells, solution, PENALTY, 1e-5, 0).converged
    for factor in (0.7, 1.4):
        spoiled = replace(solution, left=solution.left * factor, singular_values=solution.singular_values * factor)
        assert not certify(cells, spoiled, PENALTY, 1e-5, 0).converged


@pytest.mark.parametrize("solver", ["fast", "printed"])
@pytest.mark.parametrize("name", ["fit", "re-estimate"])
def test_copies_equal_the_expanded_problem(name, solver):
    row_copies, column_copies = np.array([5, 2] + [1] * 10), np.array([1] * 8 + [3])
    cells = np.ix_(np.repeat(np.arange(12), row_copies), np.repeat(np.arange(9), column_copies))
    problems = (
        replace(PROBLEMS[name], row_copies=row_copies, column_copies=column_copies),
        replace(PROBLEMS[name], mask=MASK[cells]),
    )
    merged, expanded = (solve(problem, PENALTY, solver=solver, tol=1e-8) for problem in problems)
    assert largest_penalty(problems[0]) == pytest.approx(largest_penalty(problems[1]))
    assert (merged.loss, merged.rank) == (pytest.approx(expanded.loss, rel=1e-4), expanded.rank)
    np.testing.assert_allclose((merged.left @ merged.right.T)[cells], expanded.left @ expanded.right.T, atol=2e-3)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", ["fit", "re-estimate", "one bit"])
def test_the_largest_penalty_is_where_the_rank_leaves_zero(name, link):
    problem = replace(PROBLEMS[name], link=link)
    largest = largest_penalty(problem)
    assert solve(problem, largest).rank == 0
    assert solve(problem, 0.9 * largest).rank > 0


@pytest.mark.parametrize("link", LINKS)
def test_partial_decompositions_in_single_precision_find_the_same_answer(link):
    problem = MaskProblem(draw_mask((90, 130), rank=20), link, box=1.0, zero_sum=True)
    quick, exact = solve(problem, 6.0), solve(problem, 6.0, solver="printed", tol=1e-6)
    assert quick.converged
    assert quick.rank > 12
    assert quick.objective == pytest.approx(exact.objective, rel=2e-4)
    np.testing.assert_array_equal(solve(problem, 6.0).left, quick.left)
    assert solve(problem, 6.0, start=exact).iterations < quick.iterations


def test_flattening_against_the_box_is_not_counted_as_rank():
    solution = solve(MaskProblem(draw_mask((150, 150)), box=1.0, offset=-0.7), 11.0)
    assert solution.rank == 2
    assert solution.left.shape[1] > 4


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    "mask", [np.ones((4, 3), bool), np.zeros((4, 3), bool), MASK[:1], MASK[:, :1], np.eye(30, dtype=bool)]
)
@pytest.mark.parametrize("settings", [{"zero_sum": True}, {"offset": 0.0}, {"offset": -1.0, "box": 0.0}])
def test_degenerate_masks_converge(mask, link, settings):
    problem = MaskProblem(mask, link, **settings)
    assert solve(problem, largest_penalty(problem) / 2).converged


@pytest.mark.parametrize("link", LINKS.values())
def test_links_are_consistent_far_into_the_tails(link):
    margins = np.array([-30, -5, -0.3, 0, 1, 5, 30.0])
    pull = link.negative_gradient(margins)
    slope, bend = ((each(margins - 1e-5) - each(margins + 1e-5)) / 2e-5 for each in (link.loss, link.negative_gradient))
    np.testing.assert_allclose(pull, slope, atol=1e-7)
    np.testing.assert_allclose(link.curvature(margins, pull), bend, atol=1e-7)
    np.testing.assert_allclose(link.inverse(link.probability(margins[:-1])), margins[:-1], atol=1e-8)
    for margin, each in zip(margins[1:-1], pull[1:-1], strict=True):
        least = optimize.minimize_scalar(lambda m, each=each: link.loss(m) + each * m, (margin - 1, margin + 1)).fun
        assert link.entropy(np.array([each])) == pytest.approx(least, abs=1e-10)
    extreme = np.array([-1e4, 1e4], np.float32)
    assert np.isfinite([link.loss(extreme), link.negative_gradient(extreme), link.entropy(np.float32([0, 1]))]).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"mask": MASK.astype(float)},
        {"link": "cauchit"},
        {"box": -1.0},
        {"offset": np.nan},
        {"row_copies": np.ones(3)},
        {"applies": np.zeros_like(MASK)},
    ],
)
def test_bad_problems_are_refused(settings):
    with pytest.raises(InputError):
        MaskProblem(**{"mask": MASK} | settings)


@pytest.mark.parametrize("settings", [{"penalty": -1.0}, {"solver": "slow"}, {"tol": 0}, {"max_iterations": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        solve(MaskProblem(MASK), **{"penalty": 1.0} | settings)


def test_a_large_problem_is_refused_at_once():
    with pytest.raises(LimitError, match="winsorise"):
        MaskProblem(np.broadcast_to(True, (2, limits.DENSE_SOLVER_CELLS)))
