"""The panels of a study's plots. Each draws one view of the results on the axes that it is given."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from playground.report import drawing as draw
from playground.runs.sizes import SIZES
from playground.study import scales
from playground.study.grid import short_keys, shown
from playground.study.results import Results, values_of
from playground.study.schema import Design, Series, point_of

SEEDS: dict[str, Any] = {"alpha": 0.5, "markersize": 4, "mew": 0}
X_LABELS = {"step": "Step of training", "tokens": "Tokens trained on", "seconds": "Seconds of training"}


def arms_as_rows(results: Results, measure: str, axes: Axes) -> None:
    estimates = [values_of(results["arms"], arm, measure) for arm in results["arms"]]
    for y, (estimate, colour) in enumerate(zip(estimates, _colours(results).values(), strict=True)):
        _row(axes, y, estimate, colour)
    scales.name_rows(axes, list(_labels(results).values()))
    axes.set_xlim(scales.within_shares(axes.get_xlim(), estimates))
    scales.finish(axes, _words(results, measure), "", grid="x")


def paired_effects(results: Results, effects: list[dict[str, Any]], axes: Axes) -> None:
    """A row for each effect. Two arms' intervals can overlap while their paired difference is clear."""
    names = []
    for y, effect in enumerate(effects):
        low, high = effect["interval"] or (0, 0)
        _row(axes, y, effect, draw.GREY if low <= 0 <= high else draw.INK)
        terms = re.sub(r"[\w./]+", lambda term: _words(results, term[0]), effect["of"].replace("-", "−"))
        names.append(draw.plain(effect["label"] or terms, 72))
        expected = effect["expect"] and f"expected {effect['expect']}"
        verdict = ": ".join(filter(None, [expected, effect["verdict"]]))
        axes.text(1.02, y, verdict, transform=axes.get_yaxis_transform(), va="center", size=9, color=draw.INK)
    axes.axvline(0, color=draw.ORANGE, linewidth=1)
    scales.name_rows(axes, names)
    measure = _words(results, effects[0]["measure"].partition(", ")[0])
    scales.finish(axes, "Differences within each seed", measure, grid="x")


def one_effect(effect: dict[str, Any], axes: Axes) -> None:
    _row(axes, 0, effect, draw.INK)
    axes.axvline(0, color=draw.ORANGE, linewidth=1)
    scales.name_rows(axes, [""])
    scales.finish(axes, effect["label"] or effect["of"], f"Paired difference in {effect['measure']}", grid="x")


def over_training(results: Results, column: str, x: str, axes: Axes) -> None:
    ends, tails, labels = [], [], _labels(results)
    for arm, colour in _colours(results).items():
        curves = results["arms"][arm]["curves"]
        xs, ys = (np.array(curves.get(name, []), float) for name in (f"x.{x}", column))
        if (known := np.isfinite(ys)).any():
            marker = "." if known.sum() < 10 else ""
            axes.plot(xs[known], ys[known], color=colour, linewidth=1.7, marker=marker, label=labels[arm])
            ends.append(ys[known].min())
            tails.append(ys[known][known.sum() // 8 :].max())
    if ends and column.endswith("loss") and (span := max(tails) - min(ends)):  # the first steps would flatten the rest
        axes.set_ylim(min(ends) - 0.05 * span, max(tails) + 0.05 * span)
    scales.finish(axes, _words(results, column), X_LABELS[x])
    if axes.dataLim.ymax > 1 and not column.endswith("loss"):
        scales.log_if_wide(axes)
    _legend_of_arms(results, axes)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=x != "seconds", steps=[1, 2, 5]))
    if x == "tokens":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def scatter(results: Results, y: str, x: str, axes: Axes) -> None:
    labels = _labels(results)
    for arm, colour in _colours(results).items():
        xs, ys = (values_of(results["arms"], arm, name) for name in (x, y))
        if xs["mean"] is not None and ys["mean"] is not None:
            seeds = (np.array(each["values"], float) for each in (xs, ys))
            axes.plot(*seeds, "o", color=colour, **SEEDS)
            axes.errorbar(xs["mean"], ys["mean"], _half(ys), _half(xs), "none", ecolor=colour, elinewidth=1.3)
            axes.plot(xs["mean"], ys["mean"], "D", color=colour, markersize=6, label=labels[arm])
    axes.set_ylim(scales.within_shares(axes.get_ylim(), [values_of(results["arms"], arm, y) for arm in labels]))
    scales.finish(axes, _words(results, y), _words(results, x))
    _legend_of_arms(results, axes)
    if x in SIZES:
        scales.over_decades(axes)


