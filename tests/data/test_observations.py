import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import rankfill as rf
from rankfill.data.labels import Labels
from rankfill.errors import InputError, LimitError
from rankfill.tables.observations import Observations

DENSE = np.array([[0, 1], [np.nan, 0]])
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


def long(lines, frame=pl.DataFrame, **options):
    columns = dict(zip("rcv", map(list, zip(*lines, strict=True)), strict=True))
    return Observations.from_long(frame(columns), row="r", column="c", value="v", **options)


def stored(kind):
    return kind(sparse.coo_array(([0.0, 1.0, 0.0], ([0, 0, 1], [0, 1, 1]))))


@pytest.mark.parametrize(
    "data",
    [
        DENSE,
        np.ma.masked_equal([[0, 1], [9, 0]], 9),
        pd.DataFrame({"a": pd.array([0, pd.NA], dtype="Int64"), "b": [True, False]}),
        pd.DataFrame([[0, 1], [None, 0]], dtype=object),
        pl.DataFrame({"a": [0, None], "b": [1, 0]}),
        pl.DataFrame({"a": [0.0, np.nan], "b": [1, 0]}),
        *map(stored, [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array, sparse.dok_array]),
    ],
)
def test_zero_is_a_value_and_the_type_comes_back(data):
    before = pickle.dumps(data)
    observations = pickle.loads(pickle.dumps(Observations.of(data)))
    assert_array_equal(observations.to_dense(), DENSE)
    assert not observations.values.flags.writeable
    rebuilt = observations.rebuild(np.full((2, 2), 5.0))
    assert type(rebuilt) is type(data)
    assert_array_equal(Observations.of(rebuilt).to_dense(), [[0, 1], [5, 0]])
    assert repr(pickle.loads(before)) == repr(data)


def test_the_input_is_not_aliased():
    values = np.array([1.0, 2.0])
    data = Observations.from_cells([0, 0], [0, 1], values, Labels.range(1), Labels.range(2))
    values[0] = 9
    assert data.values.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, np.inf]], r"\(0, 1\) is infinite"),
        ([[1, None], [2, "x"]], r"\(1, 1\) holds 'x'"),
        ([[1, 2], [3]], "differ in length"),
        ([1, 2], "two dimensions"),
        (np.eye(2) * 1j, "real numbers"),
        ("ratings.csv", "rankfill.read"),
        (pd.DataFrame({"a": [1, "oops", 3]}, index=list("xyz")), "Row 'y', column 'a' has 'oops'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than once"),
        (sparse.coo_array(([4, 5], ([0, 0], [0, 0]))), "two values"),
    ],
)
def test_bad_input_names_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        Observations.of(data)


@FRAMES
def test_text_columns_stay_in_place(frame):
    data = Observations.of(frame({"a": [1.0, None], "note": ["x", "x"], "b": [3.0, 4.0]}))
    assert "'note'" in data.notes[0]
    assert data.rebuild(np.full((2, 2), 2.0)).equals(frame({"a": [1.0, 2.0], "note": ["x", "x"], "b": [3.0, 4.0]}))


@FRAMES
def test_repeated_cells_are_never_summed(frame):
    lines = [("a", "x", 5), ("b", "x", 1), ("a", "x", 4)]
    with pytest.raises(InputError, match=r"\('a', 'x'\).*mean.*last"):
        long(lines, frame)
    assert long(lines, frame, duplicates="mean").values.tolist() == [4.5, 1]
    assert long(lines, frame, duplicates="last").values.tolist() == [4, 1]
    assert long([("a", "x", 4)] * 2, frame).values.tolist() == [4]


@FRAMES
def test_ids_come_back_as_typed(frame):
    ids = ["007", "12345678901234567890", "7", "NA"]
    data = long([(label, "10", 1.0) for label in ids] + [("7", "9", None)], frame)
    assert (data.shape, data.column_labels.values.tolist()) == ((4, 2), [9, 10])
    rebuilt = data.rebuild(np.array([[2, 0], [2, 0], [2, 0], [np.nan, 0]]))
    assert type(rebuilt) is frame
    assert list(rebuilt["r"])[::2] == ids
    assert list(rebuilt["c"])[:2] == ["9", "10"]
    assert list(rebuilt["filled"]) == [True, False] * 3 + [False, False]


@FRAMES
@pytest.mark.parametrize("ids", [[10**15, -3], [2.5, 10.5], [datetime.date(2021, 1, 1), datetime.date(2020, 1, 1)]])
def test_labels_are_sorted(frame, ids):
    data = long([(ids[0], 1, 1.0), (ids[1], 1, 2.0)], frame)
    assert data.row_labels.values.tolist() == sorted(ids)
    assert list(data.rebuild(data.to_dense())["r"]) == sorted(ids)


