"""Lists beside EASE and implicit, their speed, updates, and wide features beside kernel ridge regression.

    python -m benchmarks.recommending lists | speed FOLDER | features

The peers get the best of a few settings, chosen on the test cells, and take ratings of 4 or more as their clicks.
FOLDER holds a workload. The lists are on MovieLens small or, without RANKFILL_DATA, on simulated ratings.
"""

import sys
import timeit

import numpy as np
import polars as pl
from scipy import sparse

import rankfill as rf
from benchmarks import peers, tasks, workloads
from benchmarks.selection import root_mean_square

DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def clicks_of(data):
    return sparse.csr_matrix((np.ones(len(data), np.float32), (data.rows, data.columns)), data.shape)


def best_ten(scores, clicks):
    scores[clicks.nonzero()] = -np.inf
    return np.argsort(-scores, axis=1)[:, :10]


def ease(clicks, ridge):
    """By Woodbury's identity, since there are fewer users than items."""
    dense = clicks.toarray().astype(float)
    solved = np.linalg.solve(dense @ dense.T + ridge * np.eye(len(dense)), dense)
    return dense - ridge * solved / (1 - np.sum(dense * solved, axis=0))


def ndcg(lists, liked):
    users = np.flatnonzero(sizes := liked.sum(axis=1))
    gains = np.take_along_axis(liked, lists, 1) @ DISCOUNTS
    return float(np.mean(gains[users] / np.cumsum(DISCOUNTS)[np.minimum(sizes[users], 10) - 1]))


def compare_lists():
    if tasks.DATA:
        lines = pl.read_csv(tasks.DATA / "movielens-small" / "ratings.csv")
    else:
        lines = pl.concat(workloads.ratings(600, 3000, 1e5)).sample(fraction=1, shuffle=True, seed=0)
        lines = lines.rename({"user": "userId", "item": "movieId"}).with_row_index("timestamp")
    place = pl.col("timestamp").rank("ordinal").over("userId") / pl.len().over("userId")
    splits = {
        "a random fifth": pl.Series(np.random.default_rng(0).random(len(lines)) < 0.2),
        "the last fifth": place > 0.8,
    }
    for name, held in splits.items():
        train, test = lines.filter(~held), lines.filter(held, pl.col("rating") >= 4)
        data = rf.Observations.from_long(train, row="userId", column="movieId", value="rating")
        liked, clicks = np.zeros((data.shape[0], data.shape[1] + 1), bool), clicks_of(data)
        liked[data.row_labels.search(test["userId"]), data.column_labels.search(test["movieId"])] = True
        fit, bare = rf.complete(data), rf.complete(rf.Observations.from_long(train, row="userId", column="movieId"))
        ours = {"recommend": fit.recommend(), "on clicks alone": bare.recommend(), "top": fit.top()}
        found = {key: [data.column_labels.search(each["movieId"]).reshape(-1, 10)] for key, each in ours.items()}
        found["popularity"] = [best_ten(np.tile(np.bincount(data.columns), (data.shape[0], 1)).astype(float), clicks)]
        for suffix, given in {"": clicks_of(data.select(data.values >= 4)), " on clicks": clicks}.items():
            found["EASE" + suffix] = [best_ten(ease(given, ridge), clicks) for ridge in (50, 100, 200, 400, 800)]
            found["implicit" + suffix] = peers.run("implicit", "lists", given=given, seen=clicks)[0]
        scores = {key: max(ndcg(lists, liked[:, :-1]) for lists in each) for key, each in found.items()}
        print(f"{name}:", ", ".join(f"{key} {score:.3f}" for key, score in scores.items()), flush=True)


def median_seconds(call, count):
    return float(np.median(timeit.repeat(call, number=1, repeat=count)))


