"""What holds for every method."""

import multiprocessing
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import rankfill as rf
from rankfill.presets import PRESETS
from tests.tables import grid, low_rank, ratings, rmse

_ = np.nan
METHODS = {**PRESETS, "below-limit": rf.Bayes(below_limit=True)}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


def long_frame(data, rows=None, columns=None):
    at_rows, at_columns = np.nonzero(~np.isnan(data))
    rows = np.array([f"u{at}" for at in range(data.shape[0])] if rows is None else rows)
    columns = np.array([f"i{at}" for at in range(data.shape[1])] if columns is None else columns)
    return pl.DataFrame({"user": rows[at_rows], "item": columns[at_columns], "rating": data[at_rows, at_columns]})


def observations(frame):
    return rf.Observations.from_long(frame, row="user", column="item", value="rating")


def test_it_beats_the_mean_and_leaves_the_input_alone(method):
    data, whole = low_rank((60, 40), observed=0.7)
    before, gaps = data.copy(), np.isnan(data)
    filled = rf.complete(data, method).filled()
    np.testing.assert_array_equal(data, before)
    np.testing.assert_array_equal(filled[~gaps], data[~gaps])
    assert rmse((filled - whole)[gaps]) < 0.45 * whole.std()


def test_zero_is_a_value(method):
    filled = rf.complete([[0, 1], [_, 0]], method).filled()
    assert filled[0, 0] == filled[1, 1] == 0
    data = np.where(np.isnan(low_rank()[0]), _, np.arange(25) % 2 * 10.0)
    rows, columns = np.nonzero(~np.isnan(data))
    fit = rf.complete(sparse.coo_array((data[rows, columns], (rows, columns))), method)
    assert fit.summary["observed"] == len(rows)
    np.testing.assert_allclose(fit.filled().toarray(), np.tile(np.arange(25) % 2 * 10.0, (40, 1)), atol=0.2)


def test_units_and_origin_do_not_matter(method):
    data, _whole = low_rank(noise=0.5)
    plain, moved = (rf.complete(each, method).filled() for each in (data, 1000 * data + 100))
    np.testing.assert_allclose((moved - 100) / 1000, plain, atol=2e-3)


def test_one_column_in_other_units_barely_moves_the_rest(method):
    data, whole = low_rank((150, 12), noise=0.5, observed=0.8, seed=3)
    gaps, units = np.isnan(data), np.r_[1000, np.ones(11)]
    plain, mixed = rf.complete(data, method), rf.complete(data * units, method)
    assert mixed.summary["column_scales"]
    errors = [rmse((filled - whole)[:, 1:][gaps[:, 1:]]) for filled in (plain.filled(), mixed.filled() / units)]
    assert errors[1] == pytest.approx(errors[0], rel=0.08)
    assert rmse((mixed.filled() / units - plain.filled())[gaps]) < 0.2 * whole.std()


def test_ratings_stay_on_their_scale_and_top_ranks_unclipped(method):
    data = ratings()
    if isinstance(method, rf.Auto):  # its weights are those of the clipped candidates, so it is compared with itself
        fit = rf.complete(data)
        best = np.where(np.isnan(data), grid(fit, data.shape), -np.inf).max(axis=1)
        np.testing.assert_allclose(fit.top(1)["value"], best)
        assert 1 <= fit.filled().min() < fit.filled().max() <= 5
        return
    fit, free = rf.complete(data, method), rf.complete(data, method, bounds=False)
    scores = np.where(np.isnan(data), grid(free, data.shape), -np.inf)
    assert scores.max() > 5
    np.testing.assert_allclose(fit.filled(), np.clip(free.filled(), 1, 5))
    top = fit.top(3)
    np.testing.assert_array_equal(top["column"].to_numpy().reshape(-1, 3), np.argsort(-scores, axis=1)[:, :3])
    assert top["value"].max() == 5


def test_empty_lines_keep_the_shape_and_are_flagged(method):
    data = low_rank()[0] + 50
    data[[2, 7]] = data[:, 4] = _
    fit = rf.complete(data, method)
    filled = fit.filled()
    assert filled.shape == data.shape
    assert np.abs(filled[[2, 7]] - 50).max() < 8
    assert np.abs(filled[:, 4] - 50).max() < 8
    assert fit.supported([2, 0, 0], [0, 4, 0]).tolist() == [False, False, True]
    assert "2 rows and 1 column" in repr(fit)


