"""A diagnosis in a few plain sentences."""

from typing import TYPE_CHECKING

from rankfill.common.words import plural

if TYPE_CHECKING:
    from rankfill.diagnosis.diagnosis import CellCounts, Diagnosis

_PATTERNS = {
    "complete": "No cell is missing.",
    "uniform": "Nothing in the mask contradicts cells missing evenly, so an ordinary held-out score is a fair guide.",
    "row-by-column": "Some rows or columns are observed more than others, with no clear pattern beyond that.",
    "low-rank": "Which cells a row has follows a pattern beyond its count. The default method uses that pattern.",
}


def advise(
    diagnosis: "Diagnosis",
    values_follow_propensity: bool,
    skewed: bool,
    pile: tuple[float, float] | None,
    ordered_axis: str | None,
) -> tuple[str, ...]:
    """`skewed` says that the values want logarithms, and `pile` is their minimum and its share, where that is large.

    `ordered_axis` names any side that is in the order of time.
    """
    uneven = diagnosis.pattern in ("row-by-column", "low-rank")
    advice = [_PATTERNS[diagnosis.pattern]]
    if uneven and not diagnosis.censored:
        advice.append(_on_unevenness(diagnosis))

    if pile:
        advice.append(_on_pile(*pile, skewed))
    elif skewed:
        advice.append("The values are positive with a long right tail. Fit their logarithms: --log, or log=True.")

    if diagnosis.censored:
        advice.append(_on_censoring(diagnosis))
    elif values_follow_propensity and uneven:
        advice.append(_on_selection_bias(diagnosis))

    for side, counts in (("row", diagnosis.row_counts), ("column", diagnosis.column_counts)):
        if counts.empty:
            advice.append(_on_empty(side, counts, ordered_axis))
    if diagnosis.group_count > 1:
        advice.append(_on_groups(diagnosis))
    return tuple(advice)


def _on_unevenness(diagnosis: "Diagnosis") -> str:
    if diagnosis.effective_size < 0.9 * diagnosis.observed:
        return (
            "An ordinary held-out score describes the cells that tend to be seen. For the whole table, go by the "
            "doubly robust score of `evaluate`."
        )
    return "The unevenness is mild over the table as a whole: the default method should serve as it is."


def _on_pile(minimum: float, share: float, skewed: bool) -> str:
    flags = "--below-limit --log" if skewed else "--below-limit"
    return (
        f"{share:.0%} of the values are exactly {minimum:g}, the lowest. If that stands for undetected, give "
        f"--missing {minimum:g} {flags} (missing= in rankfill.read, and "
        "Bayes(below_limit=True)). If it only marks a gap, give --missing alone."
    )


def _on_censoring(diagnosis: "Diagnosis") -> str:
    return (
        f"The data look censored: a missing cell is predicted lower than an observed one {diagnosis.missing_lower:.0%} "
        "of the time. If low values go undetected, use --below-limit, or Bayes(below_limit=True); otherwise fills "
        "will be too high. List any cells that were never measured in --skip, or skip=."
    )


def _on_selection_bias(diagnosis: "Diagnosis") -> str:
    direction = "higher" if (diagnosis.value_correlation or 0) > 0 else "lower"
    return (
        f"Values are {direction} where cells are more often observed, so the observed mean is biased. If the value "
        "itself decides, no mask can show by how much: a few cells chosen at random can (--reference, or "
        "reference=)."
    )


def _on_empty(side: str, counts: "CellCounts", ordered_axis: str | None) -> str:
    names = ", ".join(counts.examples[:3])
    if counts.empty > 3:
        names += ", ..."
    source = "continue the periods around them" if ordered_axis == f"{side}s" else "rest on the others alone"
    return f"No cell is observed in {plural(counts.empty, side)} ({names}): fills there {source}."


def _on_groups(diagnosis: "Diagnosis") -> str:
    groups = [
        f"{plural(group.rows, 'row')} by {plural(group.columns, 'column')} with row {group.row}"
        for group in diagnosis.groups[:3]
    ]
    if diagnosis.group_count > 3:
        groups.append("...")
    return (
        f"The rows fall into {diagnosis.group_count:,} groups that share no column ({'; '.join(groups)}). "
        "Predictions across groups rest on offsets: no cell links them."
    )
