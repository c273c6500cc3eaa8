"""Two one-thread workers against two local threads: time, memory and traffic.

    python -m benchmarks.cluster FOLDER [--penalty P]

FOLDER holds train/ and test/ as Parquet, with the columns user, item and rating. Both times include reading, and
neither includes starting processes or compiling. Traffic is the system's count for the loopback interface, so the
machine should be otherwise idle. Linux only.
"""

import argparse
import json
import os
import resource
import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import rankfill as rf
from rankfill.common.progress import listening

WORKERS = 2
RESULTS = Path(__file__).parent / "results"


def usage():
    """This process's peak memory in MiB, and its processor seconds."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_maxrss / 1024, used.ru_utime + used.ru_stime


def moved():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 2**20


def warm_up(client, train, method):
    """Enough cells for the single-precision kernels, and enough files to reach each worker."""
    first = pl.read_parquet(min(train.glob("*.parquet")), n_rows=60_000)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for number, part in enumerate(first.iter_slices(15_000)):
            part.write_parquet(Path(folder, f"{number}.parquet"))
        small = rf.read(folder)
        rf.complete(folder, method, client=client)

    def compile_kernels():
        with warnings.catch_warnings(action="ignore"):
            rf.complete(small, method)

    compile_kernels()
    client.gather([client.submit(compile_kernels, workers=[each], pure=False) for each in client.nthreads()])


def on_cluster(train, method):
    marks = []

    def listener(stage, done, total):
        if stage == "completion":
            marks.append((done, moved()))

    with rf.cluster.connect(workers=WORKERS) as client:
        assert set(client.nthreads().values()) == {1}
        warm_up(client, train, method)
        before, sent, began = np.array([usage(), *client.run(usage).values()]), moved(), time.perf_counter()
        with listening(listener):
            fit = rf.complete(train, method, client=client)
        seconds, sent = time.perf_counter() - began, moved() - sent
        after = np.array([usage(), *client.run(usage).values()])
    sweeps = [(end - start) / (last - first) for (first, start), (last, end) in pairwise(marks) if last > first]
    return fit, {
        "cluster seconds": seconds,
        "cluster processor seconds (client, workers)": (after - before)[:, 1].round(1).tolist(),
        "peak MiB after warming up (client, workers)": before[:, 0].round().tolist(),
        "peak MiB (client, workers)": after[:, 0].round().tolist(),
        "MiB moved in all": sent,
        "MiB moved a sweep (first, median, most)": np.round([sweeps[0], np.median(sweeps), max(sweeps)], 1).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--penalty", type=float, help="fit NuclearNorm at this penalty, in place of the default")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])  # both sides get the same two cores
    method = rf.Bayes() if options.penalty is None else rf.NuclearNorm(penalty=options.penalty)

    remote, results = on_cluster(options.folder / "train", method)  # first, since peak memory only rises
    began, used = time.perf_counter(), usage()[1]
    local = rf.complete(rf.read(options.folder / "train"), method, threads=WORKERS)
    seconds, used = time.perf_counter() - began, usage()[1] - used

    test = pl.read_parquet(options.folder / "test")
    with warnings.catch_warnings(action="ignore", category=rf.UnseenWarning):
        ours, theirs = (fit.predict(test["user"], test["item"]) for fit in (remote, local))
    results |= {
        "local seconds": seconds,
        "local processor seconds": used,
        "time ratio": results["cluster seconds"] / seconds,
        "largest relative difference": float(np.max(np.abs(ours / theirs - 1))),
        "test RMSE (cluster, local)": [
            round(float(np.sqrt(np.mean((each - test["rating"].to_numpy()) ** 2))), 5) for each in (ours, theirs)
        ],
    }
    print(remote)
    for name, value in results.items():
        print(f"{name:46}{value if isinstance(value, list) else format(value, '.4g')}")
    RESULTS.mkdir(exist_ok=True)
    name = f"cluster-{options.folder.name}-{type(method).__name__}.json"
    (RESULTS / name).write_text(json.dumps({"fit": repr(remote), **results}, indent=2))


if __name__ == "__main__":
    main()
