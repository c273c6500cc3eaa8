"""Options of `rankfill complete` that say what a table holds, and what to write."""

from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest

import rankfill as rf
from tests.tables import rmse


def test_draws_are_numbered_and_vary_only_in_the_gaps(run):
    given = pl.read_csv("wide.csv").drop("user").to_numpy()
    table = run("complete wide.csv --method bayes --draws 3 -o -").table
    assert table["draw"].to_list() == np.repeat([1, 2, 3], len(given)).tolist()
    draws = table.drop("draw", "user").to_numpy().reshape(3, *given.shape)
    assert np.array_equal(np.ptp(draws, axis=0) > 0, np.isnan(given))
    assert (draws[0] == given)[~np.isnan(given)].all()
    assert "Name one with -o" in run("complete wide.csv --draws 3", status=2).err


def test_marked_fills_are_not_taken_for_observations_when_read_back(run):
    given = pl.read_csv("wide.csv")
    run("complete wide.csv --method bayes --mark -o out.csv")
    marked = pl.read_csv("out.csv")
    assert all(marked[f"{name}_filled"].equals(given[name].is_null()) for name in given.columns[1:])
    np.testing.assert_array_equal(rf.read("out.csv").to_dense(), rf.read("wide.csv").to_dense())


def test_a_model_saved_with_no_rows_names_no_user_and_folds_in_new_ones(run, error):
    run("complete long.csv --method bayes --save with")
    run("complete long.csv --method bayes --save without --no-rows")
    assert b"u17" in Path("with").read_bytes()
    assert b"u17" not in Path("without").read_bytes()
    assert error(run("complete new.csv --model without -o -").table.filter("filled"), "rating") < 0.15


def test_order_and_group_name_the_time_and_the_units(run):
    random = np.random.default_rng(0)
    truth = (10 * np.arange(6)[:, None] + random.normal(0, 0.2, (6, 20)).cumsum(axis=1)).ravel()
    hidden = np.arange(120) % 7 == 3
    keys = {"k": np.repeat([1, 2], 60), "j": np.tile(np.repeat([1, 2, 3], 20), 2), "n": np.tile(np.arange(20), 6)}
    frame = pl.DataFrame(keys | {"y": pl.Series(np.where(hidden, np.nan, truth), nan_to_null=True)})
    frame.write_csv("keyed.csv")
    frame.with_columns(j=random.normal(size=120)).select("j", "y").write_csv("bare.csv")

    def error(command):
        return rmse((run(command, "-o", "-").table["y"].to_numpy() - truth)[hidden])

    assert error("complete keyed.csv --order n --group k --group j") < 0.4
    assert (
        error("complete bare.csv --layout wide --order rows")
        < 3
        < 10
        < error("complete bare.csv --layout wide --order none")
    )


def test_kind_takes_a_name_or_an_ordinals_levels(run):
    sizes = np.linspace(1, 9, 45)
    stages = np.repeat(["small", "middle, or so", "large"], 15)
    pl.DataFrame({"size": sizes, "stage": pl.Series(stages).scatter([1, 22, 43], None)}).write_csv("stages.csv")
    refusal = run("complete stages.csv --kind stage=ordinal", status=2).err
    assert "stage=ordinal:low,middle,high" in refusal
    result = run("complete stages.csv -o - --kind", 'stage=ordinal:small,"middle, or so",large')
    assert result.table["stage"].to_list() == stages.tolist()
    assert "rise as 'small', 'middle, or so', 'large'" in result.err


def test_encoding_reads_labels_that_a_guess_could_get_wrong(run):
    text = Path("wide.csv").read_text().replace("u00", "Ёж")
    Path("cyrillic.csv").write_bytes(text.encode("mac_cyrillic"))
    assert run("complete cyrillic.csv --method spectral --encoding mac_cyrillic -o -").table["user"][0] == "Ёж"
    assert run("complete cyrillic.csv --method spectral --encoding cp1251 -o -").table["user"][0] != "Ёж"
    assert "klingon" in run("complete cyrillic.csv --encoding klingon", status=2).err


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_xport], ids=["SPSS", "SAS"])
def test_a_statistical_packages_file_is_filled_as_its_csv_is(run, write):
    write(pl.read_csv("wide.csv").to_pandas(), "table.bin")
    found, expected = (run(f"complete {name} --method bayes -o -").table for name in ("table.bin", "wide.csv"))
    assert found["user"].equals(expected["user"])
    np.testing.assert_allclose(found.drop("user"), expected.drop("user"), rtol=1e-4)


def test_spss_labels_are_levels_in_the_order_of_their_codes_and_its_missing_codes_are_gaps():
    frame = pl.DataFrame({"age": np.linspace(20, 70, 30), "health": np.repeat([1.0, 2, 3], 10)})
    labels = {"health": {1: "poor", 2: "fair", 3: "good", 9: "refused"}}
    coded = frame.with_columns(frame["health"].clone().scatter(28, 9)).to_pandas()
    pyreadstat.write_sav(coded, "survey.sav", variable_value_labels=labels, missing_ranges={"health": [9]})
    assert rf.read("survey.sav").schema.kinds["health"] == "category"
    fit = rf.complete(rf.read("survey.sav", kinds={"health": "ordinal"}))
    assert fit.schema.value_kinds["health"].levels == ("poor", "fair", "good")
    assert fit.filled()["health"][28] == "good"
