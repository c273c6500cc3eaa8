"""Completion's own behaviour: bounds, the log scale, labels, settings, and model files."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankfill as rf
from rankfill.io import read_archive, write_archive
from tests.tables import grid, low_rank, ratings

FIXTURES = Path(__file__).parent / "fixtures"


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
        assert held_to(other) is None


def test_scales_and_bounds_by_column():
    scores = low_rank((200, 8))[0]
    scores /= np.nanstd(scores, axis=0)
    data = pd.DataFrame(np.clip(np.round(3 + 1.5 * scores), 1, 5), columns=list("abcdefgh"))
    data["h"] = 30 + 9 * scores[:, 7]
    fit = rf.complete(data)
    assert fit.summary["bounds"] == "the rating scales of 7 columns"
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
        ({"method": "svd"}, "Choose one of bayes"),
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
    with pytest.raises(rf.InputError, match="fold_in"):
        fit.top(2, rf.Observations.from_long(new, **names))


def test_a_completion_pickles_and_its_summary_is_json():
    fit = rf.complete(ratings(), "ipw")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).filled(), fit.filled())
    assert json.loads(json.dumps(fit.summary))["certificate"]["converged"]


def test_a_model_file_holds_neither_values_nor_mask(tmp_path):
    data = low_rank((300, 200), observed=0.5)[0]
    rf.complete(data).calibrate().save(tmp_path / "model")
    arrays = read_archive(tmp_path / "model")[1].values()
    assert max(max(array.shape, default=0) for array in arrays) <= 301
    assert all(min(array.shape) < 100 for array in arrays if array.ndim > 1)
    assert not np.isin(np.concatenate([array.ravel() for array in arrays]), data).any()


def test_a_model_saved_without_calibration_says_how_to_get_it(tmp_path):
    rf.complete(ratings()).save(tmp_path / "model")
    with pytest.raises(rf.InputError, match=r"calibrate\(\).*--interval"):
        rf.load(tmp_path / "model").interval(0, 0)


def answers(fit):
    new = np.where(np.arange(6) % 2, np.nan, np.linspace(2, 4, 6))[None]
    folded = fit.fold_in(new)
    found = grid(fit, (12, 6)), fit.interval(0, np.arange(6)), folded.filled(), folded.interval(0, 1)
    return np.concatenate([np.ravel(each) for each in (*found, fit.propensity.predict(1, 2))])


@pytest.mark.parametrize("name", ["bayes", "below-limit", "ipw", "spectral"])
def test_files_of_version_1_give_the_answers_they_gave(name):
    expected = json.loads((FIXTURES / "answers.json").read_text())[name]
    np.testing.assert_allclose(answers(rf.load(FIXTURES / f"version-1-{name}.rankfill")), expected, rtol=1e-4)


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from leaves(node[key], (*path, key))


@settings(max_examples=400)
@given(st.sampled_from(["bayes", "below-limit", "ipw", "spectral"]), st.booleans(), st.integers(0, 10**6))
def test_an_altered_model_file_is_refused_or_answers_finitely(tmp_path_factory, name, in_header, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "altered"
    header, arrays = copy.deepcopy(read_archive(FIXTURES / f"version-1-{name}.rankfill"))
    if in_header:
        places = list(leaves(header))
        *parents, key = places[random.integers(len(places))]
        node = header
        for parent in parents:
            node = node[parent]
        node[key] = [None, -1, 0, 10**9, "text", [], {}, {"float": "nan"}][random.integers(8)]
    else:
        key = random.choice(sorted(arrays))
        old = np.clip(arrays[key], -(10**6), 10**6)
        arrays[key] = [old[:-1], old[..., 1:], old[None], old.astype(int), -old, 0 * old, old + 999, old * np.nan][
            random.integers(8)
        ]
    write_archive(path, header, arrays)
    try:
        fit = rf.load(path)
        assert np.isfinite(answers(fit)).all()
        assert repr(fit).startswith("Completion")
    except rf.InputError:
        pass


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
