"""Recommend films from MovieLens small, then serve a new user from the saved model.

python examples/recommend.py ratings.csv
"""

import sys
import tempfile
from pathlib import Path

import polars as pl

import rankfill as rf


def main(path):
    fit = rf.complete(rf.read(path))
    print(fit)
    print(fit.top(5, rows=[1]))

    # Three Star Wars films liked, and Titanic not.
    liked = pl.DataFrame({"userId": "newcomer", "movieId": [260, 1196, 1210, 1721], "rating": [5.0, 5.0, 4.5, 1.0]})
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "films.rankfill"))
        model = rf.load(Path(folder, "films.rankfill"))
    newcomer = model.fold_in(rf.Observations.from_long(liked, row="userId", column="movieId", value="rating"))
    print(newcomer.top(5))
    return newcomer


if __name__ == "__main__":
    main(sys.argv[1])
