"""A study's plots, drawn from its results alone. `python -m playground.study.plots FOLDER…` draws them again."""

import argparse
import json
import math
import re
import textwrap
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
from matplotlib.transforms import ScaledTranslation, Transform

from playground.common.errors import InputError
from playground.common.files import read_text
from playground.report import drawing as draw
from playground.runs.sizes import SIZES
from playground.study.grid import is_number, short_keys, shown
from playground.study.loading import read_design
from playground.study.results import FORMAT, Results, values_of
from playground.study.schema import Design, Series, point_of

Panel = Callable[[Axes], None]
LETTER, LINE = 0.07, 0.19  # inches, of small text
WORDS = {"question", "claim", "labels"}  # the keys of a study that only word its plots
SEEDS: dict[str, Any] = {"alpha": 0.5, "markersize": 4, "mew": 0}
X_LABELS = {"step": "Step of training", "tokens": "Tokens trained on", "seconds": "Seconds of training"}
KEY = "Diamonds and curves are means over seeds, and dots are seeds. Bars are 95% intervals, and may run off the axis."


def plot_study(results: Results) -> Figure:
    """The question and its verdict, the measure as a sweep, a series or rows, other panels, and the paired effects."""
    design = Design.model_validate(results["study"])
    plot, measures = design.plot, (design.measure, *design.beside)
    own_first = sorted(plot.series, key=lambda series: design.measure not in series.measures(design.measure))
    panels: list[Panel] = [partial(_series, results, series) for series in own_first]
    panels += [partial(_curve, results, column, x) for column in plot.curve for x in plot.x]
    panels += [partial(_scatter, results, *pair) for pair in plot.pairs(design.measure)]
    first: list[Panel] = []
    if axis := _axis(design):
        first = [partial(_sweep, results, axis, name) for name in measures]
        flops = [arm["flops"] for arm in results["arms"].values() if arm["flops"]]
        if flops and max(flops) > 1.5 * min(flops):
            first.insert(1, partial(_compute, results, axis))
    elif not plot.series:
        first = [partial(_seeds, results, name) for name in (measures[:1] if panels else measures)]
    rows = _in_pairs(first + panels)
    if effects := _effects(results):
        alike = [effect for effect in effects if effect["measure"] in (effects[0]["measure"], design.measure)]
        rows.append([partial(_paired, results, alike)])
    return _figure(results, rows)


def plot_measures(results: Results) -> Figure:
    """Every measure, and then every effect seed by seed."""
    measures: list[Panel] = [
        partial(_seeds, results, name) for name in Design.model_validate(results["study"]).measured
    ]
    effects: list[Panel] = [partial(_effect, effect) for effect in _effects(results)]
    return _figure(results, _in_pairs(measures) + _in_pairs(effects))


