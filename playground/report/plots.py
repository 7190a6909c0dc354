"""The plots. Each takes a run folder, or its `Results`, and returns a figure that pyplot knows nothing of."""

from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from playground.common.timeline import ACTIVITIES
from playground.evaluation.scores import Scores
from playground.report import drawing as draw
from playground.report.results import Results

RunLike = Results | str | Path

STAGE_NAMES = {"pretrain": "Pretraining", "warm_start": "Warm start", "rl": "RL"}
OVERFLOWS = {"summarize": "with notes", "truncate": "truncating", "stop": "stopping"}
MEASURES = {
    "success": "Tasks solved",
    "success_greedy": "Tasks solved, greedy",
    "bad_tool_rate": "Calls a missing tool",
    "long_task_success": "Long tasks solved",
}
MOST_LAYERS, MOST_COLUMNS, MOST_FAMILIES = 4, 100, 16


def overview(run: RunLike) -> Figure:
    """The recipe's three results side by side: RL, the missing tool, and notes or else long tasks."""
    results, axes = Results.of(run), draw.panels(1, 3, height=3.1, gap=0.36)
    _rate(axes[0], results, "success", "Tasks solved during RL")
    _rate(axes[1], results, "bad_tool_rate", "Episodes that call a missing tool")
    (_exceptions if "exceptions" in results.after.note_truth else _long_tasks)(axes[2], results)
    return draw.figure_of(axes)


def plot_losses(run: RunLike) -> Figure:
    results = Results.of(run)
    stages = [stage for stage, lines in results.lines.items() if lines] or list(results.config.stages)
    axes = draw.panels(1, len(stages))
    for panel, stage in zip(axes, stages, strict=True):
        steps, loss = results.series(stage, "loss")
        validated, val_loss = results.series(stage, "val_loss")
        draw.curve(panel, steps, loss, label="training" if len(validated) else "")
        if len(validated):
            panel.plot(validated, val_loss, "o-", color=draw.ORANGE, mec="white", ms=6, label="validation")
        draw.over_steps(panel, f"{STAGE_NAMES[stage]} loss", "step")
        if stage != "rl" and len(loss) and loss.max() > 10 * loss.min() > 0:  # or the first steps flatten the rest
            draw.logarithmic(panel)
    return draw.figure_of(axes)


def plot_rl(run: RunLike) -> Figure:
    results, axes = Results.of(run), draw.panels(2, 3)
    _rate(axes[0], results, "success", MEASURES["success"])
    headings = {
        "reward": "Reward",
        "tokens_per_task": "Tokens written per task",
        "entropy": "Entropy, nats per token",
        "notes_per_task": "Notes per task",
        "logprob_gap": "Sampler–trainer gap, nats",
    }
    for panel, (name, heading) in zip(axes[1:], headings.items(), strict=True):
        draw.curve(panel, *results.series("rl", name))
        _held_out(panel, results, name, label="")  # the first panel has the key. Here its dot would pass for data
        draw.over_steps(panel, heading)
    return draw.figure_of(axes)


def plot_time(run: RunLike) -> Figure:
    """Where each RL step's time went, beside how far off policy it was."""
    results, axes = Results.of(run), draw.panels(1, 3, height=3.2, gap=0.3)
    steps, _ = results.series("rl", "seconds/training")
    if len(steps):
        parts = [results.series("rl", f"seconds/{name}")[1] for name in ACTIVITIES]
        edges, tops = np.append(steps - 0.5, steps[-1] + 0.5), np.cumsum(parts, axis=0)
        colours = (*draw.MANY_COLOURS[5::-1], draw.GREY)
        for name, part, top, colour in reversed([*zip(ACTIVITIES, parts, tops, colours, strict=True)]):
            label = f"{name} {part.sum() / tops[-1].sum():.0%}"
            axes[0].stairs(top, edges, baseline=top - part, fill=True, color=colour, label=label)
        axes[0].plot(steps, tops[-1], linewidth=0)
        axes[0].set_ylim(0, 1.65 * tops[-1].max())  # room for the key
    draw.over_steps(axes[0], "Seconds in a step")
    draw.legend(axes[0], ncols=2, loc="upper left", columnspacing=1)
    draw.curve(axes[1], *results.series("rl", "staleness"))
    draw.over_steps(axes[1], "Staleness, in steps")
    draw.curve(axes[2], *results.series("rl", "clip_fraction"), label="clipped")
    draw.curve(axes[2], *results.series("rl", "capped_fraction"), draw.ORANGE, "above max_ratio")
    draw.over_steps(axes[2], "Share of the trained tokens")
    for panel in axes[1:]:
        panel.set_ylim(bottom=0)
    return draw.figure_of(axes)


