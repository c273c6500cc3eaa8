"""A million rows by five with a fifth missing, beside IterativeImputer: python -m benchmarks.tall [curved]."""

import resource
import sys
import time

import numpy as np

import rankfill as rf


def main():
    random = np.random.default_rng(0)
    whole = random.normal(size=(1_000_000, 2)) @ random.normal(size=(2, 5))
    whole = (np.sin(whole) if "curved" in sys.argv else whole) + 0.3 * random.normal(size=whole.shape)
    given = np.where(random.random(whole.shape) < 0.2, np.nan, whole)

    def show(name, fill):
        start = time.perf_counter()
        error = np.sqrt(np.mean((fill(given) - whole)[np.isnan(given)] ** 2))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}: RMSE {error:.4f}, {time.perf_counter() - start:.1f} s, {peak:.2f} GiB at most so far")

    rf.complete(given[:300]).filled()  # compiles, if need be
    show("rankfill", lambda table: rf.complete(table).filled())
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    show("IterativeImputer", IterativeImputer().fit_transform)


if __name__ == "__main__":
    main()
