"""A fit on one page, and each of its plots as a matplotlib Figure.

A loaded model needs `data` for the plots of its cells. A plot that a fit cannot have raises an InputError.
"""

from typing import Any

from matplotlib.figure import Figure

from rankfill.common.files import atomic, no_wider_than
from rankfill.completion.completion import Completion
from rankfill.effects.effects import Effect
from rankfill.io.destination import require_destination
from rankfill.io.source import Source
from rankfill.report import filling, missingness, page, quality
from rankfill.report.subject import Subject

__all__ = [
    "calibration",
    "coverage",
    "detection",
    "draws",
    "effect",
    "lines",
    "mask",
    "residuals",
    "spectrum",
    "tuning",
    "write",
]


def write(fit: Completion, path: Source, *, data: Any = None, title: str | None = None) -> None:
    """Write one self-contained HTML page. It takes a refit, for the plots of held-out cells."""
    subject = Subject.of(fit, data)
    require_destination(path, table=False)
    text = page.render(subject, title)
    mode = subject.aligned.data.mode if subject.aligned else subject.state.mode
    with subject.state.working(), no_wider_than(mode), atomic(path) as partial:
        partial.write_text(text, "utf-8", errors="replace")


def mask(fit: Completion, data: Any = None) -> Figure:
    """The observed cells beside their propensities, with rows and columns in a revealing order."""
    return missingness.mask(Subject.of(fit, data))


def calibration(fit: Completion, data: Any = None) -> Figure:
    """The share of cells that are observed, against their propensity as fitted without them."""
    return missingness.calibration(Subject.of(fit, data))


def detection(fit: Completion, data: Any = None) -> Figure:
    """The probability of detection against the value, for a fit with detection limits."""
    return missingness.detection(Subject.of(fit, data))


def spectrum(fit: Completion) -> Figure:
    """The singular values of the low-rank part, as each one's root mean square over the cells."""
    return quality.spectrum(Subject.of(fit))


def tuning(fit: Completion) -> Figure:
    """Held-out error against the tuned setting or, for the low-rank model, the evidence bound by sweep."""
    return quality.tuning(Subject.of(fit))


def residuals(fit: Completion, data: Any = None) -> Figure:
    """Held-out residuals against the predictions, and their histogram. A loaded model's are in sample."""
    return quality.residuals(Subject.of(fit, data))


def coverage(fit: Completion) -> Figure:
    """The share of held-out values that intervals cover, by level and by propensity."""
    return quality.coverage(Subject.of(fit))


def draws(fit: Completion, data: Any = None) -> Figure:
    """For the columns with most gaps, the values drawn for those beside the observed ones."""
    return filling.draws(Subject.of(fit, data))


def lines(fit: Completion, data: Any = None) -> Figure:
    """For a table in order, the series with most gaps: their values, their fills and any intervals."""
    return filling.series(Subject.of(fit, data))


def effect(result: Effect) -> Figure:
    """The treated units as observed and as completed, and the difference by period since treatment."""
    return filling.effect(result)
