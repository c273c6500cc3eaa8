import io
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rankfill as rf
from rankfill.io import completed


def test_a_long_table_is_filled_near_the_truth(run, cells, error, monkeypatch):
    monkeypatch.setattr(completed, "_BLOCK_CELLS", 150)
    result = run("complete long.csv -o out.parquet")
    table, given = pl.read_parquet("out.parquet"), pl.read_csv("long.csv")
    assert table.columns == ["user", "item", "rating", "filled", "supported"]
    assert table.filter(filled=False)[:, :3].equals(given)
    assert len(fills := table.filter("filled")) == 1200 - len(given)
    assert error(fills, "rating") < 0.15 < 1 < error(fills.with_columns(pl.col("rating").reverse()), "rating")
    assert "rows from column 'user'" in result.err
    assert result.out.startswith("Completion of 60 × 20")


@pytest.mark.parametrize(
    ("options", "method", "keywords"),
    [
        ("--log --bounds 1:20 --seed 3 --threads 2", "auto", {"log": True, "bounds": (1, 20), "seed": 3}),
        ("--column-scales --checkpoint progress", rf.Auto(column_scales=True), {}),
        ("--bounds i00=0: --bounds i01=:99", "auto", {"bounds": {"i00": (0, None), "i01": (None, 99)}}),
        ("--method soft-impute --penalty 2 --bounds none", rf.NuclearNorm(penalty=2), {}),
        ("--method max-norm --radius 0.2", rf.MaxNorm(radius=0.2), {}),
        ("--below-limit", rf.Bayes(below_limit=True), {}),
        ("--limit 1", rf.Bayes(limits=1), {}),
    ],
)
def test_options_mean_what_they_do_in_python(run, options, method, keywords):
    table = run(f"complete wide.csv -o - {options}").table
    expected = rf.complete(pl.read_csv("wide.csv"), method, **keywords).filled()
    assert table.columns == expected.columns
    np.testing.assert_allclose(table[:, 1:], expected[:, 1:], rtol=1e-6)


def test_side_files_reach_the_fit(run, cells):
    users = cells.group_by("user", maintain_order=True).agg(pl.col("truth").first()).reverse()
    users.write_csv("users.csv")
    cells.filter(seen=False, new=False).select("user", "item", pl.col("rating") - 1).head(40).write_csv("sample.csv")
    table = run("complete wide.csv -o - --row-features users.csv --reference sample.csv").table
    fit = rf.complete(pl.read_csv("wide.csv"), row_features=users, reference=rf.read("sample.csv"))
    np.testing.assert_allclose(table[:, 1:], fit.filled()[:, 1:], rtol=1e-6)
    cells.filter(new=False).select("user", "item", chance=pl.col("truth") / 30).write_csv("chances.csv")
    facts = run("complete long.csv --method ipw --penalty 2 --propensity chances.csv --json").json
    assert facts["mechanism"] == "as given"


def test_skipped_cells_stay_empty_and_hidden_ones_are_filled(run, cells, error):
    cells.filter(seen=False)[:5, :2].write_csv("skip.csv")
    cells.filter(seen=True)[:3, :2].write_csv("hide.csv")
    table = run("complete long.csv -o - --skip skip.csv --hide hide.csv").table
    assert table.filter(pl.col("rating").is_null())[:, :2].equals(pl.read_csv("skip.csv"))
    hidden = table.join(pl.read_csv("hide.csv"), on=["user", "item"])
    assert hidden["filled"].all()
    assert error(hidden, "rating") < 0.3


def test_intervals_cover_the_values_that_were_not_seen(run, cells):
    table = run("complete long.csv -o - --interval 0.9").table.filter("filled").drop("rating")
    covered = table.join(cells, on=["user", "item"]).select(pl.col("rating").is_between("low", "high"))
    assert 0.82 < covered.mean().item() < 0.98


def test_new_rows_are_folded_into_a_saved_model(run, error):
    facts = run("complete wide.csv --save model --interval 0.9 --json").json
    assert (facts["rows"], facts["calibrated"], facts["written"]) == (60, True, {"model": "model"})
    fills = run("complete new.csv --model model --interval 0.5 -o -").table.filter("filled")
    assert error(fills, "rating") < 0.15
    assert fills.select(pl.col("rating").is_between("low", "high").all()).item()


