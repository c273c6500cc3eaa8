"""The report as one HTML file, with its plots inside it as images of a fixed size."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np
from matplotlib.figure import Figure

from rankfill import __version__
from rankfill.auto.ensemble import StackedEnsemble
from rankfill.common.progress import announce
from rankfill.completion.summary import findings, summarise
from rankfill.diagnosis.diagnosis import diagnose
from rankfill.model.model import Model
from rankfill.report import filling, missingness, quality
from rankfill.report.style import NARROW
from rankfill.report.subject import NothingToPlotError, Subject

_DOTS_PER_INCH = 160


@dataclass(frozen=True)
class _Plot:
    section: str
    name: str
    draw: Callable[[Subject], Figure]
    caption: str


_MASK = "Who gets observed"
_FIT = "The fit"
_TRUST = "How far to trust it"
_PLOTS = (
    _Plot(
        _MASK,
        "Mask and propensities",
        missingness.mask,
        "The table, and the fitted mechanism in the same order. An even colour means that cells are missing evenly. "
        "In a large table, each pixel is the mean of a block of cells. Each panel has its own colour scale.",
    ),
    _Plot(
        _MASK,
        "Calibration",
        missingness.calibration,
        "The mechanism was refitted without some random cells. On the dashed line, it predicts them well; a steeper "
        "curve means that it understates the unevenness. Scores and intervals need only a curve that rises.",
    ),
    _Plot(
        _MASK,
        "Detection",
        missingness.detection,
        "The probability that a cell is detected, given its value, in a sample of rows and columns. Fills are "
        "conditional on the cell having gone undetected.",
    ),
    _Plot(
        _FIT,
        "Series",
        filling.series,
        "The series with most gaps, around their longest. A fill should continue its series, in a band that widens "
        "into the gap. The dashed line is what linear interpolation would give.",
    ),
    _Plot(
        _FIT,
        "Drawn and observed",
        filling.draws,
        "Values drawn for the gaps, beside each column's own. They may differ where the gaps fall in unusual rows, "
        "but should look like values that the column could hold.",
    ),
    _Plot(
        _FIT,
        "Spectrum",
        quality.spectrum,
        "What each dimension adds to the row and column offsets, as a share of the values' standard deviation.",
    ),
    _Plot(
        _FIT,
        "Tuning",
        quality.tuning,
        "The curve that the method followed. An evidence bound should level off; a held-out error should have its "
        "lowest point inside the range.",
    ),
    _Plot(
        _TRUST,
        "Residuals",
        quality.residuals,
        "The mean residual should stay near zero. On a rating scale, each level makes a diagonal stripe. These are "
        "observed cells, unweighted, so their RMSE differs from the summary's, which is weighted towards the gaps.",
    ),
    _Plot(
        _TRUST,
        "Interval coverage",
        quality.coverage,
        "Each half of the held-out cells is judged by intervals calibrated on the other, weighted towards the cells "
        "that are not observed. Cells missing because of their own value cannot be validated this way.",
    ),
)


def _drawn(plot: _Plot, subject: Subject) -> dict[str, object]:
    try:
        figure = plot.draw(subject)
    except NothingToPlotError as reason:
        return {"name": plot.name, "reason": str(reason)}
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    source = base64.b64encode(image.getvalue()).decode()
    wide = figure.get_figwidth() > NARROW[0]
    return {"name": plot.name, "caption": plot.caption, "source": source, "wide": wide}


def _headline(model: Model) -> str:
    """An ensemble's leading candidate, or else the rank."""
    if isinstance(model.scorer, StackedEnsemble):
        gaps = np.maximum(model.shape[0] - model.column_counts[:-1], 1e-9)
        return model.scorer.names[int(np.argmax(model.scorer.weights[:, :-1] @ gaps))]
    return "clicks" if model.clicks else f"rank {model.scorer.rank}"


def _applies(plot: _Plot, model: Model) -> bool:
    """A plot that does not apply is left off the page, with no reason given."""
    if model.clicks and plot.section != _MASK:
        return False
    if plot.draw is missingness.detection:
        return model.censored
    if plot.draw is filling.series:
        return model.schema.order is not None
    return True


def render(subject: Subject, title: str | None) -> str:
    model = subject.model
    cells = subject.aligned
    diagnosis = None
    if cells and len(cells.data):
        diagnosis = diagnose(cells.data, skip=cells.skipped, log=model.scorer.transform.log)

    plots = [plot for plot in _PLOTS if _applies(plot, model)]
    sections: dict[str, list[dict[str, object]]] = {}
    for done, plot in enumerate(plots):
        announce("report", done, len(plots))
        sections.setdefault(plot.section, []).append(_drawn(plot, subject))
    announce("report", len(plots), len(plots))

    summary = summarise(subject.state.model, subject.state.aligned)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=str(title or "Completion report"),
        summary=summary,
        headline=_headline(model.validated),
        findings=findings(subject.state.model, summary),
        certificate=model.scorer.certificate,
        diagnosis=diagnosis,
        sections=sections,
        version=__version__,
    )
