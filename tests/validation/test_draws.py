import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from benchmarks import inference
from examples.pool_regression import main


def test_draws_differ_at_missing_cells_by_the_fit_and_the_noise():
    random = np.random.default_rng(0)
    values = random.normal(size=(80, 2)) @ random.normal(size=(2, 15)) + random.normal(0, 0.5, (80, 15))
    hidden = random.random(values.shape) < np.where(np.arange(80) < 20, 0.9, 0.2)[:, None]
    fit = rf.complete(np.where(hidden, np.nan, values))
    draws = np.array(fit.sample(20))
    assert np.all(draws[:, ~hidden] == values[~hidden])
    variances = draws.var(axis=0, ddof=1)
    assert 0.25 < variances[20:][hidden[20:]].mean() < 0.4  # little more than the noise
    assert variances[:20][hidden[:20]].mean() > 0.8  # thin rows add the uncertainty about their factors
    assert np.array_equal(fit.sample(1)[0], draws[0])


@pytest.mark.parametrize(("design", "least"), [("linear", 0.47), ("interaction", 0.43)])
def test_a_predictor_that_is_missing_by_the_outcome_keeps_its_coefficient(design, least):
    """The truth is 0.5. Complete cases give about 0.41, as does EM that stops early."""
    estimate, covered = np.mean([inference.own(design, seed, rows=3000) for seed in range(2)], axis=0)
    assert least < estimate < 0.55
    assert covered


def test_pooled_intervals_cover_where_one_fill_does_not():
    pooled, single = [], []
    for seed in range(10):
        fit = rf.complete(inference.study("linear", seed))
        pooled.append(inference.analysed("linear", fit.sample(5))[1])
        single.append(inference.analysed("linear", [fit.filled()])[1])
    assert np.mean(pooled) >= 0.9 > np.mean(single)


def test_draws_average_to_the_truth_where_the_gaps_follow_a_covariate():
    random = np.random.default_rng(0)
    age = random.uniform(18, 80, 2500)
    pressure = 100 + age / 2 + age / 6 * random.normal(size=2500)
    hidden = random.random(2500) < 1 / (1 + np.exp((55 - age) / 7))
    given = np.column_stack([np.where(random.random(2500) < 0.02, np.nan, age), np.where(hidden, np.nan, pressure)])
    drawn = np.array(rf.complete(given).sample(6))[:, hidden, 1]
    assert drawn.mean() == pytest.approx(pressure[hidden].mean(), abs=1.5)


def test_the_example_runs(capsys):
    main()
    assert "pooled over 20 draws" in capsys.readouterr().out


def test_draws_on_a_rating_scale_stay_within_it_and_keep_its_spread():
    random = np.random.default_rng(0)
    latent = 0.5 * random.normal(size=(600, 2)) @ random.normal(size=(2, 10)) + random.normal(0, 1.5, (600, 10))
    values, hidden = np.clip(np.round(4 + latent), 1, 5), random.random(latent.shape) < 0.2
    drawn = np.array(rf.complete(np.where(hidden, np.nan, values)).sample(3))[:, hidden]
    assert 1 <= drawn.min() < drawn.max() <= 5
    assert drawn.mean() == pytest.approx(values[hidden].mean(), abs=0.1)
    assert drawn.std() == pytest.approx(values[hidden].std(), rel=0.06)


@pytest.mark.parametrize("high", [1e3, 1e9])
def test_generous_bounds_do_not_move_the_draws(high):
    random = np.random.default_rng(0)
    values = 6 + 0.5 * random.normal(size=(300, 2)) @ random.normal(size=(2, 10)) + random.normal(size=(300, 10))
    hidden = random.random(values.shape) < 0.2
    drawn = np.array(rf.complete(np.where(hidden, np.nan, values), bounds=(0, high)).sample(3))[:, hidden]
    assert drawn.mean() == pytest.approx(values[hidden].mean(), abs=0.15)
    assert drawn.std() == pytest.approx(values[hidden].std(), rel=0.1)


def test_draws_keep_a_spike_an_edge_and_a_number_that_a_category_determines():
    random = np.random.default_rng(0)
    grade, age = random.integers(9, size=2000), 17 + random.exponential(15, 2000).round()
    gain = (random.random(2000) < 0.1) * random.lognormal(8, 1, 2000).round()
    whole = pd.DataFrame({"grade": [f"g{at}" for at in grade], "years": 8.0 + grade * 4 % 9, "age": age, "gain": gain})
    hidden = (random.random(whole.shape) < 0.25) & (np.arange(4) > 0)
    draws = rf.complete(whole.mask(hidden)).sample(4)
    years, ages, gains = (np.array([draw.iloc[hidden[:, at], at] for draw in draws], float) for at in (1, 2, 3))
    assert np.mean(years != whole["years"][hidden[:, 1]].to_numpy()) < 0.02
    assert np.mean(ages < 17) < 0.003
    assert np.mean(gains > 0) == pytest.approx(0.1, abs=0.025)