@pytest.mark.parametrize(
    "data",
    [
        [[3.0]],
        [[1, _, 3, 4]],
        [[1], [_], [3]],
        [[1, 2], [2, _]],
        [[1, 2, 3], [2, 4, 7]],
        [[1, _, 2], [2, 5, _], [4, _, _]],
        [[1, 2, _, _], [2, 3, _, _], [_, _, 7, 8], [_, _, 8, 9]],
    ],
)
def test_tiny_tables_get_sensible_fills(method, data):
    filled = rf.complete(data, method).filled()
    spread = np.nanmax(data) - np.nanmin(data)
    assert np.all((filled >= np.nanmin(data) - 3 * spread) & (filled <= np.nanmax(data) + 3 * spread))


def test_constant_values_fill_with_the_constant(method):
    data = np.where(np.isnan(low_rank()[0]), _, 0.1)
    np.testing.assert_allclose(rf.complete(data, method).filled(), 0.1, rtol=1e-12)


def test_no_cell_and_an_infinite_cell_are_named(method):
    with pytest.raises(rf.InputError, match="no observed cell"):
        rf.complete(np.full((3, 3), _), method)
    with pytest.raises(rf.InputError, match=r"\(1, 0\).*infinite|infinite.*\(1, 0\)"):
        rf.complete([[1, 2], [np.inf, _]], method)


def test_every_form_of_missing_gives_the_same_fills(method):
    data = ratings((20, 8))
    expected, names = rf.complete(data, method).filled(), list("abcdefgh")
    forms = [
        np.ma.MaskedArray(np.nan_to_num(data, nan=99), np.isnan(data)),
        pd.DataFrame(data, columns=names).astype("Int64"),
        pl.DataFrame(data, schema=names),
        pl.DataFrame(data, schema=names).fill_nan(None),
    ]
    for form in forms:
        filled = rf.complete(form, method).filled()
        assert type(filled) is type(form)
        np.testing.assert_array_equal(np.asarray(filled, float), expected)


def test_skipped_cells_stay_empty_and_out_of_the_mechanism(method):
    data, whole = low_rank()
    skip = np.zeros(data.shape, bool)
    skip[:20, :10] = True
    fit = rf.complete(data, method, skip=skip)
    np.testing.assert_array_equal(np.isnan(fit.filled()), skip)
    top = fit.top(25)
    assert len(top) == np.sum(np.isnan(data) & ~skip)
    assert np.mean(fit.propensity.predict(*np.nonzero(skip))) == pytest.approx(0.6, abs=0.12)
    assert rf.complete(whole, method, skip=skip).propensity.predict(0, 0) == 1


def test_ids_are_matched_as_typed_and_unseen_ones_are_flagged(method):
    data = low_rank((12, 6), observed=0.9)[0] + 20
    ids = ["007", "7", "NA", "12345678901234567890", *"abcdefgh"]
    fit = rf.complete(observations(long_frame(data, rows=ids)), method)
    assert set(fit.filled()["user"]) == set(ids)
    assert fit.predict(7, "i0") == fit.predict("7", "i0") != fit.predict("007", "i0")
    with pytest.warns(rf.UnseenWarning, match="'stranger' was never seen"):
        assert abs(fit.predict("stranger", "i0") - 20) < 4
    assert not fit.supported("stranger", "i0")


def test_refitting_at_the_reported_settings_gives_the_same_answer(method):
    data = low_rank(noise=0.5)[0]
    data[0, 1:] = _
    fit = rf.complete(data, method)
    assert np.isfinite(fit.tuning.measures).all()
    np.testing.assert_allclose(rf.complete(data, fit.method).filled(), fit.filled(), atol=1e-5)


def test_rows_with_gaps_fold_into_a_complete_table(method):
    data, whole = low_rank((160, 20), observed=0.7)
    fit = rf.complete(whole[:120], method)
    folded, gaps = fit.fold_in(data[120:]), np.isnan(data[120:])
    assert rmse((folded.filled() - whole[120:])[gaps]) < (0.6 if isinstance(method, rf.Spectral) else 0.3) * whole.std()
    with pytest.raises(rf.InputError, match="19 columns to match with 20"):
        fit.fold_in(data[120:, 1:])


def test_folding_in_training_rows_reproduces_them_in_any_order(method):
    data = low_rank((80, 30), noise=0.5)[0]
    frame = pd.DataFrame(data, index=[f"u{at}" for at in range(80)], columns=[f"i{at}" for at in range(30)])
    fit = rf.complete(frame, method)
    folded = fit.fold_in(frame.iloc[::-3, ::-1]).filled()
    difference = (folded - fit.filled().loc[folded.index, folded.columns]).to_numpy()
    assert rmse(difference) < (0.06 if isinstance(method, rf.MaxNorm) else 0.01)


