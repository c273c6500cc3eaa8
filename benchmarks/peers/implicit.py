"""implicit's alternating least squares."""

import timeit

import numpy as np
import threadpoolctl
from implicit.als import AlternatingLeastSquares

threadpoolctl.threadpool_limits(1, "blas")  # as it asks
SETTINGS = [(factors, ridge, alpha) for factors in (32, 64) for ridge in (10, 50) for alpha in (1, 4)]


def lists(given, seen):
    """Ten for each user, under each of a few settings."""
    found = []
    for factors, ridge, alpha in SETTINGS:
        model = AlternatingLeastSquares(factors, ridge, alpha, random_state=0)
        model.fit(given, show_progress=False)
        found.append(model.recommend(np.arange(seen.shape[0]), seen)[0])
    return found


def seconds(clicks, user):
    """At its default of 100 factors: for every user, for one, and for a new one."""
    model, everyone = AlternatingLeastSquares(iterations=3, random_state=0), np.arange(clicks.shape[0])
    model.fit(clicks, show_progress=False)
    calls = (
        (5, lambda: model.recommend(everyone, clicks)),
        (200, lambda: model.recommend(user, clicks[user])),
        (200, lambda: model.recommend(0, clicks[user], recalculate_user=True)),
    )
    return [float(np.median(timeit.repeat(call, number=1, repeat=count))) for count, call in calls]
