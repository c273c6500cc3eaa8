import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SCRIPT = """
suppressMessages(library(softImpute))
given <- as.numeric(commandArgs(TRUE))
cells <- matrix(readBin("cells", "double", 3 * given[1]), ncol = 3)
x <- Incomplete(cells[, 1] + 1, cells[, 2] + 1, cells[, 3])
set.seed(0)
seconds <- system.time(fit <- suppressWarnings(
  softImpute(x, rank.max = given[3], lambda = given[2], type = "als", thresh = 0, maxit = given[4])
))[["elapsed"]]
status <- readLines("/proc/self/status")
peak <- as.numeric(gsub("[^0-9]", "", status[startsWith(status, "VmHWM")])) / 2^20
writeBin(c(seconds, peak, length(fit$d), nrow(fit$u), fit$d, fit$u, fit$v), "fit")
"""


def factorise(train, penalty, rank, sweeps):
    """Seconds and factors from R's softImpute, and R's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        np.stack([train.row, train.col, train.data], dtype=float).tofile(Path(folder, "cells"))
        Path(folder, "fit.R").write_text(SCRIPT)
        command = [os.environ.get("RANKFILL_RSCRIPT", "Rscript"), "fit.R", train.nnz, penalty, rank, sweeps]
        subprocess.run(list(map(str, command)), cwd=folder, check=True)
        numbers = np.fromfile(Path(folder, "fit"))
    rank, height = map(int, numbers[2:4])
    roots, left, right = np.split(numbers[4:], [rank, rank + rank * height])
    factors = (side.reshape(rank, -1).T * np.sqrt(roots) for side in (left, right))
    return (numbers[0], *factors), numbers[1]
