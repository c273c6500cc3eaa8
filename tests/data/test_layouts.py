"""The same panel gets the same fills, however its units, times and variables are laid out."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rankfill as rf

KEYS = ["country", "year"]


def panel(units=8, periods=12, variables=("gdp", "trade"), seed=0):
    """The whole table and the one with gaps, with a row for each country and year. The variables differ in size."""
    random = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([[f"c{at}" for at in range(units)], range(2000, 2000 + periods)], names=KEYS)
    walks = 6 * random.normal(size=(units, 1, len(variables))) + random.normal(
        size=(units, periods, len(variables))
    ).cumsum(1)
    whole = pd.DataFrame(walks.reshape(len(index), -1) * 1000.0 ** -np.arange(len(variables)), index, variables).round(
        8
    )
    return whole, whole.mask(random.random(whole.shape) < 0.2)


def stacked(table, name="indicator"):
    return table.reset_index().melt(KEYS, var_name=name)


def unstacked(records, name="indicator"):
    return records.pivot(index=KEYS, columns=name, values="value")


def across(table):
    return stacked(table).pivot(index=["country", "indicator"], columns="year", values="value")


def from_across(table):
    return unstacked(table.rename(columns=int).rename_axis(columns="year").stack().rename("value").reset_index())


# Each form of the table, and the way back from it.
FORMS = {
    "keys in the index": (lambda table: table, lambda table: table),
    "keys in columns": (pd.DataFrame.reset_index, lambda table: table.set_index(KEYS)),
    "shuffled": (lambda table: table.sample(frac=1, random_state=0).reset_index(), lambda table: table.set_index(KEYS)),
    "one key in the index": (
        lambda table: table.reset_index("year"),
        lambda table: table.set_index("year", append=True),
    ),
    "stacked": (stacked, unstacked),
    "stacked under any name": (lambda table: stacked(table, "what"), lambda table: unstacked(table, "what")),
    "a stacked Series": (
        lambda table: stacked(table).set_index([*KEYS, "indicator"])["value"],
        lambda series: series.unstack(),
    ),
    "periods across": (across, from_across),
    "periods across, beside keys": (
        lambda table: across(table).reset_index(),
        lambda table: from_across(table.set_index(["country", "indicator"])),
    ),
    "periods down": (lambda table: table.unstack("country"), lambda table: table.stack("country").swaplevel()),
}
AS_FILES = ["keys in columns", "shuffled", "stacked", "periods across, beside keys"]


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(4, 9), st.integers(8, 14), st.integers(0, 99))
def test_every_form_of_a_panel_gets_the_same_fills(tmp_path, units, periods, seed):
    _, table = panel(units, periods, seed=seed)
    expected = rf.complete(table).filled()
    for name, (there, back) in FORMS.items():
        form = there(table)
        filled = rf.complete(form).filled()
        assert filled.index.equals(form.index), name
        pd.testing.assert_frame_equal(
            back(filled).sort_index(), expected, check_names=False, obj=name, rtol=1e-6, atol=0
        )
        if name in AS_FILES:
            form.to_csv(tmp_path / "given.csv", index=False)
            rf.complete(rf.read(tmp_path / "given.csv")).write(tmp_path / "filled.csv")
            found = back(pd.read_csv(tmp_path / "filled.csv")).sort_index()
            pd.testing.assert_frame_equal(found, expected, check_names=False, obj=name, rtol=1e-6, atol=0)


def test_one_variable_gets_the_same_fills_long_and_wide(tmp_path):
    _, table = panel(variables=["gdp"])
    expected = rf.complete(table["gdp"].unstack()).filled().to_numpy().ravel()
    table.to_csv(tmp_path / "long.csv")
    for form in (table, table.reset_index(), pl.from_pandas(table.reset_index()), rf.read(tmp_path / "long.csv")):
        assert rf.complete(form).filled()["gdp"].to_numpy() == pytest.approx(expected)


def test_stacked_variables_have_their_own_errors_intervals_draws_and_file(tmp_path):
    whole, table = panel(12, 20)
    records, truth = stacked(table), stacked(whole)["value"]
    fit = rf.complete(records)
    gaps = records.index[records["value"].isna()]
    is_small = records["indicator"][gaps] == "trade"
    assert fit.check["column"].tolist() == ["gdp", "trade"]
    assert "interpolation would err" in str(fit)

    low, high = fit.interval(gaps, "value")
    assert np.mean((low < truth[gaps]) & (truth[gaps] < high)) > 0.75
    assert (high - low)[is_small].max() < 0.02
    errors = (fit.sample(1)[0]["value"] - truth)[gaps].abs()
    assert 0 < errors[is_small].max() < 0.01 < errors[~is_small].max()

    fit.save(tmp_path / "model")
    assert rf.load(tmp_path / "model").filled(records).equals(fit.filled())
    fit.save(tmp_path / "bare", rows=False)
    assert b"c11" not in (tmp_path / "bare").read_bytes()
    others = records[records["indicator"] == "trade"].replace("c0", "new")
    folded = rf.load(tmp_path / "bare").fold_in(others).filled()
    assert (folded["value"] - truth[others.index]).abs().max() < 0.006
    assert rf.complete(records, schema=fit.schema).filled().equals(fit.filled())
    axes = rf.report.lines(fit).axes[0]
    assert re.fullmatch(r"c\d+: (gdp|trade)", axes.get_title("left"))
    assert axes.get_xticklabels()[0].get_text() == "2002"


def hourly(count=200):
    times = pd.date_range("2023-10-25", periods=count, freq="h")
    whole = pd.Series(np.random.default_rng(0).normal(size=count).cumsum(), times, name="y")
    return whole, whole.mask(np.arange(count) % 7 == 3)


def test_every_spelling_of_the_hours_gets_the_same_fills():
    _, series = hourly()
    times, values = series.index, {"y": series.to_numpy()}
    expected = rf.complete(series).filled()
    assert isinstance(expected, pd.Series)
    assert (expected.name, expected.isna().sum()) == ("y", 0)
    forms = [
        pd.DataFrame({"Year": times.year, "Month": times.month_name(), "Day": times.day, "Hour": times.hour} | values),
        pd.DataFrame(values, times - pd.Timestamp("2023-01-01")),
        pd.DataFrame(values, times.to_period()),
        pd.DataFrame(
            {"when": [f"{time:%m/%d/%y %H:%M}" if time.day % 2 else f"{time:%m/%d/%Y %H:%M}" for time in times]}
            | values
        ),
    ]
    for form in forms:
        assert rf.complete(form).filled()["y"].to_numpy() == pytest.approx(expected.to_numpy(), abs=0.02)


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2010", periods=200, freq="W"),
        pd.date_range("2023-10-25", periods=200, freq="h", tz="Europe/Berlin").tz_localize(None),
    ],
)
def test_weeks_and_the_hour_that_repeats_are_in_order(index):
    assert rf.Observations.of(hourly()[1].set_axis(index)).schema.order is not None


def test_a_long_sensor_file_is_filled_as_its_wide_table(tmp_path):
    whole, series = hourly()
    wide = pd.DataFrame({"freezer": series / 10 - 20, "room": 21 + whole / 20}).rename_axis("timestamp").round(6)
    wide.reset_index().melt("timestamp", var_name="sensor").to_csv(tmp_path / "long.csv", index=False)
    filled = rf.complete(rf.read(tmp_path / "long.csv")).filled()
    assert filled["value"].to_numpy() == pytest.approx(rf.complete(wide).filled().to_numpy().ravel("F"))


def test_absent_times_are_named_answered_and_added(run, tmp_path):
    whole = pd.Series(100 + np.arange(60.0) + np.sin(np.arange(60)), pd.date_range("2010", periods=60, freq="ME"))
    series = whole.drop(whole.index[[10, 11, 30]])
    fit = rf.complete(series.rename("y"))
    assert "no row for 3 times, such as '2010-11-30'" in str(fit)
    assert fit.predict(whole.index[[10, 11, 30]], "y") == pytest.approx(whole.iloc[[10, 11, 30]], abs=1.5)
    pd.testing.assert_series_equal(rf.complete(series, frequency="ME").filled(), whole, atol=1.5, check_freq=False)

    series[::-1].rename_axis("date").rename("y").to_csv(tmp_path / "y.csv", date_format="%d.%m.%Y")
    assert "--frequency" in run("complete -o -", tmp_path / "y.csv", status=2).err
    run("complete --frequency ME", tmp_path / "y.csv", "-o", tmp_path / "filled.csv")
    assert pd.read_csv(tmp_path / "filled.csv")["date"].tolist() == whole.index[::-1].strftime("%d.%m.%Y").tolist()
    for frequency, cause in (("W", "do not fall"), ("fortnight", "takes a spacing"), ("s", "more than")):
        with pytest.raises(rf.RankfillError, match=cause):
            rf.complete(series, frequency=frequency)


@pytest.mark.parametrize("form", [lambda table: table, stacked, lambda table: pl.from_pandas(table.reset_index())])
def test_each_unit_gains_its_own_absent_years(form):
    whole, _ = panel()
    data = rf.Observations.of(form(whole.drop([("c1", 2004), ("c3", 2009)])), frequency="YS")
    assert data.shape == rf.Observations.of(form(whole)).shape
    assert np.isnan(data.to_dense()).sum() == 4


def test_an_order_that_is_not_used_is_named():
    _, table = panel(variables=["gdp"])
    assert "--order rows" in str(rf.complete(hourly()[1].to_frame().to_numpy()))
    assert "because of 'area'" in str(rf.complete(table["gdp"].unstack().assign(area=np.arange(8.0))))
    assert "only the default" in str(rf.complete(table["gdp"].unstack(), "bayes"))


def test_numbered_units_and_a_repeated_row_keep_the_order():
    _, table = panel()
    records = table.reset_index().assign(country=lambda each: each["country"].str[1:].astype(int))
    records = records.rename(columns={"country": "store"})
    schema = rf.Observations.of(pd.concat([records, records[:1]], ignore_index=True)).schema
    assert (schema.order.keys, schema.order.repeats) == (("store",), 1)


def test_signed_units_of_very_different_sizes_get_scales_of_their_own(tmp_path):
    whole, table = (each["gdp"].unstack().mul(100.0 ** np.arange(8), axis=0) for each in panel())
    fit = rf.complete(table)
    assert (fit.filled() - whole).div(100.0 ** np.arange(8), axis=0).abs().max(axis=None) < 4
    fit.save(tmp_path / "bare", rows=False)
    assert b'"c7"' not in (tmp_path / "bare").read_bytes()


def test_a_file_of_values_gains_the_record_that_it_leaves_out(tmp_path):
    whole, _ = panel()
    stacked(whole).drop(5).to_csv(tmp_path / "values.csv", index=False)
    filled = rf.complete(rf.read(tmp_path / "values.csv")).filled()
    assert filled.row(5) == ("c0", "2005", "gdp", pytest.approx(whole["gdp"]["c0", 2005], abs=2.5))


def test_an_index_of_keys_answers_at_an_absent_year():
    whole, _ = panel()
    fit = rf.complete(whole.drop([("c1", 2004)]))
    assert fit.predict([("c1", 2004)], "gdp") == pytest.approx(whole["gdp"]["c1", 2004], abs=2.5)


@pytest.mark.parametrize(
    "times",
    [
        ["Q3 2019", "Q4 2019", "Q1 2020", "Q2 2020"],
        ["2020-W52", "2020-W53", "2021-W01", "2021-W02"],
        ["1997-98", "1998-99", "1999-00", "2000-01"],
        ["FY1997", "FY1998", "FY1999", "FY2000"],
        [1700000000, 1700003600, 1700007200, 1700010800],
    ],
)
def test_an_added_time_is_spelled_as_the_others(times):
    frequency = {"Q3": "QS", "20": "W", "17": "h"}.get(str(times[0])[:2], "YS")
    table = pd.DataFrame({"time": times, "y": [1.5, 2.5, 3.5, 4.5]}).drop(2)
    assert rf.Observations.of(table, frequency=frequency).native["time"].tolist() == times
