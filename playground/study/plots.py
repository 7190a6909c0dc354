"""A study's plots, drawn from its results alone. `python -m playground.study.plots FOLDER…` draws them again."""

import argparse
import json
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from playground.common.errors import InputError
from playground.common.files import read_text
from playground.report import drawing as draw
from playground.study import panels, scales
from playground.study.grid import is_number
from playground.study.loading import read_design
from playground.study.results import FORMAT, Results
from playground.study.scales import LETTER
from playground.study.schema import Design

Panel = Callable[[Axes], None]
LINE = 0.19  # inches, of small text
WORDS = {"question", "claim", "labels"}  # the keys of a study that only word its plots
KEY = "Diamonds and curves are means over seeds, and dots are seeds. Bars are 95% intervals, and may run off the axis."


def plot_study(results: Results) -> Figure:
    """The question and its verdict, the measure as a sweep, a series or rows, other panels, and the paired effects."""
    design = Design.model_validate(results["study"])
    plot, measures = design.plot, (design.measure, *design.beside)
    own_first = sorted(plot.series, key=lambda series: design.measure not in series.measures(design.measure))
    asked: list[Panel] = [partial(panels.series_lines, results, series) for series in own_first]
    asked += [partial(panels.over_training, results, column, x) for column in plot.curve for x in plot.x]
    asked += [partial(panels.scatter, results, *pair) for pair in plot.pairs(design.measure)]
    first: list[Panel] = []
    if axis := _axis(design):
        first = [partial(panels.sweep, results, axis, name) for name in measures]
        flops = [arm["flops"] for arm in results["arms"].values() if arm["flops"]]
        if flops and max(flops) > 1.5 * min(flops):
            first.insert(1, partial(panels.against_flops, results, axis))
    elif not plot.series:
        first = [partial(panels.arms_as_rows, results, name) for name in (measures[:1] if asked else measures)]
    rows = _in_pairs(first + asked)
    if effects := _effects(results):
        alike = [effect for effect in effects if effect["measure"] in (effects[0]["measure"], design.measure)]
        rows.append([partial(panels.paired_effects, results, alike)])
    return _figure(results, rows)


def plot_measures(results: Results) -> Figure:
    """Every measure, and then every effect seed by seed."""
    measures: list[Panel] = [
        partial(panels.arms_as_rows, results, name) for name in Design.model_validate(results["study"]).measured
    ]
    effects: list[Panel] = [partial(panels.one_effect, effect) for effect in _effects(results)]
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


def _in_pairs(each: list[Panel]) -> list[list[Panel]]:
    """Rows of two. Of an odd number, the first has a row to itself."""
    odd = len(each) % 2
    return [each[:1]] * odd + [each[at : at + 2] for at in range(odd, len(each), 2)]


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
    below = 0.6 + (LINE * math.ceil(len(legend.get_texts()) / scales.legend_columns(axes)) + 0.05 if legend else 0)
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
    question, top = study.get("question") or "", 0.15
    paragraphs = [(question, 13, "bold"), (answer, 10.5, None), (_tally(results), 10.5, None), (KEY, 8.5, None)]
    for text, size, weight in paragraphs:
        for line in textwrap.wrap(draw.plain(" ".join(text.split()), 400), int((1200 if weight else 1400) / size)):
            place = figure.transFigure + ScaledTranslation(0.2, -top, figure.dpi_scale_trans)
            figure.text(0, 1, line, transform=place, va="top", size=size, weight=weight, c=draw.INK, **draw.LITERAL)
            top += size / 45
    return top


def _tally(results: Results) -> str:
    """A claim may have several parts, and its verdict must not seem to speak for those that went another way."""
    verdicts = Counter(effect["verdict"] for effect in results["effects"] if effect["expect"] and effect["verdict"])
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return f"That verdict is the first effect's. Of all the predicted effects: {counts}." if len(verdicts) > 1 else ""


def _axis(design: Design) -> str | None:
    """The key that a sweep is drawn along: the grid's last with several values, all of them numbers."""
    keys = [key for key, values in design.grid.items() if len(values) > 1 and all(map(is_number, values))]
    return keys[-1] if keys else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=redraw.__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    try:
        for each in parser.parse_args().folders:
            redraw(each)
    except InputError as error:
        parser.error(str(error))
