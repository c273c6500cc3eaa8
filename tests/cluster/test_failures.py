import os
import signal
import subprocess
import sys
import time

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import rankfill as rf
from rankfill.cluster import team
from rankfill.cluster.loading import load
from rankfill.cluster.sources import open_table
from rankfill.common.progress import listening
from rankfill.engine import cells
from rankfill.engine.cells import Rows, Total, Updated

DOOMED_CLIENT = """
import os, signal, sys
import rankfill as rf
from rankfill.engine import cells, checkpoint
from rankfill.common.progress import listening

cells._SHARD_CELLS, checkpoint.SECONDS_BETWEEN_WRITES, checkpoint._WORK_PER_WRITE = int(sys.argv[4]), 0, 0

def listener(stage, done, total):
    if stage == "completion" and done == 8:
        os.kill(os.getpid(), signal.SIGKILL)

with rf.cluster.connect(sys.argv[1]) as client, listening(listener):
    rf.complete(sys.argv[2], "bayes", client=client, checkpoint=sys.argv[3])
"""


@pytest.fixture(autouse=True)
def whole_cluster(client):
    yield
    client.wait_for_workers(2, timeout=120)


@pytest.mark.parametrize(
    ("method", "source"), [("bayes", str), (rf.NuclearNorm(penalty=6.0), dd.read_parquet)], ids=["bayes", "nuclear"]
)
def test_a_worker_killed_in_the_middle_of_a_fit(client, folder, distance, method, source):
    doomed = [min(client.run(os.getpid).values())]
    survivors = set(client.run(os.getpid).values())

    def listener(stage, done, total):
        if stage == "completion" and done >= 3 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    with listening(listener):
        remote = rf.complete(source(folder), method, client=client)
    assert set(client.run(os.getpid).values()) != survivors
    assert distance(remote, rf.complete(rf.read(folder), method)) < 1e-3


def test_a_worker_that_dies_inside_a_call_counts_nothing_twice(client, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(team, "SECONDS_FOR_REPLACEMENT", 0)  # the survivor takes over
    (fuse := tmp_path / "fuse").touch()

    def work(shifts, lines, total):
        lines += shifts
        total += len(lines)
        if shifts[-1] == height - 1 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    with team.Team(client) as workers:
        turned = load(workers, open_table(folder, None), None)[0].cells.transposed  # the rest is freed
        height = turned.shape[0]
        shifts, lines, total = np.arange(height), np.ones(height), np.zeros(1)
        derived = turned.derive(lambda shard, own: own, Rows(shifts))
        del turned
        shifts[:] = -1  # the lineage must have kept its own copy
        derived.run(work, Updated(lines), Total(total))
    assert not fuse.exists()
    assert lines.tolist() == list(range(1, height + 1))
    assert total[0] == height


def test_data_that_changed_is_not_mixed_in(client, table, write_parts):
    folder = write_parts(table)
    with team.Team(client) as workers:
        shards = load(workers, open_table(folder, None), None)[0].cells
        table.with_columns(pl.col("rating") + 1).write_parquet(folder / "0.parquet")
        client.loop.add_callback(workers.links[0].comm.abort)  # a broken connection loses that worker's parts
        with pytest.raises(rf.InputError, match="has changed"):
            shards.run(lambda shard: None)


def test_a_client_killed_and_resumed(client, folder, distance, parts_held, tmp_path):
    path, steps = tmp_path / "fit.checkpoint", []
    command = [sys.executable, "-c", DOOMED_CLIENT, client.scheduler.address, folder, path, str(cells._SHARD_CELLS)]
    assert subprocess.run(command, timeout=600).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 60
    while parts_held() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not parts_held()
    with listening(lambda stage, done, total: steps.append((stage, done))):
        resumed = rf.complete(folder, "bayes", client=client, checkpoint=path)
    assert steps[0] == ("completion", 8)
    assert distance(resumed, rf.complete(folder, "bayes", client=client)) < 1e-6
    assert distance(resumed, rf.complete(rf.read(folder), "bayes")) < 1e-3
    assert not path.exists()
