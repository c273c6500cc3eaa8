"""A short digest of each row's cells, which tells rows apart and shows when one has changed."""

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.engine.kernels.compiling import kernel


@kernel
def digest_rows(starts: Integers, indices: Integers, bits: Integers, out: Integers) -> None:
    """starts (rows + 1), indices (cells), bits (cells): each value's 64 bits, out (rows). An empty row gets 0."""
    for row in range(len(starts) - 1):
        total = np.uint64(0)
        for cell in range(starts[row], starts[row + 1]):
            mixed = bits[cell] + np.uint64(indices[cell] + 1) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += mixed ^ (mixed >> np.uint64(31))
        out[row] = total
