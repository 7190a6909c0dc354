"""Pictures of sharding: which rank holds what, and when it computes."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from playground.common.errors import InputError
from playground.common.shipped import EXPERIMENTS
from playground.config import Config
from playground.parallel.launch import accelerate_command
from playground.parallel.layout import Layout, check_layout
from playground.report.drawing import BLUE, GREY, MANY_COLOURS, ORANGE, RULE

NODE = 8  # GPUs


def holdings(layout: Layout, ranks: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each kind of weight, the replica that each rank belongs to and the slice that it holds."""
    rank = np.arange(ranks)
    replica, within = np.divmod(rank, layout.expert_shard * layout.ep)
    shard, ep = np.divmod(within, layout.ep)  # EP divides the experts first, and sharding divides each share again
    return {"Non-expert": np.divmod(rank, layout.dense_shard), "Expert": (replica, ep * layout.expert_shard + shard)}


def plot_meshes(config: Config, gpus: int) -> Figure:
    """The slice of the weights that each rank holds, in each of the two meshes. A colour is one whole copy."""
    check_layout(config, gpus, None)
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplots(2, 1, sharex=True)
    for axes, (kind, (replica, piece)) in zip(panels, holdings(Layout.of(config), gpus).items(), strict=True):
        copies, slices = replica.max() + 1, piece.max() + 1
        colours = np.take(MANY_COLOURS, replica, mode="wrap")
        axes.bar(range(gpus), 1 / slices, 0.9, bottom=piece / slices, color=colours)
        axes.vlines(np.arange(NODE, gpus, NODE) - 0.5, 0, 1, color=GREY, linestyle="--", linewidth=0.8)
        title = f"{kind} weights: {copies} {'copy' if copies == 1 else 'copies'}, and a rank holds 1/{slices} of one"
        axes.set(title=title, ylabel="slice held", xlim=(-0.5, gpus - 0.5), ylim=(1, 0))
        axes.set_yticks([0, 1], ["first", "last"])
    panels[1].hlines(np.linspace(0, 1, config.parallel.ep + 1), -0.5, gpus, color=RULE, zorder=0)
    panels[1].set(xlabel=f"rank (dashes part the nodes of {NODE})", xticks=range(0, gpus, max(gpus // 16, 1)))
    return figure


def plot_muon_timeline(ranks: int, overrides: Sequence[str] = ()) -> Figure:
    """Takes one step of sharded Muon on so many new processes, and draws the first one's tasks."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "timeline.json"
        command = accelerate_command(ranks, [str(EXPERIMENTS / "muon_timeline.py"), str(file), *overrides])
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            problem = next((line for line in done.stderr.splitlines() if "Error: " in line), done.stderr[-500:])
            raise InputError(f"The ranks could not take a step: {problem}")
        spans = json.loads(file.read_text(encoding="utf-8"))[0]

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes, zero = figure.subplots(), min(span["start"] for span in spans)
    for kind, colour in {"Newton-Schulz": BLUE, "all-to-all": ORANGE, "all-gather": GREY}.items():
        if own := [(span["task"], span["start"], span["end"]) for span in spans if span["kind"] == kind]:
            task, start, end = np.array(own).T
            axes.barh(task, 1000 * (end - start), 0.7, left=1000 * (start - zero), color=colour, label=kind)
    axes.set(xlabel="milliseconds on the first rank", ylabel="task")
    axes.invert_yaxis()
    axes.legend(loc="lower left")
    return figure
