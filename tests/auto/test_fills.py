"""The default's fills, looked at as their owner would."""

import warnings

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import fertility

import rankfill as rf
from benchmarks import cliffs, robustness, tables
from rankfill.auto import sample


def low_rank(rows=60, columns=12, rank=2, noise=0.3, gaps=0.2, seed=0):
    random = np.random.default_rng(seed)
    whole = random.normal(size=(rows, rank)) @ random.normal(size=(rank, columns))
    whole += noise * random.normal(size=whole.shape) + random.normal(size=columns)
    return whole, np.where(random.random(whole.shape) < gaps, np.nan, whole)


def error(filled, whole, given):
    return np.sqrt(np.mean((filled - whole)[np.isnan(given)] ** 2))


def test_births_stay_possible():
    table = (
        fertility.load_pandas().data.set_index("Country Name").iloc[:, 3:].dropna(how="all").dropna(how="all", axis=1)
    )
    for given in (table, table.to_numpy(float)):
        filled = np.asarray(rf.complete(given).filled())
        assert 0.5 <= filled.min() <= filled.max() <= 10


def test_a_column_with_no_negative_value_gets_none():
    whole, given = low_rank(noise=0.1)
    fit = rf.complete(given := np.where(np.isnan(given), np.nan, np.exp(whole)))
    assert (
        min(fit.filled().min(), fit.sample(1)[0].min(), fit.interval(*np.nonzero(np.isnan(given)), 0.99)[0].min()) >= 0
    )


def test_faint_rows_among_bright_ones_stay_faint():
    random = np.random.default_rng(0)
    whole = np.exp(7 + 1.5 * random.normal(size=(80, 1)) + 0.3 * random.normal(size=(80, 6)))
    gaps = random.random(whole.shape) < 0.2
    assert np.abs(np.log(rf.complete(np.where(gaps, np.nan, whole)).filled() / whole)[gaps]).mean() < 0.35


def test_eight_proportional_rows():
    first = np.array([1, np.nan, 3, 4, 7, 9, 14, 20])
    filled = rf.complete(
        np.column_stack([first, np.where(first == 14, np.nan, np.nan_to_num(25 * first, nan=50))])
    ).filled()
    assert (filled[1, 0], filled[6, 1]) == pytest.approx((2, 350), rel=0.03)


def test_an_exact_line_through_seven_rows():
    given = np.array([[first, 40 - 2 * first] for first in range(1, 8)], float)
    given[4, 1] = np.nan
    assert rf.complete(given).filled()[4, 1] == pytest.approx(30, abs=0.1)


def test_one_zero_is_no_cliff():
    without, with_one = cliffs.by_zero()
    assert with_one < 1.1 * without


def test_copies_of_rows_are_no_further_evidence():
    whole, given = low_rank(50, 30, 3, gaps=0.4)
    fit = rf.complete(np.tile(given, (5, 1)))
    assert error(fit.filled()[:50], whole, given) < 1.1 * error(rf.complete(given).filled(), whole, given)
    low, high = fit.interval(*(cells := np.nonzero(np.isnan(given))))
    assert 0.8 < np.mean((low <= whole[cells]) & (whole[cells] <= high)) < 0.98


def test_a_typo_is_named_kept_and_not_fitted():
    given = 1300 + 20 * low_rank()[1]
    given[3, 4] = 1360
    clean, given[3, 4] = rf.complete(given).filled(), 13600
    fit = rf.complete(given)
    assert fit.filled()[3, 4] == 13600
    assert np.abs(fit.filled() - clean)[np.isnan(given)].max() < 20
    assert "13600" in repr(fit)


def test_thin_and_empty_columns_in_units_of_their_own():
    frame = pd.DataFrame(5000 + 900 * low_rank()[1][:, :4] * [1, 10, 0.1, 3], columns=list("abcd")).assign(
        thin=np.nan, none=np.nan
    )
    frame.loc[:1, "thin"] = 0.75
    fit = rf.complete(frame)
    assert fit.filled()["thin"].between(0.3, 1.5).all()
    assert fit.filled()["none"].isna().all()
    assert "'none'" in repr(fit)


def test_a_blank_row_and_an_unknown_one_get_the_population():
    whole, given = low_rank(150)
    given[::5] = np.nan
    fit = rf.complete(pd.DataFrame(given, [f"r{at}" for at in range(150)]))
    filled = fit.filled().to_numpy()
    with warnings.catch_warnings(action="ignore", category=rf.UnseenWarning):
        assert fit.predict("new", range(12)) == pytest.approx(filled[0], abs=0.1)
    assert np.std(filled[::5] - whole[::5]) < 1.03 * np.std(np.nanmean(given, axis=0) - whole[::5])


def test_the_check_tells_the_error_to_expect_and_owns_up_to_noise():
    whole, given = low_rank(500, 8)
    fit = rf.complete(given)
    assert np.sqrt((fit.check["error"] ** 2).mean()) == pytest.approx(error(fit.filled(), whole, given), rel=0.25)
    assert "Nothing beats the column mean" in repr(rf.complete(low_rank(200, 6, rank=0)[1]))


def test_a_tall_table_is_learned_from_a_sample_of_its_rows(monkeypatch):
    whole, given = low_rank(1500, 4, rank=1)
    given[3:, 3] = np.nan
    monkeypatch.setattr(sample, "_FEWEST_ROWS", 300)
    monkeypatch.setattr(sample, "_ROWS_A_COLUMN", 1)
    fit = rf.complete(given)
    assert error(fit.filled()[:, :3], whole[:, :3], given[:, :3]) < error(
        np.nanmean(given[:, :3], 0), whole[:, :3], given[:, :3]
    )
    assert np.isfinite([fit.filled(), *fit.sample(1)]).all()


@pytest.mark.parametrize("design", robustness.DESIGNS[::23], ids=str)
def test_the_default_is_never_far_behind_a_simple_fill(design):
    assert robustness.ratio(design, seeds=2) < 1.05


def test_a_row_of_impossible_zeros_gets_no_absurd_fill(data_folder):
    truth, hidden = tables.task("diamonds")
    given = truth.mask(hidden)
    assert given["table"][given["x"] == 0].isna().any()  # a diamond of no size, far from every component
    assert rf.complete(given).filled()["table"].max() < 85  # a percentage, whose values reach 67
