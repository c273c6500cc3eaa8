import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from rankfill.methods.ordered import process
from rankfill.methods.ordered.autoregression import _PRIOR_PRECISION, Autoregression, Gaps
from rankfill.methods.ordered.seasons import find_seasons


def panel(units=30, periods=20, seed=0):
    random = np.random.default_rng(seed)
    walks = random.normal(size=(units, periods)).cumsum(axis=1) + 4 * random.normal(size=(units, 1))
    return pd.DataFrame(walks + np.arange(periods), [f"unit {at}" for at in range(units)], range(2000, 2000 + periods))


def sensors(periods=500, seed=0):
    random = np.random.default_rng(seed)
    cycle = np.sin(2 * np.pi * np.arange(periods)[:, None] / 24 + np.arange(3))
    walks = 0.1 * random.normal(size=(periods, 3)).cumsum(axis=0)
    return pd.DataFrame(
        2 * cycle + walks, pd.date_range("2024-03-20", periods=periods, freq="h", tz="Europe/Paris"), list("abc")
    )


def error(filled, whole, given):
    return np.sqrt(np.nanmean((filled - whole)[given.isna()].to_numpy() ** 2))


def test_trajectories_are_conditioned_as_dense_algebra_does():
    random = np.random.default_rng(0)
    covariance = process.stationary(process._PRIOR_MEANS, np.sort(random.uniform(0, 20, 9)), 4)[0]
    values = np.where(random.random((12, 9)) < 0.4, np.nan, random.normal(size=(12, 9)))
    found = process.Trajectories(values).given(np.zeros(9), np.linalg.inv(covariance))
    spoiled = process.Trajectories(values).given(np.zeros(9), np.linalg.inv(covariance + 0.05 * np.eye(9)))
    for at, seen in enumerate(~np.isnan(values)):
        gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        assert found.residuals[at] == pytest.approx(gain @ values[at, seen])
        assert found.variances[at] == pytest.approx(np.diag(covariance - gain @ covariance[seen]), abs=1e-9)
    assert spoiled.residuals != pytest.approx(found.residuals, abs=1e-3)


def test_conjugate_gradients_find_the_dense_solution():
    random = np.random.default_rng(0)
    filters = np.array([np.eye(2), -0.7 * np.eye(2), 0.1 * random.normal(size=(2, 2))], np.float32)
    model, seen = Autoregression(np.array([0, 1, 6]), filters), random.random((40, 2)) < 0.6
    start = (random.normal(size=(40, 2)) * seen).astype(np.float32)
    matrix = sum(np.kron(np.eye(40, k=-lag), own.T) for lag, own in zip(model.lags, filters, strict=True))
    free = matrix[:, ~seen.ravel()]
    exact = np.linalg.solve(free.T @ free + _PRIOR_PRECISION * np.eye(free.shape[1]), -free.T @ matrix @ start.ravel())
    assert Gaps(model, seen).solve(start, 1e-6)[~seen] == pytest.approx(exact, abs=1e-4)
    assert Gaps(model, seen).solve(start, 10)[~seen] != pytest.approx(exact, abs=1e-4)


def test_a_season_is_found_without_labels_and_none_in_noise():
    assert find_seasons(sensors().to_numpy() / 1.5, [])[0] == 24
    assert find_seasons(np.random.default_rng(0).normal(size=(500, 3)), []) == []


def test_an_outage_follows_the_season_in_a_band_that_widens(tmp_path):
    whole = sensors().drop(sensors().index[300:305])
    given = whole.copy()
    given.iloc[100:130, 0] = given.iloc[200:220, 1] = given.iloc[400:410] = np.nan
    fit = rf.complete(given)
    assert error(fit.filled(), whole, given) < 0.3 * error(given.interpolate(), whole, given)
    assert error(rf.complete(given[::-1]).filled()[::-1], whole, given) < 0.4
    low, high = fit.interval(given.index[100:130], "a")
    assert (high - low)[15] > 1.3 * (high - low)[0]
    assert (fit.sample(1)[0] - whole)["a"].iloc[100:130].diff().std() < 0.3
    fit.save(tmp_path / "model")
    assert rf.load(tmp_path / "model").filled(given).equals(fit.filled())
    later = given.iloc[190:230].shift(freq="240h")
    assert error(fit.fold_in(later).filled(), whole.iloc[190:230].shift(freq="240h"), later) < 0.5
    assert len(rf.report.lines(fit).axes) == 3


