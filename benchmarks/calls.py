"""Every public call and command, on a small and a ten times larger input of each shape, beside a plain floor.

    python -m benchmarks.calls [sparse] [tall] [wide] [ordered] [--seed 71]

A line is marked where ten times the input takes over twelve times as long, and its output does not grow faster.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import svds
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import rankfill as rf
from rankfill.presets import PRESETS

SHAPES = {"sparse": (500, 900), "tall": (400, 7), "wide": (14, 300), "ordered": (30, 24)}
PAIRS = 200_000


def table(shape, size, random):
    """A frame; ten times the `size` has ten times the rows, or the columns of a wide table."""
    height, width = np.multiply(SHAPES[shape], (1, size) if shape == "wide" else (size, 1))
    values = random.normal(size=(height, 4)) @ random.normal(size=(4, width)) + random.normal(size=(height, width))
    if shape == "sparse":
        rows, columns = np.nonzero(random.random(values.shape) < 0.3 * random.random(width) ** 3 + 0.02 * (values > 0))
        return pl.DataFrame(
            {"user": rows, "item": columns, "rating": np.clip(np.round(3 + values[rows, columns] / 2), 1, 5)}
        )
    values = values.cumsum(axis=1) if shape == "ordered" else values + np.sin(values)
    names = [str(1990 + at) if shape == "ordered" else f"v{at}" for at in range(width)]
    return pl.DataFrame(np.where(random.random(values.shape) < 0.15, np.nan, values), names, nan_to_null=True)


def command(*words):
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def calls(shape, frame, folder, random):
    """By name: ours, and its floor."""
    source, saved = folder / "in.csv", folder / "model"
    frame.write_csv(source)
    data = rf.read(source)
    fit, dense = rf.complete(data), data.to_dense()
    rows, columns = (random.integers(length, size=PAIRS) for length in data.shape)
    ids = data.row_labels.take(rows), data.column_labels.take(columns)
    left, right = (random.normal(size=(length, 16)) for length in data.shape)
    cells, zeros = sparse.csr_array((data.values, (data.rows, data.columns))), np.nan_to_num(dense)
    decompose = "an SVD", lambda: svds(cells, 6)
    peer = (
        ("IterativeImputer", lambda: IterativeImputer().fit_transform(dense))
        if shape in ("tall", "ordered")
        else decompose
    )
    products, grid = (
        ("products", lambda: np.einsum("ij,ij->i", left[rows], right[columns])),
        ("a product", lambda: left @ right.T),
    )
    sort, start = (
        ("a sort", lambda: np.argsort(left @ right.T)),
        ("imports", lambda: command("-c", "import numpy, polars, numba")),
    )
    new = data.select(data.rows < data.shape[0] // 10)
    found = {"read": (lambda: rf.read(source), "polars", lambda: pl.read_csv(source))}
    found |= {name: (lambda name=name: rf.complete(data, name), *peer) for name in PRESETS}
    found |= {
        "filled": (fit.filled, *grid),
        "predict": (lambda: fit.predict(*ids), *products),
        "deviation": (lambda: fit.deviation(*ids), *products),
        "interval": (lambda: fit.interval(*ids), *products),
        "top": (lambda: fit.top(3), *sort),
        "recommend": (lambda: fit.recommend(3), *sort),
        "similar": (lambda: fit.similar(ids[1][0]), *grid),
        "sample": (lambda: fit.sample(2), "normals", lambda: random.normal(size=(2, *data.shape))),
        "fold_in": (lambda: fit.fold_in(new), *decompose),
        "update": (lambda: fit.update(data), *peer),
        "evaluate": (lambda: rf.evaluate(data), *peer),
        "diagnose": (lambda: rf.diagnose(data), *decompose),
        "report": (lambda: rf.report.write(fit, folder / "page.html"), *decompose),
        "save": (lambda: fit.save(saved), "numpy", lambda: np.save(folder / "dense.npy", dense)),
        "load": (lambda: rf.load(saved), "numpy", lambda: np.load(folder / "dense.npy")),
        "write": (
            lambda: fit.write(folder / "out.csv"),
            "polars",
            lambda: pl.DataFrame(zeros).write_csv(folder / "plain.csv"),
        ),
        "rankfill complete": (
            lambda: command("-m", "rankfill", "complete", source, "--method", "bayes", "-o", folder / "o.parquet"),
            *start,
        ),
    }
    pl.DataFrame({"row": ids[0], "column": ids[1]})[: len(data) // 10].write_csv(folder / "pairs.csv")
    commands = ("predict", saved, folder / "pairs.csv"), ("top", saved, source), ("recommend", saved, source)
    for words in (*commands, ("evaluate", source), ("diagnose", source)):
        found[f"rankfill {words[0]}"] = lambda words=words: command("-m", "rankfill", *words), *start
    if shape == "tall":
        found["Imputer"] = lambda: rf.Imputer().fit_transform(dense), *peer
    if shape == "ordered":
        treated = (np.arange(len(dense)) < 2)[:, None] & (np.arange(dense.shape[1]) > 19) & ~np.isnan(dense)
        found["effect"] = lambda: rf.effect(data, treated, placebos=20), *peer
        units, periods = np.indices(dense.shape)
        panel = {"unit": np.char.add("u", units.astype(str)), "year": 1990 + periods, "sales": dense, "law": treated}
        pl.DataFrame({name: each.ravel() for name, each in panel.items()}).write_csv(long := folder / "panel.csv")
        found["rankfill effect"] = lambda: command("-m", "rankfill", "effect", long, "--treated", "law"), *start
    return found


def seconds(call):
    """A quick call is repeated, which also leaves out whatever its first use compiles or learns."""
    first = timeit.timeit(call, number=1)
    return min(first, timeit.timeit(call, number=1)) if first < 1.5 else first


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--seed", type=int, default=71)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Shape | Call | Small, s | Large, s | Growth | Floor | Its seconds, large |\n" + "|---" * 7 + "|")
    for shape in options.shapes:
        random = np.random.default_rng(options.seed)
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            small, large = (
                calls(shape, table(shape, size, random), Path(at), random) for size, at in ((1, first), (10, second))
            )
            for name, (call, floor, plain) in large.items():
                times = seconds(small[name][0]), seconds(call)
                growth = f"{times[1] / times[0]:.1f}" + " !" * (times[1] > 12 * times[0])
                print(f"| {shape} | {name} | {times[0]:.3f} | {times[1]:.3f} | {growth} | {floor}", end=" | ")
                print(f"{seconds(plain):.4f} |", flush=True)


if __name__ == "__main__":
    main()
