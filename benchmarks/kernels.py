"""Each main kernel on one core, against that core's measured limits; and the sampled mechanism against the exact one.

    python -m benchmarks.kernels FOLDER

FOLDER holds the 1M-cell workload. Bytes are those of the table rows that a kernel reads. x86-64 only.
"""

import re
import sys
import time
from unittest import mock

import numba
import numpy as np

import rankfill as rf
from benchmarks import tasks
from rankfill.engine import tables, threads
from rankfill.engine.kernels import gaussian, logistic, products, ridge
from rankfill.engine.kernels.vectors import LANES, load, splat, store
from rankfill.engine.layout import lay_out
from rankfill.methods.bayes import posterior
from rankfill.methods.convex.solver import improve, spread_of
from rankfill.propensity import likelihood

RANK, WIDTH = 30, 208  # about those of the default and of the nuclear norm on this workload


def best_seconds(work):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@numba.njit
def multiply_and_add(numbers, rounds):
    """Ten independent chains, which is enough to hide the instruction's latency."""
    by = load(numbers, 0)
    a, b, c, d, e = splat(numbers, 1), splat(numbers, 2), splat(numbers, 3), splat(numbers, 4), splat(numbers, 5)
    f, g, h, i, j = a + e, b + e, c + e, d + e, e + e
    for _ in range(rounds):
        a, b, c, d, e = a * by + by, b * by + by, c * by + by, d * by + by, e * by + by
        f, g, h, i, j = f * by + by, g * by + by, h * by + by, i * by + by, j * by + by
    store(numbers, LANES, a + b + c + d + e + f + g + h + i + j)


@numba.njit
def stream(numbers, rounds):
    a = b = c = d = splat(numbers, 0)
    for _ in range(rounds):
        for at in range(0, len(numbers), 4 * LANES):
            a, b = a + load(numbers, at), b + load(numbers, at + LANES)
            c, d = c + load(numbers, at + 2 * LANES), d + load(numbers, at + 3 * LANES)
    store(numbers, 0, a + b + c + d)


def bandwidth(size):
    numbers, rounds = tables.zeros(1, size // 4, np.float32)[0], max(1, 2**30 // size)
    return size * rounds / best_seconds(lambda: stream(numbers, rounds)) / 1e9


def vector_share(kernel):
    """The packed share of float32 arithmetic instructions. A cached kernel has no assembly, so it is rebuilt."""
    signature = next(each for each in kernel.signatures if "float64, 2d" not in str(each))
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)
    fresh.compile(signature)
    found = re.findall(r"\bv(?:fn?m(?:add|sub)\d+|add|sub|mul|div)([ps])s\s.*?%([xyz]mm)", fresh.inspect_asm(signature))
    return f"{np.mean([kind == 'p' for kind, _ in found]):.0%}, {max(register for _, register in found)}"


def kernel_runs(shard):
    """(kernel, work, floating-point operations, bytes)."""
    random, pattern = np.random.default_rng(0), shard.pattern
    cells, height, ones = len(shard.values), len(pattern), np.ones(pattern.width, np.float32)

    def table(count, width):
        return tables.padded(0.1 * random.normal(size=(count, width)), np.float32)

    columns = posterior.side_of(table(pattern.width, RANK + 1)[:, : RANK + 1], None, ones, np.float32)
    sums, size = posterior.new_sums(height, RANK, np.float32), RANK + 1
    posterior.gather(shard, columns, sums)
    jobs, numbers = [(shard.weights, columns.moments, tables.zeros_like(sums[0]))], cells * columns.moments.shape[1]
    yield products.add_products, lambda: pattern.add_scaled_products(ones, jobs), 2 * numbers, 4 * numbers

    prior = np.eye(size, dtype=np.float32)[gaussian.triangle(size)], np.zeros((height, size), np.float32)
    outputs = table(height, RANK + 2), jobs[0][2], np.empty_like(prior[1]), np.empty((height, 3), np.float32)
    arguments = *sums, np.ones(height, np.float32), np.ones(height, np.float32), 0.0, *prior, *outputs
    operations = height * (size**3 + 7 * size**2)
    yield gaussian.solve_posteriors, lambda: gaussian.solve_posteriors(*arguments), operations, sums[0].nbytes

    left, right = table(height, WIDTH), table(pattern.width, WIDTH)
    yield products.cell_products, lambda: pattern.cell_products(left, right), 2 * cells * WIDTH, 4 * cells * WIDTH
    settings = right, np.full(height, 20.0), spread_of(right, ones), np.inf, 2, 1.7
    # Three passes over a row's cells: two with a product each way, and one with a single product.
    yield ridge.improve_rows, lambda: improve(shard, left, *settings), 10 * cells * WIDTH, 12 * cells * WIDTH

    margins = table(192, 640)
    weights = np.ones(192, np.float32), np.ones(640, np.float32)
    yield (
        logistic.softplus_slopes,
        lambda: logistic.softplus_slopes(margins, 0.0, *weights),
        45 * margins.size,
        margins.nbytes,
    )


def main(folder):
    halves = np.full(2 * LANES, 0.5, np.float32)
    peak = 10**7 * 20 * LANES / best_seconds(lambda: multiply_and_add(halves, 10**7)) / 1e9
    rates = {"512 KiB": bandwidth(2**19), "4 MiB": bandwidth(2**22), "1 GiB": bandwidth(2**30)}
    print(f"One core: {peak:.0f} GFLOP/s; reads", ", ".join(f"{rate:.0f} GB/s from {at}" for at, rate in rates.items()))
    task = tasks.workload(folder)
    shard = lay_out(task.train).cells.parts[0]
    print("\n| Kernel | GFLOP/s | Of peak | GB/s | Of the 512 KiB rate | Packed instructions |\n" + "|---" * 6 + "|")
    with threads.using(1):
        for kernel, work, operations, size in kernel_runs(shard.with_numbers(shard.values.astype(np.float32) - 3)):
            flops, rate = np.array([operations, size]) / best_seconds(work) / 1e9
            shares = f"{flops:.0f} | {flops / peak:.0%} | {rate:.0f} | {rate / rates['512 KiB']:.0%}"
            print(f"| `{kernel.__name__}` | {shares} | {vector_share(kernel)} |")

    sampled = task.error(task.predictions(rf.complete(task.train)))
    with mock.patch.object(likelihood, "EXACT_CELLS", np.inf):
        exact = task.error(task.predictions(rf.complete(task.train)))
    print(f"\nHeld-out RMSE: sampled mechanism {sampled:.4f}, exact {exact:.4f} ({sampled / exact - 1:+.2%})")


if __name__ == "__main__":
    main(sys.argv[1])