def save_plots(results: Results, folder: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, plot in {"plot.png": plot_study, "measures.png": plot_measures}.items():
            plot(results).savefig(folder / name, dpi=90, metadata={"Software": None})


def redraw(folder: Path) -> None:
    """The plots of a folder's `results.json`, in the present words of its study file if that can be found."""
    path = folder / "results.json"
    try:
        results = json.loads(read_text(path, "results file"))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise InputError(f"{path} does not hold a study's results. Name a folder that `ablate` wrote.")
    if (file := Path(results["file"])).is_file():
        results["study"] |= read_design(file).model_dump(include=WORDS)
    else:
        warnings.warn(f"{file} is not here, so the plots keep the words in {path}.", stacklevel=2)
    save_plots(results, folder)


def _effects(results: Results) -> list[dict[str, Any]]:
    """Of a grid only those that were declared, since it has too many differences."""
    return results["effects"] if results["study"].get("effects") or not results["study"].get("grid") else []


def _in_pairs(panels: list[Panel]) -> list[list[Panel]]:
    """Rows of two. Of an odd number, the first has a row to itself."""
    odd = len(panels) % 2
    return [panels[:1]] * odd + [panels[at : at + 2] for at in range(odd, len(panels), 2)]


def _figure(results: Results, rows: list[list[Panel]]) -> Figure:
    """The panels are drawn first, and then given the room that their labels need. Lengths are inches from the top."""
    grid = draw.panels(1, sum(map(len, rows)))
    figure, unused, places = draw.figure_of(grid), iter(grid), {}
    top = _heading(results, figure)
    for row in rows:
        drawn = [next(unused) for _ in row]
        for panel, axes in zip(row, drawn, strict=True):
            panel(axes)
        lefts, heights, belows = zip(*map(_room, drawn), strict=True)
        top += 0.5 + max(heights)
        width = draw.WIDTH / len(row)
        for column, (axes, left) in enumerate(zip(drawn, lefts, strict=True)):
            right = 2.25 if axes.texts else 0.25  # the effects' verdicts stand there
            places[axes] = column * width + left, top, width - left - right, max(heights)
        top += max(belows)
    figure.set_figheight(top)
    for axes, (left, bottom, width, height) in places.items():
        axes.set_position((left / draw.WIDTH, 1 - bottom / top, width / draw.WIDTH, height / top))
    return figure


def _room(axes: Axes) -> tuple[float, float, float]:
    """The inches that a panel needs to its left, for itself, and below. Only a panel of rows runs downwards."""
    legend = axes.get_legend()
    below = 0.6 + (LINE * math.ceil(len(legend.get_texts()) / _columns(axes)) + 0.05 if legend else 0)
    if not axes.yaxis_inverted():
        return 0.75, 2.3, below
    names = [label.get_text() for label in axes.get_yticklabels()]
    return max(0.75, 0.4 + LETTER * max(map(len, names))), 0.4 + 0.26 * len(names), below


def _heading(results: Results, figure: Figure) -> float:
    """Write the question, and the claim with its verdict. Returns the inches that they take."""
    study, failed = results["study"], len(results["failures"])
    answer = f"Verdict: {results['verdict']}. " if results["verdict"] else ""
    answer += f"The claim: {study['claim']} " if study.get("claim") else ""
    answer += f"Failed runs: {failed}." if failed else ""
    top = 0.15
    for text, size, weight in ((study.get("question") or "", 13, "bold"), (answer, 10.5, None), (KEY, 8.5, None)):
        for line in textwrap.wrap(draw.plain(" ".join(text.split()), 400), int((1200 if weight else 1400) / size)):
            place = figure.transFigure + ScaledTranslation(0.2, -top, figure.dpi_scale_trans)
            figure.text(0, 1, line, transform=place, va="top", size=size, weight=weight, c=draw.INK, **draw.LITERAL)
            top += size / 45
    return top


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


def _row(axes: Axes, y: float, estimate: dict[str, Any], colour: str) -> None:
    """Each seed as a dot, always at the same height within its row, above the mean and its interval."""
    values = np.array(estimate["values"], float)
    axes.plot(values, y + np.linspace(-0.34, -0.16, len(values)), "o", color=colour, **SEEDS)
    if estimate["interval"]:
        axes.plot(estimate["interval"], (y, y), color=colour, linewidth=2)
    if estimate["mean"] is not None:
        axes.plot(estimate["mean"], y, "D", color=colour, markersize=6)


def _seeds(results: Results, measure: str, axes: Axes) -> None:
    estimates = [values_of(results["arms"], arm, measure) for arm in results["arms"]]
    for y, (estimate, colour) in enumerate(zip(estimates, _colours(results).values(), strict=True)):
        _row(axes, y, estimate, colour)
    _name_rows(axes, list(_labels(results).values()))
    axes.set_xlim(_within_shares(axes.get_xlim(), estimates))
    _finish(axes, _words(results, measure), "", grid="x")


def _paired(results: Results, effects: list[dict[str, Any]], axes: Axes) -> None:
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
    _name_rows(axes, names)
    measure = _words(results, effects[0]["measure"].partition(", ")[0])
    _finish(axes, "Differences within each seed", measure, grid="x")


def _effect(effect: dict[str, Any], axes: Axes) -> None:
    _row(axes, 0, effect, draw.INK)
    axes.axvline(0, color=draw.ORANGE, linewidth=1)
    _name_rows(axes, [""])
    _finish(axes, effect["label"] or effect["of"], f"Paired difference in {effect['measure']}", grid="x")


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names, **draw.LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.7)


