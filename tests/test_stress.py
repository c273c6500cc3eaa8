"""Random tables of every kind and order go through a fit, its answers and a model file."""

import datetime
import os

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import rankfill as rf
from rankfill.completion.completion import state_of

ROUNDS = int(os.environ.get("RANKFILL_FUZZ_ROUNDS", 40))
KINDS = {
    "number": lambda x, random: 1e3 * x,
    "positive": lambda x, random: np.exp(2 * x),
    "count": lambda x, random: random.poisson(np.exp(x)),
    "spike": lambda x, random: np.where(x > 1, 50 * x, 0),
    "rating": lambda x, random: np.clip(np.round(3 + x), 1, 5),
    "constant": lambda x, random: 0 * x + 7,
    "boolean": lambda x, random: x > 0,
    "category": lambda x, random: np.array(["low", "middle", "high"])[np.digitize(x, [-0.5, 0.5])],
    "censored": lambda x, random: np.where(x < -0.7, "<0.5", np.exp(x).round(2).astype(str)),
}
pytestmark = pytest.mark.filterwarnings("ignore::rankfill.UnseenWarning")


def mixed_table(kinds, height, observed, order, seed):
    random = np.random.default_rng(seed)
    shared, columns = random.normal(size=height), {}
    if order == "dates":
        columns["day"] = [datetime.date(2020, 1, 1) + datetime.timedelta(at) for at in range(height)]
    elif order == "units":
        columns |= {"country": [f"c{at // 6}" for at in range(height)], "year": 2000 + np.arange(height) % 6}
    for at, kind in enumerate(["number", *kinds]):
        values = pl.Series(KINDS[kind](0.8 * shared + 0.6 * random.normal(size=height), random))
        columns[f"{kind} {at}"] = values.set(
            pl.Series((random.random(height) > observed) & (np.arange(height) > 2)), None
        )
    return pl.DataFrame(columns)


@settings(max_examples=ROUNDS // 6, phases=[Phase.explicit, Phase.generate])
@example(kinds=["number"], height=60, observed=0.3, order="dates", seed=0)  # a season of five, next to the short lags
@given(
    kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=5),
    height=st.sampled_from([5, 12, 30, 60]),
    observed=st.sampled_from([0.3, 0.8, 1.0]),
    order=st.sampled_from([None, "dates", "units"]),
    seed=st.integers(0, 9999),
)
def test_any_mixed_table_is_filled_with_legal_values_and_survives_a_file(
    tmp_path_factory, kinds, height, observed, order, seed
):
    table, path = mixed_table(kinds, height, observed, order, seed), tmp_path_factory.getbasetemp() / "stress"
    fit = rf.complete(table)
    fitted = [name for name, kind in fit.schema.kinds.items() if kind != "carry" and " " in name]
    for completed in (fit.filled(), *fit.sample(1)):
        assert completed.columns == table.columns
        for name in fitted:
            own, new = table[name], completed[name]
            assert not new.null_count()
            if name.startswith(("category", "boolean")):
                assert set(new) <= set(own)
            elif name.startswith("censored"):
                assert (new.cast(float).filter(own == "<0.5") <= 0.5).all()
            else:
                assert (new == own).all()
                assert new.is_finite().all()
                assert own.min() < 0 or new.min() >= 0
    low, high = fit.interval(state_of(fit).model.rows.labels.values[:height], "number 0")
    assert np.all(low <= high)
    fit.save(path)
    assert rf.load(path).filled(table).equals(fit.filled())
    fit.save(path, rows=False)
    assert not rf.load(path).fold_in(table).filled()["number 0"].is_nan().any()


@settings(max_examples=ROUNDS // 6, phases=[Phase.generate])
@given(
    shape=st.tuples(st.integers(2, 60), st.integers(2, 40)),
    count=st.integers(3, 300),
    clicks=st.booleans(),
    seed=st.integers(0, 9999),
)
def test_any_choices_give_lists_of_new_items_after_a_file_and_an_update(tmp_path_factory, shape, count, clicks, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "stress"
    users, items = (np.char.add("n", random.integers(size, size=count).astype(str)) for size in shape)
    lines = pl.DataFrame({"user": users, "item": items, "stars": random.integers(1, 6, count)})
    lines = lines.unique(["user", "item"], maintain_order=True)

    def cells(lines):
        return rf.Observations.from_long(lines, row="user", column="item", value=None if clicks else "stars")

    rf.complete(cells(lines[: -(len(lines) // 10) or None])).save(path)
    fit = rf.load(path).update(cells(lines))
    lists = fit.recommend(3)
    assert lists.join(lines, ["user", "item"]).is_empty()
    assert lists["score"].is_finite().all()
    assert len(lists) == sum(min(3, lines["item"].n_unique() - size) for size in lines["user"].value_counts()["count"])
