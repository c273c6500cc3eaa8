"""Validation must describe the rows that really have the gaps, and the mask must not be extrapolated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rankfill as rf
from rankfill.validation.column_propensity import fit_log_odds


def test_the_propensity_model_finds_the_cause_and_nothing_under_mcar():
    random = np.random.default_rng(0)
    predictors, allowed = random.normal(size=(3000, 8)), np.ones(8, bool)
    slopes = fit_log_odds(predictors, random.random(3000) < expit(1.5 * predictors[:, 2] - 1), allowed)
    assert slopes == pytest.approx(1.5 * np.eye(8)[2], abs=0.15)
    assert not fit_log_odds(predictors, random.random(3000) < 0.3, allowed).any()


def test_the_check_and_the_intervals_describe_the_rows_with_gaps():
    """The noise grows with a cause of the gaps, so held-out cells at random would promise half the real error."""
    random = np.random.default_rng(0)
    cause, other = random.normal(size=(2, 4000))
    truth = other + (0.2 + 2 * expit(3 * cause - 2)) * random.normal(size=4000)
    hidden = random.random(4000) < expit(1.5 * cause - 1.2)
    fit = rf.complete(pd.DataFrame({"cause": cause, "other": other, "y": np.where(hidden, np.nan, truth)}))

    real = np.sqrt(np.mean((fit.filled()["y"] - truth)[hidden] ** 2))
    assert fit.check.set_index("column")["error"]["y"] == pytest.approx(real, rel=0.15)
    low, high = fit.interval(np.flatnonzero(hidden), "y")
    assert 0.86 < np.mean((low <= truth[hidden]) & (truth[hidden] <= high)) < 0.94


@pytest.mark.parametrize("says_skipped", [False, True])
def test_a_gate_is_not_validated_on_its_own_follow_ups(says_skipped):
    random = np.random.default_rng(0)
    trait = random.normal(size=2000)
    smoked, refused = random.random(2000) < expit(trait), random.random(2000) < 0.15
    table = pd.DataFrame(trait[:, None] + random.normal(size=(2000, 4)), columns=["since", "amount", "a", "b"])
    table.loc[~smoked | refused, ["since", "amount"]] = np.nan
    table["smoked"] = pd.Series(np.where(smoked, "yes", "no")).mask(refused)
    skipped = table.isna() & (table["smoked"] == "no").to_numpy()[:, None]

    fit = rf.complete(table, skip=skipped if says_skipped else None)
    wrong = np.mean((fit.filled()["smoked"] == "yes")[refused] != smoked[refused])
    assert wrong < 0.42
    assert fit.check.set_index("column")["error"]["smoked"] == pytest.approx(wrong, abs=0.1)


def test_skipping_a_whole_section_is_not_taken_for_extreme_frailty():
    """The frail miss a few items and have a higher pressure. Those who skip them all do so at random."""
    random = np.random.default_rng(0)
    frail, absent = random.random((2, 3000)) < [[0.2], [0.06]]
    items = random.normal(size=(3000, 1)) * random.normal(size=25) + random.normal(size=(3000, 25))
    items[:, 5:][random.random((3000, 20)) < np.where(frail, 0.3, 0.02)[:, None]] = np.nan
    pressure = 120 + 10 * frail + 12 * random.normal(size=3000)
    table = np.column_stack([items, pressure])
    table[absent, 5:] = np.nan
    assert rf.complete(table, "bayes").filled()[absent, -1].mean() == pytest.approx(122, abs=2)
