import time

import numpy as np
from cmfrec import CMF


def predict(train, wanted):
    """40 factors, implicit features at weight 0.5 and 15 sweeps, with the penalty tuned on a tenth of training."""

    def fitted(cells, penalty):
        model = CMF(k=40, lambda_=penalty, add_implicit_features=True, w_implicit=0.5, niter=15, verbose=False)
        return model.fit(cells)

    held = np.random.default_rng(1).random(train.nnz) < 0.1
    rest = type(train)((train.data[~held], (train.row[~held], train.col[~held])), train.shape)

    def error(penalty):
        return np.mean((fitted(rest, penalty).predict(train.row[held], train.col[held]) - train.data[held]) ** 2)

    return fitted(train, min((0.1, 0.3, 1.0, 3.0, 6.0, 10.0, 15.0, 25.0, 40.0, 80.0), key=error)).predict(*wanted)


def factorise(train, weights, penalty, rank, sweeps):
    """Seconds and factors, by conjugate gradients in single precision."""
    # In 3.5.1 the column step reads the weights in their given order, so any other order solves another problem.
    order = np.lexsort((train.row, train.col))
    train, weights = type(train)((train.data[order], (train.row[order], train.col[order])), train.shape), weights[order]
    model = CMF(
        k=rank,
        lambda_=penalty,
        use_cg=True,
        use_float=True,
        finalize_chol=False,
        user_bias=False,
        item_bias=False,
        center=False,
        niter=sweeps,
        precompute_for_predictions=False,
        verbose=False,
    )
    start = time.perf_counter()
    model.fit(train, W=weights)
    return time.perf_counter() - start, model.A_, model.B_
