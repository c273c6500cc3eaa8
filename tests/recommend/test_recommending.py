"""Lists, clicks, similar columns, updates and wide features."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit

import rankfill as rf
from benchmarks import recommending as benchmark
from rankfill.completion.completion import state_of
from rankfill.engine.cells import local_cells
from rankfill.engine.kernels.ease import shortlist
from rankfill.recommend.ease import EASE
from tests.tables import rmse


def long(lines, value="rating"):
    return rf.Observations.from_long(lines, row="user", column="item", value=value)


@pytest.fixture(scope="module")
def lines():
    """People choose within their own genre, a tenth of the items, and like its even items."""
    random = np.random.default_rng(0)
    users, items = np.nonzero(
        random.random((400, 200)) < np.where(np.arange(400)[:, None] % 10 == np.arange(200) // 20, 0.5, 0.02)
    )
    ratings = np.clip(np.round(4.3 - 2 * (items % 2) + 0.6 * random.normal(size=len(items))), 1, 5)
    return pl.DataFrame(
        {"user": users, "item": items, "rating": ratings, "timestamp": random.integers(10**9, 2 * 10**9, len(users))}
    )


@pytest.fixture(scope="module")
def fit(lines):
    return rf.complete(long(lines))


def in_genre(lists):
    return (lists["item"] // 20 == lists["user"] % 10).mean()


def test_lists_hold_what_is_chosen_and_liked_and_not_yet_rated(fit, lines):
    lists = fit.recommend(3)
    assert lists.columns == ["user", "item", "rank", "value", "score"]
    assert lists.height == 1200
    assert in_genre(lists) > 0.9 > 0.4 > in_genre(fit.top(3))
    assert (lists["item"] % 2 == 0).mean() > 0.85
    assert lists.join(lines, on=["user", "item"]).is_empty()
    assert fit.recommend(3, [7]).equals(lists.filter(user=7))
    np.testing.assert_allclose(lists["value"], fit.predict(lists["user"], lists["item"]))


def test_a_score_rises_with_the_rows_odds_of_choosing_over_a_typical_rows(fit, monkeypatch):
    lifted = fit.recommend(3, [7])
    monkeypatch.setattr("rankfill.recommend.recommender._AFFINITY", 0.0)
    both = lifted.join(fit.recommend(16, [7]), on="item", suffix="_plain")
    mechanism, items = fit.propensity, both["item"].to_numpy()
    odds = np.exp(mechanism.right[items] @ (mechanism.left[7] - mechanism.left[:-1].mean(axis=0)))
    assert len(odds) == 3
    assert odds.min() > 2
    np.testing.assert_allclose(both["score"] / both["score_plain"], odds**0.1, rtol=1e-4)


def test_candidates_and_exclusions(fit, lines):
    free = sorted(set(range(200)) - set(lines.filter(user=0)["item"]))
    assert sorted(fit.recommend(9, [0], free[:4])["item"]) == free[:4]
    assert fit.recommend(9, candidates=[(0, free[5]), (0, free[9])])["item"].sort().to_list() == [free[5], free[9]]
    best = fit.recommend(3, [0])["item"].to_list()
    for exclude in (best[:1], [(0, best[0])], ([0, "stranger"], [best[0], 3])):
        assert fit.recommend(2, [0], exclude=exclude)["item"].to_list() == best[1:]
    with pytest.raises(rf.InputError, match="candidate 999"):
        fit.recommend(candidates=[999])


def test_a_new_user_is_served_from_the_fit_and_from_a_file(lines, tmp_path):
    fit = rf.complete(long(lines))
    newcomer = long(pl.DataFrame({"user": 1003, "item": [60, 62, 64], "rating": 5.0}))
    lists = fit.fold_in(newcomer).recommend(4)
    assert in_genre(lists) == 1
    for rows in (True, False):
        rf.complete(long(lines)).save(tmp_path / "model", rows=rows)
        assert rf.load(tmp_path / "model").recommend(4, data=newcomer)["item"].equals(lists["item"])
    with pytest.raises(rf.InputError, match="Give the whole data"):
        rf.Completion(state_of(rf.complete(long(lines))).without_cells()).recommend(data=newcomer)


@pytest.mark.parametrize("limit", [4096, 60])
def test_the_weights_solve_the_stated_regression(lines, limit, monkeypatch):
    monkeypatch.setattr(rf.limits, "NEIGHBOUR_COLUMNS", limit)
    data = long(lines)
    values = (data.values / 4).astype(np.float32)
    found = EASE.learn(local_cells(data.rows, data.columns, values, data.shape), 200, np.zeros((200, 0)))
    ours = np.zeros((200, 200))
    np.add.at(ours, (np.arange(200)[:, None], found.columns), found.weights)
    dense, counts = (
        sparse.coo_array((values, (data.rows, data.columns))).toarray().astype(float),
        np.bincount(data.rows),
    )
    weighted, others = dense * (counts / counts.mean())[:, None] ** -0.25, np.arange(200) != 5
    square = (weighted.T @ dense + np.diag(200 + np.bincount(data.columns)))[np.ix_(others, others)]
    expected = np.linalg.solve(square, weighted[:, others].T @ dense[:, 5])
    assert (np.abs(ours[others, 5] - expected).max() < 1e-4) == (limit > 200)
    assert np.corrcoef(ours[others, 5], expected)[0, 1] > 0.5


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([12, 400]), st.integers(1, 6))
def test_shortlists_match_a_dense_product(seed, width, length):
    random = np.random.default_rng(seed)
    chosen = sparse.csr_array(random.random((5, width)) < 3 / width)
    targets, weights = (
        random.integers(width, size=(width, 8), dtype=np.int32),
        random.normal(size=(width, 8)).astype("f4"),
    )
    popularity, lines, dense = (
        np.sort(random.random(width, "f4"))[::-1].copy(),
        np.arange(width, dtype=np.int32),
        np.zeros((width, width)),
    )
    np.add.at(dense, (lines[:, None], targets), weights)
    expected = np.where(chosen.toarray(), -np.inf, chosen @ dense + popularity)
    best, scores = np.full((5, length), -1, np.int32), np.full((5, length), -np.inf, np.float32)
    cells = chosen.indptr.astype(np.int64), chosen.indices.astype(np.int32)
    offered = np.zeros(0, np.int64), lines, lines, lines, popularity
    shortlist(np.arange(5), *cells, np.ones(chosen.nnz, "f4"), *cells, *offered, targets, weights, best, scores)
    np.testing.assert_allclose(np.sort(scores), np.sort(expected)[:, -length:], atol=1e-5)


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "timestamp"], ["user", "item", "one"]])
def test_clicks(lines, columns, tmp_path, run):
    lines.with_columns(one=1).select(columns).write_csv(tmp_path / "clicks.csv")
    fit = rf.complete(rf.read(tmp_path / "clicks.csv"))
    assert fit.summary["method"].startswith("clicks")
    assert in_genre(fit.recommend(3)) > 0.95
    with pytest.raises(rf.InputError, match="use `recommend`"):
        fit.top()
    fit.save(tmp_path / "model")
    (tmp_path / "offered.csv").write_text("item\n3\n150\n")
    run(
        "recommend",
        tmp_path / "model",
        tmp_path / "clicks.csv",
        "--candidates",
        tmp_path / "offered.csv",
        "-o",
        tmp_path / "out.csv",
    )
    assert set(pl.read_csv(tmp_path / "out.csv")["item"]) == {3, 150}


def test_a_log_with_remarks_is_read_as_clicks(tmp_path):
    (path := tmp_path / "log.csv").write_text("user,item,date,event\na,x,2024-01-15,view\nb,y,2024-01-16,buy\n")
    assert rf.read(path).values.tolist() == [1, 1]
    assert "Columns not used: 'date', 'event'." in rf.read(path).notes


def test_a_table_of_two_measurements_is_not_taken_for_clicks(tmp_path):
    (tmp_path / "two.csv").write_text("height,weight\n170,60\n170,\n180,80\n180,80\n")
    assert not rf.read(tmp_path / "two.csv").is_long


def test_similar_columns(fit):
    assert (fit.similar(44, 8)["item"] // 20 == 2).all()
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 200))
    frame = pd.DataFrame({"a": first, "b": second, "c": 9 * first + random.normal(size=200), "d": -first})
    found = rf.complete(frame.mask(random.random(frame.shape) < 0.1), "bayes").similar("a")
    assert found["column"].tolist() == ["c", "b", "d"]
    assert found["similarity"].iloc[0] > 0.9 > -0.9 > found["similarity"].iloc[2]


def test_evaluate_scores_lists_beside_popularity(lines):
    found = rf.evaluate(long(lines), split="time")
    assert found.lists["auto"].ndcg > 0.4 > 0.1 > found.lists["popularity"].ndcg
    assert "NDCG" in repr(found)
    late = pl.col("timestamp").rank("ordinal").over("user") / pl.len().over("user") > 0.8
    train, test = lines.filter(~late), lines.filter(late)
    lists, liked = rf.complete(long(train)).recommend(), np.zeros((400, 200), bool)
    liked[*test.filter(pl.col("rating") >= 4).select("user", "item").to_numpy().T] = True
    assert found.lists["auto"].ndcg == pytest.approx(benchmark.ndcg(lists["item"].to_numpy().reshape(-1, 10), liked))
    tested = rf.evaluate(long(train), test=long(test)).lists
    assert tested["auto"].auc > 0.9 > 0.65 > tested["popularity"].auc
    with pytest.raises(rf.InputError, match="timestamp"):
        rf.evaluate(long(lines.drop("timestamp")), split="time")


@pytest.mark.parametrize("method", ["auto", "soft-impute", "weighted-trace", "max-norm"])
@pytest.mark.parametrize("loaded", [False, True])
def test_an_update_takes_new_rows_columns_and_cells(method, loaded, tmp_path):
    random = np.random.default_rng(1)
    truth = 3 + random.normal(size=(300, 2)) @ random.normal(size=(2, 120)) / 2
    users, items = np.nonzero(random.random(truth.shape) < expit(truth - 4.5))
    ratings = np.clip(np.round(truth[users, items] + 0.3 * random.normal(size=len(users))), 1, 5)
    lines = pl.DataFrame({"user": users, "item": items, "rating": ratings})
    earlier = lines.filter(pl.col("user") > 3, pl.col("item") > 0).with_columns(
        rating=pl.when(user=9).then(1.0).otherwise("rating")
    )
    old = rf.complete(long(earlier), method, bounds=(0, 6))
    old.save(tmp_path / "model")
    new, afresh = (rf.load(tmp_path / "model") if loaded else old).update(long(lines)), rf.complete(long(lines), method)
    with pytest.raises(rf.InputError, match="whole data"):
        old.update(long(lines[:100]))
    errors = [each.predict(*np.indices(truth.shape)) - np.clip(truth, 1, 5) for each in (new, afresh)]
    for part in (np.s_[:], np.s_[[0, 1, 2, 3, 9]], np.s_[:, 0]):
        assert rmse(errors[0][part]) < 1.15 * rmse(errors[1][part])
    assert new.summary["bounds"] == "0 to 6, as given"
    if method == "auto":
        assert len(new.tuning.settings) < len(afresh.tuning.settings)


def test_the_command_updates_a_model(lines, tmp_path, run):
    lines.filter(pl.col("item") > 0).write_csv(tmp_path / "old.csv")
    lines.write_csv(tmp_path / "new.csv")
    run("complete", tmp_path / "old.csv", "--save", tmp_path / "old")
    run("complete", tmp_path / "new.csv", "--update", tmp_path / "old", "--save", tmp_path / "new")
    assert rf.load(tmp_path / "new").supported(0, 0)


def test_wide_features_predict_new_rows_as_kernel_ridge_does(tmp_path):
    sizes = {"count": 400, "assays": 15, "width": 600}
    found = benchmark.compare_features(1, **sizes)
    for name in ("bits", "similarities"):
        assert found[name][0] < 1.02 * found["kernel ridge"][0]
        assert found[name][1] < found["kernel ridge"][1]
    bits, _, data, _ = benchmark.compounds(1, **sizes)
    fit = rf.complete(data, rf.Bayes(tol=1e-2), row_features=bits)
    fit.save(tmp_path / "model")
    folded = rf.load(tmp_path / "model").fold_in(data[:5], row_features=sparse.csr_array(bits[:5]))
    np.testing.assert_allclose(folded.filled(), fit.filled()[:5], atol=1e-3)
    with pytest.raises(rf.InputError, match="without its rows"):
        fit.save(tmp_path / "bare", rows=False)
