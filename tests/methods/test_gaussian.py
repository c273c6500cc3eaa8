import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from rankfill.methods.gaussian import Gaussian, fit_gaussian


def conditioned(gaussian, row):
    """The textbook formulas, from the covariance."""
    seen = ~np.isnan(row)
    covariance = gaussian.covariance
    slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return gaussian.means + slopes @ (row - gaussian.means)[seen], np.diag(covariance - slopes @ covariance[seen])


@given(st.integers(0, 1000), st.integers(1, 7))
def test_conditioning_agrees_with_the_textbook(seed, width):
    random = np.random.default_rng(seed)
    root = random.normal(size=(width, width + 2))
    gaussian = Gaussian(random.normal(size=width), root @ root.T + 0.1 * np.eye(width))
    rows = np.where(random.random((6, width)) < 0.4, np.nan, random.normal(size=(6, width)))
    rows[:, 0] = 1.5
    conditional = gaussian.given(rows)
    expected = np.array([conditioned(gaussian, row) for row in rows])
    assert conditional.completed == pytest.approx(expected[:, 0], abs=1e-8)
    assert conditional.variances == pytest.approx(expected[:, 1], abs=1e-8)

    rows[:, 0] = np.nan
    completed, variances = conditional.leaving_out(np.array([0]), np.arange(6))
    expected = np.array([conditioned(gaussian, row) for row in rows])
    assert completed == pytest.approx(expected[:, 0], abs=1e-8)
    assert variances[:, 0] == pytest.approx(expected[:, 1, 0], abs=1e-8)


def test_em_reaches_the_maximum_likelihood_under_mar():
    random = np.random.default_rng(0)
    scores = random.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 4000)
    seen = scores[:, 0] + 0.3 * random.normal(size=4000) < -0.2
    scores[~seen, 1] = np.nan

    def loss(parameters):
        means, (first, shared, second) = parameters[:2], parameters[2:]
        both = stats.multivariate_normal(means, [[first, shared], [shared, second]]).logpdf(scores[seen])
        return -both.sum() - stats.norm(means[0], np.sqrt(first)).logpdf(scores[~seen, 0]).sum()

    best = optimize.minimize(loss, [0, 0, 1, 0.7, 1], method="Nelder-Mead").fun
    fitted = fit_gaussian(scores)
    assert loss(np.r_[fitted.means, fitted.covariance[np.tril_indices(2)]]) < best + 0.5
    complete_cases = np.r_[scores[seen].mean(axis=0), np.cov(scores[seen].T)[np.tril_indices(2)]]
    assert loss(complete_cases) > best + 50


def test_an_exact_relation_among_many_columns_stays_exact():
    random = np.random.default_rng(0)
    scores = random.normal(size=(300, 30))
    scores[:, 0] = truth = (scores[:, 1] + scores[:, 2]) / np.sqrt(2)
    scores[:100, 0] = np.nan
    assert fit_gaussian(scores).given(scores).completed[:, 0] == pytest.approx(truth, abs=0.01)
