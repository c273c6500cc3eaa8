import numpy as np
import polars as pl
import pytest

import rankfill as rf
from rankfill.engine import cells


@pytest.fixture(scope="session")
def client():
    with rf.cluster.connect(workers=2) as client:
        yield client


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    """The client alone decides where to cut, so the workers need not know."""
    monkeypatch.setattr(cells, "_SHARD_CELLS", 2000)


@pytest.fixture(scope="session")
def table():
    """Shuffled records with a mask that follows the values, text ids for columns, and ids that have no value."""
    random = np.random.default_rng(0)
    truth = random.normal(size=(240, 3)) @ random.normal(size=(3, 90))
    rows, columns = np.nonzero(random.random(truth.shape) < 1 / (1 + np.exp(0.8 - 0.5 * truth)))
    values = truth[rows, columns] + 0.5 * random.normal(size=len(rows))
    values[(rows % 100 == 7) | (columns == 11)] = np.nan
    frame = pl.DataFrame({"user": 3 * rows, "item": [f"i{at}" for at in columns], "rating": values})
    return frame[random.permutation(len(rows))]


@pytest.fixture(scope="session")
def write_parts(tmp_path_factory):
    def write(*frames):
        folder = tmp_path_factory.mktemp("parts")
        for number, frame in enumerate(frames):
            frame.write_parquet(folder / f"{number}.parquet")
        return folder

    return write


@pytest.fixture(scope="session")
def folder(table, write_parts):
    return write_parts(*table.iter_slices(3000))


@pytest.fixture(scope="session")
def distance(table):
    """The largest difference between two fits over the whole matrix, relative to the second's deviation."""
    rows, columns = table["user"].unique().to_numpy()[:, None], table["item"].unique().to_numpy()

    def measure(first, second):
        ours, theirs = first.predict(rows, columns), second.predict(rows, columns)
        return np.abs(ours - theirs).max() / theirs.std()

    return measure


@pytest.fixture
def parts_held(client):
    """How many results the workers hold that they did not before the test."""

    def keys():
        return {key for key, holders in client.who_has().items() if holders and str(key).startswith("rankfill")}

    before = keys()
    return lambda: len(keys() - before)
