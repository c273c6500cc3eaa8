"""Simulated ratings for the speed benchmarks, as Parquet in FOLDER/train and FOLDER/test.

    python -m benchmarks.workloads 1M|3M|10M|100M FOLDER

Users differ in how much they rate, and items in how often they are rated. Taste has 40 factors of slowly falling
strength, and decides both what is rated and how highly. A tenth of the ratings is held out.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

# users, items, and about how many ratings
SHAPES = {
    "1M": (6_000, 3_700, 1e6),
    "3M": (40_000, 3_700, 3e6),
    "10M": (70_000, 10_000, 1e7),
    "100M": (480_000, 18_000, 1e8),
}
FACTORS, USERS_A_FILE = 40, 2_000


def ratings(users, items, count, seed=0):
    """Frames of user, item and rating, each for a run of users."""
    random = np.random.default_rng(seed)
    strengths = 1 / np.arange(1, FACTORS + 1)
    traits = (np.sqrt(strengths / strengths.sum())[:, None] * random.normal(size=(FACTORS, items))).astype(np.float32)
    fame = -1.1 * np.log(items / 40 + random.permutation(items))
    fame = (fame - fame.mean()).astype(np.float32)
    quality = random.normal(3.1 + 0.2 * fame, 0.3)
    appetites = np.exp(0.9 * random.normal(size=users))
    appetites = np.minimum(count * appetites / appetites.sum(), items / 3)
    for first in range(0, users, USERS_A_FILE):
        wanted = appetites[first : first + USERS_A_FILE]
        liking = random.standard_normal((len(wanted), FACTORS), np.float32) @ traits
        logits = fame + 0.6 * liking
        logits += np.log(1.3 * wanted / np.exp(logits).sum(axis=1))[:, None]
        user, item = np.nonzero(expit(logits) > random.random(logits.shape, np.float32))
        means = quality[item] + random.normal(0, 0.4, len(wanted))[user] + 0.55 * liking[user, item]
        yield pl.DataFrame({"user": first + user, "item": item, "rating": random.normal(means, 0.7).round().clip(1, 5)})


def main(size, folder):
    random = np.random.default_rng(1)
    for number, lines in enumerate(ratings(*SHAPES[size])):
        held = random.random(len(lines)) < 0.1
        for part, kept in {"train": ~held, "test": held}.items():
            lines.filter(kept).write_parquet(Path(folder, part, f"{number:04d}.parquet"), mkdir=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
