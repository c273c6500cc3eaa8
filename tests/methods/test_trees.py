import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import rankfill as rf
from rankfill.methods.trees.boosting import Binned, boost


def test_boosting_is_as_good_as_scikit_learns():
    random = np.random.default_rng(0)
    features = random.normal(size=(3000, 5))
    signal = np.sign(features[:, 0]) * features[:, 1] + (features[:, 2] > 0.5)
    targets = (signal + 0.3 * random.normal(size=3000))[:2000]
    is_held = np.arange(2000) % 5 == 0
    forest, held_scores = boost(Binned.of(features[:2000]), targets[:, None], np.zeros((2000, 1)), is_held, random)
    peer = HistGradientBoostingRegressor(max_depth=4, random_state=0).fit(features[:2000][~is_held], targets[~is_held])

    limit = 1.15 * np.std(peer.predict(features[2000:]) - signal[2000:])
    assert np.std(forest.predict(features[2000:])[:, 0] - signal[2000:]) < limit
    assert np.std(forest.predict(features[2000:, ::-1])[:, 0] - signal[2000:]) > 3 * limit
    assert forest.predict(features[:2000][is_held]) == pytest.approx(held_scores, abs=1e-4)


def test_a_category_that_two_numbers_settle():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((800, 4)), columns=["east", "north", "a", "b"])
    districts = "d" + (3 * table["east"]).astype(int).astype(str) + (3 * table["north"]).astype(int).astype(str)
    hidden = random.random(800) < 0.15
    fit = rf.complete(table.assign(district=districts.mask(hidden)))
    assert np.mean((fit.filled()["district"] != districts)[hidden]) < 0.04
    assert np.mean((fit.sample(1)[0]["district"] != districts)[hidden]) < 0.1


def test_a_panel_gives_a_unit_its_own_level_among_very_many():
    firms = np.repeat(np.arange(110), 4)
    panel = pd.DataFrame({"firm": [f"f{firm}" for firm in firms], "year": np.tile(np.arange(2010, 2014), 110)})
    panel = panel.assign(sector=[f"s{firm % 105}" for firm in firms], sales=np.sin(firms))
    panel.loc[5, ["sector", "sales"]] = np.nan
    assert rf.complete(panel).filled()["sector"][5] == "s1"


def test_a_category_of_very_many_levels_informs_and_is_filled(tmp_path):
    random = np.random.default_rng(0)
    codes = np.arange(1200) % 120
    whole = pd.DataFrame({"site": [f"s{code}" for code in codes], "east": codes // 12, "north": codes % 12})
    whole["y"] = random.normal(0, 5, 120)[codes] + 0.3 * random.normal(size=1200)
    lost = random.integers(10, size=1200)
    given = whole.assign(site=whole["site"].mask(lost == 0), y=whole["y"].mask(lost == 1))
    fit = rf.complete(given)
    fit.save(tmp_path / "model")

    for table in (fit.filled(), fit.sample(1)[0], rf.load(tmp_path / "model").fold_in(given).filled()):
        assert np.std((table["y"] - whole["y"])[lost == 1]) < 1
        assert np.mean((table["site"] == whole["site"])[lost == 0]) > 0.6
        assert set(table["site"]) == set(whole["site"])
    assert fit.check.set_index("column")["error"]["site"] < 0.4
    with pytest.raises(rf.InputError, match="more than 100 levels"):
        fit.probabilities("site")
