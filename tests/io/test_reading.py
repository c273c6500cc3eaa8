import datetime
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

from rankfill import limits
from rankfill.data.labels import Labels
from rankfill.errors import InputError, LimitError
from rankfill.io.reading import read, read_features, read_pairs

_ = np.nan
LONG = "user,item,rating\nann,thé,4.5\nann,milk,1200.25\nZoë,thé,2\n"
WIDE = "user,milk,thé\nZoë,,2\nann,1200.25,4.5\n"


@pytest.fixture
def file(tmp_path):
    def write(content, name="a[1].csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def sheet_file(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)
    return path


SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "colons": lambda text: text.replace(",", "::"),
    "spaces": lambda text: text.replace(",,", ",NA,").replace(",", "  \t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": lambda text: text.replace("1200.25", '"1,200.25"'),
    "spaced thousands": lambda text: text.replace("1200", "1\u202f200"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "title": lambda text: "Drinks, by guest\nSpring\n\n".replace(", by", " by") + text,
    "padded title": lambda text: "Drinks,,\n,,\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "trailing columns": lambda text: text.replace("\n", ",,\n"),
    "padding": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
}


@pytest.mark.parametrize("text", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_files_as_people_save_them(file, text, way):
    data = read(file(SAVED_AS[way](text)))
    assert (data.row_labels.values.tolist(), data.column_labels.values.tolist()) == (["Zoë", "ann"], ["milk", "thé"])
    assert_array_equal(data.to_dense(), [[_, 2], [1200.25, 4.5]])
    assert data.is_long == (text is LONG)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1\n,0\n", {}, [[0, 1], [_, 0]]),
        ("1,2\n2,\n", {}, [[1, 2], [2, _]]),
        ("1,2,3\n,,\n4,,6\n", {}, [[1, 2, 3], [_, _, _], [4, _, 6]]),
        ("1,,3\n", {}, [[1, _, 3]]),
        ("1\nNA\n3\n", {}, [[1], [_], [3]]),
        ("# made by savetxt\n1 0.0\n0 2\n", {"missing": 0}, [[1, _], [_, 2]]),
        ("a,b\n1,?\n-99,2\n", {"missing": ["?", -99]}, [[1, _], [_, 2]]),
        ("a,b,c,d,e,f\n1,1,1,1,1,1\nNA,N/A,NaN,null,#N/A,.\n", {}, [[1] * 6, [_] * 6]),
        ("a,b,c\n1,2,\n3,,\n", {}, [[1, 2, _], [3, _, _]]),
        ("1990,1991\n1,\n2,3\n", {}, [[1, _], [2, 3]]),
        ("place,1990,1991\nx,1,\ny,2,3\n", {}, [[1, _], [2, 3]]),
        ("place,2020-01-01,2020-02-01\nx,1,\ny,2,3\n", {}, [[1, _], [2, 3]]),
        (",0,1\n0,1.5,\n1,2,3\n", {}, [[1.5, _], [2, 3]]),
        ("user,10,7\n5,1,\n3,2,3\n", {}, [[1, _], [2, 3]]),
        ('"a" "b"\n"1" 1 NA\n"2" 2 3\n', {}, [[1, _], [2, 3]]),
        ("x,5,4\ny,,3\n", {}, [[5, 4], [_, 3]]),
        ("id_a,5,4\nid_b,,3\n", {}, [[5, 4], [_, 3]]),
        ("no,a,b\n7,1,\n3,2,3\n", {"row": "no"}, [[1, _], [2, 3]]),
        ("a,zip,b\n1,01234,\n2,99999,3\n", {}, [[1, _], [2, 3]]),
        ("a;b\n1.234;\n2;3\n", {"decimal": ","}, [[1234, _], [2, 3]]),
        ("1\t10\t4\n1\t11\t5\n2\t10\t3\n", {}, [[4, 5], [3, _]]),
        ("1::10::4::978\n1::11::5::979\n2::10::3::970\n", {}, [[4, 5], [3, _]]),
        ("a,x,4\nb,y,5\n", {}, [[4, _], [_, 5]]),
        (",rating,itemId,userId\n0,4,1,2\n1,5,2,3\n", {}, [[4, _], [_, 5]]),
        ("who,when,p,q\na,1,9,1\na,2,,2\nb,1,9,\n", {"value": "Q"}, [[1, 2], [_, _]]),
        ("4,a,x\n5,b,y\n", {"row": 2, "column": 3}, [[4, _], [_, 5]]),
        ("a,x,4\na,x,5\n", {"duplicates": "mean"}, [[4.5]]),
    ],
)
def test_layouts(file, text, options, expected):
    assert_array_equal(read(file(text), **options).to_dense(), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("user,item,rating\n", "no rows"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "Line 4 has 2 fields"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Line 4 has 2 fields"),
        ("a,b,c\n1,2,3\n4,5,6,7\n8,9\n1,2,3\n", "Line 3 has 4 fields"),
        ("a,b,c\n" + "1,2,3\n" * 300 + "4,5\n", "Line 302 has 2 fields"),
        ("1,2\n3,4,5\n6,7,8\n", "Line 1 has 2 fields"),
        ('a,b\n1,2\n3,"4\n', "Line 3 is cut off"),
        ("a,b\n1,2\n3,oops\n4,5\n", "Line 3, column 'b' has 'oops'.*--missing"),
        ("a,b\n1,2\n3,inf\n", "infinite"),
        ("a,a\n1,2\n", "more than once"),
        ('a,b\n"1,234",2\n3,\n', "--decimal"),
        ("a;b\n1,5;2.5\n3,5;\n", "Line 2, column 'b' has '2.5'"),
        ("a,x,4\na,x,5\nb,y,1\n", r"\('a', 'x'\).*--duplicates"),
        ("user,item,rating\na,x,1\n,y,2\n", "Line 3, column 'user' has no id"),
        ("x,1,2,3\ny,5,,4\nz,1,1,2\n", "--header"),
        ("name,a,b\nx,1,\ny,2,3\nTotal,3,3\n", "totals"),
        (b"\xd0\xcf\x11\xe0\0\0\x81\x8d", "Save it as CSV"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(file, text, message):
    with pytest.raises(InputError, match=message):
        read(file(text))


def test_ids_stay_as_typed(file):
    ids = ["007", "12345678901234567890", "7", "NA"]
    for header, rest in (("user,item,rating", "x,1"), ("id,a,b", "1,")):
        text = "\n".join([header, *(f"{label},{rest}" for label in ids)])
        assert read(file(text)).row_labels.values.tolist() == ids


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("ids", [("€5", "°C"), ("Genève", "crème")])
def test_short_files_of_symbols_are_decoded_right(file, encoding, ids):
    data = read(file(",".join([*ids, "1"]).encode(encoding)), layout="long")
    assert (data.row_labels.values[0], data.column_labels.values[0]) == ids


@pytest.mark.parametrize(("last", "label", "value"), [("99999,0,4", 99999, 4), ("007,0,3.5", "007", 3.5)])
def test_the_last_line_of_a_large_file_counts_as_much_as_the_first(file, last, label, value):
    data = read(file("".join(f"{line // 9},{line % 9},4\n" for line in range(108_000)) + last))
    assert data.shape == (12_001, 9)
    assert data.values[data.find(*data.locate([(label, 0), (7, 0)]))].tolist() == [value, 4]


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LONG.encode()))))
    assert "Long layout: rows from column 'user'" in read("-").notes[1]


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        read(tmp_path / "absent.csv")


