"""Time the printed and the fast solver to the same optimum, on equations (3.1) and (3.4).

Run: python benchmarks/mechanism_solvers.py [--size 600] [--tol 1e-4]

Both start from Z = 0 on one thread, at the penalty AIC chooses, and stop on the same certificate. The printed solver
checks that after every outer step, which its authors would not; it is not charged for the checks.
"""

import argparse
import time
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from rankfill.datasets import simulate
from rankfill.propensity.aic import choose_by_aic
from rankfill.propensity.dense import MaskProblem, largest_penalty, printed, solve
from rankfill.propensity.dense.certificate import certify


def timed(function, *arguments, **settings):
    began = time.process_time()
    return function(*arguments, **settings), time.process_time() - began


def compare(name, problem, tol):
    def solve_loosely(penalty, start):
        return solve(problem, penalty, tol=1e-3, start=start)

    (penalty, fit, curve), seconds = timed(
        lambda: choose_by_aic(solve_loosely, largest_penalty(problem), problem.mask.shape, name)
    )
    print(f"{name}: AIC chose penalty {penalty:.2f}, rank {fit.rank}, in {len(curve)} solves and {seconds:.1f} s")

    checks = []

    def uncharged_certify(*arguments):
        solution, seconds = timed(certify, *arguments)
        checks.append(seconds)
        return solution

    times = {}
    with mock.patch.object(printed, "certify", uncharged_certify):
        for solver in ("fast", "printed"):
            solution, seconds = timed(solve, problem, penalty, solver=solver, tol=tol)
            times[solver] = seconds - sum(checks)
            print(
                f"  {solver:8}{times[solver]:7.2f} s {solution.iterations:4} steps   "
                f"objective {solution.objective:.1f}   gap {solution.gap:.1e}   outside by {solution.infeasibility:.1e}"
            )
    print(f"  fast is {times['printed'] / times['fast']:.0f} times quicker")
    return fit


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=600)
    parser.add_argument("--tol", type=float, default=1e-4)
    options = parser.parse_args()
    mask = ~np.isnan(simulate(options.size, rank=11, seed=0).data.to_dense())
    with threadpool_limits(1):
        fit = compare("(3.1)", MaskProblem(mask, zero_sum=True), options.tol)
        box = np.quantile(np.abs(fit.left @ fit.right.T), 0.9)
        compare("(3.4)", MaskProblem(mask, box=box, offset=fit.offset), options.tol)


if __name__ == "__main__":
    main()
