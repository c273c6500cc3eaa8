import os
import signal
import subprocess
import sys
import time

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import rankfill as rf
from rankfill.cluster.loading import load
from rankfill.cluster.sources import open_table
from rankfill.cluster.team import Team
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


def test_a_worker_killed_in_the_middle_of_a_fit(client, folder, distance):
    method, source = rf.NuclearNorm(penalty=12.0), dd.read_parquet
    doomed = [min(client.run(os.getpid).values())]

    def listener(stage, done, total):
        if stage == "completion" and done >= 3 and doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    with listening(listener):
        remote = rf.complete(source(folder), method, client=client)
    assert not doomed
    assert distance(remote, rf.complete(rf.read(folder), method)) < 1e-3


def test_a_worker_that_dies_inside_a_call_counts_nothing_twice_and_changed_data_is_not_mixed_in(
    client, table, write_parts, tmp_path
):
    folder, fuse = write_parts(*table.iter_slices(3000)), tmp_path / "fuse"

    def work(shifts, lines, total):
        lines += shifts
        total += len(lines)
        if shifts[-1] == height - 1 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    with Team(client) as team:
        turned = load(team, open_table(folder, None), None)[0].cells.transposed  # the rest is freed
        height = turned.shape[0]
        shifts, lines, total = np.arange(height), np.ones(height), np.zeros(1)
        derived = turned.derive(lambda shard, own: own, Rows(shifts))
        del turned
        shifts[:] = -1  # the task must have kept its own copy
        fuse.touch()
        derived.run(work, Updated(lines), Total(total))
        assert not fuse.exists()
        assert (lines.tolist(), total[0]) == (list(range(1, height + 1)), height)
        for number, part in enumerate(table.with_columns(pl.col("rating") + 1).iter_slices(3000)):
            part.write_parquet(folder / f"{number}.parquet")
        fuse.touch()
        with pytest.raises(rf.InputError, match="has changed"):
            derived.run(work, Updated(lines), Total(total))


def test_an_adaptive_cluster_with_a_short_idle_timeout_and_workers_that_come_and_go(folder, distance):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"idle_timeout": "1.5s"}}
    with LocalCluster(n_workers=0, threads_per_worker=1, **settings) as cluster, Client(cluster) as own:
        adaptive, seen = cluster.adapt(minimum=0, maximum=1, interval="200ms"), set()

        def listener(stage, done, total):
            if stage == "completion" and done == 2:
                time.sleep(3)  # the client thinks for longer than the scheduler would wait
            if stage == "completion" and done == 4:
                adaptive.stop()
                seen.update(own.nthreads())
                cluster.scale(2)
                own.wait_for_workers(2)
            if stage == "completion" and done == 8:
                own.retire_workers(list(seen))
                seen.update(own.nthreads())

        with listening(listener):
            remote = rf.complete(folder, "bayes", client=own)
    assert len(seen) == 2
    assert distance(remote, rf.complete(rf.read(folder), "bayes")) < 1e-3


def test_a_client_killed_and_resumed(client, folder, distance, parts_held, tmp_path):
    path, steps = tmp_path / "fit.checkpoint", []
    command = [sys.executable, "-c", DOOMED_CLIENT, client.scheduler.address, folder, path, str(cells._SHARD_CELLS)]
    assert subprocess.run(command, timeout=600).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 20
    while parts_held() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not parts_held()
    with listening(lambda stage, done, total: steps.append((stage, done))):
        resumed = rf.complete(folder, "bayes", client=client, checkpoint=path)
    assert steps[0] == ("completion", 8)
    assert distance(resumed, rf.complete(folder, "bayes", client=client)) < 1e-6
    assert distance(resumed, rf.complete(rf.read(folder), "bayes")) < 1e-3
    assert not path.exists()