def _curve(results: Results, column: str, x: str, axes: Axes) -> None:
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
    _finish(axes, _words(results, column), X_LABELS[x])
    if axes.dataLim.ymax > 1 and not column.endswith("loss"):
        _log_if_wide(axes)
    _legend_of_arms(results, axes)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=x != "seconds", steps=[1, 2, 5]))
    if x == "tokens":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _scatter(results: Results, y: str, x: str, axes: Axes) -> None:
    labels = _labels(results)
    for arm, colour in _colours(results).items():
        xs, ys = (values_of(results["arms"], arm, name) for name in (x, y))
        if xs["mean"] is not None and ys["mean"] is not None:
            seeds = (np.array(each["values"], float) for each in (xs, ys))
            axes.plot(*seeds, "o", color=colour, **SEEDS)
            axes.errorbar(xs["mean"], ys["mean"], _half(ys), _half(xs), "none", ecolor=colour, elinewidth=1.3)
            axes.plot(xs["mean"], ys["mean"], "D", color=colour, markersize=6, label=labels[arm])
    axes.set_ylim(_within_shares(axes.get_ylim(), [values_of(results["arms"], arm, y) for arm in labels]))
    _finish(axes, _words(results, y), _words(results, x))
    _legend_of_arms(results, axes)
    if x in SIZES:
        _over_decades(axes)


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


def _series(results: Results, series: Series, axes: Axes) -> None:
    colours, estimates = _line_colours(results), []
    for number, (label, line) in enumerate(series.lines.items()):
        xs, colour = sorted(line), colours[label]
        points = [values_of(results["arms"], *point_of(line[x], results["measure"])) for x in xs]
        means, halves = np.array([(point["mean"], _half(point)) for point in points], float).T
        bars = axes.vlines(xs, means - halves, means + halves, color=colour, linewidth=1.3)
        (marks,) = axes.plot(xs, means, "D-", color=colour, linewidth=1.7, markersize=5, label=_words(results, label))
        for artist in (bars, marks):  # a little to the side, so that lines which tie do not hide each other
            artist.set_transform(_shifted(axes, axes.transData, x=0.045 * (number - (len(series.lines) - 1) / 2)))
        estimates += points
    name, *others = series.measures(results["measure"])
    _finish(axes, series.y_label or _words(results, results["measure"] if others else name), series.x_label)
    _ticks_at(axes, {x for line in series.lines.values() for x in line})
    if axes.dataLim.ymin > 1:
        _log_if_wide(axes)
    axes.set_ylim(_within_shares(axes.get_ylim(), estimates))  # last, since it fixes the limits
    _legend(axes)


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
    _finish(axes, _words(results, measure), axis + ". A cross marks a failed run." * bool(failed))
    _ticks_at(axes, line)
    _log_if_wide(axes)
    _legend(axes)


def _compute(results: Results, axis: str, axes: Axes) -> None:
    for _, colour, line in _lines(results, axis):
        arms = [results["arms"][arm] for arm in line.values()]
        flops, means = (np.array([arm[key] for arm in arms], float) for key in ("flops", "mean"))
        axes.plot(flops, means, "D", color=colour, markersize=5)
    _finish(axes, _words(results, results["measure"]), "Training FLOPs")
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


def _within_shares(limits: tuple[float, float], estimates: list[dict[str, Any]]) -> tuple[float, float]:
    """Where every seed's value lies from 0 to 1 the axis does too, though a t-interval may not."""
    if not all(0 <= value <= 1 for each in estimates for value in each["values"] if value is not None):
        return limits
    low, high = limits
    margin = 0.04 * (min(high, 1) - max(low, 0))
    return max(low, -margin), min(high, 1 + margin)


def _legend_of_arms(results: Results, axes: Axes) -> None:
    if len(set(_colours(results).values())) == len(results["arms"]):  # colours that repeat would name no arm
        _legend(axes)


def _legend(axes: Axes) -> None:
    """Below the panel, where it hides nothing."""
    below = _shifted(axes, axes.transAxes, y=-0.47)
    draw.legend(axes, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=_columns(axes))


def _columns(axes: Axes) -> int:
    """Of a legend: as many as fit under a panel of half the width."""
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
    return max(1, int(draw.WIDTH / 2 / (0.55 + LETTER * longest)))


def _shifted(axes: Axes, transform: Transform, x: float = 0, y: float = 0) -> Transform:
    """By inches."""
    return transform + ScaledTranslation(x, y, draw.figure_of([axes]).dpi_scale_trans)


def _half(estimate: dict[str, Any]) -> float:
    return (estimate["interval"][1] - estimate["interval"][0]) / 2 if estimate["interval"] else 0.0


def _finish(axes: Axes, heading: str, x_label: str, grid: Any = "y") -> None:
    draw.title(axes, draw.plain(heading, 52))
    axes.set_xlabel(draw.plain(x_label, 80), fontsize=9, color=draw.INK, parse_math=False)
    axes.grid(axis=grid, color=draw.RULE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=redraw.__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    try:
        for each in parser.parse_args().folders:
            redraw(each)
    except InputError as error:
        parser.error(str(error))
