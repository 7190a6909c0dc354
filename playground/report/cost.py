"""Success against cost, for several models."""

import json
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter
from numpy import format_float_positional

from playground.common.errors import InputError
from playground.common.files import read_text
from playground.evaluation.scores import Scores, percent
from playground.report import drawing as draw

Evaluated = Mapping[str, Any] | Scores | str | Path


def plot_cost(results: Mapping[str, Evaluated] | Sequence[str | Path]) -> Figure:
    """A point for each model, with its 95% interval. A line joins those that no cheaper one beats.

    `results` are files from `eval --json`, or names with such files or their contents. If none has prices, tokens
    stand in for cost.
    """
    models = read_results(results)
    costs, unit = _costs(models)
    (axes,) = draw.panels(1, 1, height=max(5.0, 1 + 0.4 * len(models)), left=0.7)
    left, bottom, _, height = axes.get_position().bounds
    axes.set_position((left, bottom, 0.65, height))  # the legend goes beside it
    styles = cycle(product("osD^", draw.MANY_COLOURS))
    frontier: list[tuple[float, float]] = []
    for name in sorted(models, key=lambda name: (costs[name], -(models[name].success or 0))):
        share, cost, (marker, colour) = models[name].share("success"), costs[name], next(styles)
        assert share is not None
        label = f"{draw.plain(name, 28).lstrip('_')}\n{percent(share.value)} of {share.tasks} tasks at {_number(cost)}"
        axes.plot((cost, cost), share.interval, color=colour, linewidth=1.4, clip_on=False)
        axes.plot(cost, share.value, marker, color=colour, markersize=8, label=label, clip_on=False, zorder=3)
        if not frontier or share.value > frontier[-1][1]:
            frontier.append((cost, share.value))
    axes.plot(*zip(*frontier, strict=True), color=draw.GREY, linestyle="--", linewidth=1, zorder=1)

    least, most = min(costs.values()), max(costs.values())
    if least > 0 and most > 10 * least:
        axes.set(xscale="log", xlim=(least / 1.5, most * 1.5))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most < 1e3 * least else (1,)))
        axes.minorticks_off()
        unit += " (log scale)"
    else:
        axes.set_xlim(0, 1.1 * most or 1)
    axes.xaxis.set_major_formatter(lambda value, _: _number(value))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1)
    axes.set_xlabel(unit, fontsize=9, color=draw.INK)
    axes.grid(color=draw.RULE)
    draw.title(axes, "Tasks solved, with 95% intervals")
    for text in axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), fontsize=9, frameon=False).get_texts():
        text.set(**draw.LITERAL)
    return draw.figure_of([axes])


def read_results(results: Mapping[str, Evaluated] | Sequence[str | Path]) -> dict[str, Scores]:
    """A file gives its name to its model."""
    if not isinstance(results, Mapping):
        stems = [Path(path).stem for path in results]
        results = {
            stem if stems.count(stem) == 1 else str(path): path for stem, path in zip(stems, results, strict=True)
        }
    if not results:
        raise InputError("There are no results to plot. Save some with `eval --json`.")
    return {name: _read(name, result) for name, result in results.items()}


def _read(name: str, result: Evaluated) -> Scores:
    is_file = isinstance(result, str | Path)
    text = read_text(result, "result file") if isinstance(result, str | Path) else ""
    try:
        scores = Scores.model_validate(json.loads(text) if is_file else result)
    except ValueError:
        scores = Scores()
    if not scores.share("success"):
        raise InputError(f"{result if is_file else name}: it holds no scores. Save them with `eval --json > FILE`.")
    return scores


def _costs(models: Mapping[str, Scores]) -> tuple[dict[str, float], str]:
    priced = {name: scores.cost_per_task for name, scores in models.items() if scores.cost_per_task is not None}
    if not priced:
        return {name: scores.tokens_per_task or 0 for name, scores in models.items()}, "Tokens written per task"
    if unpriced := sorted(models.keys() - priced.keys()):
        cure = "Evaluate it with eval.input_price and eval.output_price"
        raise InputError(f"{unpriced[0]} has no cost, and the others have. {cure}.")
    return priced, "Cost per task"


def _number(value: float) -> str:
    return format_float_positional(value, precision=3, fractional=False, trim="-")
