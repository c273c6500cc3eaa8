"""The low-rank model: its kernels against dense NumPy, its bound, and what it learns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rankfill as rf
from rankfill.completion.completion import state_of
from rankfill.engine import tables
from rankfill.engine.cells import local_cells
from rankfill.engine.kernels import gaussian
from rankfill.methods.bayes import posterior, search
from rankfill.methods.bayes.sides import SidePrior, rows_given
from tests.tables import grid, low_rank, ratings, rmse


def complete(data, method="bayes", **options):
    return rf.complete(data, method, **options)


def dense_posterior(values, seen, means, covariances, precisions, prior_mean, prior_covariance, degrees_of_freedom):
    """One row's mean, covariance and noise precision, straight from the model."""
    rank, inverse = means.shape[1] - 1, np.linalg.inv(prior_covariance)
    precision, pull, squares = inverse.copy(), inverse @ prior_mean, prior_mean @ inverse @ prior_mean
    for column in np.flatnonzero(seen):
        x, offset, spread = np.r_[means[column, :rank], 1], means[column, rank], covariances[column]
        precision += precisions[column] * (np.outer(x, x) + np.pad(spread[:rank, :rank], (0, 1)))
        pull = pull + precisions[column] * (x * (values[column] - offset) - np.r_[spread[:rank, rank], 0])
        squares += precisions[column] * ((values[column] - offset) ** 2 + spread[rank, rank])
    mean = np.linalg.solve(precision, pull)
    noise_precision = (degrees_of_freedom + seen.sum() - 2) / (degrees_of_freedom + squares - mean @ pull)
    return mean, np.linalg.inv(precision) / noise_precision, noise_precision


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-4)])
@pytest.mark.parametrize("rank", [0, 3, 9])
def test_the_row_kernels_agree_with_dense_numpy(rank, dtype, tolerance):
    random = np.random.default_rng(rank)
    data, size = low_rank((21, 17))[0], rank + 1
    data[5] = np.nan
    seen, roots = ~np.isnan(data), 0.2 * random.normal(size=(18, size, size))
    *covariances, prior_covariance = roots @ roots.transpose(0, 2, 1) + 0.1 * np.eye(size)
    means, precisions, prior_means = (
        random.normal(size=(17, size)),
        random.uniform(1, 3, 17),
        random.normal(size=(21, size)),
    )
    high, low = gaussian.triangle(size)
    columns = posterior.side_of(means, np.array(covariances)[:, high, low], precisions, dtype)
    cells = local_cells(*np.nonzero(seen), data[seen].astype(dtype), data.shape, np.ones(seen.sum(), dtype))
    prior = SidePrior(None, None, prior_covariance, 30.0, 1.0, 0 * prior_covariance)
    row_means, rows = rows_given(cells, cells.counts[0], columns, prior, prior_means)
    for row in range(21):
        given = data[row], seen[row], means, covariances, precisions, prior_means[row], prior_covariance, 30.0
        mean, covariance, noise_precision = dense_posterior(*given)
        np.testing.assert_allclose(row_means[row], mean, atol=tolerance)
        np.testing.assert_allclose(rows.covariances[row], covariance[high, low], atol=tolerance)
        assert rows.precisions[row] == pytest.approx(noise_precision, rel=tolerance)
    # Leaving out the columns' covariances, as plain alternating least squares does, is caught.
    careless = dense_posterior(*given[:3], np.zeros((17, size, size)), *given[4:])
    assert abs(careless[2] - rows.precisions[-1]) > 10 * tolerance


