import time

import numpy as np
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse

BURN_IN = 5


def trace(train, wanted, rank, draws=200, features=(None, None)):
    """(seconds, mean prediction so far) every ten draws, from ids and each side's mask scaled by 1/√count.

    The time spent on predicting is left out.
    """
    start = time.perf_counter()
    mask = sparse.csr_matrix((np.ones(train.nnz), (train.row, train.col)), train.shape)
    tables, groups = [], []
    for side, given in zip((mask, mask.T.tocsr()), features, strict=True):
        scaled = sparse.diags(np.maximum(side.getnnz(axis=1), 1) ** -0.5) @ side
        parts = [sparse.identity(side.shape[0]), scaled] + ([] if given is None else [sparse.csr_matrix(given)])
        tables.append(sparse.hstack(parts, format="csr"))
        groups += [part.shape[1] for part in parts]
    seen, asked = (
        [RelationBlock(lines, table) for lines, table in zip(cells, tables, strict=True)]
        for cells in ((train.row, train.col), wanted)
    )
    total, points, nothing = np.zeros(len(wanted[0])), [], sparse.csr_matrix((len(wanted[0]), 0))

    def record(draw, model, *_):
        nonlocal start, total
        paused = time.perf_counter()
        if draw >= BURN_IN:
            total += model.predict_score(nothing, asked)
        if draw % 10 == 9:
            points.append((paused - start, total / (draw + 1 - BURN_IN)))
        start += time.perf_counter() - paused
        return False, None

    model = MyFMRegressor(rank=rank, random_seed=0)
    model.fit(None, train.data, X_rel=seen, n_iter=draws, n_kept_samples=1, group_shapes=groups, callback=record)
    return points
