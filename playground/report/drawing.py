"""The look that all plots share. It is set on each figure, so the caller's matplotlib settings stay as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from playground.common.terminal import printable
from playground.evaluation.scores import Proportion, percent

INK, GREY, RULE = "#1f2933", "#9aa5b1", "#e4e7eb"
BLUE, ORANGE, GREEN, PURPLE = COLOURS = "#2563c9", "#d9631e", "#1b8a6b", "#8a4fbf"
MANY_COLOURS = (*COLOURS, "#c2255c", "#0e91b0", "#8c6d1f", INK)
WIDTH = 11.0
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that may come from a task or a model


def panels(rows: int, columns: int, height: float = 2.6, left: float = 0.6, gap: float = 0.25) -> list[Axes]:
    """A new figure's axes. Margins are in inches and fixed, because a layout engine would draw everything twice."""
    total = rows * height
    margins = {"left": left / WIDTH, "right": 1 - 0.2 / WIDTH, "top": 1 - 0.4 / total, "bottom": 0.5 / total}
    spacing = margins | {"wspace": gap, "hspace": 0.95 / (height - 0.9)}
    grid = Figure(figsize=(WIDTH, total), facecolor="white").subplots(rows, columns, squeeze=False, gridspec_kw=spacing)
    for axes in grid.flat:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(GREY)
        axes.tick_params(length=0, pad=6, labelsize=9, labelcolor=INK)
        axes.set_axisbelow(True)
    return list(grid.flat)


def figure_of(axes: list[Axes]) -> Figure:
    figure = axes[0].figure
    assert isinstance(figure, Figure)
    return figure


def title(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="left", y=1.04, fontsize=10.5, fontweight="bold", color=INK, **LITERAL)


def nothing(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, "not measured in this run", color=GREY, ha="center", transform=axes.transAxes)


def curve(axes: Axes, steps: np.ndarray, values: np.ndarray, colour: str = BLUE, label: str = "") -> None:
    """A moving average over the faint raw values."""
    if len(steps):
        axes.plot(steps, values, color=colour, alpha=0.22, linewidth=0.8)
        marker = "." if len(steps) < 10 else ""  # one point makes no line
        axes.plot(steps, smooth(values), color=colour, linewidth=1.9, marker=marker, label=label, clip_on=False)


def smooth(values: np.ndarray) -> np.ndarray:
    """The mean of each value's neighbours on both sides, so the curve does not lag."""
    window = np.ones(2 * min(len(values) // 14, 8) + 1)
    return np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")


def over_steps(axes: Axes, heading: str, xlabel: str = "RL step", shares: bool = False) -> None:
    """Finish a panel of curves."""
    title(axes, heading)
    if not axes.lines:
        return nothing(axes)
    axes.grid(axis="y", color=RULE)
    axes.set_xlabel(xlabel, fontsize=9, color=INK)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    if shares:
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.yaxis.set_major_formatter("{x:g}")
    legend(axes)


def logarithmic(axes: Axes) -> None:
    """A log scale. Where there are values below 0, or at it, it is linear between −1 and 1."""
    if axes.dataLim.ymin > 0:
        is_narrow = axes.dataLim.ymax < 50 * axes.dataLim.ymin
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1, 3)))
    else:
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.minorticks_off()
    title(axes, f"{axes.get_title('left')} (log scale)")
    axes.yaxis.set_major_formatter("{x:g}")


def legend(axes: Axes, **placing: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        key = axes.legend(fontsize=8.5, edgecolor="none", handlelength=1.2, labelspacing=0.3, **placing)
        for text in key.get_texts():
            text.set(**LITERAL)


def bars(axes: Axes, shares: Mapping[float, Proportion | None], colour: str, thickness: float, label: str = "") -> None:
    """Horizontal bars at the given heights, each with its interval and its value."""
    for y, share in shares.items():
        if share:
            axes.barh(y, share.value, thickness, color=colour, label=label)
            axes.plot(share.interval, (y, y), color=INK, linewidth=1)
            axes.text(1.03, y, percent(share.value), fontsize=9, color=INK, va="center")
            label = ""


def over_rows(axes: Axes, heading: str, names: list[str]) -> None:
    """Finish a panel of bars. Row i is at height i, from the top."""
    title(axes, heading)
    if not axes.patches:
        return nothing(axes)
    axes.set(xlim=(0, 1.14), ylim=(len(names) - 0.4, -0.6))
    axes.spines["bottom"].set_bounds(0, 1)
    axes.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
    axes.set_yticks(range(len(names)), names, **LITERAL)
    axes.grid(axis="x", color=RULE)


def plain(name: str, limit: int = 20) -> str:
    """A name from a task file, fit for a label. Control characters would make the SVG invalid."""
    name = printable(name, keep="")
    return name if len(name) <= limit else f"{name[: limit - 1]}…"
