"""Commands that score models."""

from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Model, Overrides, Url, output, table, with_url
from playground.common.errors import InputError


def evaluate(
    model: Model,
    overrides: Overrides = None,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A task file. Default: the run's held-out tasks.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    episodes: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every episode to this file.")] = None,
    training: Annotated[
        bool, typer.Option("--training", help="Play the tasks that are not held out, to collect demonstrations.")
    ] = False,
) -> None:
    """Score a model on held-out tasks."""
    with output(as_json) as show:
        from playground.evaluation.stored import evaluate_model

        chosen = [f"{'rl' if training else 'eval'}.tasks={tasks}"] if tasks else []
        scores = evaluate_model(model, [*with_url(overrides, url), *chosen], episodes=episodes, training=training)
        show(scores, table({"all": scores, **scores["families"]}))


def compare(
    results: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Files from `eval --json`, each named after its model.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The picture: .png, .svg or .pdf.")],
    as_json: Json = False,
) -> None:
    """Plot success against cost for several models."""
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{out}: this is not a kind of picture. End --out in .png, .svg or .pdf.")
    with output(as_json) as show:
        from playground.report.cost import plot_cost, read_results

        models = read_results(results)
        figure = plot_cost(models)
        out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out, dpi=150)
        columns = {name: scores.model_dump(exclude={"families"}) for name, scores in models.items()}
        show({"plot": str(out), "models": columns}, f"{table(columns)}\nPlot: {out}")