def test_a_saved_model_predicts_folds_and_gives_intervals_as_before(method, tmp_path):
    frame = long_frame(low_rank(noise=0.5)[0] + 3)
    data, new = observations(frame), observations(frame.head(9).with_columns(user=pl.lit("new")))
    fit = rf.complete(data, method).calibrate()
    fit.save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    assert repr(loaded) == repr(fit)
    assert loaded.filled(data).equals(fit.filled())
    assert loaded.top(3, data).equals(fit.top(3))
    assert loaded.fold_in(new).top(4).equals(fit.fold_in(new).top(4))
    assert loaded.interval("u1", "i2") == fit.interval("u1", "i2")
    assert loaded.fold_in(new).interval("new", "i20") == fit.fold_in(new).interval("new", "i20")
    for needs_data in (loaded.filled, loaded.top):
        with pytest.raises(rf.InputError, match="pass data="):
            needs_data()


def quick_fill(method, threads):
    data = low_rank((900, 500), rank=4, noise=2, observed=0.2)[0]
    return rf.complete(data, method, threads=threads).predict(np.arange(500), np.arange(500))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method",
    [
        rf.Bayes(tol=1e-2),
        rf.NuclearNorm(penalty=60, weights=rf.RowColumnPropensity()),
        rf.MaxNorm(radius=2),
        rf.Spectral(rank=4),
    ],
)
def test_threads_and_forks_change_nothing(method):
    expected = quick_fill(method, 1)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(quick_fill, [method] * 2, [2, 3]):
            np.testing.assert_array_equal(found, expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(quick_fill, (method, 2)).get(120), expected)


def test_one_thread_does_all_the_work_itself():
    data = low_rank((900, 500), rank=4, noise=2, observed=0.2)[0]
    rf.complete(data, "bayes", threads=1)
    time.sleep(0.5)  # BLAS's threads spin for a while after making the data
    process, thread = time.process_time(), time.thread_time()
    rf.complete(data, "bayes", threads=1)
    assert time.thread_time() - thread > 0.8 * (time.process_time() - process)


def traced(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", PRESETS)
def test_a_thousand_cells_in_a_million_squared(name):
    random = np.random.default_rng(0)
    cells = random.choice(10**6, 80)[random.integers(80, size=(2, 1000))]
    data = rf.Observations.of(sparse.coo_array((random.normal(size=1000), cells), (10**6, 10**6)), duplicates="last")
    fit, peak = traced(lambda: rf.complete(data, name))
    assert peak < 200e6
    assert np.isfinite(fit.predict(cells[0, :5], [0, 1, 2, 3, 4])).all()
    assert len(fit.top(3, rows=cells[0, :2])) == 6
    with pytest.raises(rf.LimitError, match=r"`predict`.*`top`"):
        fit.filled()


def test_top_five_of_a_large_matrix_takes_bounded_memory():
    matrix = sparse.random_array((7000, 7000), density=7e-4, random_state=0)
    fit = rf.complete(matrix, rf.NuclearNorm(penalty=1.3, tol=0.1))
    top, peak = traced(lambda: fit.top(5))
    assert peak < 150e6
    assert len(top) == 5 * 7000
    assert not matrix.tocsr()[top["row"].to_list(), top["column"].to_list()].any()


@settings(max_examples=6)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 14)),
    observed=st.sampled_from([0.05, 0.3, 0.7, 1.0]),
    power=st.integers(-12, 12),
    kind=st.sampled_from(["plain", "outlier", "ties", "exact", "far", "twins"]),
    seed=st.integers(0, 9999),
)
@pytest.mark.parametrize("name", METHODS)
def test_any_table_gets_a_finite_answer_that_scales_with_it(name, shape, observed, power, kind, seed):
    data, whole = low_rank(shape, noise=0 if kind == "exact" else 0.3, observed=observed, seed=seed)
    data[0, 0] = 1e6 if kind == "outlier" else whole[0, 0]
    data = {"ties": np.round(data), "far": data + 1e9, "twins": np.hstack([data, data])}.get(kind, data) * 10.0**power
    fit = rf.complete(data, METHODS[name])
    filled, seen = fit.filled(), ~np.isnan(data)
    np.testing.assert_array_equal(filled[seen], data[seen])
    middle, spread = np.nanmedian(data), np.nanmax(data) - np.nanmin(data)
    assert not np.isnan(filled[:, seen.any(axis=0)]).any()
    assert np.nanmax(np.abs(filled - middle)) <= 20 * spread + 1e-9 * abs(middle)
