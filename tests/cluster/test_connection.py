import os
import socket

import dask.config
import psutil
import pytest

import rankfill as rf


def test_a_local_cluster_listens_on_loopback_only(client):
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    assert len({process.pid for process in workers} - {os.getpid()}) == 2
    for process, least in ((psutil.Process(), 4), (workers[0], 2), (workers[1], 2)):
        hosts = [each.laddr.ip for each in process.net_connections("inet") if each.status == psutil.CONN_LISTEN]
        assert len(hosts) >= least  # the scheduler, the nannies and the workers, with their HTTP servers
        assert set(hosts) == {"127.0.0.1"}


def test_the_callers_environment_is_left_alone(client):
    assert "MALLOC_TRIM_THRESHOLD_" not in os.environ  # which Dask sets together with OMP_NUM_THREADS


def test_a_scheduler_that_does_not_answer_is_named():
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(rf.InputError, match=address), rf.cluster.connect(address):
            pass


@pytest.mark.parametrize(
    "arguments", [{"workers": 0}, {"scheduler": "inproc://unused", "workers": 2}, {"scheduler": ""}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(rf.InputError), rf.cluster.connect(**arguments):
        pass
