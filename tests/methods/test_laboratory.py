"""Censored cells, analytes that are switched off, and cells that were never measured."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import rankfill as rf
from benchmarks import laboratory
from examples import changed_proteins
from rankfill.censoring.stated import CensoredPosterior
from tests.tables import low_rank, rmse

BELOW = rf.Bayes(below_limit=True)
WELLS = "well,nitrate,lead,zinc\nA,1.5,<0.02,0.4\nB,< 0.2,<0.02,0.1\nC,2.5,0.08,ND\nD,3.5,0.1,>0.9\nE,0.8,<LOQ,\n"


def as_reported(whole, low, high):
    frame = pd.DataFrame(whole).rename(columns="c{}".format).rename("r{}".format)
    return frame.astype(object).mask(frame < low, f"<{low}").mask(frame > high, f">{high}")


@pytest.fixture(scope="module")
def assay():
    whole = np.exp(low_rank((150, 12), rank=2, noise=0.3)[1] / 2)
    gaps = np.random.default_rng(1).random(whole.shape) < 0.15
    return whole, as_reported(whole, 0.6, 3).mask(gaps), gaps


@pytest.mark.parametrize("method", ["auto", "bayes", "soft-impute"])
def test_fills_and_intervals_respect_each_limit_and_beat_substitution(assay, method, tmp_path):
    whole, frame, gaps = assay
    fit, below, above = rf.complete(frame, method), (whole < 0.6) & ~gaps, (whole > 3) & ~gaps
    filled = fit.filled().to_numpy(float)
    assert 0 < filled[below].min() <= filled[below].max() < 0.6
    assert filled[above].min() > 3
    assert rmse(np.log(filled[below] / whole[below])) < 0.5 * rmse(np.log(0.3 / whole[below]))
    rows, columns = np.nonzero(below | above)
    ids = frame.index[rows], frame.columns[columns]
    low, high = fit.interval(*ids)
    assert 0.85 < np.mean((low <= whole[rows, columns]) & (whole[rows, columns] <= high)) < 0.98
    assert np.all(np.where(below[rows, columns], high <= 0.6, low >= 3))
    assert fit.summary["censored"] == len(rows)
    fit.save(tmp_path / "model")
    np.testing.assert_allclose(rf.load(tmp_path / "model").filled(frame).to_numpy(float), filled)
    assert len(fit.top(12)) == gaps.sum()


def test_censored_cells_are_evidence_for_the_gaps(assay):
    whole, frame, gaps = assay
    dropped = frame.apply(pd.to_numeric, errors="coerce")
    errors = [
        rmse((rf.complete(each, "bayes", log=True).filled().to_numpy(float) - whole)[gaps]) for each in (frame, dropped)
    ]
    assert errors[0] < 0.8 * errors[1]


def test_draws_new_rows_changed_rows_and_new_columns_respect_their_limits(assay):
    whole, frame, gaps = assay
    below, above = (whole < 0.6) & ~gaps, (whole > 3) & ~gaps
    fit = rf.complete(frame[:100], "bayes", log=True)
    new = fit.fold_in(frame.iloc[100:, ::-1])
    tables = [(fit.sample(1)[0], slice(100)), (fit.filled(frame), slice(None))]
    for table, rows in [*tables, (new.filled(), slice(100, None)), (new.sample(1)[0], slice(100, None))]:
        values = table[frame.columns].to_numpy(float)
        assert 0 < values[below[rows]].min() <= values[below[rows]].max() <= 0.6
        assert values[above[rows]].min() >= 3
    column = rf.complete(frame.iloc[:, 1:], "bayes").fold_in(frame.iloc[:, :1], side="columns").filled()
    assert column.to_numpy(float)[below[:, :1]].max() <= 0.6


@pytest.mark.parametrize("spell", [str, str.lower, lambda text: text.replace(",", ";").replace(".", ",")])
def test_a_laboratory_file(spell, tmp_path):
    (tmp_path / "wells.csv").write_text(spell(WELLS))
    data = rf.read(tmp_path / "wells.csv")
    assert data.censored.limits.tolist() == [0.02, 0.2, 0.02, 0.1, 0.9, 0.02]
    assert data.censored.above.tolist() == [False] * 4 + [True, False]
    filled = rf.complete(data).filled()
    assert 0 < filled["lead"][0] < 0.02 < filled["lead"][2] == 0.08
    assert 0 < filled["zinc"][2] < 0.1 < 0.9 < filled["zinc"][3]
    assert len(rf.read(tmp_path / "wells.csv", missing="ND").censored) == 5


def test_a_column_of_nondetects_alone_is_filled_below_its_limit():
    frame = pd.DataFrame({"a": np.linspace(1, 5, 30), "b": np.linspace(2, 90, 30), "lead": "<0.05"})
    assert rf.complete(frame).filled()["lead"].between(0, 0.05, "neither").all()


@pytest.mark.parametrize("header", ["compound,assay,relation,value", "Molecule,Target,Standard Relation,IC50"])
def test_a_column_of_relations(header, tmp_path):
    lines = [
        f"m{row},t{column},'{'>' if row == column else '='}',{5000 if row == column else 9 * row + column + 1}"
        for row in range(4)
        for column in range(3)
    ]
    (tmp_path / "assays.csv").write_text("\n".join([header, *lines]))
    names, frame = header.split(","), pl.read_csv(tmp_path / "assays.csv")
    for data in (
        rf.read(tmp_path / "assays.csv"),
        rf.Observations.from_long(frame, row=names[0], column=names[1], value=names[3]),
    ):
        assert (len(data), len(data.censored)) == (9, 3)
        assert rf.complete(data).predict("m1", "t1") > 5000
    wide = pd.DataFrame({"x relation": ["=", ">", "=", "<"], "x": [4, 9, 5, 1], "y": [1, 2, None, 3]})
    assert rf.complete(wide).filled()["x"][1] > 9


def test_ranges_and_state_codes_stay_categories():
    frame = pd.DataFrame(
        {
            "x": np.arange(12.0) ** 2 % 7,
            "age": ["<18", "18-64", ">64"] * 4,
            "side": ["<5", ">=5"] * 6,
            "state": ["ND", "SD"] * 6,
        }
    )
    data = rf.Observations.of(frame)
    assert data.censored is None
    assert list(data.schema.kinds.values()) == ["count", "category", "category", "category"]


@settings(max_examples=25)
@given(
    st.floats(-30, 30), st.floats(0.01, 5), st.floats(0.01, 0.99), st.sampled_from([(-np.inf, 1), (0, 1), (1, np.inf)])
)
def test_quantiles_within_limits_match_scipy(centre, deviation, level, ends):
    cell = CensoredPosterior(
        *np.zeros((2, 1), int), *np.array([[centre], [deviation], ends[:1], ends[1:]], float), np.zeros(1, bool)
    )
    expected = stats.truncnorm.ppf(level, *((np.array(ends) - centre) / deviation), centre, deviation)
    assert cell.quantiles(slice(None), level)[0] == pytest.approx(expected, abs=1e-5)


def test_only_undetected_cells_are_held_below_a_limit():
    whole = low_rank((200, 20), rank=2, noise=0.2)[1]
    skip = np.random.default_rng(2).random(whole.shape) < 0.1
    fit = rf.complete(np.where((whole < -1) | skip, np.nan, whole), rf.Bayes(limits=-1), skip=skip)
    predicted = fit.predict(*np.indices(whole.shape))
    assert predicted[(whole < -1) & ~skip].max() < -1
    for cells in (skip, (whole > -1) & ~skip):
        assert rmse((predicted - whole)[cells]) < 0.3
    low, high = fit.interval(*np.nonzero(skip))
    assert 0.8 < np.mean((low < whole[skip]) & (whole[skip] < high)) < 0.97


@pytest.mark.parametrize(("count", "turn"), [(20, np.asarray), (1, np.asarray), (20, np.transpose)])
def test_a_line_that_is_switched_off_is_filled_low_and_named_and_a_stray_gap_is_not(count, turn):
    random = np.random.default_rng(3)
    levels = np.r_[np.full(count + 1, 30), random.normal(25, 2, 300)]
    data = levels[:, None] + 0.3 * random.normal(size=(len(levels), 6))
    data[data < 22], data[:count, 3:], data[count, 4] = np.nan, np.nan, np.nan
    fit = rf.complete(turn(data), BELOW)
    filled = turn(fit.filled())
    assert filled[:count, 3:].max() < 23
    assert filled[count, 4] > 29
    assert set(range(count)) <= set(fit.summary["switched_off"]) <= set(range(len(data))) - {count}
    assert len(fit.summary["switched_off"]) < count + 4


def test_groups_tell_a_lone_gap_from_a_switch_in_the_same_analyte():
    random = np.random.default_rng(4)
    data = np.r_[30, random.normal(25, 2, 200)][:, None] + 0.3 * random.normal(size=(201, 8))
    data[(data < 22) | (random.random(data.shape) < 0.02)] = np.nan
    data[0] = [30.1, np.nan, 29.8, 30.2, np.nan, np.nan, np.nan, np.nan]
    filled = rf.complete(data, BELOW, column_features=pd.DataFrame({"group": list("aaaabbbb")})).filled()
    assert filled[0, 4:].max() < 23 < 29 < filled[0, 1]


def test_skewed_columns_with_heavy_tails_beat_the_column_minimum():
    found = laboratory.under("soft", laboratory.metabolites(7), 7)
    assert found["RMSE"] < 0.95 * found["column minimum"]
    assert found["size of mean error"] < 0.35
    assert found["error of the curve"] < 0.06


def test_the_example_controls_false_discoveries():
    data, truth = changed_proteins.simulated(1)
    found = changed_proteins.changes(data, "Treated", "Ctrl")["q"].to_numpy() < 0.05
    assert np.mean(truth[found] == 0) < 0.08
    assert found[truth < -5].mean() > 0.9
    assert found[truth != 0].mean() > 0.6


def test_the_example_finds_the_ubiquitin_binders(data_folder):
    found = changed_proteins.main(data_folder / "ubilength" / "lfq.csv", "Ubi4", "Ctrl")
    assert found.filter("switched_off").height > 15
    assert "P62826" not in found["protein"]  # seen in neither group
    assert found.filter(protein="H3BV80")["log2_change"].item() < -2  # at 27 in six samples, and absent from six
    assert (found.filter("switched_off")["log2_change"].abs() > 1).mean() > 0.9


def test_following_the_advice_on_a_code_for_undetected_helps(tmp_path, run):
    random = np.random.default_rng(5)
    logs = random.normal(10, 2, (300, 1)) + 0.4 * random.normal(size=(300, 6))
    lost = logs + 0.3 * random.normal(size=logs.shape) < 8.5
    np.savetxt(tmp_path / "in.csv", np.where(lost, 0, np.exp(logs)), delimiter=",")
    advice = " ".join(rf.diagnose(rf.read(tmp_path / "in.csv")).advice)
    options, errors = advice.partition("undetected, give ")[2].partition(" (")[0].split(), []
    for each in (options, options[:2]):
        run("complete", tmp_path / "in.csv", *each, "-o", tmp_path / "out.csv")
        errors.append(rmse(np.log(np.maximum(np.loadtxt(tmp_path / "out.csv", delimiter=",")[lost], 1)) - logs[lost]))
    assert errors[0] < 0.6 * errors[1]
