import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from rankfill.engine.kernels import kalman
from rankfill.methods.ordered.dynamics import Dynamics, fourier_terms


def dense_covariance(dynamics, times):
    """Of the signal, from each part's covariance function."""
    _, initial, rates, _ = dynamics._system
    since = times - times[0]
    earlier, apart = np.minimum.outer(since, since), np.abs(np.subtract.outer(since, since))
    covariance = initial[0] + rates[0] * earlier + initial[1] * np.outer(since, since)
    covariance += rates[1] * earlier**2 * (earlier / 3 + apart / 2) + initial[2] * np.exp(-apart / rates[2])
    for term, first, rate in zip(fourier_terms(dynamics.seasons, times).T, initial[3:], rates[3:], strict=True):
        covariance += np.outer(term, term) * (first + rate * earlier)
    return covariance


@pytest.fixture
def uneven():
    random = np.random.default_rng(0)
    start = Dynamics.starting(0.5, 30, np.array([5.0, 12.3]))
    dynamics = Dynamics(start.parameters + random.normal(size=len(start.parameters)), start.seasons)
    times = 100 + np.cumsum(random.exponential(size=30))
    return dynamics, times, np.where(random.random(30) < 0.3, np.nan, random.normal(size=30))


def test_the_smoother_and_the_likelihood_are_those_of_dense_algebra(uneven):
    dynamics, times, values = uneven
    signal, seen = dense_covariance(dynamics, times), ~np.isnan(values)
    covariance = signal + dynamics.noise * np.eye(30)
    smoothed = dynamics.smoothed(values[None], times[None])
    for period in range(30):
        others = seen & (np.arange(30) != period)
        gain = np.linalg.solve(covariance[np.ix_(others, others)], signal[period, others])
        assert smoothed.means[0, period] == pytest.approx(gain @ values[others])
        assert smoothed.variances[0, period] == pytest.approx(signal[period, period] - gain @ signal[period, others])
    assert dynamics.smoothed(values[None], np.arange(30.0)[None]).means != pytest.approx(smoothed.means, abs=0.01)

    observed = covariance[np.ix_(seen, seen)]
    terms = kalman.likelihood_terms(values[seen], times[seen], np.array([0, seen.sum()]), *dynamics._system)
    assert terms[0] == pytest.approx(
        [np.linalg.slogdet(observed)[1], values[seen] @ np.linalg.solve(observed, values[seen])]
    )


def test_draws_have_the_smoothers_variances(uneven):
    dynamics, times, values = uneven
    copies = np.tile(values, (4000, 1))
    smoothed = dynamics.smoothed(copies, times[None])
    drawn = dynamics.draw(copies, times[None], smoothed, np.random.default_rng(0))[:, np.isnan(values)]
    variances = smoothed.factors[0] * (smoothed.variances[0] + dynamics.noise)
    assert drawn.var(axis=0) == pytest.approx(variances[np.isnan(values)], rel=0.1)


@pytest.mark.parametrize("months", [59, 60, 240])
def test_a_season_survives_a_steep_trend_in_honest_intervals(months):
    random, steps = np.random.default_rng(0), np.arange(months)
    whole = 100 + steps + 3 * np.sin(steps * np.pi / 6) + random.normal(0, 0.3, months)
    series = pd.Series(whole, pd.date_range("2000", periods=months, freq="MS"), name="y").mask(steps % 23 > 18)
    fit, gaps = rf.complete(series), series.isna().to_numpy()
    assert np.sqrt(np.mean((fit.filled() - whole)[gaps] ** 2)) < 0.45
    low, high = fit.interval(series.index[gaps], "y")
    assert 0.35 < np.median(high - low) / 2 < 0.95
    assert fit.check["error"][0] < fit.check["simple_error"][0] < 5


def test_solar_power_is_zero_at_night():
    random, times = np.random.default_rng(0), pd.date_range("2024-05-01", periods=24 * 30, freq="h")
    sun = np.clip(np.cos((times.hour - 12) * np.pi / 13), 0, None)
    whole = pd.Series(500 * sun * random.uniform(0.3, 1, 30).repeat(24), times, name="y")
    series = whole.mask(np.arange(len(times)) % 170 > 135)
    fit, by_night = rf.complete(series), series.isna() & (whole == 0)
    assert not fit.filled()[by_night].any()
    assert not fit.sample(1)[0][by_night].any()
    assert not np.any(fit.interval(times[by_night], "y"))
    assert fit.filled()[series.isna() & (times.hour == 12)].min() > 150
