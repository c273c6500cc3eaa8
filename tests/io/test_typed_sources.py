"""A source that has types is believed, and a text file has one convention for its gaps."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import rankfill as rf
from rankfill.io.completed import write_completed

X = np.where(np.arange(12) == 5, np.nan, np.arange(12) * 1.5)


def written(data, path):
    write_completed(data, lambda rows, columns: {"value": np.zeros(len(rows))}, path)
    return pl.read_csv(path, infer_schema=False) if path.suffix == ".csv" else pd.read_parquet(path)


def count_in(data, name):
    return int(np.sum(data.columns == data.column_labels.locate(name)))


@pytest.mark.parametrize(
    ("gap", "levels", "observed"),
    [
        ("", ["NA", "EU", "AS"], 12),
        ("NA", ["NA", "CA", "NY"], 8),
        ("NA", ['"NA"', '"EU"', "NA"], 8),
        ("7", ["NA", "CA", "NY"], 8),
        ("", ["none", "1", "2"], 12),
        ("7", ["None", "1", "2"], 8),
        ("", ["n/a", "1", "2"], 8),
        ("-", ["-", "+", "+"], 12),
    ],
)
def test_one_convention_holds_across_a_text_file(tmp_path, gap, levels, observed):
    lines = [f"{gap if np.isnan(x) else x},{levels[row % 3]}\n" for row, x in enumerate(X)]
    (tmp_path / "in.csv").write_text("x,other\n" + "".join(lines))
    assert count_in(rf.read(tmp_path / "in.csv"), "other") == observed


def test_a_column_can_be_exempt_from_the_convention(tmp_path):
    pd.DataFrame({"x": X, "region": ["NA", "EU", "AS"] * 4}).to_csv(tmp_path / "in.csv", index=False, na_rep="NA")
    assert count_in(rf.read(tmp_path / "in.csv", missing={"region": []}), "region") == 12


def test_text_in_a_frame_is_a_gap_only_when_told():
    frame = pd.DataFrame({"x": X, "y": ["NA", *map(str, X[6:]), *map(str, X[:5])]})
    with pytest.raises(rf.InputError, match="missing="):
        rf.Observations.of(frame)
    assert count_in(rf.Observations.of(frame, missing="NA"), "y") == 11


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("number", [str, decimal.Decimal])
def test_numbers_as_text_or_decimals_come_back_so(tmp_path, library, number):
    cells = [number("1.50"), None, number("3.25")]
    data = rf.Observations.of(library.DataFrame({"a": cells, "b": [1.0, 2, 4]}))
    assert data.rebuild(np.full((3, 2), 2.5))["a"].to_list() == [cells[0], number("2.5"), cells[2]]
    assert written(data, tmp_path / "out.csv")["a"][0] == "1.50"


def test_na_stays_an_answer_beside_a_code_and_in_later_files(tmp_path):
    frame = pd.DataFrame({"x": X, "region": ["NA", "EU", "AS"] * 4})
    frame.to_csv(path := tmp_path / "in.csv", index=False, na_rep="-99")
    first = rf.read(path, missing={"x": -99})
    frame.assign(arm=["a", "NA", "b"] * 4).to_csv(path, index=False, na_rep="NA")
    later = rf.read(path, schema=first.schema)
    assert [count_in(data, "region") for data in (first, later, rf.read(path, like=first.schema))] == [12, 12, 12]
    assert count_in(later, "arm") == 8


def test_a_first_record_with_a_word_for_its_numbers_is_no_row_of_units(tmp_path):
    (tmp_path / "in.csv").write_text("id,a,b\np0,absent,\np1,1.5,2\np2,2.5,3\np3,3.5,4\n")
    with pytest.raises(rf.InputError, match="--missing=absent"):
        rf.read(tmp_path / "in.csv")


@pytest.mark.parametrize("dtype", ["category", "str", object])
def test_fills_have_their_levels_own_spelling(dtype):
    frame = pd.DataFrame({"x": X, "sale": pd.Series(["New ", "WD ", None] * 4, dtype=dtype)})
    assert set(rf.Observations.of(frame).rebuild(np.zeros((12, 2)))["sale"]) == {"New ", "WD "}


def test_a_text_files_padding_is_its_cells_own_unless_the_header_has_some_too(tmp_path):
    text = pd.DataFrame({"x": X, "sale": [" New", "WD ", None] * 4}).to_csv(index=False)
    for header, expected in (("x,sale", {" New", "WD "}), ("x , sale", {"New", "WD"})):
        (tmp_path / "in.csv").write_text(text.replace("x,sale", header))
        assert set(written(rf.read(tmp_path / "in.csv"), tmp_path / "out.csv")["sale"]) == expected


def labelled(path, labels, **more):
    frame = pd.DataFrame({"x": X, "q": [1.0, 2, 3, 9] * 3})
    pyreadstat.write_sav(frame, path, variable_value_labels={"q": dict(zip([1, 2, 3, 9], labels, strict=True))}, **more)
    return path


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Yes", "No", "N/A", "-"], ["Yes", "No", "N/A", "-"]),
        (["Low", ".", ".", "High"], list("1239")),
        (["a", " ", "b", "c"], list("1239")),
    ],
)
def test_labels_never_erase_or_merge_answers(tmp_path, labels, expected):
    data = rf.read(labelled(tmp_path / "in.sav", labels))
    assert (data.schema.kinds["q"], count_in(data, "q")) == ("category", 12)
    assert written(data, tmp_path / "out.csv")["q"].to_list() == expected * 3


def test_codes_are_the_data(tmp_path):
    path = labelled(tmp_path / "in.sav", ["never", "often", "always", "refused"])
    for code in (9, "refused"):
        data = rf.read(path, missing={"q": code}, kinds={"q": "number"})
        assert written(data, tmp_path / "out.csv")["q"].to_list() == list("1230") * 3
    path = labelled(path, ["never", "often", "always", "refused"], missing_ranges={"q": [{"lo": 8, "hi": 9}]})
    assert rf.read(path).schema.value_kinds["q"].levels == ("never", "often", "always")
    assert rf.read(labelled(tmp_path / "b.sav", list("abcd")), kinds={"q": "ordinal"}).schema.kinds["q"] == "ordinal"
    assert written(rf.read(path, kinds={"q": "carry"}), tmp_path / "out.csv")["q"][3] == "refused"


@pytest.mark.parametrize(
    ("suffix", "display", "number", "expected"),
    [
        ("dta", "%tdnn/dd/CCYY", 21915, "2020-01-01"),
        ("dta", "%tm", 721, "2020-02-01"),
        ("dta", "%tq", 241, "2020-04-01"),
        ("dta", "%tw", 3121, "2020-01-08"),
        ("dta", "%tc", 1893492000250, "2020-01-01T10:00:00.250"),
        ("sav", "MOYR8", 13797216000, "2020-01-01"),
        ("sav", "TIME11", 90000, "25:00:00"),
        ("sav", "TIME8", 3660, "01:01:00"),
        ("xpt", "MONYY7", 21915, "2020-01-01"),
    ],
)
def test_a_display_format_says_what_a_time_counts(tmp_path, suffix, display, number, expected):
    write = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}[suffix]
    write(pd.DataFrame({"x": X, "t": float(number)}), path := tmp_path / f"in.{suffix}", variable_format={"t": display})
    assert written(rf.read(path), tmp_path / "out.csv")["t"][0] == expected


def test_merged_cells_hold_their_value_and_uncalculated_formulas_are_refused(tmp_path):
    def save(formula_value):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.merge_range("C2:E2", "Doses")
            sheet.write_row("C3", ["dose", "x", "twice"])
            for row in range(6):
                sheet.write(3 + row, 3, row + 0.5)
                sheet.write_formula(3 + row, 4, f"=2*D{4 + row}", None, formula_value * (2 * row + 1))
            sheet.merge_range("C4:C6", 5)
            sheet.merge_range("C7:C9", 80)
        return tmp_path / "in.xlsx"

    assert rf.read(save(1)).to_dense()[:, 0].tolist() == [5, 5, 5, 80, 80, 80]
    with pytest.raises(rf.InputError, match=r"E4.*never calculated"):
        rf.read(save(0))


def test_a_sheet_keeps_numbers_among_its_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", *X[:5], None, *X[6:]])
        sheet.write_column(0, 1, ["grade", *["K", 1, 2] * 4])
    write_completed(rf.read(tmp_path / "in.xlsx"), lambda rows, columns: {"value": 0.0 * rows}, tmp_path / "out.xlsx")
    truths = pl.read_excel(tmp_path / "out.xlsx", read_options={"dtypes": {"grade": "boolean"}})
    assert truths["grade"].is_not_null().to_list() == [False, True, True] * 4


INDEXES = [
    pd.Index(list("abcdefghijkl"), name="sample"),
    pd.Index(np.arange(12) * 3),
    pd.Index([0, 1, 2] * 4),
    pd.MultiIndex.from_product([[101, 102, 103], range(4)], names=["plot", "rep"]),
    pd.period_range("2010-01", periods=12, freq="M"),
]


@pytest.mark.parametrize("index", INDEXES)
def test_parquet_is_read_and_written_as_its_frame(tmp_path, index):
    stage = pd.Categorical(["mid", "hi", None, "lo"] * 3, ["lo", "mid", "hi", "top"], ordered=True)
    frame = pd.DataFrame({"x": X, "stage": stage, "site": pd.Categorical([70, 10, 20] * 4)}, index)
    frame["size"] = pd.Categorical(["big", None, "small"] * 4, ["small", "unused", "big"])
    frame.to_parquet(tmp_path / "in.parquet")
    from_file, from_frame = rf.read(tmp_path / "in.parquet"), rf.Observations.of(frame)
    assert from_file.schema.value_kinds == from_frame.schema.value_kinds
    np.testing.assert_array_equal(from_file.to_dense(), from_frame.to_dense())
    expected = from_frame.rebuild(np.zeros((12, 4))).drop(columns="site")  # pandas reads integer categories as integers
    pd.testing.assert_frame_equal(
        written(from_file, tmp_path / "out.parquet").drop(columns="site"), expected, check_freq=False
    )


def test_a_saved_index_is_never_the_values(tmp_path):
    pd.DataFrame({"user": [1, 1, 2], "item": [5, 6, 5]}, index=[40, 7, 19]).to_parquet(tmp_path / "in.parquet")
    assert rf.read(tmp_path / "in.parquet").values.tolist() == [1, 1, 1]


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "W-WED", "D", "h"])
def test_periods_keep_their_meaning_in_text(tmp_path, frequency):
    periods = pd.period_range("2010-03-03", periods=12, freq=frequency)
    pd.DataFrame({"x": X, "p": periods}).to_parquet(tmp_path / "in.parquet")
    texts = written(rf.read(tmp_path / "in.parquet"), tmp_path / "out.csv")["p"]
    assert [pd.Period(text, frequency) for text in texts] == list(periods)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (datetime.timedelta(days=1, seconds=3661.5), "25:01:01.500000"),
        (uuid.UUID(int=7), "00000000-0000-0000-0000-000000000007"),
        (decimal.Decimal("1.10"), "1.10"),
    ],
)
def test_every_type_can_be_written_as_text(tmp_path, cell, expected):
    pd.DataFrame({"x": X, "other": [cell] * 12}).to_parquet(tmp_path / "in.parquet")
    assert written(rf.read(tmp_path / "in.parquet"), tmp_path / "out.csv")["other"][0] == expected


@pytest.mark.parametrize("frame", [pd.DataFrame(), pd.DataFrame(index=range(3)), pl.DataFrame()])
def test_a_frame_without_columns_is_refused(frame):
    with pytest.raises(rf.InputError, match="no columns"):
        rf.complete(frame)


@pytest.mark.parametrize(
    ("top", "options", "names"),
    [
        ("site,a,b\n,mg/L,-\n", {}, ["a", "b"]),
        ("site,a,b\n-,-,-\n", {}, ["a", "b"]),
        ("site,Rank,\n,first,second\n", {}, ["Rank first", "Rank second"]),
        ("TOA5,logger,1,2,3\nsite,a,b\nTS,C,%\n,Avg,Smp\n", {"header_rows": [2]}, ["a", "b"]),
        ("x,y,z\n\nsite,a,b\nlimit,0.1,0.2\n", {"header_rows": [3, 4]}, ["a", "b"]),
    ],
)
def test_a_header_of_several_rows_comes_back_as_it_was(tmp_path, top, options, names):
    (tmp_path / "in.csv").write_text(top + "p,1.5,2\nq,,3\nr,2.5,4\n")
    data = rf.read(tmp_path / "in.csv", **options)
    assert (data.column_labels.values.tolist(), data.shape) == (names, (3, 2))
    written(data, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == top[top.index("site") :] + "p,1.5,2\nq,0,3\nr,2.5,4\n"


def test_the_header_does_not_depend_on_only(tmp_path):
    (tmp_path / "in.csv").write_text("25.5,2,131\n26.5,3,\n29.6,0,128\n")
    assert rf.read(tmp_path / "in.csv", only="2").shape == (3, 1)


def test_a_users_own_filled_column_changes_nothing(tmp_path):
    log = pl.DataFrame(
        {"user": [1, 1, 2, 3], "item": [5, 6, 5, 7], "dose": [1.0, 2, 3, 4], "filled": [True, False] * 2}
    )
    assert len(rf.Observations.from_long(log, row="user", column="item", value="dose")) == 4
    frame = pd.DataFrame({"x": X, "drug": ["a", "b"] * 6, "drug_filled": [True, True, False] * 4})
    assert count_in(rf.Observations.of(frame), "drug") == 12


def test_rising_pairs_in_a_comma_file_are_not_taken_for_decimals(tmp_path):
    (tmp_path / "in.csv").write_text('age,pick\n30,"1,2"\n41,3\n,"2,3"\n')
    with pytest.raises(rf.InputError, match="list of answers"):
        rf.read(tmp_path / "in.csv")
    assert rf.read(tmp_path / "in.csv", decimal=",").values.tolist() == [30, 1.2, 41, 3, 2.3]


def test_notes_below_a_table_are_no_records(tmp_path):
    (tmp_path / "in.csv").write_text("site,a,b\np,1.5,2\nq,,3\nr,,\n,,\nSource: lab 4,,\nUpdated: May,,\n")
    assert rf.read(tmp_path / "in.csv").row_labels.values.tolist() == ["p", "q", "r"]


def test_a_label_stands_for_its_code_among_numbers(tmp_path):
    frame = pd.DataFrame({"x": X, "hours": [98.0, 20, 35, 40] * 3})
    pyreadstat.write_sav(frame, tmp_path / "in.sav", variable_value_labels={"hours": {98: "DK"}})
    assert count_in(rf.read(tmp_path / "in.sav", missing={"hours": "DK"}), "hours") == 9


def test_a_frames_times_keep_their_zone_and_their_nanoseconds(tmp_path):
    times = pd.date_range("2024-01-01 00:00:00.123456789", periods=12, tz="Europe/Berlin")
    back = written(rf.Observations.of(pd.DataFrame({"x": X, "t": times})), tmp_path / "out.parquet")
    assert list(map(str, back["t"])) == list(map(str, times))


def test_a_new_row_without_a_value_gets_its_fill_in_the_columns_form():
    frame = pd.DataFrame({"x": np.arange(12.0), "share": [None if np.isnan(x) else f"{x}%" for x in X]})
    assert rf.complete(frame, "spectral").fold_in(frame[5:6]).filled()["share"][5].endswith("%")
    assert rf.Imputer("spectral").fit_transform(frame.astype("string")).dtype == float
