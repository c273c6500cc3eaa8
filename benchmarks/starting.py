"""Compilation on a fresh install, and the start-up of a command. Run: python -m benchmarks.starting"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import calls, tasks

# A second fit in the same process is the fit alone, less the loading of kernels and of late imports.
FIT_ALONE = """
import sys, time, rankfill as rf
data = rf.read(sys.argv[1])
for _ in range(2):
    start = time.perf_counter()
    rf.complete(data, "bayes")
    print(time.perf_counter() - start)
"""


def run(*words, cache):
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start, done.stdout


def main(folder):
    random, out = np.random.default_rng(0), folder / "out.parquet"
    tall = calls.table("tall", 10, random)
    kinds = {shape: (calls.table(shape, 3, random), []) for shape in calls.SHAPES}
    kinds["mixed"] = tall.with_columns(pl.col("v0").floor().clip(-5, 5).cast(pl.String) + " stars"), []
    kinds["series"] = tall.select(pl.all().cum_sum()), ["--order", "rows"]
    kinds["laboratory"] = tall.select(pl.when(pl.all() > -2).then(pl.all()))[:500], ["--below-limit"]
    for name, (frame, options) in kinds.items():
        frame.write_csv(source := folder / f"{name}.csv")
        words = "-m", "rankfill", "complete", source, "-o", out, *options
        first, second = (run(*words, cache=folder / name)[0] for _ in range(2))
        print(f"{name}: {first - second:.1f} s of compilation", flush=True)
    source, cache = tasks.DATA / "bfi" / "bfi.csv" if tasks.DATA else folder / "tall.csv", folder / "sparse"
    fit = min(map(float, run("-c", FIT_ALONE, source, cache=cache)[1].split()))
    commands = (
        ("-c", "import numpy, polars, numba"),
        ("-m", "rankfill", "complete", source, "-o", out, "--method=bayes"),
    )
    floor, whole = np.min([[run(*words, cache=cache)[0] for words in commands] for _ in range(7)], axis=0)
    print(f"{source.name}: {whole - fit:.2f} s beside the fit, {(whole - fit) / floor:.1f} times the imports")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