def plot_curriculum(run: RunLike) -> Figure:
    """The difficulty of the tasks that RL played, beside how often it solved them."""
    results, axes = Results.of(run), draw.panels(1, 2, height=2.9)
    draw.curve(axes[0], *results.series("rl", "difficulty"), label="mean")
    steps, hardest = results.series("rl", "max_difficulty")
    if len(steps):
        axes[0].step(steps, np.maximum.accumulate(hardest), draw.ORANGE, where="post", label="hardest so far")
    draw.over_steps(axes[0], "Difficulty of the training tasks")
    _rate(axes[1], results, "success", MEASURES["success"])
    return draw.figure_of(axes)


def plot_monitor(run: RunLike) -> Figure:
    """What the monitor flagged, beside the success that may have been bought that way."""
    results, axes = Results.of(run), draw.panels(1, 2, height=2.9)
    if len(results.rules) != 1:
        draw.curve(axes[0], *results.series("rl", "flagged"), draw.INK, "any rule")
    for rule, colour in zip(results.rules, cycle(draw.MANY_COLOURS[3:-1] + draw.COLOURS[:3])):
        draw.curve(axes[0], *results.series("rl", f"flagged/{rule}"), colour, draw.plain(rule))
    draw.over_steps(axes[0], "Episodes flagged", shares=True)
    draw.curve(axes[1], *results.series("rl", "naive_success"), draw.GREY, "by the naive grader")
    draw.curve(axes[1], *results.series("rl", "unflagged_success"), draw.GREEN, "without a flag")
    _rate(axes[1], results, "success", MEASURES["success"])
    return draw.figure_of(axes)


def plot_feedback(run: RunLike) -> Figure:
    """How often each fault occurs, and how much its hint moves the teacher."""
    results, axes = Results.of(run), draw.panels(1, 3, height=2.9)
    _rate(axes[0], results, "bad_tool_rate", MEASURES["bad_tool_rate"])
    for writer, colour in zip(results.writers, cycle(draw.COLOURS)):
        draw.curve(axes[1], *results.series("rl", f"faults/{writer}"), colour, draw.plain(writer))
        draw.curve(axes[2], *results.series("rl", f"teacher_gain/{writer}"), colour, draw.plain(writer))
    if axes[2].lines:
        axes[2].axhline(0, color=draw.GREY, linewidth=1)
    draw.over_steps(axes[1], "Episodes with each fault", shares=True)
    draw.over_steps(axes[2], "Teacher's gain, nats")
    if axes[2].lines and axes[2].dataLim.ymax > 10:  # or one huge gain makes the others look like 0
        draw.logarithmic(axes[2])
    return draw.figure_of(axes)


def plot_families(run: RunLike) -> Figure:
    """Held-out scores before and after RL, for the families with the most tasks."""
    results = Results.of(run)
    families = results.before.families | results.after.families
    names = sorted(families, key=lambda name: -families[name].tasks)[:MOST_FAMILIES]
    axes = draw.panels(1, 3, height=1.2 + 0.55 * max(len(names), 1), left=1.6, gap=0.12)
    sides = [(results.before, -0.19, draw.GREY, "before RL"), (results.after, 0.19, draw.BLUE, "after RL")]
    for panel, measure in zip(axes, ("success", "success_greedy", "bad_tool_rate"), strict=True):
        for scores, offset, colour, label in sides:
            shares = {i + offset: scores.families.get(name, Scores()).share(measure) for i, name in enumerate(names)}
            draw.bars(panel, shares, colour, 0.34, label)
        draw.over_rows(panel, MEASURES[measure], [f"{draw.plain(name)}\nn = {families[name].tasks}" for name in names])
        panel.tick_params(labelleft=panel is axes[0])
    figure = draw.figure_of(axes)
    key = axes[0].get_legend_handles_labels()
    figure.legend(*key, loc="lower center", ncols=2, fontsize=9, frameon=False, borderaxespad=0)
    return figure


