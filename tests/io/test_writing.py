import errno
import os
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from rankfill.common.files import atomic
from rankfill.errors import InputError, LimitError, RankfillError
from rankfill.io import completed
from rankfill.io.completed import write_completed
from rankfill.io.destination import require_destination
from rankfill.io.reading import read
from rankfill.io.writing import write_table
from rankfill.tables.observations import Observations

EXTENSIONS = ["csv", "tsv", "csv.gz", "parquet", "xlsx"]
IDS = st.sampled_from(["007", "7", "NA", "12345678901234567890", "=1+1", "a,b", 'say "hi"', "é;ü", "two\nlines", "-3"])
VALUES = st.none() | st.integers(-9, 9).map(float) | st.floats(allow_nan=False, allow_infinity=False)


def constant(value, **others):
    return lambda rows, columns: {key: np.full(len(rows), part) for key, part in {"value": value, **others}.items()}


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("long", [True, False])
@settings(max_examples=6)
@given(
    st.lists(IDS, min_size=1, max_size=4, unique=True), st.lists(IDS, min_size=1, max_size=3, unique=True), st.data()
)
@pytest.mark.filterwarnings("ignore:.*as a formula")
def test_tables_survive_every_format(tmp_path, extension, long, rows, columns, source):
    frame = pl.DataFrame({"user": rows}).with_columns(
        pl.Series(name, [source.draw(VALUES) for _ in rows], dtype=pl.Float64) for name in columns
    )
    data = Observations.of(frame)
    if long:
        lines = frame.unpivot(index="user", variable_name="item")
        data = Observations.from_long(lines, row="user", column="item", value="value")
    write_completed(data, constant(np.nan), tmp_path / f"out.{extension}")
    back = read(tmp_path / f"out.{extension}")
    assert (back.row_labels, back.column_labels, back.is_long) == (data.row_labels, data.column_labels, long)
    assert_array_equal(back.to_dense(), data.to_dense())


@pytest.mark.parametrize(
    ("text", "fill", "expected"),
    [
        ("id,b,note,a\n007,4,NA,\n7,,x y,0.1\n", constant(2.5), "id,b,note,a\n007,4,NA,2.5\n7,2.5,x y,0.1\n"),
        ("1,\n,2\n", constant(9), "1,9\n9,2\n"),
        ("id,a\nx,\ny,1\n", constant(2, low=1, high=3), "id,a,a_low,a_high\nx,2,1,3\ny,1,,\n"),
        (
            "user,item,rating\nb,x,4\na,y,5\n",
            lambda rows, columns: {"value": np.where(rows, np.nan, 3), "supported": rows == 0},
            "user,item,rating,filled,supported\na,x,3,true,true\na,y,5,false,\nb,x,4,false,\nb,y,,false,\n",
        ),
    ],
)
@pytest.mark.parametrize("block", [1, 100])
@pytest.mark.filterwarnings("ignore:.*as a formula")
def test_output_keeps_the_layout(tmp_path, capsys, monkeypatch, text, fill, expected, block):
    monkeypatch.setattr(completed, "_BLOCK_CELLS", block)
    (tmp_path / "in.csv").write_text(text)
    write_completed(read(tmp_path / "in.csv"), fill, "-")
    assert capsys.readouterr().out == expected


def test_data_from_memory_is_written_too(capsys):
    write_completed(Observations.of(pd.DataFrame({"a": [None, 1], "t": ["p", "q"]}, ["x", "y"])), constant(2), "-")
    write_completed(Observations.of(sparse.coo_array([[1, 0]])), constant(2), "-")
    assert capsys.readouterr().out == "id,a,t\nx,2,p\ny,1,q\nrow,column,value,filled\n0,0,1,false\n0,1,2,true\n"


def test_text_never_becomes_a_formula(tmp_path):
    write_table([pl.DataFrame({"=A1": ["=1+1", "{=1+1}"]})], tmp_path / "out.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<t>=1+1</t>" in sheet
    assert b"<f" not in sheet


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), RankfillError)]
)
def test_a_failed_write_leaves_the_old_file_alone(tmp_path, extension, fault, raised):
    def batches():
        yield pl.DataFrame({"a": [1]})
        raise fault

    (path := tmp_path / f"out.{extension}").write_text("old")
    with pytest.raises(raised):
        write_table(batches(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_replacing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic(tmp_path / "link") as partial:
        partial.write_text("new")
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.txt", "format"),
        ("absent/out.csv", "does not exist"),
        ("in.csv", "overwrite"),
        ("soft.csv", "overwrite"),
        ("hard.csv", "overwrite"),
        ("parts/out.parquet", "inside"),
    ],
)
def test_harmful_destinations_are_refused(tmp_path, name, message):
    (tmp_path / "in.csv").touch()
    (tmp_path / "parts").mkdir()
    (tmp_path / "soft.csv").symlink_to("in.csv")
    os.link(tmp_path / "in.csv", tmp_path / "hard.csv")
    with pytest.raises(InputError, match=message):
        require_destination(tmp_path / name, [tmp_path / "in.csv", tmp_path / "parts", "-", None])


@pytest.mark.parametrize(("side", "name"), [(2000, "out.xlsx"), (10**6, "out.csv")])
def test_outputs_past_the_limits_are_refused(tmp_path, side, name):
    with pytest.raises(LimitError, match=r"predict.*top"):
        require_destination(tmp_path / name, [], Observations.of(sparse.coo_array((side, side))))


@pytest.mark.parametrize("label", ["=1+1", "@ada", "+A1", "-2+3"])
def test_text_output_keeps_a_formula_as_typed_and_warns_once(tmp_path, recwarn, label):
    write_table([pl.DataFrame({"id": [each]}) for each in ("-7", "--", label, "=2")], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split() == ["id", "-7", "--", label, "=2"]
    assert [str(warning.message).split()[0] for warning in recwarn] == [repr(label)]
