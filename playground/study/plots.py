"""A study's plots, drawn from its results alone."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from playground.report import drawing as draw
from playground.runs.sizes import SIZES
from playground.study.grid import is_number, short_keys, shown
from playground.study.results import Results, values_of
from playground.study.schema import Design, Series, point_of

Panel = Callable[[Axes], None]
LETTER = 0.075  # inches, in the label of a row
SEEDS: dict[str, Any] = {"alpha": 0.5, "markersize": 4, "mew": 0}
X_LABELS = {"step": "Step", "tokens": "Tokens trained on", "seconds": "Seconds of training"}


def plot_study(results: Results) -> Figure:
    """The measure, and the panels under `plot` or else the measures beside it. The first panel is the legend too."""
    design = Design.model_validate(results["study"])
    plot, own = design.plot, partial(_seeds, results, design.measure)
    panels: list[Panel] = [partial(_curve, results, column, x) for column in plot.curve for x in plot.x]
    panels += [partial(_scatter, results, *pair) for pair in plot.pairs(design.measure)]
    panels += [partial(_series, results, series) for series in plot.series]
    beside: list[Panel] = [partial(_seeds, results, name) for name in design.beside]
    if axis := _axis(design):
        sweeps: list[Panel] = [partial(_sweep, results, axis, name) for name in (design.measure, *design.beside)]
        flops = [arm["flops"] for arm in results["arms"].values() if arm["flops"]]
        if flops and max(flops) > 1.5 * min(flops):
            sweeps.insert(1, partial(_compute, results, axis))
        has_legend = bool(plot.curve or plot.against)  # these colour each arm, as the panel of rows does
        return _figure(results, [*sweeps, *[own] * has_legend, *panels], has_rows=has_legend)
    if len(design.cells) == 1 and plot.series:
        return _figure(results, panels)
    return _figure(results, [own, *beside[: 1 - len(panels) % 2], *panels] if panels else [own, *beside])


def plot_measures(results: Results) -> Figure:
    """Every measure, and then every effect seed by seed."""
    design = Design.model_validate(results["study"])
    panels: list[Panel] = [partial(_seeds, results, name) for name in design.measured]
    effects = results["effects"] if design.effects or not design.grid else []  # a grid has too many differences
    return _figure(results, panels + [partial(_effect, results, effect) for effect in effects])


def save_plots(results: Results, folder: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, plot in {"plot.png": plot_study, "measures.png": plot_measures}.items():
            plot(results).savefig(folder / name, dpi=90, metadata={"Software": None})


def _figure(results: Results, panels: list[Panel], has_rows: bool = True) -> Figure:
    """`has_rows` makes room for a panel with a row for each arm."""
    columns = min(len(panels), 2)
    height = max(3.0, 1.1 + 0.28 * len(results["arms"])) if has_rows else 3.6
    left = max(0.8, 0.3 + LETTER * max(map(len, _labels(results)))) if has_rows else 0.8
    gap = (left + 0.2) / (draw.WIDTH / 2 - left - 0.2)  # as a share of a panel's width
    grid = draw.panels(math.ceil(len(panels) / columns), columns, height, left, gap)
    for axes, panel in zip(grid, panels, strict=False):
        panel(axes)
    for axes in grid[len(panels) :]:
        axes.remove()
    return draw.figure_of(grid)


def _labels(results: Results) -> list[str]:
    failed = Counter(failure["arm"] for failure in results["failures"])
    return [draw.plain(arm, 36) + (f" ({failed[arm]} failed)" if failed[arm] else "") for arm in results["arms"]]


def _colours(results: Results) -> dict[str, str]:
    baseline, *others = results["arms"]
    return {baseline: draw.GREY if others else draw.BLUE} | dict(zip(others, cycle(draw.MANY_COLOURS)))


def _row(axes: Axes, y: float, estimate: dict[str, Any], colour: str) -> None:
    """Each seed as a dot, always at the same height within its row, above the mean and its interval."""
    values = np.array(estimate["values"], float)
    axes.plot(values, y + np.linspace(-0.34, -0.16, len(values)), "o", color=colour, **SEEDS)
    if estimate["interval"]:
        axes.plot(estimate["interval"], (y, y), color=colour, linewidth=2)
    if estimate["mean"] is not None:
        axes.plot(estimate["mean"], y, "D", color=colour, markersize=6)


def _seeds(results: Results, measure: str, axes: Axes) -> None:
    labels = _labels(results)
    for y, (arm, colour) in enumerate(_colours(results).items()):
        _row(axes, y, values_of(results["arms"], arm, measure), colour)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.7)
    _finish(axes, measure, "Dots are seeds. Bars are 95% intervals of the mean.", grid="x")


def _effect(results: Results, effect: dict[str, Any], axes: Axes) -> None:
    _row(axes, 0, effect, draw.INK)
    axes.axvline(0, color=draw.ORANGE, linewidth=1)
    axes.set(yticks=[], ylim=(0.5, -0.7))
    _finish(axes, effect["label"] or effect["of"], f"Paired difference in {effect['measure']}", grid="x")


def _curve(results: Results, column: str, x: str, axes: Axes) -> None:
    ends, tails = [], []
    for arm, colour in _colours(results).items():
        curves = results["arms"][arm]["curves"]
        xs, ys = (np.array(curves.get(name, []), float) for name in (f"x.{x}", column))
        if (known := np.isfinite(ys)).any():
            marker = "." if known.sum() < 10 else ""
            axes.plot(xs[known], ys[known], color=colour, linewidth=1.7, marker=marker, label=arm)
            ends.append(ys[known].min())
            tails.append(ys[known][known.sum() // 8 :].max())
    if ends and column.endswith("loss") and (span := max(tails) - min(ends)):  # the first steps would flatten the rest
        axes.set_ylim(min(ends) - 0.05 * span, max(tails) + 0.05 * span)
    _finish(axes, f"{column}, mean over seeds", X_LABELS[x])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=x != "seconds", steps=[1, 2, 5]))
    if x == "tokens":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _scatter(results: Results, y: str, x: str, axes: Axes) -> None:
    for arm, colour in _colours(results).items():
        xs, ys = (values_of(results["arms"], arm, name) for name in (x, y))
        if xs["mean"] is not None and ys["mean"] is not None:
            seeds = (np.array(each["values"], float) for each in (xs, ys))
            axes.plot(*seeds, "o", color=colour, **SEEDS)
            axes.errorbar(xs["mean"], ys["mean"], _half(ys), _half(xs), "none", ecolor=colour, elinewidth=1.3)
            axes.plot(xs["mean"], ys["mean"], "D", color=colour, markersize=6, label=arm)
    _finish(axes, f"{y} against {x}", x)
    if x in SIZES:
        _over_decades(axes)


def _line_colours(results: Results) -> dict[str, str]:
    """One for each label, in whichever series it stands: that of its last arm, unless another label has that."""
    colours: dict[str, str] = {}
    for series in Design.model_validate(results["study"]).plot.series:
        for label, line in series.lines.items():
            own = _colours(results)[point_of(line[max(line)], results["measure"])[0]]
            free = (each for each in (own, *draw.MANY_COLOURS) if each not in colours.values())
            colours.setdefault(label, next(free, own))
    return colours


def _series(results: Results, series: Series, axes: Axes) -> None:
    names, colours = set(), _line_colours(results)
    for label, line in series.lines.items():
        named = {x: point_of(term, results["measure"]) for x, term in sorted(line.items())}
        colour = colours[label]
        names |= {name for _, name in named.values()}
        points = {x: values_of(results["arms"], *point) for x, point in named.items()}
        means = np.array([point["mean"] for point in points.values()], float)
        axes.errorbar(list(points), means, list(map(_half, points.values())), fmt="none", ecolor=colour, elinewidth=1.3)
        axes.plot(list(points), means, "D-", color=colour, linewidth=1.7, markersize=5, label=label)
    _finish(axes, series.y_label or (names.pop() if len(names) == 1 else results["measure"]), series.x_label)
    _ticks_at(axes, {x for line in series.lines.values() for x in line})
    draw.legend(axes)


def _axis(design: Design) -> str | None:
    """The key that a sweep is drawn along: the grid's last with several values, all of them numbers."""
    keys = [key for key, values in design.grid.items() if len(values) > 1 and all(map(is_number, values))]
    return keys[-1] if keys else None


