"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Overrides, output, table


def evaluate(
    model: Annotated[str, typer.Argument(help="A run folder, a checkpoint in one, or a Hugging Face folder.")],
    overrides: Overrides = None,
    tasks: Annotated[Path | None, typer.Option(help="A task file. The default is the run's held-out tasks.")] = None,
    as_json: Json = False,
) -> None:
    """Score a model on held-out tasks."""
    with output(as_json) as show:
        from playground.eval_command import evaluate_model

        scores = evaluate_model(model, [*(overrides or []), *([f"eval.tasks={tasks}"] if tasks else [])])
        show(scores, table({"all": scores, **scores["families"]}))
