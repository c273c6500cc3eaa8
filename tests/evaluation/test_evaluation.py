import json

import numpy as np
import polars as pl
import pytest

import rankfill as rf
from benchmarks.assessment import corrected_scores
from rankfill.evaluation import evaluation


def table(shape=(40, 20)):
    random = np.random.default_rng(0)
    values = random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1])) + random.normal(0, 0.3, shape)
    return np.where(random.random(shape) < 0.7, values, np.nan), values


@pytest.fixture
def trained_on(monkeypatch):
    """The data of each fit that `evaluate` makes."""
    seen, complete = [], evaluation.complete
    monkeypatch.setattr(
        evaluation, "complete", lambda data, *more, **options: (seen.append(data), complete(data, *more, **options))[1]
    )
    return seen


def test_given_true_propensities_ips_and_doubly_robust_are_unbiased():
    runs = [corrected_scores(seed, known=True, shape=(120, 60), method=rf.Spectral(rank=1)) for seed in range(50)]
    for name in ("ips", "doubly_robust", "naive"):
        ratios, stated = np.array([run[name] for run in runs]).T
        assert (abs(ratios.mean() - 1) < 3 * ratios.std() / np.sqrt(len(runs))) == (name != "naive"), name
        assert 0.5 < stated.mean() / ratios.std() < 1.6


def test_with_fitted_propensities_corrected_scores_are_nearer_than_the_naive_one():
    runs = [corrected_scores(seed, known=False, method=rf.Spectral(rank=1)) for seed in range(4)]
    misses = {name: np.mean([abs(run[name][0] - 1) for run in runs]) for name in runs[0]}
    assert misses.pop("naive") > 2 * max(misses.values())


def test_scores_follow_their_formulas_and_no_held_out_cell_reaches_a_fit(trained_on):
    dense, probabilities = table()[0], np.random.default_rng(1).uniform(0.3, 1, (40, 20))
    found = rf.evaluate(dense, "bayes", propensity=probabilities, holdout=0.25)
    train = trained_on[0].to_dense()
    held = ~np.isnan(dense) & np.isnan(train)
    assert held.sum() == found.scored_cells == round(0.25 * np.sum(~np.isnan(dense)))
    errors = (rf.complete(train).filled() - dense)[held]
    weights = np.sum(~np.isnan(dense)) / held.sum() / probabilities[held]
    scores = found.scores["bayes"]
    assert scores["naive"].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores["naive"].mae_error == pytest.approx(np.abs(errors).std(ddof=1) / np.sqrt(held.sum()))
    assert scores["ips"].mse == pytest.approx(weights @ errors**2 / dense.size)
    assert scores["self_normalised"].mae == pytest.approx(np.average(np.abs(errors), weights=weights))
    assert found.scores["constant"]["naive"].mae == pytest.approx(np.abs(dense[held] - np.nanmean(train)).mean())
    assert list(found.scores) == ["bayes", "offsets", "constant"]
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["best"] == "bayes"
    assert "doubly robust" in repr(found)


def test_blocks_hide_the_ends_of_some_rows(trained_on):
    found = rf.evaluate(table()[1], split="blocks", holdout=0.25)
    hidden = np.isnan(trained_on[0].to_dense())
    assert (hidden[:, 10:].all(axis=1).sum(), hidden.sum()) == (20, 200)
    assert list(found.scores["auto"]) == ["naive"]


def test_test_cells_are_matched_by_label_and_training_cells_are_not_scored():
    dense, values = table()
    rows, columns = np.indices(dense.shape).reshape(2, -1)
    frame = pl.DataFrame({"row": [f"r{row}" for row in rows], "column": columns, "all": values.ravel()})
    data = rf.Observations.from_long(frame.filter(~np.isnan(dense.ravel())), row="row", column="column", value="all")
    test = rf.Observations.from_long(frame.filter(rows >= 5).reverse(), row="row", column="column", value="all")
    found, fresh = rf.evaluate(data, test=test), frame.filter((rows >= 5) & np.isnan(dense.ravel()))
    errors = rf.complete(data).predict(fresh["row"], fresh["column"]) - fresh["all"].to_numpy()
    assert found.scores["auto"]["test"].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "also in the data" in found.notes[0]


def test_options_reach_the_methods_that_take_them():
    dense = table()[0]
    methods = [rf.Bayes(), rf.Bayes(max_rank=1), "spectral"]
    found = rf.evaluate(np.exp(dense), methods, log=True, row_features=np.arange(40.0)[:, None], skip=[(0, 0), (1, 1)])
    assert list(found.scores)[:3] == ["Bayes", "Bayes 2", "spectral"]
    assert found.best == "Bayes"
    assert found.scores["Bayes"]["naive"].rmse < 0.6
    assert "without the row features: spectral" in found.notes[0]


@pytest.mark.parametrize("dense", [[[1, 2], [3, np.nan]], np.ones((5, 5))])
def test_tiny_and_constant_tables_give_plain_numbers(dense):
    found = rf.evaluate(np.array(dense))
    assert "NaN" not in json.dumps(found.to_json())
    assert "nan" not in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 20}, "between 0 and 1"),
        ({"split": "rows"}, "split must be"),
        ({"methods": ["best"]}, "Unknown method"),
        ({"methods": {"constant": "bayes"}}, "baseline"),
        ({"colour": 1}, "no option 'colour'"),
        ({"test": np.ones((3, 3))}, "matched by position"),
        ({"test": table()[0]}, "no test cell"),
        ({"split": "blocks", "propensity": np.ones((40, 20))}, "by cells only"),
        ({"propensity": np.zeros((40, 20))}, "must be above 0"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(rf.InputError, match=message):
        rf.evaluate(table()[0], **options)