def _lines(results: Results, axis: str) -> Iterator[tuple[str, str, dict[float, str]]]:
    """A line for each combination of the other keys: its label, its colour, and its arms along the axis."""
    design = Design.model_validate(results["study"])
    names, lines = short_keys(design.grid), defaultdict[str, dict[float, str]](dict)
    for arm, (declared, values) in zip(results["arms"], design.cells.values(), strict=True):
        rest = [f"{names[key]} {shown(x)}" for key, x in values.items() if key != axis and len(design.grid[key]) > 1]
        lines[", ".join([declared, *rest] if declared else rest)][values[axis]] = arm
    for (label, line), colour in zip(lines.items(), cycle(draw.MANY_COLOURS)):
        yield label, colour, dict(sorted(line.items()))


def _sweep(results: Results, axis: str, measure: str, axes: Axes) -> None:
    """An arm with a failed run gets a cross at the top, since a rate that diverges is a result too."""
    failed = {failure["arm"] for failure in results["failures"]}
    for number, (label, colour, line) in enumerate(_lines(results, axis)):
        points = [values_of(results["arms"], arm, measure) for arm in line.values()]
        axes.plot(list(line), np.array([each["values"] for each in points], float), "o", color=colour, **SEEDS)
        means = np.array([each["mean"] for each in points], float)
        axes.plot(list(line), means, "D-", color=colour, linewidth=1.7, markersize=5, label=label)
        for x in (x for x, arm in line.items() if arm in failed):
            axes.plot(x, 0.97 - 0.05 * number, "x", color=colour, mew=2, transform=axes.get_xaxis_transform())
    _finish(axes, measure, f"{axis}. Dots are seeds." + " A cross marks a failed run." * bool(failed))
    _ticks_at(axes, line)
    _log_if_wide(axes)
    draw.legend(axes)


