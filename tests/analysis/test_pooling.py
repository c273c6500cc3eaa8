import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankfill as rf


def test_rubins_rules_by_hand():
    pooled = rf.pool([1, 2, 3], [1, 1, 1])
    assert (pooled.estimate, pooled.standard_error**2) == pytest.approx((2, 1 + 4 / 3))
    assert pooled.degrees_of_freedom == pytest.approx(2 * (7 / 4) ** 2)
    small = rf.pool([1, 2, 3], [1, 1, 1], degrees_of_freedom=10)
    assert 1 / small.degrees_of_freedom == pytest.approx(1 / 6.125 + 1 / (11 / 13 * 10 * 3 / 7))


@given(st.integers(0, 1000), st.integers(2, 9))
def test_a_vector_pools_as_its_entries_do_and_keeps_its_labels(seed, count):
    estimates, variances = np.random.default_rng(seed).random((2, count, 2))
    pooled = rf.pool([pd.Series(each, ["a", "b"]) for each in estimates], [np.diag(each) for each in variances])
    single = rf.pool(estimates[:, 1], variances[:, 1])
    assert (pooled.estimate["b"], pooled.interval[1]["b"]) == pytest.approx((single.estimate, single.interval[1]))
    assert 0 < single.missing_information < 1


@pytest.mark.parametrize("arguments", [([1], [1]), ([1, 2], [1]), ([1, 2], [1, -1]), ([[1], [1, 2]], [1, 1])])
def test_what_cannot_be_pooled_is_refused(arguments):
    with pytest.raises(rf.InputError):
        rf.pool(*arguments)


def test_it_prints_as_a_table_of_coefficients():
    estimates = [pd.Series({"age": 1.0 + at, "sex": 5.0}) for at in range(3)]
    lines = [line.split() for line in repr(rf.pool(estimates, np.ones((3, 2)))).splitlines()]
    assert [line[:2] for line in lines[1:]] == [["age", "2"], ["sex", "5"]]