def plot_long_tasks(run: RunLike) -> Figure:
    axes = draw.panels(1, 1, height=2.1, left=1.6)
    _long_tasks(axes[0], Results.of(run))
    return draw.figure_of(axes)


def plot_expert_load(run: RunLike) -> Figure:
    """A row for each expert of a few layers, coloured by its load over an even share."""
    results = Results.of(run)
    loads = {stage: load for stage in results.lines if (load := results.expert_load(stage)).size}
    axes = draw.panels(1, max(len(loads), 1), height=3.0, left=1.1, gap=0.06)
    figure = draw.figure_of(axes)
    if not loads:
        draw.nothing(axes[0])
        return figure
    for panel, (stage, load) in zip(axes, loads.items(), strict=True):
        steps, layers, experts = load.shape
        shown = np.linspace(0, layers - 1, min(layers, MOST_LAYERS)).round().astype(int)
        pooled = np.stack([part.sum(0) for part in np.array_split(load[:, shown], min(steps, MOST_COLUMNS))])
        with np.errstate(invalid="ignore"):  # a step that trained on nothing is left blank
            rows = (pooled / pooled.mean(-1, keepdims=True)).reshape(len(pooled), -1).T
        extent = (0, steps, len(shown), 0)
        image = panel.imshow(rows, "RdBu_r", vmin=0, vmax=2, aspect="auto", interpolation="nearest", extent=extent)
        panel.hlines(range(1, len(shown)), 0, steps, color=draw.INK, linewidth=1)
        ranked = results.lines[stage][-1].get("experts_ranked")
        rows_are = f"{ranked}, by rank" if ranked else f"{experts} experts"
        names = [f"MoE layer {layer + 1}\n{rows_are}" if panel is axes[0] else "" for layer in shown]
        panel.set_yticks(np.arange(len(shown)) + 0.5, names)
        panel.locator_params("x", integer=True, nbins=4, steps=[1, 2, 5], prune="lower")
        panel.set_xlabel("step", fontsize=9, color=draw.INK)
        draw.title(panel, STAGE_NAMES[stage])
    key = figure.colorbar(image, ax=axes, fraction=0.07, pad=0.02, aspect=18)
    key.set_ticks([0, 1, 2], labels=["idle", "even", "twice\nor more"], fontsize=9, color=draw.INK)
    return figure


def _rate(axes: Axes, results: Results, measure: str, heading: str) -> None:
    draw.curve(axes, *results.series("rl", measure), label="training tasks")
    _held_out(axes, results, measure)
    draw.over_steps(axes, heading, shares=True)


def _held_out(axes: Axes, results: Results, measure: str, label: str = "held out") -> None:
    """Points for the evaluations before, during and after RL."""
    points = {0: results.before.value(measure)}
    points |= dict(zip(*results.series("rl", f"eval/{measure}"), strict=True))
    if (last := results.after.value(measure)) is not None:
        points[len(results.lines["rl"])] = last
    if known := [(step, value) for step, value in points.items() if value is not None]:
        axes.plot(*zip(*known, strict=True), "o", color=draw.ORANGE, mec="white", ms=7, label=label, clip_on=False)


def _exceptions(axes: Axes, results: Results) -> None:
    _rate(axes, results, "note_truth/exceptions", "Notes with the right exception")


def _long_tasks(axes: Axes, results: Results) -> None:
    shares = results.long_tasks()
    for row, (overflow, share) in enumerate(shares.items()):
        draw.bars(axes, {row: share}, draw.BLUE if overflow == "summarize" else draw.GREY, 0.6)
    trained = results.config.agent.overflow
    names = [OVERFLOWS.get(name, draw.plain(name)) + ("" if name == trained else ",\nuntrained") for name in shares]
    draw.over_rows(axes, "Long tasks solved after RL", names)
    if shares:
        axes.set_xlabel(f"held out, n = {results.after.long_tasks}, with 95% intervals", fontsize=9, color=draw.INK)