def _compute(results: Results, axis: str, axes: Axes) -> None:
    for _, colour, line in _lines(results, axis):
        arms = [results["arms"][arm] for arm in line.values()]
        flops, means = (np.array([arm[key] for arm in arms], float) for key in ("flops", "mean"))
        axes.plot(flops, means, "D", color=colour, markersize=5)
    _finish(axes, f"{results['measure']} against compute", "Training FLOPs. Each mark is an arm's mean.")
    _over_decades(axes)
    _log_if_wide(axes)


def _ticks_at(axes: Axes, values: Iterable[float]) -> None:
    """A tick at each x. The scale is logarithmic if that spaces them more evenly."""
    ticks = np.array(sorted(values), float)
    if len(ticks) > 2 and ticks[0] > 0 and _unevenness(np.log(ticks)) < _unevenness(ticks):
        _log_x(axes)
    axes.set_xticks(ticks)
    axes.set_xticks([], minor=True)
    axes.xaxis.set_major_formatter("{x:g}")


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    name, stop, rest = axes.get_xlabel().partition(". ")
    axes.xaxis.label.set_text(f"{name} (log scale){stop}{rest}")


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return gaps.std() / gaps.mean()


def _log_if_wide(axes: Axes) -> None:
    if 0 < 10 * axes.dataLim.ymin < axes.dataLim.ymax:
        draw.logarithmic(axes)


def _over_decades(axes: Axes) -> None:
    """A logarithmic x, for sizes."""
    if axes.dataLim.xmin > 0 and math.isfinite(axes.dataLim.xmin):
        _log_x(axes)
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if axes.dataLim.xmax < 100 * axes.dataLim.xmin else (1,))
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xticks([], minor=True)


def _half(estimate: dict[str, Any]) -> float:
    return (estimate["interval"][1] - estimate["interval"][0]) / 2 if estimate["interval"] else 0.0


def _finish(axes: Axes, heading: str, x_label: str, grid: Any = "y") -> None:
    draw.title(axes, draw.plain(heading, 52))
    axes.set_xlabel(x_label, fontsize=9, color=draw.INK, parse_math=False)
    axes.grid(axis=grid, color=draw.RULE)
