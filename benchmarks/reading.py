"""Time `rankfill.read` on a long CSV file, beside polars reading the same file as text.

    python -m benchmarks.reading [LINES] [--text-ids] [--sorted]

Each reader runs in a fresh process, so that its peak memory is its own; the best of five runs is shown.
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

from rankfill.io.reading import read


def generate(path: Path, lines: int, text_ids: bool, in_order: bool) -> None:
    """Distinct cells. A random order is the slowest to load."""
    random = np.random.default_rng(0)
    cells = np.cumsum(random.integers(1, 400, lines))
    users, items = np.divmod(cells if in_order else random.permutation(cells), 20_000)
    frame = pl.DataFrame({"user": users, "item": items, "rating": random.integers(1, 11, lines) / 2})
    if text_ids:
        frame = frame.with_columns(user=pl.format("u{}", "user"), item=pl.format("i{}", "item"))
    frame.write_csv(path)


def measure(reader: str, path: Path) -> tuple[float, float, float]:
    start, used = time.perf_counter(), time.process_time()
    read(path) if reader == "rankfill" else pl.read_csv(path, infer_schema=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
    return time.perf_counter() - start, time.process_time() - used, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="?", type=int, default=10_000_000)
    parser.add_argument("--text-ids", action="store_true", help="ids such as u17, in place of integers")
    parser.add_argument("--sorted", action="store_true", help="lines in order of row and column")
    options = parser.parse_args()
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        path = Path(folder, "ratings.csv")
        pool.submit(generate, path, options.lines, options.text_ids, options.sorted).result()
        runs = [[pool.submit(measure, reader, path).result() for reader in ("polars", "rankfill")] for _ in range(5)]
    theirs, ours = np.min(runs, axis=0)
    for name, figures in (("polars, as text", theirs), ("rankfill.read", ours)):
        print("{:16} {:.2f} s  {:.2f} s of CPU  {:.2f} GiB".format(name, *figures))
    print("ratio            {:.1f}×, and {:.1f}× in CPU (target: 3× and 2 GiB)".format(*ours / theirs))


if __name__ == "__main__":
    main()
