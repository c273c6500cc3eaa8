"""rankfill itself, run as its peers are. Kernels are compiled on a corner of the data before the clock starts."""

import time
import warnings

import numpy as np

import rankfill as rf
from benchmarks import tasks


def _timed(data, method, **options):
    with warnings.catch_warnings(action="ignore", category=rf.ConvergenceWarning):
        start = time.perf_counter()
        fit = rf.complete(data, method, **options)
        return time.perf_counter() - start, fit


def _compile():
    corner = rf.datasets.simulate((400, 300), rank=3, observed=0.5).data
    for method in (rf.Bayes(max_iterations=12), rf.NuclearNorm(penalty=40)):
        _timed(corner, method)


def factorise(train, weights, penalty, tol):
    """Seconds and factors. The time includes reading the sparse matrix, and the certificate."""
    _compile()
    given = None if weights is None else type(train)((weights, (train.row, train.col)), train.shape)
    seconds, fit = _timed(train, rf.NuclearNorm(penalty=penalty, weights=given, center=False, tol=tol), bounds=False)
    left, right = (side.select("^factor.*$").to_numpy() for side in (fit.row_factors, fit.column_factors))
    return seconds, left, right * fit.column_factors["scale"].to_numpy()[:, None]


def workload(folder, method, threads=None, repeats=1):
    """The median seconds of `complete` on a workload's training cells, the held-out RMSE, and the fit's summary."""
    _compile()
    task, times = tasks.workload(folder), []
    for _ in range(repeats):
        fit = None  # so that the peak memory is that of one fit
        seconds, fit = _timed(task.train, method, threads=threads)
        times.append(seconds)
    found = {"seconds": float(np.median(times)), "rmse": task.error(task.predictions(fit))}
    return found | fit.summary | {"penalty": getattr(fit.method, "penalty", None)}
