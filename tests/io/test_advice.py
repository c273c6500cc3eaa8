"""Each refusal's advice is followed as it is printed, and must give the right table."""

import re
import shlex

import numpy as np
import polars as pl
import pytest

import rankfill as rf

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(20, 3, 40).round(2)
Y = (X + 5 + RANDOM.normal(0, 0.3, 40)).round(2)
GAPS = [7, 12, 25]


def table(gap="", header="x,y", separator=",", more=lambda row: []):
    lines = [[X[row], gap if row in GAPS else Y[row], *more(row)] for row in range(40)]
    return "\n".join([header, *(separator.join(map(str, line)) for line in lines)]) + "\n"


# The text, the pattern of the advice, and how many lines stand above the data in the output.
CASES = {
    "a word for a gap": (table("no answer"), r"--missing='[^']*'", 1),
    "a sign for a gap": (table("?"), r"--missing='\?'", 1),
    "a code for a gap": (table(-999), r"--missing=-999", 1),
    "a code that is a value elsewhere": (table(999, "x,y,cost", more=lambda row: [990 + row]), r"--missing y=999", 1),
    "two codes": (table("998").replace("998", "999", 1), r"--missing y=998 --missing y=999", 1),
    "lists of answers": (table("", "x,y,z", more=lambda row: [[1, '"1,3"'][row % 2]]), r"--kind z=carry", 1),
    "a far value": (table("", "x,y,cap", more=lambda row: [999 if row < 3 else row % 5]), r"--kind cap=number", 1),
    "a stray word": (table("", "x,y,z", more=lambda row: [X[-row] if row != 9 else "1x"]), r"--kind z=carry", 1),
    "flags": (table("", "x,y,z", more=lambda row: [f"{row} {'pe'[row % 2]}"]), r"--kind z=number", 1),
    "a row of limits": (
        table("", "x,y,z\nmg,mg,\nover 1,over 2,0.5", more=lambda row: [row % 7]),
        r"--header-rows \S+",
        3,
    ),
    "stacked names": (
        table("", ",Index,Life\nx,y,(years)\n,2022,2022", more=lambda row: [row % 7]),
        r"--header-rows \S+",
        3,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_advice_works_and_loses_nothing(run, tmp_path, case):
    text, pattern, header_rows = CASES[case]
    (source := tmp_path / "in.csv").write_text(text)
    advice = re.search(pattern, run("complete", source, status=2).err)[0]
    lines = run("complete --method bayes -o -", source, *shlex.split(advice)).out.splitlines()
    for number, (given, written) in enumerate(zip(text.splitlines(), lines, strict=True)):
        row = number - header_rows
        if row in GAPS:
            assert float(written.split(",")[1]) == pytest.approx(Y[row], abs=1.5)
        else:
            assert written == given


def test_zero_is_a_code_only_in_its_own_column(run, tmp_path):
    (source := tmp_path / "in.csv").write_text(table(0, "x,y,ill", more=lambda row: [row % 2]))
    assert "--missing NAME=0" in run("complete", source, status=2).err
    assert "column 'ill' holds only 1" in run("complete --missing 0", source, status=2).err
    completed = run("complete --method bayes --missing y=0 -o -", source).table
    assert completed["ill"].to_list() == [0, 1] * 20
    np.testing.assert_allclose(completed["y"], Y, atol=1.5)


def test_gaps_that_are_left_are_named_with_a_way_to_fill_them(run, tmp_path):
    (source := tmp_path / "in.csv").write_text(table("", "x,date"))
    assert re.search("not filled 'date'.*--kind", run("complete --method bayes", source).out)
    completed = run("complete --method bayes --kind date=number -o -", source).table
    np.testing.assert_allclose(completed["date"], Y, atol=1.5)


def test_a_long_table_with_blanks_keeps_its_rows_unless_told(run, tmp_path):
    truth = np.add.outer(10.0 * np.arange(150), [0, 3, 7, 1])
    records = pl.DataFrame({"gene": np.repeat(np.arange(150), 4), "tissue": list("abcd") * 150, "level": truth.ravel()})
    records = records.sample(550, seed=0, shuffle=True)
    records.with_columns(pl.when(pl.int_range(550) % 11 > 0).then("level")).write_csv(source := tmp_path / "in.csv")
    result = run("complete --method bayes --interval 0.9 -o -", source)
    assert result.table.columns == ["gene", "tissue", "level", "level_low", "level_high"]
    assert result.table[:, :2].equals(records[:, :2])
    assert (result.table["level"] - records["level"]).abs().quantile(0.99) < 5
    assert "--layout long" in result.err
    assert run("complete --method bayes --layout long -o -", source).table.shape == (600, 5)


def test_an_output_never_replaces_the_file_that_was_read(tmp_path):
    (source := tmp_path / "in.csv").write_text(table())
    with pytest.raises(rf.InputError, match="overwrite"):
        rf.complete(rf.read(source), "spectral").write(source)
