"""Completion's own behaviour: bounds, the log scale, labels, settings, and model files."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankfill as rf
from rankfill.io.archive import read_archive
from tests.tables import low_rank, ratings


def held_to(data, **options):
    return rf.complete(data, "spectral", **options).summary["bounds"]


def test_only_a_few_equally_spaced_repeated_levels_are_a_scale():
    random = np.random.default_rng(0)
    assert held_to(ratings()) == "the rating scale, 1 to 5"
    assert held_to(ratings() / 2 - 3) == "the rating scale, -2.5 to -0.5"
    assert held_to(random.integers(0, 2, (30, 5))) == "the rating scale, 0 to 1"
    for other in (
        [[1, 2], [2, np.nan]],
        random.poisson(2, (300, 20)),
        2.0 ** random.integers(1, 6, (60, 9)),
        low_rank()[0],
    ):
        assert "scale" not in (held_to(other) or "")


def test_scales_and_bounds_by_column():
    scores = low_rank((200, 8))[0]
    scores /= np.nanstd(scores, axis=0)
    data = pd.DataFrame(np.clip(np.round(3 + 1.5 * scores), 1, 5), columns=list("abcdefgh"))
    data["h"] = 30 + 9 * scores[:, 7]
    fit = rf.complete(data)
    assert fit.summary["bounds"] == "7 columns keep to their own range; 1 column is non-negative"
    assert fit.filled().iloc[:, :7].stack().between(1, 5).all()
    assert fit.filled()["h"].max() > 30
    filled = rf.complete(data, bounds={"a": (1, None)}).filled()
    assert filled["a"].min() == 1 > filled.min().min()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (2, 4)}, "outside the bounds"),
        ({"bounds": (5, 1)}, "lower bound"),
        ({"bounds": 5}, "low, high"),
        ({"bounds": {99: (1, 5)}}, "column 99"),
        ({"method": "svd"}, "Choose one of auto, bayes"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rf.InputError, match=message):
        rf.complete(ratings(), **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rf.NuclearNorm(penalty=-1), "penalty"),
        (lambda: rf.NuclearNorm(penalty=1, radius=1), "not both"),
        (lambda: rf.NuclearNorm(weights="ipw"), "propensity model"),
        (lambda: rf.MaxNorm(rank=3), "bound"),
        (lambda: rf.Spectral(rank=10**4), "limit of 512"),
        (lambda: rf.Bayes(max_rank=10**4), "limit of 128"),
        (lambda: rf.LowRankPropensity(link="cloglog"), "logistic"),
    ],
)
def test_bad_settings_are_refused_before_any_data(make, message):
    with pytest.raises(rf.InputError, match=message):
        make()


def test_the_log_scale_answers_on_the_original_one():
    data = low_rank()[0]
    logged, plain = rf.complete(np.exp(data), log=True), rf.complete(data)
    np.testing.assert_allclose(np.log(logged.filled()), plain.filled(), atol=1e-6)
    np.testing.assert_allclose(np.log(logged.interval(0, 1)), plain.interval(0, 1), atol=1e-5)
    np.testing.assert_allclose(
        np.log(logged.fold_in(np.exp(data[:3])).filled()), plain.fold_in(data[:3]).filled(), atol=1e-6
    )
    with pytest.raises(rf.InputError, match=r"above zero.*\(0, \d+\)"):
        rf.complete(data, log=True)


def test_labelled_factors_rebuild_the_predictions():
    data = pd.DataFrame(low_rank()[0] * np.geomspace(1, 100, 25), index=pd.Index(range(100, 140), name="user"))
    fit = rf.complete(data)
    rows, columns = fit.row_factors.set_index("user"), fit.column_factors.set_index("column")
    standard = rows.filter(like="factor") @ columns.filter(like="factor").T + rows[["offset"]].to_numpy()
    rebuilt = (standard + columns["offset"]) * columns["scale"] + columns["centre"]
    np.testing.assert_allclose(rebuilt, fit.predict(data.index.to_numpy()[:, None], np.arange(25)))


def test_new_rows_in_columns_never_seen_are_flagged_or_refused():
    frame = pl.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("abacb"), "rating": [1.0, 2, 3, 4, 2]})
    names = {"row": "user", "column": "item", "value": "rating"}
    fit = rf.complete(rf.Observations.from_long(frame, **names))
    new = pl.DataFrame({"user": [9, 9], "item": ["z", "a"], "rating": [5.0, 1]})
    with pytest.warns(rf.UnseenWarning, match="1 cells are in columns"):
        assert sorted(fit.fold_in(rf.Observations.from_long(new, **names)).top(5)["item"]) == ["b", "c"]
    with pytest.raises(rf.InputError, match="Spell the ids"):
        fit.fold_in(rf.Observations.from_long(new[:1], **names))
    assert fit.top(2, rf.Observations.from_long(new[1:], **names))["user"].to_list() == [9, 9]


def test_a_completion_pickles_and_its_summary_is_json():
    fit = rf.complete(ratings(), "ipw")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).filled(), fit.filled())
    assert json.loads(json.dumps(fit.summary))["certificate"]["converged"]


def test_a_model_file_holds_none_of_the_values(tmp_path):
    data = low_rank((300, 200), observed=0.5)[0]
    rf.complete(data, "bayes").calibrate().save(tmp_path / "model")
    arrays = read_archive(tmp_path / "model")[1].values()
    assert max(max(array.shape, default=0) for array in arrays) <= 301
    assert all(min(array.shape) < 100 for array in arrays if array.ndim > 1)
    assert not np.isin(np.concatenate([array.ravel() for array in arrays]), data).any()


def test_a_model_saved_without_calibration_says_how_to_get_it(tmp_path):
    rf.complete(ratings(), "bayes").save(tmp_path / "model")
    with pytest.raises(rf.InputError, match=r"calibrate\(\).*--interval"):
        rf.load(tmp_path / "model").interval(0, 0)


def test_bounding_one_column_leaves_the_others_their_scales_and_new_values_are_checked():
    random = np.random.default_rng(0)
    table = np.column_stack([random.integers(1, 6, (200, 3)), random.uniform(18, 60, 200)])
    table[random.random(table.shape) < 0.3] = np.nan
    fit = rf.complete(table, bounds={3: (0, 120)})
    low, high = fit.interval(0, [0, 3], 1 - 1e-9)
    assert (low[0], high[0]) == (1, 5)
    assert 0 <= low[1] < 18 < 60 < high[1] <= 120
    with pytest.warns(rf.UnseenWarning, match="1 of the new values lie outside"):
        fit.fold_in([[9, 2, np.nan, 30]])
