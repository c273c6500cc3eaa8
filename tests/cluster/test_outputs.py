import dask.dataframe as dd
import fsspec
import numpy as np
import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import rankfill as rf
from rankfill.completion.completion import state_of


@pytest.fixture(scope="module")
def fit(folder):
    return rf.complete(rf.read(folder), "bayes")


def test_predictions_keep_the_pairs_and_their_order(client, fit, table, write_parts, tmp_path):
    pairs = pl.concat([table.select("item", "user"), pl.DataFrame({"item": ["new"], "user": [0]})])
    source = write_parts(pairs[:100], pairs.clear(), pairs[100:])
    with pytest.warns(rf.UnseenWarning, match="1 of the pairs"):
        assert rf.cluster.predict(fit, source, tmp_path / "out", client=client) == len(pairs)
    with pytest.warns(rf.UnseenWarning):
        values = fit.predict(pairs["user"], pairs["item"])
    expected = pairs.select("user", "item", value=values, supported=fit.supported(pairs["user"], pairs["item"]))
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_calibrated_fit_writes_intervals(client, fit, table, tmp_path):
    pairs = dd.from_pandas(table.to_pandas(), npartitions=2)
    rf.cluster.predict(fit, pairs, tmp_path, client=client, level=0.8)
    written = pl.read_parquet(tmp_path)
    np.testing.assert_allclose(written["low", "high"].to_numpy().T, fit.interval(table["user"], table["item"], 0.8))


def test_top_lists_are_those_of_one_machine(client, fit, folder, tmp_path):
    assert rf.cluster.top(fit, folder, tmp_path / "out", client=client, count=3) == 3 * 240
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), fit.top(3))
    assert len(list((tmp_path / "out").iterdir())) > 2


def test_recommendations_are_those_of_one_machine_changed_rows_included(client, fit, table, write_parts, tmp_path):
    changed = write_parts(table.with_columns(rating=pl.when(user=3).then(-pl.col("rating")).otherwise("rating")))
    asked = {"exclude": [(3, "i0"), (600, "i1")], "candidates": [f"i{at}" for at in range(50)]}
    remote, local = rf.Completion(state_of(fit).without_cells()), rf.Completion(state_of(fit).without_cells())
    rf.cluster.recommend(remote, changed, tmp_path / "out", client=client, count=3, **asked)
    expected = local.recommend(3, data=rf.read(changed), **asked)
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), expected, rel_tol=1e-2)


def test_inputs_and_outputs_may_be_at_any_address(fit, table):
    memory = fsspec.filesystem("memory")
    with memory.open("/rankfill/in/0.parquet", "wb") as stream:
        table.write_parquet(stream)
    with Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as threads:
        rf.cluster.top(fit, "memory://rankfill/in", "memory://rankfill/out", client=threads, count=2)
    assert sorted(memory.ls("/rankfill", detail=False)) == ["/rankfill/in", "/rankfill/out"]
    parts = [pl.read_parquet(memory.cat(path)) for path in memory.find("/rankfill/out")]
    memory.rm("/rankfill", recursive=True)
    assert_frame_equal(pl.concat(parts), fit.top(2))


def test_top_offers_the_columns_that_the_data_lacks(client, fit, table, write_parts, tmp_path):
    few = write_parts(table.head(40))
    rf.cluster.top(fit, few, tmp_path / "out", client=client, count=200)
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), fit.top(200, rf.read(few, layout="long")))
    new = write_parts(table.head(40).with_columns(pl.col("user") + 1))
    rf.cluster.top(fit, new, tmp_path / "new", client=client)
    assert_frame_equal(pl.read_parquet(tmp_path / "new"), fit.top(10, rf.read(new, layout="long")))


@pytest.mark.parametrize("write", [rf.cluster.predict, rf.cluster.top])
def test_output_is_whole_or_absent_and_replaces_nothing(client, fit, table, folder, write_parts, tmp_path, write):
    (tmp_path / "link").symlink_to(folder)
    (tmp_path / "notes.txt").write_text("mine")
    before = sorted(folder.iterdir()), sorted(tmp_path.iterdir())
    for target in (
        folder,
        folder / "out",
        tmp_path / "link" / "out",
        tmp_path,
        tmp_path / "notes.txt",
        tmp_path / "a/b",
    ):
        with pytest.raises(rf.InputError, match=r"inside|taken|must exist"):
            write(fit, folder, target, client=client)
    spoiled = write_parts(table, table.with_columns(user=pl.lit(None, pl.Int64)))
    with pytest.raises(rf.InputError, match="no id"):
        write(fit, spoiled, tmp_path / "out", client=client)
    assert (sorted(folder.iterdir()), sorted(tmp_path.iterdir())) == before
