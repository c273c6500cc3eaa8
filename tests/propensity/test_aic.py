from types import SimpleNamespace

import numpy as np
import pytest

from rankfill.common import progress
from rankfill.datasets import simulate
from rankfill.propensity.aic import choose_by_aic
from rankfill.propensity.dense import MaskProblem, largest_penalty, solve


def choose(problem):
    return choose_by_aic(
        lambda penalty, start: solve(problem, penalty, tol=1e-3, start=start),
        largest_penalty(problem),
        problem.mask.shape,
        "mechanism",
    )


def test_both_steps_find_the_rank_of_the_papers_simulation():
    mask = ~np.isnan(simulate(300, rank=11, seed=0).data.to_dense())
    _, fit, curve = choose(MaskProblem(mask, zero_sum=True))
    assert abs(fit.rank - 11) <= 2
    assert len(curve) <= 16
    box = np.quantile(np.abs(fit.left @ fit.right.T), 0.9)
    assert abs(choose(MaskProblem(mask, box=box, offset=fit.offset))[1].rank - 11) <= 3


@pytest.mark.parametrize(("shape", "share"), [((200, 200), 0.2), ((400, 25), 0.9), ((60, 300), 0.05)])
def test_a_uniform_mask_has_rank_zero(shape, share):
    _, fit, curve = choose(MaskProblem(np.random.default_rng(0).random(shape) < share, zero_sum=True))
    assert fit.rank == 0
    assert len(curve) <= 6


def test_the_walk_goes_on_past_an_early_rise_and_reports_each_step():
    # Soft-thresholding under squared loss: thirty equal factors that at first cost more than they explain, then noise.
    strengths = np.concatenate([np.full(30, 75.0), np.linspace(45, 0, 470)])

    def shrink(penalty, start):
        return SimpleNamespace(loss=np.sum(np.minimum(strengths, penalty) ** 2) / 2, rank=np.sum(strengths > penalty))

    steps = []
    with progress.listening(lambda stage, done, total: steps.append((stage, done))):
        penalty, fit, curve = choose_by_aic(shrink, 75.0, (500, 500), "mechanism")
    penalties, criteria, _ = zip(*curve, strict=True)
    assert criteria[1] > criteria[0]
    assert fit.rank == 30
    assert 45 <= penalty < 47
    assert min(criteria) == 2 * fit.loss + 2 * 30 * 970
    assert list(penalties) == sorted(penalties, reverse=True)
    assert steps == [("mechanism", done + 1) for done in range(len(curve))]


def test_a_largest_penalty_of_zero_is_solved_once():
    _, _, curve = choose_by_aic(lambda penalty, start: SimpleNamespace(loss=0.0, rank=0), 0.0, (3, 3), "mechanism")
    assert curve == [(0.0, 0.0, 0)]