@pytest.mark.filterwarnings("always:.*as a formula")
def test_standard_input_and_odd_ids_pass_through_as_typed(run, monkeypatch):
    ids = ["007", "7", "NA", "[/bold]", ":smile:", "=1+1", "12345678901234567890"]
    text = "[red]id,item,rating\n" + "".join(f"{name},{'xy'[at % 2]},{at}\n" for at, name in enumerate(ids))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    result = run("complete - --layout long -o -")
    assert {line.split(",")[0] for line in result.out.splitlines()} == {"[red]id", *ids}
    assert "'[red]id'" in result.err
    assert "Warning: '=1+1' is written as typed" in result.err


def test_a_table_without_gaps_needs_its_code(run):
    np.savetxt("zeros.txt", pl.read_csv("wide.csv")[:, 1:].fill_null(0))
    assert "--missing 0" in run("complete zeros.txt --save model", status=2).err
    assert "none holds -1" in run("complete zeros.txt --missing -1 -o out.csv", status=2).err
    assert run("complete zeros.txt --missing -1 --save model --json").json["observed"] == 1200
    run("complete zeros.txt --missing 0 -o out.csv")
    assert np.loadtxt("out.csv", delimiter=",").min() > 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[/b]absent.csv", "Cannot read [/b]absent.csv"),
        ("long.csv -o long.csv", "would overwrite"),
        ("long.csv --skip new.csv --save new.csv", "would overwrite"),
        ("long.csv -o out.csv --report out.csv", "are both out.csv"),
        ("long.csv --save model --checkpoint model", "are both model"),
        ("long.csv -o out.txt", "Cannot tell the format"),
        ("long.csv -o out.csv --save absent/model", "does not exist"),
        ("long.csv --save -", "Give it a file name"),
        ("long.csv -o - --json", "cannot both"),
        ("- --skip -", "Only one file"),
        ("long.csv --method magic", "one of auto, bayes, ipw"),
        ("long.csv --penalty 1", "--method ipw or soft-impute"),
        ("long.csv --method ipw --below-limit", "--method bayes"),
        ("long.csv --method ipw --penalty nan", "above zero"),
        ("long.csv --interval 90", "such as 0.9"),
        ("long.csv --bounds 1-5", "LOW:HIGH"),
        ("long.csv --limit 1 --limit 2", "COLUMN="),
        ("long.csv --value stars", "no single column 'stars'"),
        ("long.csv --skip wide.csv", "Expected pairs of ids"),
        ("long.csv --model new.csv", "model"),
        ("long.csv --model model --no-column-scales", "--column-scales belongs to the fit"),
        ("long.csv --workers 1", "needs --save"),
        ("long.csv --workers 1 --save model --missing 0", "--missing does not work on a cluster"),
        ("long.csv --layout [/b]", "[/b]"),
    ],
)
def test_bad_input_is_refused_before_any_fit(run, monkeypatch, line, message):
    monkeypatch.setattr(rf, "complete", lambda *_, **__: pytest.fail("fitted"), raising=False)
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    result = run(f"complete {line}", status=2)
    assert message in result.err
    assert not result.out
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_an_output_past_the_limit_is_refused_but_the_model_is_not(run):
    pl.DataFrame({"user": range(1100), "item": range(1100), "rating": np.arange(1100) % 5}).write_csv("sparse.csv")
    assert "Fitting" not in run("complete sparse.csv -o out.xlsx", status=2).err
    assert run("complete sparse.csv --json").json["columns"] == 1100


def test_the_report_is_written(run):
    run("complete long.csv --report page.html")
    assert "60 × 20" in Path("page.html").read_text(encoding="utf-8")


def test_coat_as_it_stands(run, data_folder):
    run("complete --missing 0 --method ipw -o out.csv", data_folder / "coat/train.ascii")
    train, test = (np.loadtxt(data_folder / f"coat/{name}.ascii") for name in ("train", "test"))
    filled, fresh = np.loadtxt("out.csv", delimiter=","), (test > 0) & (train == 0)
    np.testing.assert_array_equal(filled[train > 0], train[train > 0])
    assert np.mean((filled - test)[fresh] ** 2) < 0.85 * np.mean((train[train > 0].mean() - test)[fresh] ** 2)
