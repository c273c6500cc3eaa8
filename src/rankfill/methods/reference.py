"""What a few randomly chosen cells say of the cells that went unobserved."""

import numpy as np

from rankfill.methods.base import Reference
from rankfill.methods.scorer import Posterior, Scorer

_STEPS = 30
# A prior of half a standard deviation either way keeps a handful of cells from moving every fill.
_PRIOR_CELLS = 4


def tilt_for(scorer: Scorer, reference: Reference) -> float:
    """The tilt at which the scorer's predictions are right on average at the reference cells."""
    assert isinstance(scorer, Posterior)
    transform = scorer.transform
    varied = transform.scales[reference.columns] > 0
    rows, columns = reference.rows[varied], reference.columns[varied]
    if not len(rows):
        return 0.0

    means = scorer.scores(rows, columns)
    variances = np.add(*scorer.variances(rows, columns))
    values = transform.scores(reference.values[varied], columns)
    ends = transform.ends(columns)
    prior_precision = _PRIOR_CELLS * float(np.sum(variances)) / len(rows)

    tilt = 0.0
    for _ in range(_STEPS):
        errors = np.clip(means - tilt * variances, *ends) - values
        tilt += float((errors.sum() - prior_precision * tilt) / (variances.sum() + prior_precision))
    return tilt
