import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import rankfill as rf

NAMES = list("abcdefghijkl")


def table(height, seed=0, missing=0.25):
    """Rank 2 with noise of deviation 0.1, the same columns for every seed; and a copy with gaps."""
    random = np.random.default_rng(seed)
    truth = 10 + random.normal(size=(height, 2)) @ np.random.default_rng(99).normal(size=(2, len(NAMES)))
    noisy = truth + 0.1 * random.normal(size=truth.shape)
    return truth, np.where(random.random(truth.shape) < missing, np.nan, noisy)


def error(filled, truth, given):
    return np.sqrt(np.mean((filled - truth)[np.isnan(given)] ** 2))


@pytest.fixture(scope="module")
def imputer():
    return rf.Imputer().fit(table(200)[1])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_estimator():
    check_estimator(rf.Imputer())


@pytest.mark.parametrize("method", ["bayes", "ipw", rf.NuclearNorm(penalty=1.0)])
@pytest.mark.parametrize("missing", [0.25, 0])
def test_fills_of_new_rows_are_near_the_truth(method, missing):
    train, (truth, given) = table(200, missing=missing)[1], table(100, seed=1)
    filled = rf.Imputer(method).fit(train).transform(given)
    assert error(filled, truth, given) < 0.2 < 0.8 < error(SimpleImputer().fit(train).transform(given), truth, given)
    np.testing.assert_array_equal(filled[~np.isnan(given)], given[~np.isnan(given)])


def test_transform_matches_folding_into_the_whole_fit(imputer):
    given = table(30, seed=1)[1]
    np.testing.assert_allclose(imputer.transform(given), rf.complete(table(200)[1]).fold_in(given).filled(), atol=1e-4)


def test_a_row_is_filled_from_its_own_cells_alone(imputer):
    given = table(30, seed=1)[1]
    before, stored = given.copy(), pickle.dumps(imputer)
    among_strangers = imputer.transform(np.vstack([given, 1000 * table(50, seed=2)[1]]))
    np.testing.assert_allclose(among_strangers[:30], pickle.loads(stored).transform(given), atol=1e-4)
    np.testing.assert_array_equal(given, before)


def test_an_empty_row_gets_the_columns_typical_values(imputer):
    np.testing.assert_allclose(imputer.transform(np.full((1, len(NAMES)), np.nan)), 10, atol=0.5)


def test_nothing_is_kept_of_the_training_rows(imputer):
    train = table(2000)[1]
    stored = pickle.dumps(rf.Imputer().fit(train))
    assert len(stored) < 1.5 * len(pickle.dumps(imputer))
    assert not any(value.tobytes() in stored for value in train[~np.isnan(train)][:500])


def test_masked_and_null_cells_are_missing(imputer):
    given = table(200)[1]
    masked = np.ma.MaskedArray(np.nan_to_num(given, nan=-999), np.isnan(given))
    np.testing.assert_allclose(rf.Imputer().fit_transform(masked), imputer.transform(given))
    np.testing.assert_allclose(imputer.transform(pd.DataFrame(given).astype("Float64")), imputer.transform(given))
    assert masked.data.min() == -999


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names_and_bounds_go_by_name(library):
    given = table(100)[1]
    given[:, 1] = np.where(given[:, 1] > 10, np.nan, given[:, 1])
    frame = library.DataFrame(dict(zip(NAMES, given.T, strict=True)))
    filled = rf.Imputer(bounds={"b": (None, 10)}).set_output(transform=library.__name__).fit_transform(frame)
    assert isinstance(filled, library.DataFrame)
    assert list(filled.columns) == NAMES
    assert 9.9999 < filled["b"].max() <= 10 < filled["a"].max()


def test_a_parallel_grid_search_prefers_the_setting_that_fills_well(tmp_path):
    truth, given = table(150, missing=0.4)
    pipeline = make_pipeline(rf.Imputer(), LinearRegression())
    grid = {"imputer__method": [rf.NuclearNorm(penalty=1e6), "bayes"]}
    with joblib.parallel_config("threading"):
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(given, truth[:, 0])
    assert search.best_params_ == {"imputer__method": "bayes"}
    assert search.best_score_ > 0.9
    joblib.dump(search, tmp_path / "search")
    np.testing.assert_array_equal(joblib.load(tmp_path / "search", mmap_mode="r").predict(given), search.predict(given))


def test_unusable_input_is_refused(imputer):
    with pytest.raises(ValueError, match="sparse matrix is ambiguous"):
        clone(imputer).fit(sparse.eye_array(3))
    with pytest.raises(ValueError, match="no observed cell"):
        clone(imputer).fit(np.full((3, 3), np.nan))
    with pytest.raises(ValueError, match="Unknown method"):
        rf.Imputer("magic").fit(np.eye(3))


def test_add_indicator_marks_the_columns_that_had_gaps_in_the_fit():
    table = np.random.default_rng(0).normal(size=(40, 4))
    table[::5, 1] = table[1::7, 3] = np.nan
    imputer = rf.Imputer("bayes", add_indicator=True).fit(table)
    new = np.array([[np.nan, 1, 1, np.nan], [1, np.nan, 1, 1]])
    found = imputer.transform(new)
    assert found[:, 4:].tolist() == [[0, 1], [1, 0]]
    np.testing.assert_array_equal(found[:, :4], rf.Imputer("bayes").fit(table).transform(new))
    assert imputer.get_feature_names_out()[4:].tolist() == ["missingindicator_x1", "missingindicator_x3"]
