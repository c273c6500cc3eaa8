import datetime
import gc
import time
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info

import rankfill as rf
from rankfill.cluster import sources
from rankfill.cluster.loading import load
from rankfill.cluster.team import Team
from rankfill.engine.cells import Rows, Total, Updated
from rankfill.engine.layout import lay_out


def contents(cells):
    return cells.edges, cells.run(
        lambda shard: (shard.first, *map(list, (shard.pattern.starts, shard.pattern.indices, shard.values)))
    )


def check_same(client, source, data, columns=None, duplicates=None):
    expected = lay_out(data)
    with Team(client) as team:
        layout, notes = load(team, sources.open_table(source, columns), duplicates)
        assert contents(layout.cells) == contents(expected.cells)
        assert contents(layout.cells.transposed) == contents(expected.cells.transposed)
    for ours, theirs in ((layout.rows, expected.rows), (layout.columns, expected.columns)):
        assert (ours.labels, ours.labels.name) == (theirs.labels, theirs.labels.name)
        assert ours.slots.tolist() == theirs.slots.tolist()
    return layout, notes


def test_a_folder_gives_the_shards_of_one_machine(client, folder, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_RECORDS", 1100)
    layout, notes = check_same(client, folder, data := rf.read(folder))
    assert len(layout.cells.edges) > 4
    assert layout.cells.shape[0] < layout.shape[0]  # the empty rows share a slot
    assert set(notes) <= set(data.notes)


def test_a_dask_frame_gives_them_too(client, table):
    frame = table.to_pandas().astype({"item": "category", "rating": "Float64"}).rename(columns={"rating": "y"})
    data = rf.Observations.from_long(frame, row="item", column="user", value="y")
    check_same(client, dd.from_pandas(frame.set_index("user"), npartitions=3), data, ("item", "user", "y"))


@pytest.mark.parametrize(
    "ids",
    [
        ["10", "9", "7", "-2"],
        ["10", "9", "007", ""],
        ["é", "z", "e\u0301x", "A"],
        [2**62, -5, 3, 0],
        [datetime.date(2020, month, 1) for month in (12, 3, 1, 2)],
    ],
)
def test_ids_are_ordered_as_on_one_machine(client, write_parts, ids):
    frame = pl.DataFrame({"row": ids, "column": [1, 2, 1, 2], "value": [1, 2, 3, None]})
    folder = write_parts(frame[:2], frame.clear(), frame[2:], frame.clear(1))
    check_same(client, folder, rf.read(folder, layout="long", order=False))


@pytest.mark.parametrize("rule", [None, "mean", "last"])
def test_repeats_follow_the_same_rule(client, table, write_parts, rule):
    again = table.filter(pl.col("user") < 200).with_columns(pl.col("rating") + (rule is not None))
    folder = write_parts(table, again)
    _, notes = check_same(client, folder, data := rf.read(folder, duplicates=rule, layout="long"), duplicates=rule)
    assert notes[-1] == data.notes[-1]
    assert "repeated" in notes[-1]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"row": [5], "column": ["b"], "value": [9.0]}, r"\(5, 'b'\) has two values, 2 and 9"),
        ({"row": [8], "column": ["b"], "value": [np.inf]}, r"\(8, 'b'\) is infinite"),
        ({"row": [None, 1], "column": ["b", "c"], "value": [1.0, 1.0]}, r"1\.parquet: A record has no id in 'row'"),
        ({"row": [8], "column": ["b"]}, "has no column 'value'"),
    ],
)
def test_bad_records_are_named(client, write_parts, extra, message):
    good = pl.DataFrame({"row": [4, 5], "column": ["a", "b"], "value": [1.0, 2.0]})
    with pytest.raises(rf.InputError, match=message):
        rf.complete(write_parts(good, pl.DataFrame(extra)), client=client)


def test_tables_with_nothing_to_fit_are_refused(client, table, write_parts, tmp_path):
    (damaged := write_parts(table) / "1.parquet").write_text("not Parquet")
    (hive := tmp_path / "hive").mkdir()
    table.head(20).with_columns(timestamp=1).write_parquet(hive, partition_by="item")
    for part in hive.rglob("*.parquet"):
        pl.read_parquet(part, hive_partitioning=False).drop("item").write_parquet(part)
    for source, message in (
        (write_parts(table.clear()), "no rows"),
        (write_parts(table.with_columns(rating=np.nan)), "no observed cell"),
        (write_parts(), "no Parquet files"),
        (damaged.parent, r"1\.parquet"),
        (tmp_path / "absent", "no such folder"),
        (hive, "names of the folders"),
        (write_parts(table.with_columns(relation=pl.lit(">"))), "censored"),
        (np.eye(3), "needs no client"),
    ):
        with pytest.raises(rf.InputError, match=message):
            rf.complete(source, client=client)


def test_marks_and_freeing(client, folder, parts_held):
    def work(shard, table, own, lines, total):
        assert table.flags.writeable
        assert table.ctypes.data % 64 == total.ctypes.data % 64 == 0
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {1}
        lines += own
        total += len(own)
        return shard.first

    with Team(client) as team:
        cells = load(team, sources.open_table(folder, None), None)[0].cells
        height = cells.shape[0]
        lines, total = np.ones(height), np.full(3, 0.5)
        firsts = cells.run(work, np.ones((999, 16)), Rows(np.arange(height)), Updated(lines), Total(total))
        assert firsts == cells.edges[:-1]
        assert lines.tolist() == list(range(1, height + 1))
        assert total.tolist() == [height + 0.5] * 3

        turned = cells.derive(lambda shard: shard).turned()
        assert turned.transposed.size == sum(turned.run(lambda shard: len(shard.values)))
        del turned
        del cells
    gc.collect()
    deadline = time.monotonic() + 10
    while parts_held() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not parts_held()


@pytest.mark.parametrize(("kept", "more", "observed"), [(6, {}, 4), (5, {"supported": True}, 3), (5, {}, 5)])
def test_marked_fills_are_gaps_as_on_one_machine(client, write_parts, kept, more, observed):
    """Without `supported`, the marks are ours only if every marked row is whole."""
    ids = {"user": [1, 1, 1, 2, 2, 2], "item": [1, 2, 3] * 2}
    frame = pl.DataFrame(ids | {"rating": [1.0, 2, 3, 4, 5, 1], "filled": [False, True] * 2 + [False] * 2} | more)[
        :kept
    ]
    data = rf.read(folder := write_parts(frame[:2], frame[2:]), order=False)
    assert len(data) == observed
    check_same(client, folder, data)


def test_a_windows_path_gets_forward_slashes(monkeypatch):
    windows = SimpleNamespace(fspath=str, path=SimpleNamespace(realpath=lambda path: "C:\\data\\best"))
    monkeypatch.setattr(sources, "os", windows)
    assert sources.file_system("best")[1] == "C:/data/best"
