"""The verbs: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from playground.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
tasks_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(tasks_app, name="tasks", help="Work with task files.")

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and all else on standard error.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Config overrides.")]
MEASURES = ("success", "success_greedy", "long_task_success", "bad_tool_rate", "tokens_per_task", "tasks")


@app.callback()
def root() -> None:
    """The training recipe behind Cursor's Composer 2.5, as a research playground."""


@app.command()
def run(
    out: Annotated[Path, typer.Option(help="The run folder. If it holds a run, that run resumes.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="The default is the toy recipe.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Pretrain, warm-start and run RL."""
    from playground.config import load_config

    overrides = list(arguments or [])
    has_config = overrides and ("=" not in overrides[0] or overrides[0].endswith((".yaml", ".yml")))
    config = load_config(overrides.pop(0) if has_config else None, overrides)
    with _output(as_json) as show:
        from playground import recipe

        summary = recipe.run(config, out)
        lines = [] if (loss := summary["pretrain"]["val_loss"]) is None else [f"Validation loss: {loss:.3f}"]
        if summary["eval"]["after_rl"]:
            lines.append(_table({"before RL": summary["eval"]["before_rl"], "after RL": summary["eval"]["after_rl"]}))
        show(summary, "\n".join([*lines, f"Done in {summary['seconds']:.0f} s. Report: {out / 'report.html'}"]))


@app.command("eval")
def evaluate(
    model: Annotated[str, typer.Argument(help="A run folder, a checkpoint in one, or a Hugging Face folder.")],
    overrides: Overrides = None,
    tasks: Annotated[Path | None, typer.Option(help="A task file. The default is the run's held-out tasks.")] = None,
    as_json: Json = False,
) -> None:
    """Score a model on held-out tasks."""
    with _output(as_json) as show:
        from playground.recipe import evaluate_model

        scores = evaluate_model(model, [*(overrides or []), *([f"eval.tasks={tasks}"] if tasks else [])])
        show(scores, _table({"all": scores, **scores["families"]}))


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")], as_json: Json = False) -> None:
    """Write a run's HTML report again."""
    with _output(as_json) as show:
        from playground.report import write_report

        path = write_report(folder)
        show({"report": str(path)}, f"Report: {path}")


@tasks_app.command()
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
    with _output(as_json) as show, Grader(**config.sandbox.model_dump()) as grader:
        grader.check([task])
        verdict = grader.grade(task, files, message)
        lines = [f"{outcome:<8} {test}" for test, outcome in verdict.tests.items()]
        result = {"id": task.id, "solved": verdict.solved, "tests": verdict.tests, "timed_out": verdict.timed_out}
        text = "\n".join(filter(None, [*lines, verdict.output, "Solved." if verdict.solved else "Not solved."]))
        show(result | {"output": verdict.output}, text)


def main() -> None:
    logger = logging.getLogger("playground")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    try:
        app(prog_name="playground")
    except (InputError, FloatingPointError) as error:
        print(_printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


@contextmanager
def _output(as_json: bool) -> Iterator[Callable[[Any, str], None]]:
    """Keep standard output for the result alone, whatever a library prints meanwhile."""
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):
        yield lambda result, text: print(json.dumps(result) if as_json else _printable(text), file=stdout)


def _printable(text: str) -> str:
    """Text from models and tasks must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _table(columns: Mapping[str, Mapping[str, Any]]) -> str:
    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    rows = [["", *columns], *([name, *(cell(scores[name]) for scores in columns.values())] for name in MEASURES)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join(row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows)
