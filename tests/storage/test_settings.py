"""A model keeps its settings, and an update goes by them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from rankfill.completion.completion import state_of
from rankfill.methods.simple import Additive
from tests.storage import specimens

FIXTURES = Path(__file__).parents[1] / "fixtures"
TODAY = pd.concat([specimens.table(), specimens.table(5, ["new 0", "new 1"])])


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (rf.Spectral(rank=1), {}),
        (rf.Spectral(soft=True), {"bounds": False}),
        (rf.Auto(mechanism=False, column_scales=True), {"seed": 7}),
        (rf.Bayes(max_rank=np.int64(1), tol=np.float32(0.01)), {"log": True, "bounds": {"c1": (1, None)}}),
        (rf.Bayes(limits=pd.Series(1.0, specimens.COLUMNS)), {}),
        (rf.Bayes(limits=[1.0] * 7), {}),
        (rf.MaxNorm(rank=2, bound=3.0, ridge=0.1), {"bounds": (0, 20)}),
        (rf.NuclearNorm(weights=rf.LowRankPropensity(t=0.3, trim="winsorise"), tol=0.01), {"kinds": {"c2": "number"}}),
    ],
)
def test_a_loaded_model_updates_as_the_fit_itself_does(method, options, tmp_path):
    fit = rf.complete(specimens.table(), method, **options)
    fit.save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    assert loaded.method == fit.method
    updated, expected = loaded.update(TODAY), fit.update(TODAY)
    pd.testing.assert_frame_equal(updated.filled(), expected.filled(), check_exact=True)
    assert (updated.method, updated.schema) == (expected.method, expected.schema)
    assert state_of(updated).model.settings.seed == options.get("seed", 0)


def test_the_seed_and_the_settings_matter_to_an_update(tmp_path):
    rf.complete(specimens.table(), rf.Auto(mechanism=False), seed=7).save(tmp_path / "model")
    updated = rf.load(tmp_path / "model").update(TODAY).filled()
    assert updated.equals(rf.complete(TODAY, rf.Auto(mechanism=False), seed=7).filled())
    assert not updated.equals(rf.complete(TODAY, rf.Auto(mechanism=False)).filled())


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (rf.NuclearNorm(penalty=1, weights=np.full((24, 7), 2.0)), {}),
        (rf.NuclearNorm(penalty=1, weights=rf.GivenPropensity(np.full((24, 7), 0.5))), {}),
        (Additive(), {}),
        ("bayes", {"reference": specimens.table(1).iloc[:8].reindex(specimens.ROWS)}),
    ],
)
def test_what_a_file_cannot_keep_is_refused_and_not_guessed(method, options, tmp_path):
    rf.complete(specimens.table(), method, **options).save(tmp_path / "model")
    with pytest.raises(rf.InputError, match="keeps no reference sample, and no weights or method of your own"):
        rf.load(tmp_path / "model").update(specimens.table())


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("version-2/spectral-rank-2", lambda fit: fit.method.rank == 2),
        ("version-2/auto", lambda fit: fit.method == rf.Auto()),
        ("version-2/ipw-log-calibrated", lambda fit: fit.summary["log"] and fit.method.weights.trim == "re-estimate"),
        ("version-1/row-column-propensity", lambda fit: fit.method.weights == rf.RowColumnPropensity()),
        (
            "version-1/bayes-scales-bounds",
            lambda fit: fit.method.column_scales and fit.schema.value_kinds["c1"].high == 14,
        ),
    ],
)
def test_an_older_file_updates_with_the_settings_that_its_fit_shows(name, holds):
    assert holds(rf.load(FIXTURES / f"{name}.rankfill").update(TODAY))


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_keeps_its_rating_scale(version):
    fit = rf.load(FIXTURES / f"version-{version}" / "bayes-ratings.rankfill")
    assert fit.schema.variables.common.low == 7
    assert fit.update(TODAY.round().clip(7, 11)).summary["bounds"] == "the rating scale, 7 to 11"
