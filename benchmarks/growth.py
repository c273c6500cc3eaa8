"""How time and memory grow with the observed cells, and with the threads.

    python -m benchmarks.growth FOLDER [FOLDER ...] [--repeats 3] [--threads 2 1]

Each FOLDER holds a workload; give the smallest first. Every fit runs in a process of its own, and its peak memory
includes the data. NuclearNorm's penalty is cross-validated beforehand up to 20M cells. Past that it is scaled by the
root of the count in the k-th busiest column, k being the last size's rank: the noise in busy columns sets the rank, so
this keeps the rank about the same. Results are kept in benchmarks/results/growth/.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import rankfill as rf
from benchmarks import peers
from benchmarks.store import RESULTS, Store

STORE = Store(RESULTS / "growth")
MOST_TUNED_CELLS = 20_000_000
MOST_REPEATED_CELLS = {rf.Bayes: 20_000_000, rf.NuclearNorm: 2_000_000}


def column_counts(folder):
    return pl.scan_parquet(folder / "train").group_by("item").len().collect()["len"].sort(descending=True).to_numpy()


def fits(folder, jobs, names):
    for name in names:
        found, memory = peers.run("own", "workload", folder=folder, **jobs[name])
        yield name, found | {"memory": memory}


def measure(folder, name, **job):
    return STORE.resume(folder.name, [name], fits, folder, {name: job})[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=3, help="fits to take the median of, where they are short")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1], help="past 20M cells, only the first")
    options = parser.parse_args()
    print("| Cells | Method | Threads | Seconds | Peak GiB | Rank | Held-out RMSE | Gap |\n" + "|---" * 8 + "|")
    for folder in options.folders:
        counts = column_counts(folder)
        if small := (cells := counts.sum()) <= MOST_TUNED_CELLS:
            tuned = measure(folder, "tuning", method=rf.NuclearNorm())
            share = tuned["penalty"] / np.sqrt(counts[tuned["rank"]])
        penalty = float(share * np.sqrt(counts[tuned["rank"]]))
        methods = {"default": rf.Bayes(), f"penalty {penalty:.1f}": rf.NuclearNorm(penalty=penalty)}
        for name, method in methods.items():
            for threads in options.threads if small else options.threads[:1]:
                repeats = options.repeats if cells <= MOST_REPEATED_CELLS[type(method)] else 1
                run = measure(folder, f"{name}, {threads}", method=method, threads=threads, repeats=repeats)
                gap = f"{run['certificate']['gap']:.1e}" if run["certificate"] else ""
                figures = f"{run['seconds']:.1f} | {run['memory']:.2f} | {run['rank']} | {run['rmse']:.4f} | {gap}"
                print(f"| {cells:,} | {name} | {threads} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
