"""The axes of a study's panels: their scales, ticks, titles and legends."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator
from matplotlib.transforms import ScaledTranslation, Transform

from playground.report import drawing as draw

LETTER = 0.07  # inches, of small text


def finish(axes: Axes, heading: str, x_label: str, grid: Any = "y") -> None:
    draw.title(axes, draw.plain(heading, 52))
    axes.set_xlabel(draw.plain(x_label, 80), fontsize=9, color=draw.INK, parse_math=False)
    axes.grid(axis=grid, color=draw.RULE)


def name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names, **draw.LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.7)


def ticks_at(axes: Axes, values: Iterable[float]) -> None:
    """A tick at each x. The scale is logarithmic if that spaces them more evenly."""
    ticks = np.array(sorted(values), float)
    if len(ticks) > 2 and ticks[0] > 0 and _unevenness(np.log(ticks)) < _unevenness(ticks):
        _log_x(axes)
    axes.set_xticks(ticks)
    axes.set_xticks([], minor=True)
    axes.xaxis.set_major_formatter("{x:g}")


def log_if_wide(axes: Axes) -> None:
    if 0 < 10 * axes.dataLim.ymin < axes.dataLim.ymax:
        draw.logarithmic(axes)


def over_decades(axes: Axes) -> None:
    """A logarithmic x, for sizes."""
    if axes.dataLim.xmin > 0 and math.isfinite(axes.dataLim.xmin):
        _log_x(axes)
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if axes.dataLim.xmax < 100 * axes.dataLim.xmin else (1,))
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xticks([], minor=True)


def within_shares(limits: tuple[float, float], estimates: list[dict[str, Any]]) -> tuple[float, float]:
    """Where every seed's value lies from 0 to 1 the axis does too, though a t-interval may not."""
    if not all(0 <= value <= 1 for each in estimates for value in each["values"] if value is not None):
        return limits
    low, high = limits
    margin = 0.04 * (min(high, 1) - max(low, 0))
    return max(low, -margin), min(high, 1 + margin)


def legend(axes: Axes) -> None:
    """Below the panel, where it hides nothing."""
    below = shifted(axes, axes.transAxes, y=-0.47)
    draw.legend(axes, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=legend_columns(axes))


def legend_columns(axes: Axes) -> int:
    """Of a legend: as many as fit under a panel of half the width."""
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
    return max(1, int(draw.WIDTH / 2 / (0.55 + LETTER * longest)))


def shifted(axes: Axes, transform: Transform, x: float = 0, y: float = 0) -> Transform:
    """By inches."""
    return transform + ScaledTranslation(x, y, draw.figure_of([axes]).dpi_scale_trans)


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    name, stop, rest = axes.get_xlabel().partition(". ")
    axes.xaxis.label.set_text(f"{name} (log scale){stop}{rest}")


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return gaps.std() / gaps.mean()
