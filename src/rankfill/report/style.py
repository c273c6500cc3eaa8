"""Figures that stand apart from pyplot and from the user's backend."""

import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from rankfill.data.labels import Labels, identity

INK, MAIN, ACCENT, FAINT = "#2b3440", "#2166ac", "#d6604d", "#9aa5b1"
WIDE, NARROW = (9.6, 3.5), (4.7, 3.5)
_LONGEST_LABEL = 24


def panels(count: int, size: tuple[float, float] | None = None, across: int | None = None) -> tuple[Figure, Any]:
    """A figure, and its `count` axes in rows of `across`."""
    figure = Figure(figsize=size or (WIDE if count > 1 else NARROW), layout="constrained", facecolor="white")
    across = min(across or count, count)
    down = math.ceil(count / across)
    all_axes = [figure.add_subplot(down, across, number) for number in range(1, count + 1)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.tick_params(which="both", color=FAINT, labelcolor=INK, labelsize=9)
    return figure, all_axes


def label_axes(axes: Any, title: str, x_label: str, y_label: str) -> None:
    """Users' text is drawn as typed: a pair of dollar signs is not mathematics."""
    axes.set_title(title, loc="left", fontsize=11, color=INK, parse_math=False)
    axes.set_xlabel(x_label, fontsize=9.5, color=INK, parse_math=False)
    axes.set_ylabel(y_label, fontsize=9.5, color=INK, parse_math=False)


def tick_texts(labels: Labels, positions: Any) -> list[str] | None:
    """The labels, shortened in the middle; or None where the font could not draw them."""
    half = _LONGEST_LABEL // 2
    texts = [" ".join(identity(label).split()) for label in labels.take(positions)]
    texts = [text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}" for text in texts]
    font = get_font(findfont("DejaVu Sans"))
    return texts if all(font.get_char_index(ord(letter)) for letter in "".join(texts)) else None
