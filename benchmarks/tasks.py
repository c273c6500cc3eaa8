"""The accuracy tasks and the speed workloads, each as training cells and held-out cells."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

import rankfill as rf
from rankfill.data.labels import Labels

# The folder of open data. Without it, benchmarks run on generated data and on what the dependencies ship.
DATA = Path(os.environ["RANKFILL_DATA"]) if os.environ.get("RANKFILL_DATA") else None


@dataclass(frozen=True)
class Task:
    train: rf.Observations
    test: rf.Observations
    table: bool = False  # a table of measurements, which peers get standardised by column
    in_deviations: bool = False
    scale: tuple = (-np.inf, np.inf)
    features: dict = field(default_factory=dict)

    def error(self, predictions):
        errors = np.clip(predictions, *self.scale) - self.test.values
        if self.in_deviations:
            errors = errors / np.nanstd(self.train.to_dense(), axis=0)[self.test.columns]
        return float(np.sqrt(np.mean(errors**2)))

    def predictions(self, fit):
        test = self.test
        return fit.predict(test.row_labels.take(test.rows), test.column_labels.take(test.columns))


def _draw(shape):
    return np.random.default_rng(0).random(shape)


def _hide(table, share, **options):
    hidden = _draw(table.shape) < share
    parts = np.where(hidden, np.nan, table), np.where(hidden, table, np.nan)
    return Task(*map(rf.Observations.of, parts), table=True, **options)


def coat(features=False):
    train, test = (rf.read(DATA / "coat" / f"{part}.ascii", missing=0) for part in ("train", "test"))
    folder, sides = DATA / "coat" / "user_item_features", {"row_features": "user", "column_features": "item"}
    given = {side: np.loadtxt(folder / f"{name}_features.ascii") for side, name in sides.items() if features}
    return Task(train, test.without(train), scale=(1, 5), features=given)


def movielens():
    lines = pl.read_csv(DATA / "movielens-small" / "ratings.csv")
    data = rf.Observations.from_long(lines, row="userId", column="movieId", value="rating")
    train = data.without(lines.filter(_draw(len(lines)) < 0.1).select("userId", "movieId"))
    return Task(train, data.without(train), scale=(0.5, 5))


def bfi():
    return _hide(rf.read(DATA / "bfi" / "bfi.csv").to_dense(), 0.2, in_deviations=True)


def ubilength():
    return _hide(np.log2(rf.read(DATA / "ubilength" / "lfq.csv", missing=0).to_dense()), 0.1)


def simulation(seed):
    draw = rf.datasets.simulate(1000, 11, seed=seed)
    return Task(rf.Observations.of(draw.data), rf.Observations.of(draw.truth))


def workload(folder):
    """From a folder with train/ and test/ as Parquet: user, item and rating."""
    types = {"user": pl.Int32, "item": pl.Int32, "rating": pl.Float32}
    parts = [pl.scan_parquet(Path(folder, part, "*.parquet")).cast(types).collect() for part in ("train", "test")]
    labels = [Labels.range(max(part[name].max() for part in parts) + 1) for name in ("user", "item")]
    cells = [rf.Observations.from_cells(*(part[name].to_numpy() for name in types), *labels) for part in parts]
    return Task(*cells, scale=(1, 5))
