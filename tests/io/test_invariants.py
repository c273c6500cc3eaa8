"""Over generated tables: observed cells never change, and a column's name costs no data."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankfill as rf
from rankfill.io.completed import write_completed
from tests.io.awkward import FRAMES, NAMES, SAVERS, generate, open_output, plain
from tests.tables import rmse

ROUNDS = int(os.environ.get("RANKFILL_PROPERTY_ROUNDS", 8))
TARGETS = ["csv", "tsv", "parquet", "xlsx"]
pytestmark = pytest.mark.filterwarnings("ignore:.*as a formula")


def zeros(rows, columns):
    """Any fill will do, and 0 is also the first level of any category."""
    return {"value": np.zeros(len(rows))}


def changed_cells(table, output):
    assert len(output) == len(table)
    return [
        (name, given, written)
        for (name, cells), column in zip(table.items(), output.values(), strict=True)
        for given, written in zip(cells, column, strict=True)
        if given is not None and plain(given) != plain(written)
    ]


def seeds(way):
    start = 10_000 * [*SAVERS, *FRAMES].index(way)
    return range(start, start + ROUNDS)


@pytest.mark.parametrize("source", [*SAVERS, *FRAMES])
def test_a_table_keeps_its_shape_and_its_observed_cells_in_every_format(tmp_path, source):
    for seed in seeds(source):
        table = generate(seed)
        if source in SAVERS:
            SAVERS[source](table, tmp_path / f"in.{source}")
        data = rf.read(tmp_path / f"in.{source}") if source in SAVERS else rf.Observations.of(FRAMES[source](table))
        write_completed(data, zeros, output := tmp_path / f"out.{TARGETS[seed % len(TARGETS)]}")
        assert changed_cells(table, open_output(output)) == [], seed


def test_the_check_sees_a_changed_cell_and_a_lost_row():
    assert changed_cells({"a": ["NA", None]}, {"a": ["EMEA", "x"]}) == [("a", "NA", "EMEA")]
    with pytest.raises(ValueError, match="shorter"):
        changed_cells({"a": [1, 2]}, {"a": [1]})


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_keeps_its_cells_and_their_types(library):
    for seed in seeds(library):
        frame = FRAMES[library](table := generate(seed))
        data = rf.Observations.of(frame)
        completed = data.rebuild(np.zeros(data.shape))
        for name, cells in table.items():
            seen = np.array([cell is not None for cell in cells])
            assert (
                np.array(completed[name].to_list(), object)[seen].tolist()
                == np.array(frame[name].to_list(), object)[seen].tolist()
            )
            # Only integers with gaps change their type, since the fills are means.
            may_widen = "int" in str(frame[name].dtype).lower() and not seen.all()
            assert completed[name].dtype == frame[name].dtype or may_widen, (seed, name)


def test_text_keeps_the_spelling_of_its_numbers(tmp_path, capsys):
    text = 'a,b,c\n1.50,1e3,"1,200.25"\n+2,,7.0\n.5,2.000,\n'
    (tmp_path / "in.csv").write_text(text)
    write_completed(rf.read(tmp_path / "in.csv"), zeros, "-")
    assert capsys.readouterr().out == text.replace(",,", ",0,").replace(",\n", ",0\n")


@pytest.mark.parametrize("source", [*SAVERS, *FRAMES])
def test_a_saved_schema_reads_its_table_as_it_was_read(tmp_path, source):
    for seed in seeds(source)[: ROUNDS // 2]:
        table, path = generate(seed), tmp_path / f"in.{source}"
        if source in SAVERS:
            SAVERS[source](table, path)
        read = rf.read if source in SAVERS else rf.Observations.of
        given = path if source in SAVERS else FRAMES[source](table)
        first = read(given)
        first.schema.save(tmp_path / "schema.toml")
        again = read(given, schema=tmp_path / "schema.toml")
        assert (again.schema, again.schema.variables.kinds) == (first.schema, first.schema.variables.kinds), seed
        assert again.row_labels == first.row_labels
        np.testing.assert_array_equal(again.to_dense(), first.to_dense())


PREDICTORS = {
    "distinct": lambda random: random.permutation(900)[:60] + 10,
    "sorted": lambda random: np.arange(20, 80),
    "repeated": lambda random: random.integers(1, 12, 60),
    "text": lambda random: random.integers(1, 7, 60),
}


def predicted_table(form, name, place):
    """The outcome is a function of the predictor, with noise of a twentieth of its spread."""
    random = np.random.default_rng(place)
    predictor = PREDICTORS[form](random)
    truth = (predictor - predictor.mean()) / predictor.std() + random.normal(0, 0.05, 60)
    frame = pd.DataFrame({"outcome": np.where(np.arange(60) % 5, truth, np.nan), "noise": random.normal(size=60)})
    frame.insert(place, name, [f"g{each}" for each in predictor] if form == "text" else predictor)
    return frame, truth


@pytest.mark.parametrize("form", PREDICTORS)
def test_a_column_informs_the_others_under_any_name(form):
    for number, name in enumerate([*NAMES, "patient_id", "user", "postcode", "visit date", "key"]):
        schema = rf.Observations.of(predicted_table(form, name, 2 * (number % 2))[0]).schema
        assert name in schema.value_kinds or schema.order.by == name, name


@pytest.mark.parametrize(("form", "name"), [("distinct", "customers"), ("sorted", "age"), ("text", "subject")])
def test_such_a_column_gives_its_fills(form, name, tmp_path):
    frame, truth = predicted_table(form, name, 0)
    rf.complete(frame).save(tmp_path / "model")
    fit = rf.load(tmp_path / "model")
    for completed in (fit.filled(frame), fit.fold_in(frame[::5]).filled()):
        assert rmse((completed["outcome"] - pd.Series(truth))[::5]) < 0.2


def test_an_id_that_informs_is_no_amount_and_continues_no_trend(tmp_path):
    frame, truth = predicted_table("sorted", "id", 0)
    frame = frame.assign(id=frame["id"] - 20 + 1000, outcome=frame["outcome"] + 10, noise=frame["noise"] + 10)
    fit = rf.complete(frame, "bayes", log=True, bounds=(1, 20))
    assert fit.schema.numeric_keys == ["id"]
    assert fit.predict(1005, "outcome") == pytest.approx(truth[5] + 10, abs=0.4)
    new = frame[::5]
    for rows in (new.assign(id=new["id"] + 4000), new.assign(id="x" + new["id"].astype(str)), new.drop(columns="id")):
        assert fit.fold_in(rows).filled()["outcome"].between(9, 11).all()
    assert (
        max(score.rmse for scores in rf.evaluate(frame, ["spectral"]).scores.values() for score in scores.values()) < 2
    )
    fit.save(tmp_path / "bare", rows=False)
    assert rf.load(tmp_path / "bare").schema.numeric_keys == []


def test_a_long_frame_with_blanks_keeps_its_rows_through_a_fit_and_an_update():
    frame = pd.DataFrame({"country": np.repeat(list("abcdefgh"), 5), "variable": list("vwxyz") * 8})
    frame["value"] = np.where(np.arange(40) % 7, np.arange(40.0), np.nan)
    frame = pd.concat([frame, frame[1:2]])  # an exact repeat counts once
    fit = rf.complete(frame, "bayes")
    for completed in (fit.filled(), fit.fold_in(frame).filled(), fit.update(frame).filled(), fit.sample(1)[0]):
        assert completed.drop(columns="value").equals(frame.drop(columns="value"))
        np.testing.assert_allclose(completed["value"], [*range(40), 1], atol=6)


def test_a_column_that_an_id_settles_leaves_a_long_table_long(tmp_path):
    lines = [
        f"{land},{land[:2].upper()},{year},{'' if year == 2002 and land == 'Arland' else year / 7}"
        for land in ("Arland", "Borland")
        for year in (2001, 2002, 2003)
    ]
    (tmp_path / "in.csv").write_text("\n".join(["Entity,Code,Year,Share", *lines]))
    data = rf.read(tmp_path / "in.csv")
    assert (data.shape, data.rebuild(np.zeros(data.shape)).shape) == ((2, 3), (6, 4))


def test_an_id_that_tells_nothing_stays_out_of_the_fit():
    random = np.random.default_rng(0)
    for _ in range(20):
        frame = pl.DataFrame(
            {"id": random.permutation(999)[:50], "a": random.normal(size=50), "b": random.gamma(1, size=50)}
        )
        assert rf.Observations.of(frame).shape == (50, 2)


@pytest.mark.parametrize("explanation", ["none", "row", "level", "unit", "neighbours"])
def test_a_far_value_is_an_outlier_only_if_nothing_explains_it(explanation):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(10, 1, 120), "y": random.normal(5, 1, 120)})
    far = [40, 41, 42] if explanation in ("unit", "neighbours") else [10, 50, 90]
    frame.loc[far, "x"] = [500, 600, 700]
    if explanation == "row":
        frame.loc[far, "y"] = [50, 60, 70]
    elif explanation == "level":
        frame["kind"] = np.where(frame["x"] > 100, "hospital", "clinic")
    elif explanation == "unit":
        frame = frame.assign(firm=[f"f{at // 4}" for at in range(120)], year=2000 + np.arange(120) % 4)
    else:
        frame.index = pd.date_range("2020", periods=120)
    assert (rf.Observations.of(frame).schema.fences is None) == (explanation != "none")
