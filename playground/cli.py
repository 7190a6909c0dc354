"""The verbs: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from playground.errors import InputError, Stopped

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
        from playground.eval_command import evaluate_model

        scores = evaluate_model(model, [*(overrides or []), *([f"eval.tasks={tasks}"] if tasks else [])])
        show(scores, _table({"all": scores, **scores["families"]}))


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")], as_json: Json = False) -> None:
    """Write a run's HTML report again."""
    with _output(as_json) as show:
        from playground.report import write_report

        path = write_report(folder)
        show({"report": str(path)}, f"Report: {path}")


@app.command()
def tokenize(
    sources: Annotated[list[str], typer.Argument(help="Text, .jsonl or .parquet files, folders, or hf:NAME[:CONFIG].")],
    out: Annotated[Path, typer.Option(help="A new folder for the shards and their tokenizer.")],
    tokenizer: Annotated[str | None, typer.Option(help="Use the tokenizer of this MODEL, or of these shards.")] = None,
    vocab_size: Annotated[int, typer.Option(help="Otherwise, train one this large. 0 suits the toy model.")] = 0,
    field: Annotated[str, typer.Option(help="The column that holds the text.")] = "text",
    as_json: Json = False,
) -> None:
    """Turn a corpus into token shards, for pretrain.corpus."""
    with _output(as_json) as show:
        from playground import Config, load_tokenizer
        from playground.corpus import shards

        chosen = load_tokenizer(tokenizer) if tokenizer else vocab_size or Config().model.vocab_size
        counts = shards.tokenize(sources, out, chosen, field).tokens
        show({"tokens": sum(counts), "shards": len(counts)}, f"Wrote {sum(counts):,} tokens to {out}")


@app.command()
def plan(
    config: Annotated[Path, typer.Argument(help="A config file.")],
    gpus: Annotated[int, typer.Option(min=1, help="How many GPUs to plan for.")],
    overrides: Overrides = None,
    gpu_gb: Annotated[float, typer.Option(help="The memory of each, in units of 10⁹ bytes.")] = 80.0,
    as_json: Json = False,
) -> None:
    """Show meshes, memory and traffic, without the hardware."""
    from playground.config import load_config

    loaded = load_config(config, overrides or [])
    with _output(as_json) as show:
        from playground.parallel import planner

        architecture = loaded.model.architecture
        if loaded.model.source:
            from playground.runs.models import Source

            architecture = Source.find(loaded.model.source).architecture()
        result = planner.plan(loaded, architecture, gpus, gpu_gb)
        show(result, planner.describe(result))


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
    logger.setLevel(logging.INFO if _is_first_rank() else logging.ERROR)
    logger.handlers = [logging.StreamHandler()]
    try:
        app(prog_name="playground")
    except InputError as error:
        _exit(2, f"Error: {error}")
    except FloatingPointError as error:
        _exit(1, f"Error: {error}")
    except OSError as error:
        if not error.filename:
            raise
        _exit(2, f"Error: {error.filename}: {error.strerror}. Check the path, its permissions and the free space.")
    except Stopped:
        _exit(128 + signal.SIGTERM, "")
    except RuntimeError as error:
        if not re.search("Connection (closed|reset)|Broken pipe|remote process exited", str(error)):
            raise
        _exit(1, "Error: another rank has died. Launch the run again to resume from its last checkpoint.")


def _exit(status: int, message: str) -> None:
    sys.stderr.write(message and _printable(message) + "\n")  # in one piece, since ranks share the terminal
    if "WORLD_SIZE" in os.environ:  # a tidy exit would wait for ranks that may be stuck in a collective
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def _output(as_json: bool) -> Iterator[Callable[[Any, str], None]]:
    """Keep standard output for the result alone, whatever a library prints meanwhile."""
    stdout = sys.stdout

    def show(result: Any, text: str) -> None:
        if _is_first_rank():
            print(json.dumps(result) if as_json else _printable(text), file=stdout)

    with redirect_stdout(sys.stderr):
        yield show


def _printable(text: str) -> str:
    """Text from models and tasks must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _table(columns: Mapping[str, Mapping[str, Any]]) -> str:
    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    rows = [["", *columns], *([name, *(cell(scores[name]) for scores in columns.values())] for name in MEASURES)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join(row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows)
