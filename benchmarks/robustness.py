"""The default against the best of column means, offsets and soft-impute, on 60 designs with five seeds each.

python -m benchmarks.robustness
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, product

import numpy as np

import rankfill as rf
from rankfill.methods.simple import Additive, ColumnMeans

SHAPES = [(30, 6), (200, 5), (60, 20), (15, 60), (120, 12), (40, 40), (80, 8)]
VALUES = ["low rank", "noise", "skewed", "outliers", "repeats", "smooth", "units", "ratings", "counts", "curved"]
GAPS = ["scattered", "heavy", "block", "staircase", "edge", "uneven"]
DESIGNS = [(*pair, shape) for pair, shape in zip(product(VALUES, GAPS), cycle(SHAPES), strict=False)]


def table(values, gaps, shape, seed):
    random, (height, width) = np.random.default_rng(seed), shape
    signal, noise = random.normal(size=(height, 2)) @ random.normal(size=(2, width)), random.normal(size=shape)
    plain, along = signal + 0.5 * noise, np.linspace(0, 1, width)
    truth = {
        "low rank": plain,
        "noise": noise,
        "skewed": np.exp(0.6 * plain),
        "outliers": signal + 0.4 * random.standard_t(2.5, shape),
        "repeats": plain,
        "smooth": 4 + signal[:, :1] + 3 / (1 + np.exp(8 * (along - random.random((height, 1))))) + 0.01 * noise,
        "units": (plain + 5) * 10 ** random.uniform(-2, 3, width),
        "ratings": np.clip(np.round(3 + plain), 1, 5),
        "counts": random.poisson(np.exp(0.5 * signal)).astype(float),
        "curved": np.sin(1.5 * signal) + 0.2 * noise,
    }[values]
    probabilities, draw = random.random(shape), random.random((height, 1))
    hidden = {
        "scattered": probabilities < 0.2,
        "heavy": probabilities < 0.55,
        "block": (draw < 0.3) & (along > 0.6),
        "staircase": along > 0.3 + draw,
        "edge": (draw < 0.4) & (along < 0.4),
        "uneven": probabilities < 1.2 * draw * random.random(width),
    }[gaps]
    rows = np.arange(height) // (3 if values == "repeats" else 1)
    return truth[rows], hidden[rows]


def ratio(design, seeds=5):
    """Of the mean errors. Columns in units of their own are scored in their deviations."""
    errors = []
    for seed in range(seeds):
        truth, hidden = table(*design, seed)
        with warnings.catch_warnings(action="ignore", category=rf.ConvergenceWarning):
            methods = "auto", ColumnMeans(), Additive(), "soft-impute"
            fills = [rf.complete(np.where(hidden, np.nan, truth), each, threads=1).filled() for each in methods]
        scales = truth.std(axis=0) if design[0] == "units" else 1
        errors.append([np.sqrt(np.mean(((each - truth) / scales)[hidden] ** 2)) for each in fills])
    ours, *others = np.mean(errors, axis=0)
    return ours / min(others)


def main():
    with ProcessPoolExecutor() as pool:
        ratios = np.array(list(pool.map(ratio, DESIGNS)))
    for at in np.argsort(-ratios)[:8]:
        print(DESIGNS[at], f"{ratios[at]:.3f}")
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}; {np.sum(ratios > 1.05)} of {len(ratios)} above 1.05")


if __name__ == "__main__":
    main()