def compare_speed(folder):
    task = tasks.workload(folder)
    data = task.train
    fit, user = rf.complete(data), int(np.argsort(np.bincount(data.rows))[data.shape[0] // 2])
    print(
        f"learning what rows choose, with the first list: {median_seconds(lambda: fit.recommend(10, [user]), 1):.2f} s"
    )
    own = data.rows == user
    lines = pl.DataFrame({"user": -1, "item": data.columns[own], "rating": data.values[own]})
    new = rf.Observations.from_long(lines, row="user", column="item", value="rating")
    calls = {"every user": (fit.recommend, 5), "one user": (lambda: fit.recommend(10, [user]), 200)}
    calls["a new user"] = lambda: fit.fold_in(new).recommend(), 50
    ours = [median_seconds(*each) for each in calls.values()]
    print(f"peak memory {peers.peak_memory():.2f} GiB")
    theirs = peers.run("implicit", "seconds", clicks=clicks_of(data), user=user)[0]
    for name, first, second in zip(calls, ours, theirs, strict=True):
        print(f"{name}: {1e3 * first:.2f} ms, implicit {1e3 * second:.2f} ms, ratio {first / second:.2f}")
    random = np.random.default_rng(0)
    recent = (random.random(len(data)) < 0.008) | (random.random(data.shape[0]) < 0.002)[data.rows]
    earlier = rf.complete(data.select(~recent))
    for name, call in {"refit": lambda: rf.complete(data), "update": lambda: earlier.update(data)}.items():
        print(f"{name}: RMSE {task.error(task.predictions(call())):.4f}, {median_seconds(call, 7):.2f} s")
    print(f"before the update: RMSE {task.error(task.predictions(earlier)):.4f}")


def compounds(seed, count=1500, assays=30, width=2048, rank=5):
    """Sparse bits in families; activities that are low-rank in a linear and a non-linear function of them."""
    random = np.random.default_rng(seed)
    families = random.random((count // 25, width)) < 0.02
    bits = (families[random.integers(len(families), size=count)] & (random.random((count, width)) < 0.7)) | (
        random.random((count, width)) < 0.008
    )
    linear, hidden = (bits @ random.normal(size=(width, size)) / 45**0.5 for size in (rank, 20))
    latent = linear + np.abs(hidden) @ random.normal(size=(20, rank)) / 4 + 0.3 * random.normal(size=(count, rank))
    truth = latent @ random.normal(size=(rank, assays)) / rank**0.5 + 0.4 * random.normal(size=(count, assays))
    seen, new = random.random(truth.shape) < 0.4, np.arange(count) < count // 5
    return bits, truth, np.where(seen & ~new[:, None], truth, np.nan), new


def kernel_ridge(kernel, data, ridge):
    out = np.empty(data.shape)
    for column, values in enumerate(data.T):
        seen, mean = ~np.isnan(values), np.nanmean(values)
        weights = np.linalg.solve(kernel[np.ix_(seen, seen)] + ridge * np.eye(seen.sum()), values[seen] - mean)
        out[:, column] = mean + kernel[:, seen] @ weights
    return out


def compare_features(seed, **sizes):
    """For new rows and for known ones: RMSE from the bits, from the similarities, and of tuned kernel ridge."""
    bits, truth, data, new = compounds(seed, **sizes)
    shared = bits.astype(float) @ bits.T
    tanimoto = shared / (np.add.outer(shared.diagonal(), shared.diagonal()) - shared)
    fills = {
        "bits": [rf.complete(data, "bayes", row_features=sparse.csr_array(bits)).filled()],
        "similarities": [rf.complete(data, "bayes", row_features=tanimoto).filled()],
        "kernel ridge": [
            kernel_ridge(each, data, ridge) for each in (tanimoto, shared / 45) for ridge in (0.03, 0.1, 0.3, 1)
        ],
    }
    cells = [np.isnan(data) & (new == which)[:, None] for which in (True, False)]
    return {
        name: [min(root_mean_square((fill - truth)[at]) for fill in each) for at in cells]
        for name, each in fills.items()
    }


if __name__ == "__main__":
    if sys.argv[1] == "features":
        for sizes in ({}, {"rank": 30}, {"count": 4000}):
            print(
                sizes,
                {name: np.round(each, 3).tolist() for name, each in compare_features(0, **sizes).items()},
                flush=True,
            )
    else:
        {"lists": compare_lists, "speed": compare_speed}[sys.argv[1]](*sys.argv[2:])
