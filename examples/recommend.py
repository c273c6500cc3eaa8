"""Recommend films, serve a new user from the saved model, and take in the next day's ratings.

    python examples/recommend.py [ratings.csv]

The file is MovieLens's: userId, movieId, rating and timestamp. Without one, fans of six genres are simulated.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import rankfill as rf


def simulated(seed=0):
    """A film's genre is its number modulo six. Users mostly watch, and like, the films of one genre."""
    random = np.random.default_rng(seed)
    fond = random.integers(6, size=(600, 1)) == np.arange(600) % 6
    user, film = np.nonzero(random.random(fond.shape) < random.random(600) * np.where(fond, 0.3, 0.03))
    stars = random.normal(2.8 + 1.2 * fond[user, film] + random.normal(0, 0.4, 600)[film], 0.6).round().clip(1, 5)
    return pl.DataFrame({"userId": user, "movieId": film, "rating": stars, "timestamp": random.permutation(len(user))})


def cells(lines):
    return rf.Observations.from_long(lines, row="userId", column="movieId", value="rating")


def main(path=None):
    lines = simulated() if path is None else pl.read_csv(path)
    liked = [0, 6, 12] if path is None else [260, 1196, 1210]  # three of one genre, or three Star Wars films

    fit = rf.complete(cells(lines.filter(pl.col("timestamp") < pl.col("timestamp").quantile(0.99))))
    print(fit)
    print("What user 1 is likely to watch and like:", fit.recommend(5, rows=[1]))
    print(f"Films like {liked[0]}:", fit.similar(liked[0], 5))

    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "films.rankfill"))
        model = rf.load(Path(folder, "films.rankfill"))

    newcomer = model.fold_in(cells(pl.DataFrame({"userId": -1, "movieId": liked, "rating": 5.0}))).recommend(5)
    print(f"For a new user who loved {liked}:", newcomer)

    today = model.update(cells(lines))  # all the ratings, old and new
    print("User 1 again, with the newest ratings in:", today.recommend(5, rows=[1]))
    return newcomer


if __name__ == "__main__":
    main(*sys.argv[1:2])
