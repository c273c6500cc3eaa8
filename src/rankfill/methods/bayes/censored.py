"""Fitting when low values go undetected: every missing cell is evidence, and the detection curve is learned too.

Each missing cell enters a sweep as a Gaussian pseudo-observation with the slope and curvature of its own likelihood.
On a flat curve it has no weight, so cells that are missing at random change nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri

from rankfill import limits
from rankfill.arrays import Booleans, Floats, Integers
from rankfill.data import Labels
from rankfill.engine.cells import Local, local_cells
from rankfill.engine.layout import Axis, Layout
from rankfill.engine.shard import Shard
from rankfill.errors import InputError, LimitError
from rankfill.methods.base import Problem
from rankfill.methods.bayes.detection import HARD_SLOPE, Detection, hazard, without_site
from rankfill.methods.bayes.estimate import BayesEstimate, estimate_of
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.search import Source
from rankfill.methods.bayes.sweep import State, sweep
from rankfill.progress import announce
