"""Each kind, alone and through a fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rankfill as rf
from rankfill.kinds import KINDS, boxcox
from rankfill.kinds.angle import Angle
from rankfill.kinds.kind import Forecast
from rankfill.kinds.ordinal import Ordinal
from tests.tables import rmse

STAGES = ["low", "middle", "high", "worst"]


def beside_a_predictor(values, signal, every=4, name="y"):
    """A frame in which `x` tells of the values, and the marks of the values that are hidden."""
    hidden = np.arange(len(signal)) % every == 1
    noise = np.random.default_rng(1).normal(size=len(signal))
    return pd.DataFrame({"x": signal + 0.1 * noise, name: pd.Series(values).mask(hidden)}), hidden


def normal(count):
    return np.random.default_rng(0).normal(size=count)


def turn(fills, truth):
    return (np.asarray(fills) - truth + 180) % 360 - 180


@pytest.mark.parametrize(
    ("name", "values", "kind", "support"),
    [
        ("y", [-1.5, 2.0, 3.0], "number", (-np.inf, np.inf, 0)),
        ("y", [-1, 2, 7], "number", (-np.inf, np.inf, 1)),
        ("y", [0.0, 2.5, 9.0], "positive", (0, np.inf, 0)),
        ("y", [0, 2, 9], "count", (0, np.inf, 1)),
        ("y", [1, 1.5, 2, 2.5] * 6, "rating", (1, 2.5, 0.5)),
        ("y", [7.0] * 6, "count", (7, 7, 1)),
        ("cover %", [3.5, 99.5], "positive", (0, 100, 0)),
        ("growth %", [3.5, 180.5], "positive", (0, np.inf, 0)),
        ("WindDir", [3, 350], "angle", (0, 360, 1)),
        ("wind_direction", [0, 90, 180, 270] * 6, "angle", (0, 360, 1)),
        ("direction", [1, 2, 4], "count", (0, np.inf, 1)),
        ("GPS heading (deg)", [3, 350], "angle", (0, 360, 1)),
        ("bearing_temperature_C", [3, 350], "count", (0, np.inf, 1)),
        ("direct_cost", [3, 350], "count", (0, np.inf, 1)),
    ],
)
def test_what_a_column_is_taken_for(name, values, kind, support):
    frame = pd.DataFrame({"x": normal(len(values)), name: values})
    found = rf.Observations.of(frame).schema.value_kinds[name]
    assert (found.name, (found.low, found.high, found.step)) == (kind, support)


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_draws_follow_the_declared_kind_and_not_the_look_of_the_values(method):
    few = pd.DataFrame({"x": normal(12), "y": [2, 5, 9, 14] + [None] * 8})
    counts = np.array([draw["y"] for draw in rf.complete(few, method, kinds={"y": "count"}).sample(3)])
    assert counts.min() >= 0
    assert np.array_equal(counts, counts.round())

    frame, hidden = beside_a_predictor(np.clip(np.round(3 + normal(80)), 1, 5), normal(80))
    fits = {kind: rf.complete(frame, method, kinds={"y": kind}) for kind in ("number", "positive", "rating")}
    draws = {kind: fit.sample(1)[0]["y"][hidden] for kind, fit in fits.items()}
    assert (draws["number"] % 1 != 0).all()
    assert (draws["positive"] % 1 != 0).all()
    assert set(draws["rating"]) <= {1, 2, 3, 4, 5}
    assert fits["number"].fold_in(pd.DataFrame({"x": [9.0], "y": [np.nan]})).filled()["y"][0] > 5
    assert fits["number"].check["kind"].tolist() == ["number", "number"]


@pytest.mark.parametrize(
    ("kind", "values", "cause"),
    [
        ("positive", [1, -2], "holds -2, which is negative"),
        ("count", [1, 2.5], "not whole"),
        ("angle", [10, 400], "runs from 10 to 400"),
        ("angle", np.linspace(0.1, 6.2, 12), "radians"),
        ("ordinal", ["low", "high"], "nothing says how its levels are ordered"),
        (["low", "high"], ["low", "middle"], "holds 'middle', which its declared levels lack"),
        ("circular", [1, 2], "must be one of number, positive"),
    ],
)
def test_a_kind_that_the_values_contradict_is_refused(kind, values, cause):
    with pytest.raises(rf.InputError, match=cause):
        rf.Observations.of(pd.DataFrame({"x": normal(len(values)), "y": values}), kinds={"y": kind})


def test_a_percentage_stops_at_100_and_a_constant_stays_constant():
    signal = normal(200)
    shares = np.minimum(100, 92 + 12 * signal).round(1)
    frame, hidden = beside_a_predictor([f"{share}%" for share in shares], signal)
    fit = rf.complete(frame)
    for table in (fit.filled(), *fit.sample(2)):
        assert table["y"].str.rstrip("%").astype(float).max() == 100
    assert fit.interval(np.flatnonzero(hidden), "y")[1].max() == 100

    frame = pd.DataFrame({"a": normal(30), "b": normal(30) + 0.3 * signal[30:60], "zero": [0, 0, None] * 10})
    for method in ("auto", "bayes"):
        fit = rf.complete(frame, method)
        assert not fit.filled()["zero"].any()
        assert not fit.sample(1)[0]["zero"].any()
        assert fit.similar("a")["similarity"].abs().max() <= 1


def test_an_ordered_categorical_is_filled_with_its_levels_in_their_order(tmp_path):
    signal = normal(240)
    ranks = np.digitize(signal, [-0.5, 0.4, 1.2])
    frame, hidden = beside_a_predictor(pd.Categorical.from_codes(ranks, STAGES, ordered=True), signal)
    fit = rf.complete(frame)
    filled, draw = fit.filled()["y"], fit.sample(1)[0]["y"]
    assert fit.schema.kinds["y"] == "ordinal"
    assert filled.dtype == draw.dtype == frame["y"].dtype
    assert np.mean(filled.cat.codes[hidden] != ranks[hidden]) < 0.2
    assert np.abs(filled.cat.codes - ranks).max() == 1
    assert np.abs(draw.cat.codes - ranks)[hidden].mean() < 0.5

    probabilities = fit.probabilities("y")[STAGES]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.idxmax(axis=1) == filled)[hidden].all()
    low, high = (pd.Categorical(end, STAGES).codes for end in fit.interval(np.flatnonzero(hidden), "y"))
    assert np.mean((low <= ranks[hidden]) & (ranks[hidden] <= high)) > 0.9
    assert np.mean(high - low) < 1.5

    fit.write(tmp_path / "out.csv", level=0.9)
    assert pl.read_csv(tmp_path / "out.csv")["y_low"].drop_nulls().to_list() == [STAGES[rank] for rank in low]
    record = next(fit.prediction_batches([1], ["y"], 0.9)).row(0, named=True)
    assert (record["low_level"], record["level"]) == (STAGES[low[0]], filled[1])
    fit.save(tmp_path / "model", rows=False)
    pd.testing.assert_frame_equal(rf.load(tmp_path / "model").fold_in(frame).filled(), fit.fold_in(frame).filled())
    assert set(rf.Imputer().fit_transform(frame)[:, 1]) == set(STAGES)
    wrong = rf.evaluate(frame).wrong
    assert wrong["auto"] < min(0.3, wrong["offsets"])


def test_an_imputer_takes_declared_kinds():
    signal = normal(120)
    frame, hidden = beside_a_predictor(np.digitize(signal, [-0.5, 0.5]), signal)
    assert set(rf.Imputer(kinds={"y": [0, 1, 2]}).fit_transform(frame)[:, 1]) == {0, 1, 2}
    with pytest.raises(rf.InputError, match="needs a frame"):
        rf.Imputer(kinds={1: "ordinal"}).fit(frame.to_numpy())

    frame, hidden = beside_a_predictor(15 * signal % 360, signal)
    fills = rf.Imputer(kinds={1: "angle"}).fit_transform(frame.to_numpy())[:, 1]
    assert rmse(turn(fills, 15 * signal)[hidden]) < 4


def test_a_series_across_a_row_has_the_range_that_its_name_gives():
    wave = np.sin(np.arange(120) / 5)
    series = {"humidity_pct": np.minimum(100, 95 + 9 * wave), "wind_direction": 30 * wave % 360, "level": wave}
    frame = pd.DataFrame(series, pd.date_range("2024", periods=120, freq="h")).T
    fit = rf.complete(frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2))
    for table in (fit.filled(), *fit.sample(2)):
        assert (table.max(axis=1)[:2] <= [100, 360]).all()
    assert any("never an angle" in note for note in fit.summary["notes"])


@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        ([10, 2, 1], "ordinal", (1, 2, 10)),
        (["stage 10", "stage 2", "stage 1"], "ordinal", ("stage 1", "stage 2", "stage 10")),
        (["T-10", "T-2", "T-1"], "ordinal", ("T-1", "T-2", "T-10")),
        (["T0", "T-2", "T-1"], "ordinal", ("T-2", "T-1", "T0")),
        (["high", "low"], STAGES, tuple(STAGES)),
        ([1, 3], ["3", "2", "1"], (3, 2, 1)),
    ],
)
def test_an_ordinals_order_is_the_same_in_a_file_and_a_frame(cells, kind, levels, tmp_path):
    frame = pl.DataFrame({"x": normal(3 * len(cells)), "y": cells * 3})
    frame.write_csv(tmp_path / "table.csv")
    for data in (rf.Observations.of(frame, kinds={"y": kind}), rf.read(tmp_path / "table.csv", kinds={"y": kind})):
        assert data.schema.value_kinds["y"].levels == levels
        assert data.rebuild(data.to_dense())["y"].equals(frame["y"], check_dtypes=True)


def test_an_update_puts_a_new_level_of_an_ordinal_in_its_place():
    signal = normal(60)
    frame, _ = beside_a_predictor(np.digitize(signal, [-0.5, 0.5]), signal)
    fit = rf.complete(frame[frame["y"] != 1], kinds={"y": "ordinal"})
    assert fit.schema.value_kinds["y"].levels == (0, 2)
    assert fit.update(frame).schema.value_kinds["y"].levels == (0, 1, 2)

    # An order that the user gave is not replaced by the numbers' own.
    fit = rf.complete(frame[frame["y"] != 1], kinds={"y": [2, 0]})
    with pytest.raises(rf.InputError, match=r"new level.*Observations\.of"):
        fit.update(frame)
    declared = rf.Observations.of(frame, kinds={"y": [2, 1, 0]})
    assert fit.update(declared).schema.value_kinds["y"].levels == (2, 1, 0)


def test_an_ordinals_probabilities_are_those_of_linear_discriminant_analysis():
    shares, ranks = np.array([0.6, 0.1, 0.2, 0.1]), np.arange(4)
    kind = Ordinal(levels=tuple(STAGES), shares=tuple(shares))
    mean = shares @ ranks
    variance = shares @ (ranks - mean) ** 2
    np.testing.assert_allclose(
        kind.probabilities(Forecast.of(np.array([[mean]]), np.array([[variance]])))[0], shares, 1e-5
    )

    # One measurement of the rank, with noise of variance ½.
    exact = shares * stats.norm.pdf(np.array([[0.2], [1.4], [2.9]]), ranks, 0.5**0.5)
    exact /= exact.sum(axis=1, keepdims=True)
    variances = np.full((3, 1), 1 / (1 / variance + 2))
    np.testing.assert_allclose(kind.probabilities(Forecast.of(exact @ ranks[:, None], variances)), exact, atol=1e-5)
    assert np.abs(kind.probabilities(Forecast.of(exact @ ranks[:, None], 2 * variances)) - exact).max() > 0.02


def test_a_direction_is_filled_the_short_way_round(tmp_path):
    random = np.random.default_rng(0)
    truth = np.round(25 * np.sin(np.arange(300) / 6) + random.normal(0, 3, 300)) % 360
    hidden = random.random(300) < 0.2
    times = pd.date_range("2024", periods=300, freq="h")
    frame = pd.DataFrame({"wind_direction": np.where(hidden, np.nan, truth)}, times)
    fit = rf.complete(frame)
    fills, draws = (table["wind_direction"].to_numpy() for table in (fit.filled(), fit.sample(1)[0]))
    assert rmse(turn(fills, truth)[hidden]) < 5
    assert rmse(turn(draws, truth)[hidden]) < 9
    assert 2 < fit.check["error"][0] < 6
    assert 0 <= min(fills.min(), draws.min()) <= max(fills.max(), draws.max()) < 360
    assert np.array_equal(draws, draws.round())
    low, high = fit.interval(times[hidden], "wind_direction")
    assert (low > high).any()
    assert 0.8 < np.mean((truth[hidden] - low) % 360 <= (high - low) % 360) <= 1
    assert np.mean((high - low) % 360) < 25

    fit.save(tmp_path / "model")
    pd.testing.assert_frame_equal(rf.load(tmp_path / "model").filled(frame), fit.filled())
    assert rf.evaluate(frame).scores["auto"]["naive"].rmse < 6
    as_number = rf.complete(frame, kinds={"wind_direction": "number"}).filled()["wind_direction"]
    assert rmse(turn(as_number, truth)[hidden]) > 30


def test_an_angle_stays_one_beside_a_code_and_in_later_batches():
    signal = normal(120)
    frame, hidden = beside_a_predictor(np.round(270 + 10 * signal, 1), signal, name="wind_dir")
    spoiled = frame.assign(wind_dir=frame["wind_dir"].mask(frame.index == 0, 999))
    for fit in (rf.complete(spoiled), rf.complete(frame).update(spoiled)):
        assert fit.schema.kinds["wind_dir"] == "angle"
        assert fit.filled()["wind_dir"][0] == 999
        assert rmse((fit.filled()["wind_dir"] - 270 - 10 * signal)[hidden]) < 2
        assert fit.summary["notes"] == [
            "Values that their kinds cannot hold are kept as given but not fitted: 999 at (0, 'wind_dir')."
        ]
    northerly = frame[:20].assign(wind_dir=np.linspace(0.5, 6, 20))
    assert rf.complete(frame, "spectral", kinds={"wind_dir": "angle"}).fold_in(northerly).filled().equals(northerly)


@pytest.mark.parametrize("method", ["auto", "soft-impute"])
def test_angles_in_a_long_table_and_angles_that_are_signed(method):
    random = np.random.default_rng(0)
    truth = random.normal(0, 9, (30, 1)).cumsum(axis=0) + random.normal(0, 2, (30, 8))
    truth = (truth - truth.mean() + 360) % 360 - 180
    hidden = random.random(truth.shape) < 0.2
    records = pd.DataFrame(np.where(hidden, np.nan, truth), range(1990, 2020)).rename_axis("year").reset_index()
    records = records.melt("year", var_name="station", value_name="longitude")
    data = rf.Observations.from_long(records, row="station", column="year", value="longitude")
    fills = rf.complete(data, method, kinds={"longitude": "angle"}).filled()["longitude"].to_numpy().reshape(8, 30).T
    assert truth.min() < -170 < 170 < truth.max()
    assert -180 <= fills.min() <= fills.max() <= 180
    assert rmse(turn(fills, truth)[hidden]) < 6


@given(st.sampled_from(list(KINDS)), st.integers(0, 10**6))
def test_any_numbers_become_values_that_the_kind_can_hold(name, seed):
    random = np.random.default_rng(seed)
    cells = random.integers(0, random.integers(2, 30), 40) * random.integers(1, 4)
    cells[:2] = 0, 1
    kind = rf.Observations.of(pd.DataFrame({"y": cells}), kinds={"y": name}).schema.value_kinds["y"]
    values = np.arange(len(kind.levels), dtype=float) if kind.levels else cells.astype(float)
    exact = Forecast.of(kind.encode(values), np.zeros((len(values), kind.width)))
    np.testing.assert_allclose(kind.errors(kind.mean(exact), values), 0, atol=1e-9)

    numbers = random.normal(0, 10 ** random.uniform(-1, 3), (50, kind.width))
    forecast = Forecast.of(np.clip(numbers, *kind.encoded_support[:2]), random.random(numbers.shape))
    low, high = (0, len(kind.levels) - 1) if kind.levels else (kind.low, kind.high)
    draws = kind.draw(numbers, random)
    for answer in (kind.mean(forecast), draws, *(() if kind.is_nominal else kind.quantiles(forecast, 0.9))):
        assert low <= answer.min() <= answer.max() <= high
    if kind.step or kind.levels:
        assert np.array_equal(draws, draws.round())


def test_an_angles_arc_is_the_whole_circle_where_nothing_is_known():
    ends = Angle(0, 360).quantiles(Forecast.of(np.zeros((1, 2)), np.full((1, 2), 0.5)), 0.9)
    assert np.ravel(ends).tolist() == [0, 360]


@given(st.integers(0, 10**6))
def test_the_box_cox_likelihood_is_scipys(seed):
    random = np.random.default_rng(seed)
    values = random.gamma(random.uniform(0.5, 20), size=(200, 1)) * 10 ** random.uniform(-5, 5)
    expected = np.array([stats.boxcox_llf(power, values[:, 0]) for power in boxcox.POWERS]) / len(values)
    with_gaps = np.vstack([values, np.full((30, 1), np.nan)])
    found = np.array([boxcox._log_likelihood(with_gaps, power, False)[0] for power in boxcox.POWERS])
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-8)


def test_the_box_cox_choice_finds_the_scale_that_made_the_data_and_tolerates_zeros():
    signal = normal(600)
    values = np.column_stack([40 + signal, (3 + signal) ** 2, np.exp(signal), np.r_[0, np.exp(signal[1:])]])
    powers, shifts, _ = boxcox.choose_power_transform(values)
    assert powers.tolist() == [1, 0.5, 0, 0]
    assert (shifts > 0).tolist() == [False, False, False, True]
    # Evenly spread sizes hide the logarithm from the values' own distribution, but not from the two-way residuals.
    table = np.linspace(1, 9, 60)[:, None] * np.exp(0.1 * signal.reshape(60, 10))
    assert boxcox.choose_power_transform(table, shared=True).powers.tolist() == [0]
