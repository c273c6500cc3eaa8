import numpy as np
import polars as pl
import pytest


@pytest.fixture(autouse=True)
def cells(tmp_path, monkeypatch):
    """Every cell of a rank-2 matrix with noise of deviation 0.1, in a working folder that holds:

    long.csv and wide.csv, the seen cells of the first 60 users; and new.csv, those of the last 10.
    """
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    truth = (10 + random.normal(size=(70, 2)) @ random.normal(size=(2, 20))).ravel()
    users, items = np.divmod(np.arange(len(truth)), 20)
    cells = pl.DataFrame(
        {
            "user": [f"u{user:02}" for user in users],
            "item": [f"i{item:02}" for item in items],
            "rating": (truth + 0.1 * random.normal(size=len(truth))).round(2),
            "truth": truth,
            "seen": random.random(len(truth)) < 0.6,
            "new": users >= 60,
        }
    )
    cells.filter("seen", new=False)[:, :3].write_csv("long.csv")
    cells.filter("seen", new=True)[:, :3].write_csv("new.csv")
    pl.read_csv("long.csv").pivot("item", index="user", sort_columns=True).write_csv("wide.csv")
    return cells


@pytest.fixture
def error(cells):
    """The RMSE of a long table's column against the truth."""

    def error(table, name="value"):
        joined = table.join(cells.select("user", "item", "truth"), on=["user", "item"])
        assert len(joined) == len(table) > 0
        return np.sqrt(((joined[name] - joined["truth"]) ** 2).to_numpy().mean())

    return error
