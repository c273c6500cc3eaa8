import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from rankfill import limits
from rankfill.data.labels import Labels
from rankfill.errors import InputError, LimitError
from rankfill.features.coding import CategoryCoding, FeatureCoding
from rankfill.features.features import Features
from rankfill.storage.bindings import from_record, to_record

USERS = Labels.of(["a", "b", "c", "d"], "user")
TABLE = {"user": ["c", "b", "a"], "age": [30, None, 10], "town": ["x", "y", "x"], "p": [0, 1, 1], "q": [1, 0, 0]}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).set_index("user"),
        pd.DataFrame(TABLE).sort_values("user"),
        pl.DataFrame(TABLE).rename({"user": "who"}),
    ],
)
def test_features_are_matched_by_label(table):
    features = Features.of(table, USERS)
    coding = from_record(to_record(FeatureCoding.learn(features)))
    expected = np.array([[-3, -1, 1, -1, 1, -1], [0, 2, -2, 2, 1, -1], [3, -1, 1, -1, -2, 2], [0] * 6]) / 3
    assert_allclose(coding.encode(features, USERS), expected)
    assert coding.groups.tolist() == [0, 0, 1, 1, 2, 2]


def test_new_rows_match_columns_by_name_and_unseen_levels_are_zero():
    coding = FeatureCoding.learn(Features.of(pl.DataFrame(TABLE).select("user", "town", "p"), USERS))
    new = Labels.of(["e"], "user")
    table = pl.DataFrame({"p": [1], "town": ["z"], "user": ["e"]})
    assert_allclose(coding.encode(Features.of(table, new), new), [[0, 0, 1 / 3]])
    with pytest.raises(InputError, match="lack the column 'p'"):
        coding.encode(Features.of(table.drop("p"), new), new)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((3, 2)), "3 rows"),
        (pl.DataFrame({"user": ["A"], "age": [1]}), "'A'.*'a'"),
        (pl.DataFrame({"age": [1, 2, 3, 4]}), "no ids"),
        (np.full((4, 1), np.inf), "infinite"),
    ],
)
def test_features_that_cannot_be_matched_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        Features.of(table, USERS)


def test_the_width_is_bounded():
    labels = Labels.range(2000)
    table = pl.DataFrame({"name": [f"n{at}" for at in range(2000)], "town": [f"t{at % 900}" for at in range(2000)]})
    features = Features.of(table, labels)
    coding = FeatureCoding.learn(features)
    assert_allclose(coding.encode(features, labels).mean(axis=0), np.zeros(limits.FEATURE_WIDTH), atol=1e-12)
    assert "'name' is left out" in coding.notes[0]
    with pytest.raises(LimitError):
        FeatureCoding.learn(Features(Labels.range(4), {str(at): np.array(list("aabb"), object) for at in range(151)}))


def test_a_damaged_coding_is_refused():
    record = to_record(CategoryCoding("a", ("x",), (), ()))
    with pytest.raises(ValueError, match="do not fit"):
        from_record(record)
