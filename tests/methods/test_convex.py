"""The certified solvers against cvxpy, and their certificates against plain NumPy."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankfill as rf
from rankfill.methods.convex import spectrum
from tests.tables import grid, low_rank, rmse


def problem(shape, weighted, seed=0):
    data, _ = low_rank(shape, noise=0.5, seed=seed)
    data[3] = data[:, 1] = np.nan
    seen = ~np.isnan(data)
    weights = np.random.default_rng(seed).uniform(1, 9, shape) if weighted else np.ones(shape)
    return data, np.nan_to_num(data), seen * weights / weights[seen].mean()


def loss_of(matrix, values, weights):
    return cp.sum_squares(cp.multiply(np.sqrt(weights), matrix - values)) / 2


def nuclear_gap(answer, values, weights, penalty):
    """The objective and its duality gap."""
    pulls = weights * (values - answer)
    loss = np.sum(pulls * (values - answer)) / 2
    objective = loss + penalty * np.linalg.norm(answer, "nuc")
    share = min(1, penalty / np.linalg.norm(pulls, 2))
    return objective, objective - share * np.sum(pulls * values) + share**2 * loss


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(18, 9), (9, 18)])
def test_nuclear_norm_matches_cvxpy_and_its_gap_is_a_bound(shape, weighted):
    data, values, weights = problem(shape, weighted)
    matrix = cp.Variable(shape)
    optimum = cp.Problem(cp.Minimize(loss_of(matrix, values, weights) + 1.5 * cp.normNuc(matrix))).solve(cp.CLARABEL)
    method = rf.NuclearNorm(penalty=1.5, weights=weights if weighted else None, center=False)
    for tol in (1e-1, 1e-8):
        fit = rf.complete(data, replace(method, tol=tol))
        objective, gap = nuclear_gap(grid(fit, shape), values, weights, 1.5)
        assert fit.certificate.objective == pytest.approx(objective, rel=1e-5)
        assert fit.certificate.absolute_gap == pytest.approx(gap, rel=1e-2, abs=1e-9)
        assert objective - optimum <= gap + 1e-6
        assert gap <= tol * objective
    assert objective == pytest.approx(optimum, rel=1e-6)
    spoiled = nuclear_gap(1.01 * grid(fit, shape), values, weights, 1.5)
    assert spoiled[1] >= spoiled[0] - optimum > 1e-6 * optimum


@pytest.mark.parametrize("exact", [True, False])
def test_the_gap_holds_on_a_matrix_large_enough_for_lanczos(exact, monkeypatch):
    monkeypatch.setattr(spectrum, "can_be_exact", lambda shape: exact)
    data, _ = low_rank((300, 200), rank=30, noise=3, observed=0.4)
    fit = rf.complete(data, rf.NuclearNorm(penalty=55, center=False))
    objective, gap = nuclear_gap(grid(fit, data.shape), np.nan_to_num(data), ~np.isnan(data), 55)
    assert fit.summary["rank"] > 32
    assert fit.certificate.estimated != exact
    assert gap / objective == pytest.approx(fit.certificate.gap, abs=3e-5)
    assert fit.certificate.gap <= 1e-3


@settings(max_examples=15)
@given(st.integers(4, 25), st.integers(2, 25), st.floats(0.05, 20), st.integers(0, 999))
def test_any_certificate_is_what_numpy_finds(height, width, penalty, seed):
    data, _ = low_rank((height, width), observed=0.8, seed=seed)
    fit = rf.complete(data, rf.NuclearNorm(penalty=penalty, center=False, tol=1e-6))
    objective, gap = nuclear_gap(grid(fit, data.shape), np.nan_to_num(data), ~np.isnan(data), penalty)
    assert gap <= 1.001e-6 * objective


def test_weighted_trace_matches_cvxpy():
    data, values, weights = problem((14, 9), False)
    counts = [weights.sum(axis=axis) for axis in (1, 0)]
    rates = np.outer(*(np.maximum(each, 1) / each[each > 0].mean() for each in counts))
    matrix = cp.Variable(data.shape)
    objective = loss_of(matrix, values, weights) + 2 * cp.normNuc(cp.multiply(np.sqrt(rates), matrix))
    fit = rf.complete(data, rf.NuclearNorm(penalty=2, by_rates=True, center=False, tol=1e-8))
    assert fit.certificate.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), rel=1e-6)
    np.testing.assert_allclose(grid(fit, data.shape), matrix.value, atol=2e-3)


@pytest.mark.parametrize("radius", [3.0, 10.0])
@pytest.mark.parametrize("shape", [(14, 9), (9, 14)])
def test_nuclear_radius_matches_cvxpy(shape, radius):
    data, values, weights = problem(shape, True)
    matrix = cp.Variable(shape)
    optimum = cp.Problem(cp.Minimize(loss_of(matrix, values, weights)), [cp.normNuc(matrix) <= radius]).solve(
        cp.CLARABEL
    )
    for tol in (1e-1, 1e-6):
        fit = rf.complete(data, rf.NuclearNorm(radius=radius, weights=weights, center=False, tol=tol))
        answer = grid(fit, shape)
        loss = np.sum(weights * (answer - values) ** 2) / 2
        assert np.linalg.norm(answer, "nuc") <= radius * (1 + 1e-9)
        assert fit.certificate.objective == pytest.approx(loss)
        assert loss - optimum <= fit.certificate.absolute_gap + 1e-6
    assert loss == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(("weighted", "ridge", "radius"), [(False, 0, 1.0), (True, 0, 0.4), (True, 0.7, 1.5)])
def test_max_norm_matches_its_semidefinite_program(weighted, ridge, radius):
    data, values, weights = problem((13, 9), weighted)
    block = cp.Variable((22, 22), PSD=True)
    objective = loss_of(block[:13, 13:], values, weights) + ridge / 2 * cp.trace(block)
    optimum = cp.Problem(cp.Minimize(objective), [cp.diag(block) <= radius]).solve(cp.CLARABEL)
    method = rf.MaxNorm(radius=radius, ridge=ridge, weights=weights if weighted else None, center=False)
    for tol in (0.3, 1e-5):
        fit = rf.complete(data, replace(method, tol=tol))
        assert -1e-5 <= fit.certificate.objective - optimum <= fit.certificate.absolute_gap + 1e-6
        assert rf.norms.max_norm(grid(fit, data.shape)) <= radius * 1.001
    assert fit.certificate.objective == pytest.approx(optimum, rel=1e-5)
    if not ridge:
        assert np.sum(weights * (grid(fit, data.shape) - values) ** 2) / 2 == pytest.approx(optimum, rel=1e-5)
        assert np.sum(weights * (0.99 * grid(fit, data.shape) - values) ** 2) / 2 != pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("method", [rf.MaxNorm(radius=1e3, center=False), rf.NuclearNorm(radius=1e3, center=False)])
def test_a_loose_radius_interpolates_and_converges(method):
    data, _ = low_rank()
    fit = rf.complete(data, method)
    assert fit.certificate.converged
    assert np.nanmax(np.abs(grid(fit, data.shape) - data)) < 0.1


def test_a_radius_from_a_rank_and_a_bound():
    assert rf.complete(low_rank()[0], rf.MaxNorm(rank=4, bound=1.5)).method.radius == 3


@pytest.mark.parametrize("exact", [True, False])
def test_spectral_estimators_match_a_dense_decomposition(exact, monkeypatch):
    monkeypatch.setattr(spectrum, "can_be_exact", lambda shape: exact)
    data, _ = low_rank((70, 90), rank=3)
    left, values, right = np.linalg.svd(np.nan_to_num(data) / np.mean(~np.isnan(data)), full_matrices=False)
    truncated = rf.complete(data, rf.Spectral(rank=3, center=False))
    np.testing.assert_allclose(grid(truncated, data.shape), left[:, :3] * values[:3] @ right[:3], atol=1e-5)
    soft = rf.complete(data, rf.Spectral(soft=True, threshold=9, center=False))
    np.testing.assert_allclose(grid(soft, data.shape), left * np.maximum(values - 9, 0) @ right, atol=1e-5)
    assert rf.complete(data, rf.Spectral(center=False)).method.rank == 3


def test_cross_validation_lands_near_the_best_penalty():
    data, whole = low_rank((80, 60), noise=0.7, observed=0.5)
    gaps = np.isnan(data)

    def error(fit):
        return rmse((grid(fit, data.shape) - whole)[gaps])

    tuned = rf.complete(data, "soft-impute")
    best = min(error(rf.complete(data, rf.NuclearNorm(penalty=each))) for each in np.geomspace(1, 30, 15))
    assert error(tuned) < 1.01 * best
    assert tuned.tuning.settings.min() < tuned.method.penalty < tuned.tuning.settings.max()


def test_the_grid_extends_as_far_as_the_data_asks():
    data, whole = low_rank((60, 50), noise=0, observed=0.7)
    fit = rf.complete(data, rf.NuclearNorm(center=False))
    assert fit.method.penalty < 1e-3 * fit.tuning.settings[0]
    assert rmse(grid(fit, data.shape) - whole) < 2e-3
    noise = rf.complete(np.random.default_rng(1).normal(size=(40, 40)), "max-norm").tuning
    assert noise.settings.min() < 0.2  # the path starts at a quarter of the deviation, and here goes backwards


def test_weights_matter_and_their_scale_does_not():
    data, _ = low_rank()
    weights = np.where(np.random.default_rng(0).random(data.shape) < 0.5, 1.0, 50.0)
    for method in (rf.NuclearNorm(penalty=2, tol=1e-7), rf.MaxNorm(radius=1, ridge=0.1, tol=1e-7)):
        plain, weighted, scaled = (
            grid(rf.complete(data, replace(method, weights=each)), data.shape)
            for each in (None, weights, 100 * weights)
        )
        assert rmse(plain - weighted) > 0.05
        np.testing.assert_allclose(scaled, weighted, atol=1e-4)


def test_a_fully_observed_rank_one_matrix_has_rank_one():
    data = np.outer(np.arange(1.0, 9), np.arange(2.0, 8))
    for method in (rf.NuclearNorm(penalty=0.5, center=False), rf.NuclearNorm(center=False), rf.Spectral(center=False)):
        assert rf.complete(data, method).summary["rank"] == 1


@pytest.mark.parametrize("method", [rf.NuclearNorm(penalty=0.1), rf.NuclearNorm(radius=20), rf.MaxNorm(radius=1)])
def test_the_iteration_limit_warns_with_gap_target_and_remedy(method):
    with pytest.warns(rf.ConvergenceWarning, match=r"gap of .*target 1e-09.*max_iterations"):
        fit = rf.complete(low_rank()[0], replace(method, tol=1e-9, max_iterations=2))
    assert not fit.certificate.converged
    assert "NOT converged" in repr(fit)


def test_the_width_limit_stops_the_solver_and_says_so(monkeypatch):
    monkeypatch.setattr(rf.limits, "FACTOR_WIDTH", 4)
    with pytest.warns(rf.ConvergenceWarning, match="rank is at its limit"):
        fit = rf.complete(low_rank(rank=10)[0], rf.NuclearNorm(penalty=1))
    assert fit.certificate.iterations < 200


def test_tuning_stops_short_of_a_rank_that_the_width_limit_could_not_certify(monkeypatch):
    data = rf.datasets.simulate(200, rank=8, observed=0.5, signal_to_noise=0.5).data
    free = rf.complete(data, "soft-impute")
    monkeypatch.setattr(rf.limits, "FACTOR_WIDTH", free.summary["rank"] - 1)
    held = rf.complete(data, "soft-impute")
    assert held.certificate.converged
    assert held.method.penalty > free.method.penalty
    assert "within the rank limit" in repr(held)
    assert "within the rank limit" not in repr(free)


def test_tuning_goes_on_past_that_rank_while_the_error_still_falls_fast(monkeypatch):
    data = low_rank((120, 100), rank=39, noise=0.01, observed=0.9)[0]
    free = rf.complete(data, "soft-impute")
    monkeypatch.setattr(rf.limits, "FACTOR_WIDTH", 99)
    assert rf.complete(data, "soft-impute").method.penalty == pytest.approx(free.method.penalty, rel=0.05)
