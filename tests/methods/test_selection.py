"""When the value itself decides: detection limits, and a reference sample."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rankfill as rf
from rankfill.censoring.detection import HARD_SLOPE, Missed, quantiles
from rankfill.completion.completion import state_of
from tests.tables import low_rank, rmse

BELOW = rf.Bayes(below_limit=True)


def censored(softness=0.3, seed=0):
    """A table whose lowest fifth, column by column, goes undetected; the whole table; and the limits."""
    random = np.random.default_rng(seed)
    whole = low_rank((300, 40), rank=4, noise=1, seed=seed)[1] / 2 + random.normal(size=40)
    limits = np.quantile(whole, 0.2, axis=0)
    return np.where(whole + softness * random.normal(size=whole.shape) < limits, np.nan, whole), whole, limits


def error(data, whole, method):
    return rmse((rf.complete(data, method).filled() - whole)[np.isnan(data)])


@pytest.mark.parametrize("slope", [0.0, 2.0, HARD_SLOPE])
def test_a_missed_value_matches_rejection_sampling(slope):
    random = np.random.default_rng(0)
    values = random.normal(0.5, 1.2, 400_000)
    values = values[random.random(len(values)) > stats.norm.cdf(slope * (values + 0.3))]
    missed = Missed(np.array([0.5]), np.array([1.44]), np.array([0.3 * slope]), slope)
    levels = (0.05, 0.5, 0.95)
    assert missed.mean[0] == pytest.approx(values.mean(), abs=0.01)
    np.testing.assert_allclose(
        quantiles([missed], np.ones((1, 1)), levels)[:, 0], np.quantile(values, levels), atol=0.02
    )
    many = Missed(np.full(100_000, 0.5), missed.variance, missed.intercept, slope)
    np.testing.assert_allclose(np.quantile(many.draw(random), levels), np.quantile(values, levels), atol=0.03)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_soft_limit_is_learned_with_samples_as_rows_or_columns(turn):
    data, whole, _ = censored()
    lowest = rmse((np.nanmin(data, axis=0) - whole)[np.isnan(data)])
    data, whole = turn(data), turn(whole)
    fit, gaps = rf.complete(data, BELOW), np.isnan(data)
    assert rmse((fit.filled() - whole)[gaps]) < min(0.75 * error(data, whole, "bayes"), lowest)
    low, high = fit.interval(*np.nonzero(gaps))
    assert 0.85 < np.mean((low <= whole[gaps]) & (whole[gaps] <= high)) < 0.95
    assert fit.sample(1)[0][gaps].mean() == pytest.approx(whole[gaps].mean(), abs=0.07)
    probabilities = fit.detection(*np.indices(whole.shape), whole)
    assert probabilities[gaps].mean() < 0.4 < 0.9 < probabilities[~gaps].mean()


def test_cells_hidden_at_random_give_a_flat_curve_and_cost_little():
    whole = censored()[1]
    data = np.where(np.random.default_rng(1).random(whole.shape) < 0.2, np.nan, whole)
    assert abs(state_of(rf.complete(data, BELOW)).model.scorer.transform.detection.slope) < 0.1
    assert error(data, whole, BELOW) < 1.03 * error(data, whole, "bayes")


def test_known_limits_hold_fills_intervals_draws_and_new_rows_below_them():
    data, whole, limits = censored(softness=0)
    fit, gaps = rf.complete(data[:250], rf.Bayes(limits=limits)), np.isnan(data)
    rows, columns = np.nonzero(gaps[:250])
    for values in (fit.filled()[rows, columns], fit.interval(rows, columns, 0.99)[1], fit.sample(1)[0][rows, columns]):
        assert np.all(values <= limits[columns] + 1e-6)
    folded = fit.fold_in(data[250:]).filled()
    assert np.all((folded <= limits)[gaps[250:]])
    assert rmse((folded - whole[250:])[gaps[250:]]) < 1.15 * rmse((fit.filled() - whole[:250])[rows, columns])


def test_limits_go_by_label_by_row_or_as_one_number_and_follow_the_log_scale():
    data, whole, limits = censored(softness=0)
    names = [f"protein {at}" for at in range(40)]
    frame, by_name = pd.DataFrame(np.exp(data), columns=names), pd.Series(np.exp(limits), names)[::-1]
    expected = rf.complete(data, rf.Bayes(limits=limits)).filled()
    found = rf.complete(frame, rf.Bayes(limits=by_name), log=True).filled()
    np.testing.assert_allclose(np.log(found), expected, atol=1e-4)
    turned = rf.complete(frame.T, rf.Bayes(limits=by_name), log=True).filled()
    assert rmse(np.log(turned.T).to_numpy() - expected) < 0.03
    one = np.where(whole < -1, np.nan, whole)
    assert rf.complete(one, rf.Bayes(limits=-1)).filled()[np.isnan(one)].max() < -1


@pytest.mark.parametrize(
    ("limits", "message"), [([1, 2, 3], "match neither"), ("low", "numbers"), (np.nan, "finite"), (1e3, "own units")]
)
def test_bad_limits_are_refused(limits, message):
    with pytest.raises(rf.InputError, match=message):
        rf.complete(low_rank()[0], rf.Bayes(limits=limits))


def test_too_many_cells_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(rf.limits, "BELOW_LIMIT_CELLS", 999)
    with pytest.raises(rf.LimitError, match="at most 999 cells"):
        rf.complete(low_rank()[0], BELOW)


@pytest.mark.parametrize("method", ["bayes", rf.NuclearNorm(weights=rf.LowRankPropensity(), penalty=18)])
def test_a_reference_sample_removes_selection_on_the_value(method):
    random = np.random.default_rng(0)
    whole = low_rank((200, 150), noise=2)[1] / 2
    data = np.where(random.random(whole.shape) < stats.logistic.cdf(0.5 * whole - 1.5), whole, np.nan)
    reference, gaps = np.where(random.random(whole.shape) < 0.05, whole, np.nan), np.isnan(data)
    plain, corrected = (
        (rf.complete(data, method, reference=each).filled() - whole)[gaps] for each in (None, reference)
    )
    assert plain.mean() > 0.3
    assert abs(corrected.mean()) < 0.07
    assert rmse(corrected) < rmse(plain)


def test_a_reference_that_cannot_help_is_refused():
    data, whole = low_rank()
    with pytest.raises(rf.InputError, match="also in the data"):
        rf.complete(data, reference=data)
    with pytest.raises(rf.InputError, match="weighted methods"):
        rf.complete(data, "soft-impute", reference=whole)


@pytest.mark.parametrize("seed", range(4))
def test_repeated_columns_leave_no_noise_and_the_fills_stay_near_the_data(seed):
    data = np.tile(low_rank((12, 2), noise=0.3, observed=0.7, seed=seed)[0], 2)
    filled = rf.complete(data, rf.Bayes(below_limit=True)).filled()
    assert np.ptp(filled) < 4 * (np.nanmax(data) - np.nanmin(data))
