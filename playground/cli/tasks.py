"""Commands that work with task files."""

from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Overrides, output
from playground.errors import InputError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with task files.")


@app.command()
def grade(
    file: Annotated[Path, typer.Argument(help="A task file.")],
    patch: Annotated[Path, typer.Option(help="A unified diff against the task's workspace.")],
    overrides: Overrides = None,
    task_id: Annotated[str | None, typer.Option("--id", help="Which task, if the file has several.")] = None,
    message: Annotated[str, typer.Option(help="The agent's final message, for tasks that ask a question.")] = "",
    as_json: Json = False,
) -> None:
    """Run a task's tests on a patch."""
    from playground.config import load_config
    from playground.files import read_text
    from playground.tasks import Grader, apply_patch, load_tasks

    config, tasks = load_config(None, overrides or []), {task.id: task for task in load_tasks(file)}
    if task_id is None and len(tasks) == 1:
        (task_id,) = tasks
    if task_id not in tasks:
        problem = f"holds {len(tasks)} tasks" if task_id is None else f"has no task {task_id!r}"
        raise InputError(f"{file} {problem}. Choose one with --id, such as {next(iter(tasks))!r}.")
    task, diff = tasks[task_id], read_text(patch, "patch")
    try:
        files = apply_patch(task.workspace(), diff)
    except InputError as error:
        raise InputError(f"{patch}: {error}") from None
    with output(as_json) as show, Grader(**config.sandbox.model_dump()) as grader:
        grader.check([task])
        verdict = grader.grade(task, files, message)
        lines = [f"{outcome:<8} {test}" for test, outcome in verdict.tests.items()]
        result = {"id": task.id, "solved": verdict.solved, "tests": verdict.tests, "timed_out": verdict.timed_out}
        text = "\n".join(filter(None, [*lines, verdict.output, "Solved." if verdict.solved else "Not solved."]))
        show(result | {"output": verdict.output}, text)
