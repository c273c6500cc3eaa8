"""What a few randomly chosen cells say of the cells that went unobserved."""

import numpy as np

from rankfill.methods.base import Reference
from rankfill.methods.scorer import Posterior, Scorer

_STEPS = 30
# A prior of half a deviation either way keeps a handful of cells from moving every fill.
_PRIOR_CELLS = 4


def tilt_for(scorer: Scorer, reference: Reference) -> float:
    """The tilt at which the scorer's predictions are right on average at the reference cells."""
    assert isinstance(scorer, Posterior)
    transform = scorer.transform
    varied = transform.scales[reference.columns] > 0
    rows, columns = reference.rows[varied], reference.columns[varied]
    means, variances = scorer.scores(rows, columns), np.add(*scorer.variances(rows, columns))
    values, ends = transform.scores(reference.values[varied], columns), transform.ends(columns)
    prior, tilt = _PRIOR_CELLS * float(np.sum(variances)) / max(len(rows), 1), 0.0
    for _ in range(_STEPS if len(rows) else 0):
        errors = np.clip(means - tilt * variances, *ends) - values
        tilt += float((errors.sum() - prior * tilt) / (variances.sum() + prior))
    return tilt