def series_lines(results: Results, series: Series, axes: Axes) -> None:
    colours, estimates = _line_colours(results), []
    for number, (label, line) in enumerate(series.lines.items()):
        xs, colour = sorted(line), colours[label]
        points = [values_of(results["arms"], *point_of(line[x], results["measure"])) for x in xs]
        means, halves = np.array([(point["mean"], _half(point)) for point in points], float).T
        bars = axes.vlines(xs, means - halves, means + halves, color=colour, linewidth=1.3)
        (marks,) = axes.plot(xs, means, "D-", color=colour, linewidth=1.7, markersize=5, label=_words(results, label))
        for artist in (bars, marks):  # a little to the side, so that lines which tie do not hide each other
            artist.set_transform(scales.shifted(axes, axes.transData, x=0.045 * (number - (len(series.lines) - 1) / 2)))
        estimates += points
    name, *others = series.measures(results["measure"])
    scales.finish(axes, series.y_label or _words(results, results["measure"] if others else name), series.x_label)
    scales.ticks_at(axes, {x for line in series.lines.values() for x in line})
    if axes.dataLim.ymin > 1:
        scales.log_if_wide(axes)
    axes.set_ylim(scales.within_shares(axes.get_ylim(), estimates))  # last, since it fixes the limits
    scales.legend(axes)


def sweep(results: Results, axis: str, measure: str, axes: Axes) -> None:
    """An arm with a failed run gets a cross at the top, since a rate that diverges is a result too."""
    failed = {failure["arm"] for failure in results["failures"]}
    for number, (label, colour, line) in enumerate(_lines(results, axis)):
        points = [values_of(results["arms"], arm, measure) for arm in line.values()]
        axes.plot(list(line), np.array([each["values"] for each in points], float), "o", color=colour, **SEEDS)
        means = np.array([each["mean"] for each in points], float)
        axes.plot(list(line), means, "D-", color=colour, linewidth=1.7, markersize=5, label=label)
        for x in (x for x, arm in line.items() if arm in failed):
            axes.plot(x, 0.97 - 0.05 * number, "x", color=colour, mew=2, transform=axes.get_xaxis_transform())
    scales.finish(axes, _words(results, measure), axis + ". A cross marks a failed run." * bool(failed))
    scales.ticks_at(axes, line)
    scales.log_if_wide(axes)
    scales.legend(axes)


def against_flops(results: Results, axis: str, axes: Axes) -> None:
    for _, colour, line in _lines(results, axis):
        arms = [results["arms"][arm] for arm in line.values()]
        flops, means = (np.array([arm[key] for arm in arms], float) for key in ("flops", "mean"))
        axes.plot(flops, means, "D", color=colour, markersize=5)
    scales.finish(axes, _words(results, results["measure"]), "Training FLOPs")
    scales.over_decades(axes)
    scales.log_if_wide(axes)


def _lines(results: Results, axis: str) -> Iterator[tuple[str, str, dict[float, str]]]:
    """A line for each combination of the other keys: its label, its colour, and its arms along the axis."""
    design = Design.model_validate(results["study"])
    names, lines = short_keys(design.grid), defaultdict[str, dict[float, str]](dict)
    for arm, (declared, values) in zip(results["arms"], design.cells.values(), strict=True):
        rest = [f"{names[key]} {shown(x)}" for key, x in values.items() if key != axis and len(design.grid[key]) > 1]
        lines[", ".join([declared, *rest] if declared else rest)][values[axis]] = arm
    for (label, line), colour in zip(lines.items(), cycle(draw.MANY_COLOURS)):
        yield label, colour, dict(sorted(line.items()))


def _row(axes: Axes, y: float, estimate: dict[str, Any], colour: str) -> None:
    """Each seed as a dot, always at the same height within its row, above the mean and its interval."""
    values = np.array(estimate["values"], float)
    axes.plot(values, y + np.linspace(-0.34, -0.16, len(values)), "o", color=colour, **SEEDS)
    if estimate["interval"]:
        axes.plot(estimate["interval"], (y, y), color=colour, linewidth=2)
    if estimate["mean"] is not None:
        axes.plot(estimate["mean"], y, "D", color=colour, markersize=6)


def _half(estimate: dict[str, Any]) -> float:
    return (estimate["interval"][1] - estimate["interval"][0]) / 2 if estimate["interval"] else 0.0


def _words(results: Results, name: str) -> str:
    """What the study's `labels` call an arm, a measure or a column."""
    return results["study"].get("labels", {}).get(name, name)


def _labels(results: Results) -> dict[str, str]:
    failed = Counter(failure["arm"] for failure in results["failures"])
    notes = {arm: f" ({count} failed)" for arm, count in failed.items()}
    return {arm: draw.plain(_words(results, arm), 36) + notes.get(arm, "") for arm in results["arms"]}


def _colours(results: Results) -> dict[str, str]:
    baseline, *others = results["arms"]
    return {baseline: draw.GREY if others else draw.BLUE} | dict(zip(others, cycle(draw.MANY_COLOURS)))


def _line_colours(results: Results) -> dict[str, str]:
    """One for each label, in whichever series it stands. The first line that ends on the baseline is grey."""
    colours: dict[str, str] = {}
    baseline, unused = next(iter(results["arms"])), cycle(draw.MANY_COLOURS)
    for series in Design.model_validate(results["study"]).plot.series:
        for label, line in series.lines.items():
            is_baseline = len(results["arms"]) > 1 and point_of(line[max(line)], results["measure"])[0] == baseline
            if label not in colours:
                colours[label] = draw.GREY if is_baseline and draw.GREY not in colours.values() else next(unused)
    return colours


def _legend_of_arms(results: Results, axes: Axes) -> None:
    if len(set(_colours(results).values())) == len(results["arms"]):  # colours that repeat would name no arm
        scales.legend(axes)
