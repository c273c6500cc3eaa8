"""The schema's keys, variables and regime, and that fits go by them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rankfill as rf
from rankfill.auto import method
from rankfill.auto.candidates import CANDIDATES
from rankfill.auto.candidates.base import Candidate, Variant
from rankfill.data.regime import Regime
from rankfill.methods.simple import ColumnMeans
from tests.tables import low_rank, ratings, rmse


def records(table, row, column, value="value"):
    long = table.rename_axis(row).reset_index().melt(row, var_name=column, value_name=value)
    return rf.Observations.from_long(long.dropna(), row=row, column=column, value=value)


def by_year(values):
    return pd.DataFrame(values, [f"unit {unit}" for unit in range(len(values))], range(1900, 1900 + values.shape[1]))


def visits():
    """Two hospitals both have wards a and b, so only the pair names a unit."""
    frame = pd.MultiIndex.from_product([["north", "south"], ["a", "b", "c"], range(12)]).to_frame(
        False, ["site", "ward", "t"]
    )
    random = np.random.default_rng(0)
    return frame.assign(load=np.repeat([10, 20, 30, 40, 50, 60], 12) + random.normal(0, 0.5, len(frame)))


@pytest.mark.parametrize(
    ("data", "regime", "axis", "keys"),
    [
        (lambda: low_rank()[0], "table", "columns", ("row",)),
        (lambda: low_rank((200, 100), observed=0.1)[0], "sparse", "columns", ("row",)),
        (lambda: records(pd.DataFrame(ratings()), "user", "item"), "table", None, ("user", "item")),
        (lambda: sparse.eye_array(30), "clicks", None, ("row", "column")),
        (lambda: records(by_year(low_rank()[0]), "country", "year"), "panel", None, ("country",)),
        (lambda: records(by_year(low_rank((3, 99))[0]), "sensor", "year"), "series", "rows", ()),
        (lambda: by_year(low_rank((3, 99))[0]).T, "series", "columns", ()),
        (lambda: rf.Observations.of(visits(), order="t", group=["site", "ward"]), "panel", "columns", ("site", "ward")),
    ],
)
def test_the_keys_variables_and_regime_are_decided_once_and_saved(data, regime, axis, keys, tmp_path):
    observations = rf.Observations.of(data())
    rf.complete(observations, "spectral").save(tmp_path / "model")
    for schema in (observations.schema, rf.load(tmp_path / "model").schema):
        assert (schema.regime, schema.variables.axis, schema.keys) == (regime, axis, keys)
    assert rf.Observations.of(observations) is observations


def test_any_number_of_keys_name_a_unit():
    frame = visits()
    hidden = np.arange(len(frame)) % 7 == 3
    given = frame.assign(load=frame["load"].mask(hidden))
    filled = rf.complete(given, order="t", group=["site", "ward"]).filled()
    assert rmse((filled["load"] - frame["load"])[hidden]) < 1.5
    with pytest.raises(rf.InputError, match="more than one row of one unit"):
        rf.complete(given.drop(columns="site"), order="t", group="ward")


def test_a_range_is_never_judged_period_by_period():
    """Only one unit is negative, so a period that lacks it has no negative value."""
    random = np.random.default_rng(0)
    truth = np.linspace(-20, 200, 12)[:, None] + random.normal(0, 0.3, (12, 20))
    table = by_year(truth)
    table.iloc[0, 5] = np.nan
    for data in (table, records(table, "unit", "year")):
        fit = rf.complete(data)
        assert fit.predict("unit 0", 1905) == pytest.approx(-20, abs=2)


@pytest.mark.parametrize("across", [False, True])
def test_a_series_keeps_its_own_range_whichever_way_it_lies(across, tmp_path):
    random, hours = np.random.default_rng(0), np.arange(200)
    truth = {
        "freezer": -20 + np.sin(hours / 4),
        "rain": np.maximum(3 * np.sin(hours / 5), 0),
        "hall": 15 + np.cos(hours),
    }
    table = pd.DataFrame(truth, pd.date_range("2024", periods=200, freq="h"))
    table = table.mask(random.random(table.shape) < 0.2)
    data = table.T if across else table
    rf.complete(data).save(tmp_path / "model")
    fit = rf.load(tmp_path / "model")
    for completed in (fit.filled(data), fit.filled(data[::-1]), *fit.sample(1, data)):
        completed = completed.T if across else completed
        assert completed["freezer"].max() < -18
        assert completed["rain"].min() == 0
    cells = ("rain", table.index) if across else (table.index, "rain")
    assert fit.interval(*cells)[0].min() == 0


def test_hidden_cells_have_no_say_in_a_kind():
    table = np.abs(low_rank(observed=0.9)[0])
    table[0, 0] = -0.5
    assert rf.Observations.of(table).schema.kinds[0] == "number"
    assert rf.Observations.of(table).without([(0, 0)]).schema.kinds[0] == "positive"
    assert rf.complete(table, "spectral", skip=[(0, 0)]).schema.kinds[0] == "positive"


def test_a_candidate_is_one_entry_and_is_tried_only_where_it_says(monkeypatch):
    asked = []

    class ForPanels(Candidate):
        regimes = (Regime.PANEL,)

        def variants(self, context):
            asked.append(context.problem.schema.regime)
            return [Variant("new", ColumnMeans())]

    monkeypatch.setattr(method, "CANDIDATES", [CANDIDATES[1], ForPanels()])
    noise = np.where(np.isnan(low_rank()[0]), np.nan, np.random.default_rng(1).normal(size=(40, 25)))
    offsets = noise + 3 * np.arange(25)
    assert "weight: new" not in rf.complete(offsets).check.columns
    assert rf.complete(by_year(offsets)).check["weight: new"].max() > 0
    assert asked == [Regime.PANEL]


def test_a_completion_shows_only_its_documented_members():
    manual = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    members = [name for name in dir(rf.complete(low_rank()[0], "spectral")) if not name.startswith("_")]
    assert [name for name in members if f"`{name}" not in manual] == []
