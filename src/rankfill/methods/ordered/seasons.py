"""The lengths of a series' seasons, and each line's mean by phase."""

import numpy as np
import scipy

from rankfill.common.arrays import Booleans, Floats, Integers

_CYCLES = {"second": (86_400, 7 * 86_400, 365.25 * 86_400), "month": (12,)}
_FEWEST_CYCLES, _LONGEST = 3, 2_000
_MOST_LINES = 64
_LEAST_RISE, _LEAST_SECOND_RISE = 0.02, 0.01  # of the autocorrelation, at a season and at a multiple of it


def calendar_seasons(unit: str, step: float) -> list[int]:
    """Days, weeks and years, in periods."""
    return [round(cycle / step) for cycle in _CYCLES.get(unit, ()) if 1.9 < cycle / step <= _LONGEST]


def _autocorrelation(values: Floats) -> Floats:
    seen, size = ~np.isnan(values), scipy.fft.next_fast_len(len(values) + _LONGEST + 2)
    products, pairs = (
        scipy.fft.irfft(np.sum(np.abs(scipy.fft.rfft(each, size, axis=0)) ** 2, axis=1), size)[
            : min(len(values), _LONGEST + 2)
        ]
        for each in (np.nan_to_num(values), seen.astype(float))
    )
    return np.asarray(products / np.maximum(pairs, 1))


def find_seasons(values: Floats, calendar: list[int]) -> list[int]:
    """At most two, the second a multiple of the first. `values` (periods, lines) are in standard units."""
    curve = _autocorrelation(values[:, :: 1 + values.shape[1] // _MOST_LINES])
    lags = np.arange(2, min(len(values) // _FEWEST_CYCLES, len(curve) - 2) + 1)
    # A peak is measured against the half cycles on either side, which cancels a trend.
    after = np.minimum(lags + lags // 2, len(curve) - 1)
    rises = np.minimum(curve[lags] - (curve[lags - lags // 2] + curve[after]) / 2, 1)
    chance = 4 / np.sqrt(max(np.sum(~np.isnan(values)), 1))
    peaks = (curve[lags] >= curve[lags - 1]) & (curve[lags] >= curve[lags + 1]) & (rises > _LEAST_RISE + chance)
    named = [each for each in calendar if each in lags[rises > chance]]
    if not (named or peaks.any()):
        return []
    if named:
        first = named[0]
    else:
        first = int(lags[peaks & (rises >= 0.5 * rises[peaks].max())][0])
        near = lags[peaks & (lags >= first) & (lags < 1.5 * first)]
        first = int(near[curve[near].argmax()])
    multiples = np.arange(2 * first, min(lags[-1], len(curve) - 1 - first, 31 * first) + 1, first)
    rises = curve[multiples] - (curve[multiples - first] + curve[multiples + first]) / 2
    if not np.any(rises > _LEAST_SECOND_RISE + chance):
        return [first, *(each for each in calendar if each in multiples)][:2]
    return [first, int(multiples[rises >= 0.7 * rises.max()][0])]


def phase_means(values: Floats, seen: Booleans, phases: Integers, season: int) -> Floats:
    """(season, lines), from completed values, shrunk by as much as chance would give.

    A second, longer season has too few cycles for means of its own, and is left to its lags.
    """
    rest = (values - scipy.ndimage.uniform_filter1d(values, season, axis=0)) * seen
    counts, sums = np.zeros((2, season, values.shape[1]))
    np.add.at(counts, phases % season, seen)
    np.add.at(sums, phases % season, rest)
    total, found = counts.sum(axis=0), np.sum(counts > 0, axis=0)
    between = np.sum(sums**2 / np.maximum(counts, 1), axis=0)
    within = np.maximum(np.sum(rest**2, axis=0) - between, 0) / np.maximum(total - found, 1) + 1e-12
    signal = np.maximum(between - found * within, 0) / np.maximum(total, 1) * (total > 1.5 * found)
    return np.asarray(sums * signal / (counts * signal + within))