def test_cell_variances_match_draws_from_the_two_posteriors():
    scorer, random = state_of(complete(low_rank(noise=0.7)[0])).model.scorer, np.random.default_rng(0)
    places = gaussian.places(scorer.left.shape[1] + 1)
    row = random.multivariate_normal(scorer.means(0)[3], scorer.rows.covariances[3][places], 200_000)
    column = random.multivariate_normal(scorer.means(1)[4], scorer.columns.covariances[4][places], 200_000)
    values = np.sum(row[:, :-1] * column[:, :-1], axis=1) + row[:, -1] + column[:, -1]
    cell = np.array([3]), np.array([4])
    assert scorer.variances(*cell)[0][0] == pytest.approx(values.var(), rel=0.02)
    assert scorer.variances(cell[0][:, None], cell[1])[0][0, 0] == pytest.approx(values.var(), rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_no_sweep_lowers_the_bound(seed, monkeypatch):
    """Every sweep is watched, since the search would quietly discard one that fell."""
    changes, last = [], []

    def watched(data, state, learn_priors=True):
        reached = sweep(data, state, learn_priors)
        if last and state is last[0]:
            changes.append(reached.bound - state.bound)
        last[:] = [reached]
        return reached

    sweep = search.sweep
    monkeypatch.setattr(search, "sweep", watched)
    data = rf.datasets.simulate((90, 70), 4, observed=0.4, signal_to_noise=4, seed=seed).data
    features = np.random.default_rng(seed).normal(size=(90, 3))
    fit = complete(data, rf.Bayes(tol=1e-6), row_features=features if seed % 2 else None)
    assert len(changes) > 10
    assert min(changes) > 0
    assert np.all(np.diff(fit.tuning.measures) >= 0)


def test_noiseless_low_rank_data_is_recovered():
    data, whole = low_rank((200, 150), rank=3, noise=0, observed=0.4)
    fit, gaps = complete(data), np.isnan(data)
    assert np.linalg.norm((fit.filled() - whole)[gaps]) < 1e-3 * np.linalg.norm(whole[gaps])
    assert fit.summary["rank"] == 3


def test_the_width_grows_while_every_dimension_is_in_use_up_to_its_cap():
    data, _ = low_rank((300, 200), rank=36, noise=1, observed=0.7)
    assert 36 <= complete(data).summary["rank"] <= 39
    assert "rank 5 (at max_rank)" in repr(complete(data, rf.Bayes(max_rank=5)))


def test_the_width_stays_where_more_could_gain_little_beside_the_tolerance(monkeypatch):
    data, _ = low_rank((300, 200), rank=36, noise=1, observed=0.7)
    monkeypatch.setattr("rankfill.methods.bayes.search._WIDENING_GAIN", 1e6)
    assert complete(data).summary["rank"] == 30


def errors_with_and_without_the_mask(data, whole):
    fits = (complete(data, rf.Bayes(mechanism=each)) for each in (True, False))
    return [rmse((fit.filled() - whole)[np.isnan(data)]) for fit in fits]


def test_a_uniform_mask_costs_under_one_percent():
    pairs = [errors_with_and_without_the_mask(*low_rank((200, 120), 4, 1, 0.15, seed)) for seed in range(3)]
    informed, plain = np.mean(pairs, axis=0)
    assert informed < 1.01 * plain


def test_a_mask_that_follows_taste_helps():
    random = np.random.default_rng(0)
    taste = random.normal(size=(300, 3)) @ random.normal(size=(3, 200))
    data = np.where(random.random(taste.shape) < stats.logistic.cdf(taste - 3), taste, np.nan)
    informed, plain = errors_with_and_without_the_mask(data + 2 * random.normal(size=taste.shape), taste)
    assert informed < 0.9 * plain


def test_noise_is_learned_by_column():
    _, whole = low_rank((400, 12), noise=0)
    deviations = np.tile([0.2, 0.8], 6)
    fit = complete(whole + deviations * np.random.default_rng(1).normal(size=whole.shape))
    noise = state_of(fit).model.scorer.variances(np.arange(400)[:, None], np.arange(12))[1]
    noise *= state_of(fit).model.scorer.transform.scales[:12] ** 2
    np.testing.assert_allclose(np.sqrt(noise.mean(axis=0)), deviations, rtol=0.2)


def test_nearly_constant_columns_do_not_spoil_the_rest():
    data, whole = low_rank((300, 15), noise=0.5, observed=0.7)
    flat = np.zeros((300, 8))
    flat[np.arange(8), np.arange(8)] = 1
    method, gaps = rf.Bayes(column_scales=False), np.isnan(data)
    alone, beside = (complete(each, method).filled()[:, :15] for each in (data, np.hstack([data, flat])))
    assert rmse((beside - whole)[gaps]) < 1.02 * rmse((alone - whole)[gaps])


def test_features_are_matched_by_label_and_predict_rows_without_cells():
    random, ids = np.random.default_rng(0), [f"u{at}" for at in range(120)]
    features = pd.DataFrame({"age": random.normal(40, 10, 120), "town": random.choice(list("abc"), 120)}, index=ids)
    factors = np.column_stack([(features["age"] - 40) / 10, 2.0 * (features["town"] == "a")])
    whole = pd.DataFrame(factors @ random.normal(size=(2, 15)) + 0.2 * random.normal(size=(120, 15)), index=ids)
    data = whole.mask(random.random(whole.shape) < 0.3).iloc[:110]
    data.iloc[100:] = np.nan  # ten empty rows, and ten known only from their features
    fit = complete(data, row_features=features.sample(frac=1, random_state=0))
    cold = np.array(ids[100:])[:, None], np.arange(15)
    assert rmse(fit.predict(*cold) - whole.iloc[100:].to_numpy()) < 0.3
    assert not fit.supported(*cold).any()
    assert fit.filled().shape == (110, 15)
    folded = fit.fold_in(whole.iloc[110:] * np.nan, row_features=features)
    assert rmse((folded.filled() - whole.iloc[110:]).to_numpy()) < 0.3
    turned = complete(data.T, column_features=features)
    assert rmse(turned.predict(*cold[::-1]) - whole.iloc[100:].to_numpy()) < 0.3
    with pytest.raises(rf.InputError, match="7 rows and no ids"):
        complete(data, row_features=np.ones((7, 2)))
    with pytest.raises(rf.InputError, match="uses features"):
        complete(data, "ipw", row_features=features)


def test_column_scales_are_decided_shown_and_can_be_overridden():
    assert "one scale for all columns" in repr(complete(ratings()))
    assert "a scale for each column" in repr(complete(ratings(), rf.Bayes(column_scales=True)))
    mixed = low_rank()[0] * np.geomspace(1, 1e4, 25)
    assert complete(mixed).summary["column_scales"]
    assert not complete(mixed, rf.Bayes(column_scales=False)).summary["column_scales"]


def test_draws_differ_at_missing_cells_only_by_parameter_and_noise_variance():
    data, _ = low_rank((50, 20), noise=0.5, observed=0.3)
    fit, gaps = complete(data), np.isnan(data)
    draws = np.array(fit.sample(60))
    assert np.all(draws[:, ~gaps] == data[~gaps])
    signal, noise = (
        np.array(state_of(fit).model.scorer.variances(*np.nonzero(gaps)))
        * state_of(fit).model.scorer.transform.scales[0] ** 2
    )
    assert signal.mean() > 0.3 * noise.mean()
    assert 0.9 < draws.var(axis=0)[gaps].mean() / (signal + noise).mean() < 1.5
    np.testing.assert_allclose(fit.deviation(*np.nonzero(gaps)), np.sqrt(signal))
    assert rmse(draws.mean(axis=0)[gaps] - grid(fit, data.shape)[gaps]) < 0.25


def test_the_sweep_limit_warns():
    with pytest.warns(rf.ConvergenceWarning, match="max_iterations"):
        assert not complete(low_rank()[0], rf.Bayes(max_iterations=10)).summary["converged"]


def test_tables_are_aligned_and_padded():
    table = tables.padded(np.ones((3, 9)), np.float32)
    assert table.ctypes.data % 64 == 0
    assert table.sum(axis=0).tolist() == [3] * 9 + [0] * 7
