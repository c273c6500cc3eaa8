"""The lengths of the seasons in time series, and each series' mean by phase."""

import numpy as np
import scipy

from rankfill.common.arrays import Booleans, Floats, Integers

_CYCLES = {"second": (86_400, 7 * 86_400, 365.25 * 86_400), "month": (12,)}
_FEWEST_CYCLES = 3
_LONGEST_SEASON = 2_000  # in periods
_MOST_PHASES = 96
_MOST_SERIES = 64  # to pool the autocorrelation over
_LEAST_RISE = 0.02  # of the autocorrelation, at a season
_LEAST_SECOND_RISE = 0.01  # and at a multiple of it


def calendar_cycles(unit: str, step: float) -> list[float]:
    """Days, weeks and years, in periods."""
    return [cycle / step for cycle in _CYCLES.get(unit, ()) if cycle / step >= 2]


def calendar_seasons(unit: str, step: float) -> list[int]:
    """The same in whole periods, as far as a lag can reach."""
    return [round(cycle) for cycle in calendar_cycles(unit, step) if cycle <= _LONGEST_SEASON]


def phase_count(season: float) -> int:
    """A phase is a period or, where those are many, an even bin of them."""
    return min(round(season), _MOST_PHASES)


def phases_of(times: Floats, season: float) -> Integers:
    count = phase_count(season)
    return np.asarray(np.floor(times * count / season + 0.25).astype(np.int64) % count)


def _lagged_products(values: Floats) -> Floats:
    """For each lag, Σ values[t] · values[t + lag] over all periods and series."""
    size = scipy.fft.next_fast_len(len(values) + _LONGEST_SEASON + 2)
    spectrum = np.sum(np.abs(scipy.fft.rfft(values, size, axis=0)) ** 2, axis=1)
    lag_count = min(len(values), _LONGEST_SEASON + 2)
    return np.asarray(scipy.fft.irfft(spectrum, size)[:lag_count])


def _autocorrelation(values: Floats) -> Floats:
    seen = ~np.isnan(values)
    products = _lagged_products(np.nan_to_num(values))
    pair_counts = _lagged_products(seen.astype(float))
    return np.asarray(products / np.maximum(pair_counts, 1))


def find_seasons(values: Floats, calendar: list[int]) -> list[int]:
    """At most two, the second a multiple of the first. `values` (periods, series) are in standard units.

    A steep trend hides a season from the values' autocorrelation, and noise hides a long one from their changes'.
    """
    values = values[:, :: 1 + values.shape[1] // _MOST_SERIES]
    changes = np.ma.masked_invalid(np.diff(values, axis=0))
    changes = (changes - changes.mean(axis=0)) / (changes.std(axis=0) + 1e-9)
    standard_changes = changes.filled(np.nan)
    of_changes = _autocorrelation(standard_changes)
    of_changes[1:2] = np.maximum(of_changes[1:2], 0)  # noise alone makes it negative, and the next lag then a peak
    return _seasons_in(values, _autocorrelation(values), calendar) or _seasons_in(
        standard_changes, of_changes, calendar
    )


def _seasons_in(values: Floats, correlations: Floats, calendar: list[int]) -> list[int]:
    lags = np.arange(2, min(len(values) // _FEWEST_CYCLES, len(correlations) - 2) + 1)
    noise_margin = 4 / np.sqrt(max(np.sum(~np.isnan(values)), 1))  # four standard errors of a correlation

    first = _first_season(correlations, lags, calendar, noise_margin)
    if first is None:
        return []

    longest = min(lags[-1], len(correlations) - 1 - first, 31 * first)
    multiples = np.arange(2 * first, longest + 1, first)
    rises = correlations[multiples] - (correlations[multiples - first] + correlations[multiples + first]) / 2
    if np.any(rises > _LEAST_SECOND_RISE + noise_margin):
        return [first, int(multiples[rises >= 0.7 * rises.max()][0])]
    from_calendar = [season for season in calendar if season in multiples]
    return [first, *from_calendar[:1]]


def _first_season(correlations: Floats, lags: Integers, calendar: list[int], noise_margin: float) -> int | None:
    """The calendar's shortest at which the autocorrelation rises, or else its first clear peak."""
    # A peak is measured against the half cycles on either side, which cancels a trend.
    at_lags = correlations[lags]
    before = correlations[lags - lags // 2]
    after = correlations[np.minimum(lags + lags // 2, len(correlations) - 1)]
    rises = np.minimum(at_lags - (before + after) / 2, 1)
    for season in calendar:
        if season in lags[rises > noise_margin]:
            return season

    is_local_maximum = (at_lags >= correlations[lags - 1]) & (at_lags >= correlations[lags + 1])
    is_peak = is_local_maximum & (rises > _LEAST_RISE + noise_margin)
    if not is_peak.any():
        return None
    shortest = int(lags[is_peak & (rises >= 0.5 * rises[is_peak].max())][0])
    nearby = lags[is_peak & (lags >= shortest) & (lags < 1.5 * shortest)]
    return int(nearby[correlations[nearby].argmax()])


def phase_means(values: Floats, seen: Booleans, phases: Integers, season: int) -> Floats:
    """(season, series), from completed values, shrunk as the random effects of a one-way analysis of variance.

    A second, longer season has too few cycles for means of its own, and is left to its lags.
    """
    detrended = (values - scipy.ndimage.uniform_filter1d(values, season, axis=0)) * seen
    counts, sums = np.zeros((2, season, values.shape[1]))
    np.add.at(counts, phases % season, seen)
    np.add.at(sums, phases % season, detrended)

    cell_counts = counts.sum(axis=0)
    phase_counts = np.sum(counts > 0, axis=0)
    between_squares = np.sum(sums**2 / np.maximum(counts, 1), axis=0)
    within_squares = np.maximum(np.sum(detrended**2, axis=0) - between_squares, 0)
    noise = within_squares / np.maximum(cell_counts - phase_counts, 1) + 1e-12
    has_repeats = cell_counts > 1.5 * phase_counts
    signal = np.maximum(between_squares - phase_counts * noise, 0) / np.maximum(cell_counts, 1) * has_repeats
    return np.asarray(sums * signal / (counts * signal + noise))