def test_a_year_with_no_value_continues_the_others(tmp_path):
    whole = panel()
    given = whole.copy()
    given[2019] = given[2007] = given.iloc[:5, :6] = np.nan
    fit = rf.complete(given)
    assert (fit.filled() - whole)[[2007, 2019]].abs().mean().max() < 1.5
    fit.save(tmp_path / "model", rows=False)
    assert rf.load(tmp_path / "model").fold_in(given[:5]).filled().to_numpy() == pytest.approx(
        fit.filled()[:5].to_numpy(), abs=0.3
    )


def test_indicators_by_unit_and_year_keep_each_units_size():
    people = np.exp(0.02 * panel() + np.linspace(8, 20, 30)[:, None])
    whole = (
        pd.DataFrame({"people": people.stack(), "age": 50 + panel(seed=1).stack()})
        .rename_axis(["country", "year"])
        .reset_index()
    )
    given = whole.assign(people=whole["people"].mask(np.random.default_rng(0).random(600) < 0.15))
    fit = rf.complete(given)
    assert fit.schema.order.group == "country"
    assert (fit.filled()["people"] / whole["people"]).between(0.85, 1.15).all()


def test_unlabelled_rows_have_no_order():
    assert rf.complete(sensors(70).to_numpy()).schema.order is None


def treated_panel():
    whole, treated = panel(), np.zeros((30, 20), bool)
    treated[0, 12:] = treated[1, 15:] = treated[2, 3:] = True
    return whole + 20 * treated, treated


def test_an_effect_is_recovered_and_the_treated_values_never_reach_the_fit():
    data, treated = treated_panel()
    data.iloc[5:9, :3] = np.nan
    result, doubled = rf.effect(data, treated, placebos=20), rf.effect(data + 20 * treated, treated, placebos=20)
    assert abs(result.estimate - 20) < 3 * result.standard_error < 8
    assert (doubled.estimate, doubled.standard_error) == pytest.approx((result.estimate + 20, result.standard_error))
    assert "'unit 2'" in result.notes[0]
    by_period = result.by_period.set_index("since")
    assert by_period["units"][[0, 16]].tolist() == [3, 1]
    assert by_period["effect"].loc[:-1].abs().max() < 3


def test_the_command_takes_a_treated_column(run, tmp_path):
    data, treated = treated_panel()
    records = data.stack().rename_axis(["state", "year"]).rename("sales").reset_index().assign(law=treated.ravel())
    records.sample(frac=1, random_state=0).to_csv(tmp_path / "panel.csv", index=False)
    found = run("effect --json --treated law --placebos 12 --plot", tmp_path / "plot.svg", tmp_path / "panel.csv").json
    assert found["estimate"] == pytest.approx(20, abs=3 * found["standard_error"])
    assert (tmp_path / "plot.svg").exists()
    assert "1 or 0" in run("effect --treated sales", tmp_path / "panel.csv", status=2).err


def test_units_that_are_all_treated_in_the_end_lend_their_earlier_periods():
    treated = np.arange(20) >= np.linspace(8, 19, 30).astype(int)[:, None]
    result = rf.effect(panel() + 20 * treated, treated, placebos=20)
    assert result.interval[0] < 20 < result.interval[1]
    assert "no unit was untreated" in result.notes[0]


def test_diagnose_says_when_unlabelled_rows_look_ordered():
    table = sensors(200).to_numpy()
    shuffled = np.random.default_rng(0).permutation(table)
    assert [("--order rows" in " ".join(rf.diagnose(each).advice)) for each in (table, shuffled)] == [True, False]
