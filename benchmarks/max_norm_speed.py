"""MaxNorm against cvxpy with SCS at 100 × 100, and on MovieLens small at the cross-validated radius.

Run: python -m benchmarks.max_norm_speed [--only scs | movielens]

Each solver is given the loosest of its tolerances at which its answer comes within 0.01% of the optimum. Times are CPU
seconds on one thread, without imports or compilation. MovieLens comes from RANKFILL_DATA.
"""

import argparse
import resource
import sys
import time
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

import rankfill as rf
from benchmarks.tasks import DATA

SIDE, ACCURACY = 100, 1e-4
TOLERANCES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)


def timed(data, method):
    began = time.process_time()
    return rf.complete(data, method, bounds=False, threads=1), time.process_time() - began


def solve_with_max_norm(data, radius, tol):
    fits, times = zip(*(timed(data, rf.MaxNorm(radius=radius, center=False, tol=tol)) for _ in range(5)), strict=True)
    return fits[0].predict(*np.indices(data.shape)), np.median(times)


def solve_with_scs(data, radius, tol):
    """SCS's answer is a little outside the constraints, so it is moved inside before it is scored."""
    import cvxpy as cp

    began = time.process_time()
    rows, columns = np.nonzero(~np.isnan(data))
    block = cp.Variable((2 * SIDE, 2 * SIDE), PSD=True)
    loss = cp.sum_squares(block[rows, SIDE + columns] - data[rows, columns]) / 2
    with threadpool_limits(1):
        cp.Problem(cp.Minimize(loss), [cp.diag(block) <= radius]).solve(cp.SCS, eps=tol)
    seconds = time.process_time() - began
    values, vectors = np.linalg.eigh(block.value)
    factors = vectors * np.sqrt(np.maximum(values, 0))
    factors /= np.maximum(np.linalg.norm(factors, axis=1, keepdims=True) / radius**0.5, 1)
    return factors[:SIDE] @ factors[SIDE:].T, seconds


def against_scs():
    data = rf.datasets.simulate(SIDE, rank=4, observed=0.3, signal_to_noise=10).data.to_dense()
    method = timed(data, rf.MaxNorm(center=False))[0].method
    optimum = timed(data, replace(method, tol=ACCURACY / 10))[0].certificate.objective
    print(f"{SIDE} × {SIDE}, 30% observed, cross-validated radius {method.radius:.3f}, optimum {optimum:.3f}")
    times = []
    for name, solve in (("MaxNorm", solve_with_max_norm), ("cvxpy with SCS", solve_with_scs)):
        for tol in TOLERANCES:
            answer, seconds = solve(data, method.radius, tol)
            excess = np.nansum((answer - data) ** 2) / 2 / optimum - 1
            print(f"  {name:15} tolerance {tol:.0e} {seconds:8.3f} s   above the optimum by {excess:.1e}")
            if excess <= ACCURACY:
                times.append(seconds)
                break
    if len(times) == 2:
        print(f"  MaxNorm is {times[1] / times[0]:.0f} times quicker")


def on_movielens():
    if not DATA:
        print("MovieLens small is absent: set RANKFILL_DATA to the folder that holds it.")
        return
    data = rf.read(DATA / "movielens-small" / "ratings.csv", row="userId", column="movieId", value="rating")
    timed(data.select(np.arange(len(data)) < 2000), rf.MaxNorm())  # compiles
    tuned, tuning_seconds = timed(data, rf.MaxNorm())
    fit, seconds = timed(data, tuned.method)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
    print(f"MovieLens small: {tuned.summary['method']}\n  {fit.certificate}")
    print(f"  {seconds:.1f} s at that radius, {tuning_seconds:.1f} s with cross-validation, peak memory {peak:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("scs", "movielens"))
    options = parser.parse_args()
    # MovieLens goes first, so that its peak memory is not cvxpy's.
    for name, part in (("movielens", on_movielens), ("scs", against_scs)):
        if options.only in (None, name):
            part()


if __name__ == "__main__":
    main()