@given(st.dictionaries(st.tuples(st.integers(-3, 5), st.sampled_from("abc")), st.floats(-9, 9), min_size=1))
def test_cells_are_sorted_and_found(cells):
    data = long([(*cell, value) for cell, value in cells.items()])
    assert data.values.tolist() == [cells[cell] for cell in sorted(cells)]
    assert data.values[data.find(*data.locate(list(cells)))].tolist() == list(cells.values())
    assert_array_equal(data.find(*np.indices(data.shape)) < 0, np.isnan(data.to_dense()))
    assert data.find([-1, 0, 99], [0, data.shape[1], 0]).tolist() == [-1] * 3
    assert_array_equal(data.transposed().to_dense(), data.to_dense().T)


@pytest.mark.parametrize(
    "cells",
    [
        (["b"], ["x"]),
        ("b", "x"),
        [("b", "x")],
        np.array([[False, False], [True, False]]),
        [[False, False], [True, False]],
        pd.DataFrame({"y": [False, False], "x": [True, False]}, index=["b", "a"]),
        pl.DataFrame({"id": ["b", "a"], "x": [True, False], "y": [False, False]}),
        pl.DataFrame({"r": ["b"], "c": ["x"]}),
        sparse.coo_array(([1], ([1], [0])), shape=(2, 2)),
        long([("b", "x", 0)]),
    ],
)
def test_every_way_to_name_cells(cells):
    data = Observations.of(pd.DataFrame({"x": [1, 3], "y": [2, 4]}, index=["a", "b"]))
    assert data.without(cells).rebuild(np.zeros((2, 2))).to_numpy().tolist() == [[1, 2], [0, 4]]


@pytest.mark.parametrize("cells", [[("z", "x")], np.ones((3, 3), bool), long([("z", "x", 0)]), [1, 2, 3]])
def test_unknown_cells_are_refused(cells):
    with pytest.raises(InputError):
        long([("a", "x", 1)]).without(cells)


def test_long_data_takes_new_ids():
    data = long([("a", "x", 1)])
    assert data.extended(Labels.of(["a", "b"]), data.column_labels).shape == (2, 1)
    with pytest.raises(InputError, match="begin with"):
        data.extended(Labels.of(["b", "a"]), data.column_labels)


def test_cells_too_many_to_pack_are_sorted_too():
    side = Labels(np.broadcast_to(np.int64(0), 2**31 - 1))
    data = Observations.from_cells([9, 2, 9, 2], [2**30, 5, 0, 5], [1, 2, 3, 4], side, side, duplicates="last")
    assert (data.columns.tolist(), data.values.tolist()) == ([5, 0, 2**30], [4, 3, 1])


def test_a_huge_sparse_matrix_stays_sparse():
    rows, columns = np.random.default_rng(0).integers(10**6, size=(2, 1000))
    data = Observations.of(sparse.coo_array((np.arange(1000), (rows, columns)), shape=(10**6, 10**6)))
    assert data.values[data.find(rows, columns)].tolist() == list(range(1000))
    with pytest.raises(LimitError, match=r"predict.*top"):
        data.to_dense()


@pytest.mark.parametrize("library", [pd, pl])
def test_a_leading_column_of_numbered_ids_labels_the_rows_and_is_not_fitted(library):
    frame = library.DataFrame({"id": [61, 70, 65], "a": [1.0, None, 3.0], "b": [2.0, 4.0, 6.0]})
    data = rf.Observations.of(frame)
    assert (data.row_labels.values.tolist(), data.shape) == ([61, 70, 65], (3, 2))
    filled = rf.complete(frame).filled()
    assert (filled["id"].to_list(), filled["id"].dtype) == ([61, 70, 65], frame["id"].dtype)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_long_frame_is_not_taken_for_a_matrix_and_can_name_cells_to_hide(library):
    frame = library.DataFrame({"rating": [5.0, 3.0, 4.0], "movieId": [7, 8, 7], "userId": [1, 1, 2]})
    with pytest.raises(rf.InputError, match=r"from_long\(frame, row='userId', column='movieId', value='rating'\)"):
        rf.complete(frame)
    data = rf.Observations.from_long(frame, row="userId", column="movieId", value="rating")
    assert data.without(frame[:2]).values.tolist() == [4.0]


def test_a_long_frame_may_have_other_columns_under_any_name():
    frame = pd.DataFrame({"user": [1, 2], "item": [3, 4], "value": [1.0, 2.0], 0: ["a", "b"]})
    assert len(Observations.from_long(frame, row="user", column="item", value="value")) == 2
