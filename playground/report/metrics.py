"""The metrics of several runs, as one table and as one figure."""

import difflib
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from playground.common.errors import InputError
from playground.report import drawing as draw
from playground.report.plots import STAGE_NAMES
from playground.report.results import Results

Runs = str | Path | Sequence[str | Path] | Mapping[str, str | Path]
COLUMNS = 3


def load_metrics(runs: Runs) -> pd.DataFrame:
    """A row for each step of each run. `runs` is a folder, a list of them, or a dict from a label to a folder."""
    lines = [
        {"run": label, **line}
        for label, results in _labelled(runs, whole=True).items()
        for stage in results.lines.values()
        for line in stage
    ]
    return pd.DataFrame(lines, columns=None if lines else ["run", "stage", "step"])


def plot_runs(runs: Runs, metrics: str | Sequence[str] = ("reward", "success"), stage: str = "rl") -> Figure:
    """A panel for each metric, and in it a curve for each run."""
    labelled, names = _labelled(runs), [metrics] if isinstance(metrics, str) else list(metrics)
    lines = [line for results in labelled.values() for line in results.lines.get(stage, [])]
    logged = {name for line in lines for name, value in line.items() if isinstance(value, int | float)}
    if not logged:
        raise InputError(f"None of these runs has logged a step of {stage!r}. The stages are {', '.join(STAGE_NAMES)}.")
    for name in set(names) - logged:
        guesses = difflib.get_close_matches(name, logged, cutoff=0.4) or ["loss"]
        raise InputError(
            f"None of these runs has logged a number called {name!r} in {stage}. Try {' or '.join(guesses)}."
        )

    axes = draw.panels(-(-len(names) // COLUMNS), min(len(names), COLUMNS), height=2.9)
    for panel, name in zip(axes, names, strict=False):
        for (label, results), colour in zip(labelled.items(), cycle(draw.MANY_COLOURS)):
            draw.curve(panel, *results.series(stage, name), colour, draw.plain(label, 30))
        draw.over_steps(panel, draw.plain(name, 40), f"{STAGE_NAMES[stage]} step")
    for spare in axes[len(names) :]:
        spare.set_visible(False)
    return draw.figure_of(axes)


def _labelled(runs: Runs, whole: bool = False) -> dict[str, Results]:
    if not isinstance(runs, Mapping):
        folders = [Path(runs)] if isinstance(runs, str | Path) else [Path(run) for run in runs]
        names_differ = len({folder.name for folder in folders}) == len(folders)
        runs = {folder.name if names_differ else str(folder): folder for folder in folders}
    return {str(label): Results(folder, whole) for label, folder in runs.items()}
