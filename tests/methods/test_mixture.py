import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rankfill as rf
from rankfill.completion.completion import state_of
from rankfill.engine.kernels import mixture
from rankfill.methods.mixture.em import Coded, Shape, by_lane, fit_batch, lanes_of


def ring(rows=300, seed=0):
    random = np.random.default_rng(seed)
    angle = random.uniform(0, 2 * np.pi, rows)
    whole = np.column_stack([np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)])
    whole += 0.05 * random.normal(size=whole.shape)
    return whole, np.where(random.random(whole.shape) < 0.15, np.nan, whole)


def dense_means(values, lanes, degrees_of_freedom):
    """Each component conditioned from its covariance, and weighted by scipy's density."""
    width, out = values.shape[1], values.copy()
    high, low = np.tril_indices(width)
    for row, seen in zip(out, ~np.isnan(values), strict=True):
        means, logs = [], []
        for lane in lanes.T.astype(float):
            precision, mean = np.zeros((width, width)), lane[1 : 1 + width]
            precision[high, low] = precision[low, high] = lane[1 + width :]
            covariance = np.linalg.inv(precision)
            own = covariance[np.ix_(seen, seen)]
            density = (
                stats.multivariate_t(mean[seen], own, degrees_of_freedom)
                if degrees_of_freedom
                else stats.multivariate_normal(mean[seen], own)
            )
            logs.append(lane[0] + np.linalg.slogdet(covariance)[1] / 2 + density.logpdf(row[seen]))
            means.append(mean + covariance[:, seen] @ np.linalg.solve(own, row[seen] - mean[seen]))
        row[~seen] = np.average(means, 0, np.exp(logs - np.max(logs)))[~seen]
    return out


@pytest.mark.parametrize("degrees_of_freedom", [0.0, 8.0])
def test_the_kernel_conditions_as_dense_algebra_does(degrees_of_freedom):
    values = ring()[1].astype(np.float32)
    rows = Coded(values, np.zeros((300, 0), np.int32), np.zeros(0, int))
    ones = np.ones((300, 1), np.float32)
    batch = fit_batch(rows, rows, ones, Shape(16, degrees_of_freedom), 1e-3, np.random.default_rng(0))
    out, none = np.zeros((300, 3, 4), np.float32), np.zeros((0, 0), np.float32)
    settings = 16, degrees_of_freedom, np.exp(batch[:, batch.shape[1] :]), False, np.empty((2, 4, 16), np.float32)
    mixture.predict(
        values, rows.codes, *by_lane(ones, Shape(16)), batch, *settings, out, none, *mixture.workspace(batch, 4)
    )
    gaps = np.isnan(values[:30])
    assert out[:30, 0][gaps] == pytest.approx(
        dense_means(values[:30], lanes_of(batch), degrees_of_freedom)[gaps], abs=2e-3
    )
    spoiled = lanes_of(batch) + 0.1 * (np.arange(batch.shape[1]) == 1)[:, None]
    assert out[:30, 0][gaps] != pytest.approx(dense_means(values[:30], spoiled, degrees_of_freedom)[gaps], abs=2e-3)


def test_a_curve_is_followed_on_any_threads_and_after_saving(tmp_path):
    whole, given = ring()
    fit, gaps = rf.complete(given, threads=1), np.isnan(given)
    assert np.std((fit.filled() - whole)[gaps]) < 0.5 * np.std((rf.complete(given, "bayes").filled() - whole)[gaps])
    assert np.array_equal(fit.filled(), rf.complete(given, threads=2).filled())
    fit.save(tmp_path / "whole")
    fit.save(tmp_path / "shared", rows=False)
    assert np.array_equal(rf.load(tmp_path / "whole").filled(given), fit.filled())
    new, holed = ring(100, 1)
    assert np.std((rf.load(tmp_path / "shared").fold_in(holed).filled() - new)[np.isnan(holed)]) < 0.35


def test_no_component_stands_on_an_outlying_row():
    given = ring()[1]
    given[0] = [2.5, -2.5, 2.5, -2.5]
    part = next(part for part in state_of(rf.complete(given)).model.scorer.parts if hasattr(part, "ensembles"))
    for ensemble in part.ensembles:
        means = np.hstack([lanes_of(batch)[1:5] for batch in ensemble.batches]).T
        assert np.abs(means - ensemble.coded(given[:1]).values).max(axis=1).min() > 0.5


def trial(rows=300):
    random = np.random.default_rng(0)
    arm, visits = random.choice(["drug", "placebo"], rows), random.poisson(2, rows).astype(float)
    frame = pd.DataFrame(
        {"arm": arm, "outcome": 2.0 * (arm == "drug") + 0.5 * random.normal(size=rows), "visits": visits}
    )
    return frame, frame.mask(random.random(frame.shape) < [0.1, 0.3, 0.2])


def test_categories_inform_and_are_filled_and_draws_are_legal():
    whole, given = trial()
    fit, known = rf.complete(given), given["outcome"].notna()
    assert (fit.filled()["arm"] == whole["arm"])[given["arm"].isna() & known].mean() > 0.85
    assert fit.probabilities("arm")[["drug", "placebo"]].sum(axis=1).to_numpy() == pytest.approx(1)
    draws = fit.sample(10)
    assert all(set(each["arm"]) == {"drug", "placebo"} and (each["visits"] % 1 == 0).all() for each in draws)
    effects = [-each.groupby("arm")["outcome"].mean().diff().iloc[1] for each in draws]
    assert np.mean(effects) == pytest.approx(2, abs=0.2)
    with pytest.warns(rf.UnseenWarning, match="level"):
        new = fit.fold_in(pd.DataFrame({"arm": ["other"], "outcome": [np.nan], "visits": [1.0]})).filled()
    assert new["arm"][0] == "other"
    assert 0 < new["outcome"][0] < 2
    assert len(rf.report.draws(fit).axes) == 3
