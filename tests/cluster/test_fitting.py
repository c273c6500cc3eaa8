import pickle
import sys

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import rankfill as rf
from rankfill.common.progress import listening
from rankfill.engine.cells import Rows


@pytest.mark.parametrize(
    "method",
    [
        "bayes",
        rf.NuclearNorm(penalty=6.0),
        rf.NuclearNorm(penalty=9.0, weights=rf.LowRankPropensity(penalty=12.0), tol=1e-2),
        rf.Spectral(rank=3),
    ],
    ids=["bayes", "nuclear", "weighted", "spectral"],
)
def test_the_fit_is_that_of_one_machine(client, folder, distance, method, monkeypatch):
    monkeypatch.setattr(rf.limits, "DENSE_SOLVER_CELLS", 0)  # as for any matrix that is worth a cluster
    remote, local = rf.complete(folder, method, client=client), rf.complete(rf.read(folder), method)
    assert distance(remote, local) < 1e-3
    assert remote.method == local.method
    cells = np.array([0, 3, 21]), np.array(["i0", "i5", "i11"])
    np.testing.assert_allclose(remote.propensity.predict(*cells), local.propensity.predict(*cells), rtol=1e-3)


def test_intervals_are_those_of_one_machine(client, folder, monkeypatch):
    monkeypatch.setattr("rankfill.validation.holdout._ENOUGH_SCATTERED", 1000)
    monkeypatch.setattr("rankfill.data.regime.SPARSE_SHARE", 1)
    method, cells = rf.Bayes(tol=1e-2), (np.arange(0, 720, 3), "i5")
    remote = rf.complete(folder, method, client=client)
    with pytest.raises(rf.InputError, match="before its client closes"):
        pickle.loads(pickle.dumps(remote)).interval(*cells)
    widths = [np.subtract(*fit.interval(*cells)) for fit in (remote, rf.complete(rf.read(folder), method))]
    np.testing.assert_allclose(*widths, rtol=0.03)


def test_the_sweeps_move_nothing_for_each_row(client, folder, monkeypatch):
    from rankfill.cluster.remote import Remote

    marked, stages, submit = [], [], Remote._submit

    def spy(self, function, arguments):
        marked.extend((stages[-1:], each) for each in arguments if isinstance(each, Rows))
        return submit(self, function, arguments)

    monkeypatch.setattr(Remote, "_submit", spy)
    with listening(lambda stage, done, total: stages.append((stage, done))):
        rf.complete(folder, rf.Bayes(tol=1e-2), client=client)
    assert stages[-1][1] > 6
    assert {last[0] for last, _ in marked if last and last[0][0] == "completion"} == {("completion", 0), stages[-1]}


def test_the_distance_notices_one_lost_part(folder, distance):
    assert distance(*(rf.complete(rf.read(each), "bayes") for each in (folder / "0.parquet", folder))) > 0.1


def test_a_wide_matrix_is_tuned_as_on_one_machine(client, folder, monkeypatch):
    monkeypatch.setattr("rankfill.methods.convex.tuning.ONE_FOLD_CELLS", 0)
    monkeypatch.setattr("rankfill.methods.convex.tuning._MOST_STEPS", 4)
    remote = rf.complete(folder, "soft-impute", client=client, columns=("item", "user", "rating"))
    local = rf.complete(data := rf.read(folder, row="item", column="user", value="rating"), "soft-impute")
    assert remote.method.penalty == pytest.approx(local.method.penalty, rel=1e-3)
    ours, theirs = (fit.predict(data.row_labels.values[:, None], data.column_labels.values) for fit in (remote, local))
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


def test_options_work_and_the_model_loads_on_one_machine(client, table, distance, tmp_path):
    table = table.with_columns(pl.col("rating").exp())
    features = table.select(pl.col("user").unique()).with_columns(age=pl.col("user") % 7).to_pandas().set_index("user")
    options = {"method": "bayes", "row_features": features, "log": True, "bounds": (0, None), "seed": 3}
    remote = rf.complete(dd.from_pandas(table.to_pandas(), npartitions=2), client=client, **options)
    data = rf.Observations.from_long(table, row="user", column="item", value="rating")
    assert distance(remote, rf.complete(data, **options)) < 1e-3
    remote.save(tmp_path / "model.rankfill")
    assert distance(rf.load(tmp_path / "model.rankfill"), remote) == 0
    assert remote.top(2, data).shape == (2 * data.shape[0], 4)
    with pytest.raises(rf.InputError, match="needs them"):
        remote.top(2)


@pytest.mark.parametrize(
    "options",
    [
        {"skip": ([0], ["i0"])},
        {"reference": np.eye(2)},
        {"method": rf.Bayes(below_limit=True)},
        {"method": rf.NuclearNorm(weights=np.ones((2, 2)))},
        {"method": rf.NuclearNorm(weights=rf.GivenPropensity(np.ones((2, 2))))},
        {"method": rf.NuclearNorm(weights=rf.LowRankPropensity(link="probit"))},
    ],
)
def test_what_needs_one_machine_is_refused_before_reading(client, tmp_path, options):
    with pytest.raises(rf.InputError, match="A cluster cannot take"):
        rf.complete(tmp_path / "absent", client=client, **options)


def test_misuse_is_explained(client, folder, monkeypatch):
    for data in (folder, dd.read_parquet(folder)):
        with pytest.raises(rf.InputError, match="pass client="):
            rf.complete(data)
    with pytest.raises(rf.InputError, match="go with client="):
        rf.complete(np.eye(3), columns=("a", "b", "c"))
    for options, message in (
        ({"client": "a cluster"}, "client must be"),
        ({"columns": "user"}, "columns must name"),
        ({"columns": ("user", "item", "stars")}, "no single column 'stars'"),
        ({"duplicates": "first"}, "duplicates"),
        ({"checkpoint": folder / "fit.parquet"}, "inside the input"),
    ):
        with pytest.raises(rf.InputError, match=message):
            rf.complete(folder, **{"client": client} | options)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(rf.RankfillError, match=r"needs Dask"), rf.cluster.connect(workers=1):
        pass


def test_the_default_gathers_a_small_table_and_checks_it(client, table, write_parts, distance):
    folder = write_parts(table.filter(pl.col("user") < pl.col("user").quantile(0.1)))
    remote = rf.complete(folder, client=client)
    assert remote.summary["method"].startswith("auto")
    with pytest.warns(rf.UnseenWarning):
        assert distance(remote, rf.complete(rf.read(folder))) < 1e-3
