"""A diagnosis in a few plain sentences."""

from typing import TYPE_CHECKING

from rankfill.common.words import plural

if TYPE_CHECKING:
    from rankfill.diagnosis.diagnosis import Diagnosis

_PATTERNS = {
    "complete": "No cell is missing.",
    "uniform": "Nothing in the mask contradicts cells missing evenly, so an ordinary held-out score is a fair guide.",
    "row-by-column": "Some rows or columns are observed more than others, with no clear pattern beyond that.",
    "low-rank": "Which cells a row has follows a pattern beyond its count. The default method uses that pattern.",
}

ORDERED = (
    'Each row is much like the one before. If they are in the order of time, say so: --order rows, or order="rows".'
)


def advise(
    found: "Diagnosis", moves: bool, skewed: bool, pile: tuple[float, float] | None, ordered: str | None
) -> tuple[str, ...]:
    """`moves` says that values go with propensity, `skewed` that they want logarithms; `pile` is at their minimum.
    `ordered` names any side that is in the order of time."""
    advice, uneven = [_PATTERNS[found.pattern]], found.pattern in ("row-by-column", "low-rank")
    if uneven and found.effective_size < 0.9 * found.observed and not found.censored:
        advice.append(
            "An ordinary held-out score describes the cells that tend to be seen. For the whole table, go by the "
            "doubly robust score of `evaluate`."
        )
    elif uneven and not found.censored:
        advice.append("The unevenness is mild over the table as a whole: the default method should serve as it is.")
    if pile:
        advice.append(
            f"{pile[1]:.0%} of the values are exactly {pile[0]:g}, the lowest. If that stands for undetected, give "
            f"--missing {pile[0]:g} --below-limit{' --log' * skewed} (missing= in rankfill.read, and "
            "Bayes(below_limit=True)). If it only marks a gap, give --missing alone."
        )
    elif skewed:
        advice.append("The values are positive with a long right tail. Fit their logarithms: --log, or log=True.")
    if found.censored:
        advice.append(
            f"The data look censored: a missing cell is predicted lower than an observed one {found.missing_lower:.0%} "
            "of the time. If low values go undetected, use --below-limit, or Bayes(below_limit=True); otherwise fills "
            "will be too high. List any cells that were never measured in --skip, or skip=."
        )
    elif moves and uneven:
        direction = "higher" if (found.value_correlation or 0) > 0 else "lower"
        advice.append(
            f"Values are {direction} where cells are more often observed, so the observed mean is biased. If the value "
            "itself decides, no mask can show by how much: a few cells chosen at random can (--reference, or "
            "reference=)."
        )
    for side, counts in (("row", found.row_counts), ("column", found.column_counts)):
        if counts.empty:
            names = ", ".join(counts.examples[:3]) + (", ..." if counts.empty > 3 else "")
            source = "continue the periods around them" if ordered == f"{side}s" else "rest on the others alone"
            advice.append(f"No cell is observed in {plural(counts.empty, side)} ({names}): fills there {source}.")
    if found.group_count > 1:
        groups = [
            f"{plural(group.rows, 'row')} by {plural(group.columns, 'column')} with row {group.row}"
            for group in found.groups[:3]
        ]
        advice.append(
            f"The rows fall into {found.group_count:,} groups that share no column ({'; '.join(groups)}"
            f"{'; ...' * (found.group_count > 3)}). Predictions across groups rest on offsets: no cell links them."
        )
    return tuple(advice)
