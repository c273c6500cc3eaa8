import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from rankfill.methods.gaussian import Gaussian
from rankfill.methods.units.multilevel import Multilevel


def schools(count=150, size=5, seed=0):
    """Half of y's variance lies between the schools."""
    random = np.random.default_rng(seed)
    members = np.arange(count * size) // size
    x = random.normal(size=len(members))
    y = 0.5 * x + 1.12 * random.normal(size=count)[members] + random.normal(size=len(members))
    whole = pd.DataFrame({"school": [f"s{member}" for member in members], "x": x, "y": y})
    return whole, whole.assign(y=whole["y"].mask(random.random(len(members)) < 0.35))


def intraclass_correlation(table):
    return 1 - table.groupby("school")["y"].var().mean() / table["y"].var()


def visits(count=60, seed=0):
    random = np.random.default_rng(seed)
    members = np.arange(4 * count) // 4
    whole = pd.DataFrame(
        {
            "patient_id": 1000 + members,
            "sex": random.choice(["F", "M"], count)[members],
            "height": random.normal(170, 9, count).round(1)[members],
            "score": random.normal(size=count)[members] + 0.3 * random.normal(size=len(members)),
        }
    )
    hidden = (random.random(whole.shape) < 0.3) | (members == 0)[:, None] & [False, True, True, False]
    return whole, whole.mask(hidden & [False, True, True, True])


def test_effects_are_those_of_dense_algebra():
    random = np.random.default_rng(0)
    within, between = (root @ root.T + np.eye(3) for root in random.normal(size=(2, 3, 3)))
    scores = np.where(random.random((4, 3)) < 0.3, np.nan, random.normal(size=(4, 3)))
    seen = ~np.isnan(scores.ravel())
    loadings = np.tile(between, 4)[:, seen]
    covariance = (np.kron(np.eye(4), within) + np.kron(np.ones((4, 4)), between))[np.ix_(seen, seen)]
    gain = loadings @ np.linalg.inv(covariance)

    def effects(between):
        model = Multilevel(Gaussian(np.zeros(3), within), between)
        return model.effects(model.within.given(scores), np.zeros(4, int), 4000, random)

    found = effects(between)
    assert found.means[0] == pytest.approx(gain @ scores.ravel()[seen])
    assert found.total_covariance == pytest.approx(between - gain @ loadings.T)
    assert np.cov(found.draws[:, 0].T) == pytest.approx(found.total_covariance, abs=0.1)
    assert effects(2 * between).means != pytest.approx(found.means, abs=1e-3)


def test_draws_keep_the_intraclass_correlation():
    whole, given = schools(600, 4)
    drawn = np.mean([intraclass_correlation(draw) for draw in rf.complete(given).sample(5)])
    assert drawn == pytest.approx(intraclass_correlation(whole), rel=0.1)


def test_a_unit_informs_its_rows_from_the_index_and_from_bare_numbers():
    whole, given = schools(60)
    numbered = given.assign(school=np.random.default_rng(0).permutation(60).repeat(5))
    fits = rf.complete(given.set_index("school")), rf.complete(numbered, group="school")
    alone = rf.complete(given[["x", "y"]]).filled()["y"] - whole["y"]
    for fit in fits:
        assert (fit.filled()["y"].to_numpy() - whole["y"]).std() < 0.87 * alone.std()


def test_a_variable_that_is_constant_within_a_unit_keeps_its_value(tmp_path):
    whole, given = visits()
    fit, constant = rf.complete(given), ["sex", "height"]
    is_known = given.groupby("patient_id")[constant].transform("count") > 0
    for table in (fit.filled(), *fit.sample(2)):
        assert table[constant].where(is_known).equals(whole[constant].where(is_known))
        assert (table.groupby("patient_id")[constant].nunique() == 1).all(axis=None)
    assert fit.filled().groupby("patient_id")["score"].nunique().min() > 1

    fit.save(tmp_path / "model")
    later = whole.iloc[[20, 40]].assign(sex=None, height=np.nan, score=np.nan).set_axis([900, 901])
    folded = rf.load(tmp_path / "model").fold_in(later).filled()
    assert folded[constant].to_numpy().tolist() == whole[constant].iloc[[20, 40]].to_numpy().tolist()
    assert folded["score"].to_numpy() == pytest.approx(whole["score"].iloc[[20, 40]], abs=0.9)

    fit.save(tmp_path / "bare", rows=False)
    assert rf.load(tmp_path / "bare").fold_in(later).filled()["height"].nunique() == 1


def test_patients_have_times_of_their_own(tmp_path):
    random = np.random.default_rng(0)
    minutes = random.integers(10, 90, (30, 12)).cumsum(axis=1) + random.integers(0, 10**5, (30, 1))
    truth = (random.normal(120, 20, (30, 1)) + random.normal(size=minutes.shape).cumsum(axis=1)).ravel()
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes.ravel(), "min")
    values = np.where(random.random(360) < 0.15, np.nan, truth)
    pd.DataFrame({"id": np.arange(360) // 12 + 500, "time": times, "value": values}).to_csv(
        tmp_path / "a.csv", index=False
    )
    filled = rf.complete(rf.read(tmp_path / "a.csv")).filled()
    assert np.std((filled["value"].to_numpy() - truth)[np.isnan(values)]) < 1.3


def test_a_variable_that_is_asked_once_keeps_its_value():
    whole, _ = visits()
    given = whole.assign(sex=whole["sex"].where(whole.index % 4 == 0))
    assert rf.complete(given).filled()["sex"].equals(whole["sex"])
