import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import coo_array

import rankfill as rf
from benchmarks.assessment import hidden_values, masked, patterned_mask, uniform_mask
from rankfill.diagnosis.patterns import evenness

_ = np.nan


def test_counts_and_unevenness_by_hand():
    found = rf.diagnose(np.array([[1, 2, 3, 4], [5, _, _, _], [_, _, _, _]]))
    assert (found.row_counts.maximum, found.row_counts.median, found.row_counts.examples) == (4, 1, ("2",))
    assert found.column_counts.empty == 0
    assert found.gamma == pytest.approx(np.sqrt(1 / (5 / 12)))
    assert "1 row (2)" in repr(found)
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["observed"] == 5


@pytest.mark.parametrize(("lines", "length", "rate"), [(100, 50, 0.2), (12, 300, 0.97), (2000, 1000, 0.0001)])
def test_the_test_of_counts_holds_its_level(lines, length, rate):
    random = np.random.default_rng(0)
    values = np.array([evenness(random.binomial(length, rate, lines), np.full(lines, length)) for _ in range(1500)])
    assert 0.025 < np.mean(values < 0.05) < 0.065
    assert np.mean(values < 0.01) < 0.02


def test_the_whole_test_holds_its_level():
    random = np.random.default_rng(0)
    found = [rf.diagnose(uniform_mask((30, 12), 0.4, random)) for _ in range(30)]
    assert sum(each.p_uniform < 0.05 for each in found) <= 4
    assert sum(each.p_row_by_column < 0.05 for each in found) <= 4


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("odds multiply", "row-by-column"), ("rates multiply", "row-by-column"), ("low-rank", "low-rank")],
)
def test_patterns_are_told_apart(kind, pattern):
    assert rf.diagnose(patterned_mask(kind, np.random.default_rng(0))).pattern == pattern


@pytest.mark.parametrize("rates", [(0.1, 0.4), (0.6, 0.99)])
def test_a_pattern_with_even_margins_is_found(rates):
    checks = np.add.outer(np.arange(200), np.arange(100)) % 2
    assert rf.diagnose(masked(np.choose(checks, rates), np.random.default_rng(0))).pattern == "low-rank"


def test_effective_size_and_values_that_move_with_propensity():
    random = np.random.default_rng(0)
    probabilities = np.broadcast_to(np.repeat([0.1, 0.6], 100)[:, None], (200, 150))
    mask, ratings = masked(probabilities, random), random.integers(1, 5, probabilities.shape)
    unrelated, related = rf.diagnose(mask * ratings), rf.diagnose(mask * (ratings + (probabilities > 0.5)))
    assert unrelated.effective_size == pytest.approx(probabilities.size**2 / np.sum(1 / probabilities), rel=0.15)
    assert "--reference" in " ".join(related.advice)
    assert "--reference" not in " ".join(unrelated.advice)


def test_skipped_cells_are_outside_the_mechanism():
    dense, skip = masked(np.full((120, 40), 0.6), np.random.default_rng(0)), np.zeros((120, 40), bool)
    skip[:60, :20], dense[:60, :20] = True, np.nan
    assert rf.diagnose(dense).pattern == "low-rank"
    assert rf.diagnose(dense, skip=skip).pattern == "uniform"


def test_disconnected_groups_are_named():
    frame = pd.DataFrame([[1, 2, _], [2, 3, _], [_, _, 5]], index=["ann", "bo", "cy"], columns=list("xyz"))
    found = rf.diagnose(frame)
    assert [(group.rows, group.columns, group.row) for group in found.groups] == [(2, 2, "'ann'"), (1, 1, "'cy'")]
    assert "rest on offsets" in found.advice[-1]


@pytest.mark.parametrize("kind", ["at random", "one limit", "by column", "by row"])
def test_the_censoring_hint(kind):
    found = rf.diagnose(hidden_values(kind, np.random.default_rng(0)))
    assert found.censored == ("--below-limit" in " ".join(found.advice)) == (kind != "at random")


def test_the_censoring_hint_on_real_data(data_folder):
    path = data_folder / "ubilength" / "lfq.csv"
    proteins = rf.read(path, missing=0)
    assert "--missing 0" in " ".join(rf.diagnose(rf.read(path)).advice)
    assert rf.diagnose(proteins.transposed(), log=True).censored
    advice = " ".join(rf.diagnose(proteins).advice)
    assert all(option in advice for option in ("--log", "--below-limit", "Bayes(below_limit=True)"))
    assert not rf.diagnose(rf.read(data_folder / "bfi" / "bfi.csv", layout="wide", row="id")).censored


def test_a_huge_sparse_matrix_needs_nothing_dense():
    random = np.random.default_rng(0)
    found = rf.diagnose(coo_array((random.normal(size=300), random.integers(10**6, size=(2, 300))), (10**6, 10**6)))
    assert (found.pattern, found.group_count, len(found.groups)) == ("uniform", 300, 5)
    assert len(repr(found)) < 2000


def test_edge_cases():
    assert rf.diagnose(np.ones((3, 3))).pattern == "complete"
    assert rf.diagnose(np.array([[1.0, _, 2, 3, 4, _]])).pattern == "uniform"
    with pytest.raises(rf.InputError, match="no observed cell"):
        rf.diagnose(np.full((2, 2), np.nan))


def test_gaps_in_categories_count():
    random = np.random.default_rng(0)
    job = np.where(random.random(300) < 0.2, None, random.choice(["cook", "clerk"], 300)).tolist()
    frame = pl.DataFrame({"age": random.normal(40, 9, 300), "pay": random.lognormal(size=300), "job": job})
    for table in (frame, frame.select("job", other="job")):
        found = rf.diagnose(table)
        assert (found.shape, found.observed) == (table.shape, sum(table.count().row(0)))
        assert found.pattern != "complete"
