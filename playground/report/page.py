"""The report: one HTML file that needs no other file, no network and no JavaScript."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from playground.agent.environments.notes import note_truth
from playground.common.files import read_text, write_text
from playground.config.schema import FlawsConfig
from playground.evaluation.scores import percent
from playground.report import examples, plots
from playground.report.browser import browser_page
from playground.report.results import Results
from playground.report.views import render

SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "report", "svg.image_inline": True, "text.usetex": False}


def write_report(folder: str | Path) -> Path:
    """Write `report.html` in a run folder, and `episodes.html` beside it, from whatever the run has so far."""
    results = Results(folder)
    page = render(
        "report.html.jinja",
        name=results.name,
        results=results,
        config=results.config,
        config_text=read_text(results.folder.config, "config file"),
        flaws=[
            (share, FlawsConfig.model_fields[name].description) for name, share in results.config.toy.flaws if share
        ],
        percent=percent,
        plots=plots,
        picture=lambda plot: _data_uri(plot, results),  # the page draws only the plots that it shows
        hinted=examples.hinted_episodes(results),
        flagged=examples.flagged_episodes(results),
        note_truth=note_truth,
        noted=examples.episode_with_note(results),
        comparison=examples.before_and_after(results),
    )
    write_text(results.folder.report, page)  # first, since the browser reads more files that may be damaged
    write_text(results.folder.browser, browser_page(results))
    return results.folder.report


def _data_uri(plot: Callable[[Results], Figure], results: Results) -> str:
    """The plot as SVG. With a fixed salt and no date, the same run gives the same bytes."""
    svg = io.BytesIO()
    with matplotlib.rc_context(SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        plot(results).savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