def test_matrix_formats(tmp_path):
    dense, stored = np.array([[0, 1], [_, 0]]), sparse.coo_array(([0.0, 1, 0], ([0, 0, 1], [0, 1, 1])))
    np.save(tmp_path / "a.npy", dense)
    np.savez_compressed(tmp_path / "b.npz", dense)
    sparse.save_npz(tmp_path / "c.npz", stored.tocsr())
    mmwrite(tmp_path / "d.mtx", stored)
    for path in tmp_path.iterdir():
        assert_array_equal(read(path).to_dense(), dense)


def test_sheets(tmp_path):
    days = [datetime.date(2020, 1, day) for day in (1, 2)]
    path = sheet_file(tmp_path / "a.xlsx", A=[[1, 2]], B=[["Title"], [], ["id", *days], ["007", 1e-20], [7, "n/a", 2]])
    with pytest.raises(InputError, match=r"'A', 'B'.*--sheet"):
        read(path)
    for sheet in ("B", 2):
        data = read(path, sheet=sheet)
        assert_array_equal(data.to_dense(), [[1e-20, _], [_, 2]])
        assert (data.row_labels.values.tolist(), data.column_labels.locate(days).tolist()) == (["007", "7"], [0, 1])


def test_parquet_folders(tmp_path):
    frame = pl.DataFrame({"rating": [1.0, 2.0, 3.0], "item": ["x", "y", "x"], "user": [5, 5, 6]})
    for number, part in enumerate(frame.iter_slices(2)):
        part.write_parquet(tmp_path / f"part[{number}].parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(read(tmp_path).to_dense(), [[1, 2], [3, _]])
    with pytest.raises(InputError, match="no single column 'stars'"):
        read(tmp_path, value="stars")


@pytest.mark.parametrize("name", [None, "who"])
def test_a_pandas_index_in_parquet_labels_the_rows(tmp_path, name):
    pd.DataFrame({"a": [1, None], "b": [2, 3]}, index=pd.Index([9, 4], name=name)).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").row_labels.values.tolist() == [9, 4]


def test_files_that_unpack_too_far_are_refused(file, tmp_path, monkeypatch):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(10**6, 10**4, 1)
    with pytest.raises(LimitError, match="stray cells"):
        read(tmp_path / "far.xlsx")
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", bytes(20_000))
    for path in (file(gzip.compress(bytes(20_000))), tmp_path / "a.npz"):
        with pytest.raises(LimitError, match="unpacked"):
            read(path)


@pytest.mark.parametrize(
    "text", ["b,007\na,7\n", "user,item\nb,007\na,7\n", "what,who\n007,b\n7,a\n", "who,what,rating\nb,007,1\na,7,2\n"]
)
def test_pairs_keep_their_order(file, text):
    rows, columns = read_pairs(file(text), names=("who", "what"))
    assert (rows.tolist(), columns.tolist()) == (["b", "a"], ["007", "7"])


def test_a_single_pair_is_no_header(file):
    assert [ids.tolist() for ids in read_pairs(file("ann,tea\n"))] == [["ann"], ["tea"]]


@pytest.mark.parametrize("text", ["town;age;who\nx;1,5;7\n;;007\n", "id,town,age\n7,x,1.5\n007,,\n"])
def test_features_are_read_by_id(file, text):
    features = read_features(file(text), Labels.of(["007", "7"], "who"))
    assert features.labels.values.tolist() == ["7", "007"]
    assert features.columns["town"].tolist() == ["x", None]
    assert_array_equal(features.columns["age"], [1.5, _])


def test_bare_features_go_by_position(file):
    path = file("0 1\n1 1\n1 0\n")
    assert read_features(path, Labels.range(3)).columns["1"].tolist() == [1, 1, 0]
    for labels in (Labels.range(4), Labels.of([1, 2, 3])):
        with pytest.raises(InputError, match="ids"):
            read_features(path, labels)


@pytest.mark.parametrize(
    ("name", "missing", "shape", "count"),
    [
        ("coat/train.ascii", 0, (290, 300), 6960),
        ("movielens-small/ratings.csv", None, (610, 9724), 100_836),
        ("bfi/bfi.csv", None, (2800, 28), 77_669),
        ("ubilength/lfq.csv", 0, (3006, 12), 20_196),
        ("prop99/california_prop99.csv", None, (39, 31), 1209),
    ],
)
def test_real_files_read_as_they_stand(data_folder, name, missing, shape, count):
    data = read(data_folder / name, missing=missing)
    assert (data.shape, len(data)) == (shape, count)


@pytest.mark.parametrize("sample", [7, 1 << 19])
def test_text_ids_get_the_right_codes_whatever_the_sample_missed(file, monkeypatch, sample):
    monkeypatch.setattr("rankfill.tables.ids._SAMPLE", sample)
    monkeypatch.setattr("rankfill.tables.ids.BLOCK", 100)
    lines = [
        (f"a rather long id {cell // 9}", f"i{cell % 9}", cell) for cell in np.random.default_rng(0).permutation(5000)
    ]
    data = read(file("user,item,rating\n" + "".join("{},{},{}\n".format(*line) for line in lines)))
    found = zip(data.row_labels.take(data.rows), data.column_labels.take(data.columns), data.values, strict=True)
    assert list(found) == sorted(lines, key=lambda line: line[2])


def test_a_long_table_may_not_end_in_its_total(file):
    with pytest.raises(InputError, match="Line 4, column 'user' starts a row of totals"):
        read(file("user,item,rating\na,1,4\nb,2,5\nTotal,3,9\n"))
    assert read(file("user,item,rating\nsum,1,4\nb,2,5\nsum,3,9\n")).shape == (2, 3)


@pytest.mark.parametrize("late", ["2.5", "NA", "-1", '"1,250.5"'])
def test_a_large_file_reads_as_a_small_one_does(late, tmp_path, monkeypatch):
    lines = [f"{at % 97},{at // 97},{at % 9 / 2}" for at in range(3000)]
    (path := tmp_path / "long.csv").write_text("\n".join(["user,item,rating", *lines, f"5,900,{late}"]))
    small = read(path, missing=-1)
    monkeypatch.setattr("rankfill.io.text._LARGE_ROWS", 10)
    np.testing.assert_array_equal(read(path, missing=-1).to_dense(), small.to_dense())


def test_a_long_table_with_totals_or_with_its_values_first(tmp_path):
    cells = [(name, year, year / 7) for name in ("Ohio", "Utah", "Iowa") for year in (1970, 1971)]
    (path := tmp_path / "long.csv").write_text("Sales,Year,Place\n" + "".join(f"{c},{b},{a}\n" for a, b, c in cells))
    assert read(path).shape == read(path, value="Sales").shape == (3, 2)
    path.write_text(path.read_text().replace("Year", "Round"))
    assert (read(path).shape, read(path, layout="long").shape) == ((6, 3), (2, 3))
    path.write_text("Place,Year,Sales\n" + "".join(f"{a},{b},{c}\n" for a, b, c in cells) + "Total,,1689\n")
    with pytest.raises(InputError, match="totals"):
        read(path)
