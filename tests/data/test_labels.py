import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from rankfill.data.labels import Labels
from rankfill.errors import InputError
from rankfill.storage.bindings import from_record, to_record


@pytest.mark.parametrize("values", [[9, 7], ["9", "7"], ["a", 7.0]])
def test_a_number_and_its_text_are_one_id(values):
    labels = Labels.of(values)
    assert labels.locate([7, 7.0, "7", "007", 7.5]).tolist() == [1, 1, 1, -1, -1]
    for keys in (np.array([7, 8]), pd.Series([7.0, 8.0]), pl.Series(["7", "8"]), range(7, 9)):
        assert labels.locate(keys).tolist() == [1, -1]


def test_the_result_has_the_shape_of_the_keys():
    for labels in (Labels.of([5, 6]), Labels.of(["5", "6"])):
        assert labels.locate(6).shape == labels.locate("6").shape == ()
        assert labels.locate([[5], [6]]).tolist() == [[0], [1]]
        assert labels.locate([]).shape == (0,)


def test_ids_still_match_after_storing():
    values = [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), ("a", 1), 7, "007", 10**20, 1.5]
    stored = from_record(to_record(Labels.of(values, "id")))
    assert stored.locate(values).tolist() == list(range(7))
    assert stored.locate(["2020-01-02", pd.Timestamp("2020-01-02"), "2020-01-02 03:00:00"]).tolist() == [0, 0, 1]
    assert (stored.name, stored.values[3]) == ("id", 7)
    assert from_record(to_record(Labels.range(3))).positional


@pytest.mark.parametrize("stored", [{}, {"count": 10**12}, {"values": (1, 1)}, {"count": 1, "values": (1,)}])
def test_damaged_stored_labels_are_refused(stored):
    record = to_record(Labels.range(1))
    record.fields |= {"count": None} | stored
    with pytest.raises(ValueError, match=r"do not fit|more than once"):
        from_record(record)


@pytest.mark.parametrize("values", [[1, 2, 1], [7, "7"], ["a", None]])
def test_repeated_or_missing_labels_are_refused(values):
    with pytest.raises(InputError, match=r"more than once|missing"):
        Labels.of(values)


@pytest.mark.parametrize("key", [-1, 3, "a", 0.5])
def test_positions_must_be_in_range(key):
    with pytest.raises(InputError, match="by position"):
        Labels.range(3).locate([0, key])


def test_extending_appends_only_new_ids():
    assert Labels.of([3, 1]).extended(Labels.of(["1", "b"])).values.tolist() == [3, 1, "b"]
