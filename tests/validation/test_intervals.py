from dataclasses import replace

import numpy as np
import pytest

import rankfill as rf
from benchmarks.intervals import on_coat, on_simulation, on_uneven_noise
from rankfill.completion.completion import state_of
from rankfill.completion.state import FitState
from rankfill.validation.intervals import Quantiles
from rankfill.validation.sampling import Unobserved, importance_weights

_ = np.nan
METHODS = ["bayes", "soft-impute"]


def table(seed=0, shape=(60, 20)):
    random = np.random.default_rng(seed)
    values = random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1])) + random.normal(0, 0.5, shape)
    return np.where(random.random(shape) < 0.6, values, np.nan), values


@pytest.mark.parametrize("method", METHODS)
def test_unobserved_cells_are_covered_at_every_propensity(method):
    found = on_simulation(method, seed=0, size=240, rank=4)
    assert 0.87 <= found.pop("all") <= 0.93
    assert min(found.values()) >= 0.85


@pytest.mark.parametrize("method", METHODS)
def test_width_follows_noisy_columns_and_thin_rows(method):
    found = on_uneven_noise(method, seed=0, shape=(400, 60))
    assert found.pop("score") < 0.95 * found.pop("constant's score")
    assert all(0.85 <= share <= 0.95 for share in found.values()), found


def test_coat_is_covered_at_its_random_cells(data_folder):
    assert 0.87 <= on_coat("bayes", data_folder)["all"] <= 0.93


def test_weights_turn_held_out_cells_into_unobserved_ones():
    random = np.random.default_rng(0)
    probabilities = random.beta(1, 3, 200_000) + 0.01
    seen = random.random(len(probabilities)) < probabilities
    held, unobserved = probabilities[seen][:10_000], probabilities[~seen]
    weights = importance_weights(
        np.sqrt(held), np.sqrt(unobserved[:50_000]), len(unobserved)
    )  # only the order is right
    assert weights.sum() == pytest.approx(len(unobserved))
    assert np.average(held, weights=weights) == pytest.approx(unobserved.mean(), abs=0.005)
    assert held.mean() > unobserved.mean() + 0.1


def test_the_sample_of_unobserved_cells_avoids_observed_and_skipped_ones():
    dense = table()[0]
    data, free = rf.Observations.of(dense), np.argwhere(np.isnan(dense))
    every = Unobserved.sample(data, data.marking(*free[:50].T), np.random.default_rng(0))
    assert np.array_equal(np.column_stack([every.rows, every.columns]), free[50:])
    some = Unobserved.sample(data, None, np.random.default_rng(0), most=100)
    assert (len(some.rows), some.total) == (100, len(free))
    assert np.isnan(dense[some.rows, some.columns]).all()


def test_quantiles_are_the_conformal_ones_and_widen_past_their_reach():
    quantiles = Quantiles.of(np.arange(1.0, 50), np.ones(49))
    assert quantiles.at(0.9) == 45  # the ⌈0.9 · 50⌉th of 49
    assert quantiles.at(0.98) == pytest.approx(49)
    assert 49 < quantiles.at(0.99) < quantiles.at(1 - 1e-12) < np.inf
    assert Quantiles.of(np.full(3, 1e-3), np.ones(3)).at(0.9) > 1.645


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dense", [[[3, _], [_, _]], [[0, 1], [_, 0]], [[1, _, 3]], [[2, _], [2, 2]], [[1, 2], [3, 5]]])
def test_tiny_tables_get_wide_finite_intervals(method, dense):
    fit = rf.complete(np.array(dense, float), method)
    low, high = fit.interval(0, 1)
    assert low < fit.predict(0, 1) < high
    assert 1 < high - low < 100


@pytest.mark.parametrize("method", METHODS)
def test_an_exact_fit_elsewhere_does_not_narrow_an_empty_row(method):
    random = np.random.default_rng(0)
    values = random.normal(size=(80, 2)) @ random.normal(size=(2, 20))
    fit = rf.complete(values[:40], rf.Bayes() if method == "bayes" else rf.NuclearNorm(penalty=0.05)).calibrate()
    low, high = fit.fold_in(np.full((40, 20), np.nan)).interval(*np.indices((40, 20)))
    assert np.mean((low <= values[40:]) & (values[40:] <= high)) > 0.8


def test_constant_values_get_no_width():
    dense = table()[0]
    assert rf.complete(0 * dense + 7).interval(0, 0) == (7, 7)
    dense[:, 0] = 0 * dense[:, 0] + 7
    low, high = rf.complete(dense, rf.Bayes(column_scales=True)).interval(0, [0, 1])
    assert low[0] == high[0] == 7
    assert high[1] - low[1] > 1


@pytest.mark.parametrize("method", METHODS)
def test_ratings_stay_on_their_scale(method):
    dense, values = (np.clip(np.round(3.5 + each), 1, 5) for each in table(shape=(150, 30)))
    fit, cells = rf.complete(dense, method), np.nonzero(np.isnan(dense))
    low, high = fit.interval(*cells)
    assert np.all((low >= 1) & (low <= fit.predict(*cells)) & (fit.predict(*cells) <= high) & (high <= 5))
    assert 0.87 <= np.mean((low <= values[cells]) & (values[cells] <= high)) <= 0.93


def test_intervals_follow_the_units_and_the_log_scale():
    dense, cells = table()[0], np.indices((5, 5))
    plain = np.array(rf.complete(dense).interval(*cells))
    assert np.allclose(rf.complete(1e160 * dense).interval(*cells), 1e160 * plain, atol=1e158)
    assert np.allclose(np.log(rf.complete(np.exp(dense), log=True).interval(*cells)), plain, atol=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_calibration_serves_new_rows(method, tmp_path):
    dense, values = table(shape=(300, 20))
    fit = rf.complete(dense[:150], method).calibrate()
    fit.save(tmp_path / "model")
    loaded, new = rf.load(tmp_path / "model"), dense[150:].copy()
    assert np.array_equal(loaded.interval(range(9), 3), fit.interval(range(9), 3))
    new[0] = np.nan
    cells = np.nonzero(np.isnan(new))
    low, high = loaded.fold_in(new).interval(*cells)
    assert 0.86 <= np.mean((low <= values[150:][cells]) & (values[150:][cells] <= high)) <= 0.94
    assert np.mean((high - low)[cells[0] == 0]) > 1.3 * np.mean(high - low)

    calibration = state_of(fit).model.calibration
    spoiled = replace(calibration, quantiles=replace(calibration.quantiles, multiples=-calibration.quantiles.multiples))
    rf.Completion(FitState(replace(state_of(fit).model, calibration=spoiled))).save(tmp_path / "model")
    with pytest.raises(rf.ModelFileError, match="damaged"):
        rf.load(tmp_path / "model")
