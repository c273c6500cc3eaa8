"""Time `rankfill.read` on a long CSV file, beside polars reading the same file as text.

    python benchmarks/reading.py [LINES] [--text-ids]

Each reader runs in a fresh process, so that its peak memory is its own; the best of three runs is shown.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from rankfill.io import read


def generate(path: Path, lines: int, text_ids: bool) -> None:
    """Distinct cells in random order, which is the slowest order to load."""
    random = np.random.default_rng(0)
    users, items = np.divmod(random.permutation(np.cumsum(random.integers(1, 400, lines))), 20_000)
    frame = pl.DataFrame({"user": users, "item": items, "rating": random.integers(1, 11, lines) / 2})
    if text_ids:
        frame = frame.with_columns(user=pl.format("u{}", "user"), item=pl.format("i{}", "item"))
    frame.write_csv(path)


def measure(reader: str, path: Path) -> tuple[float, float]:
    start = time.perf_counter()
    read(path) if reader == "rankfill" else pl.read_csv(path, infer_schema=False)
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="?", type=int, default=10_000_000)
    parser.add_argument("--text-ids", action="store_true", help="ids such as u17, in place of integers")
    options = parser.parse_args()
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        path = Path(folder, "ratings.csv")
        pool.submit(generate, path, options.lines, options.text_ids).result()
        runs = [[pool.submit(measure, reader, path).result() for reader in ("polars", "rankfill")] for _ in range(3)]
    theirs, ours = map(min, zip(*runs, strict=True))
    print(f"polars, as text  {theirs[0]:.2f} s  {theirs[1]:.2f} GiB")
    print(f"rankfill.read    {ours[0]:.2f} s  {ours[1]:.2f} GiB  {ours[0] / theirs[0]:.1f}× (target: 3× and 2 GiB)")


if __name__ == "__main__":
    main()
