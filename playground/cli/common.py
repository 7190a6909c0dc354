"""What the commands share: their common arguments, and how they print."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and all else on standard error.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Config overrides.")]
MEASURES = ("success", "success_greedy", "long_task_success", "bad_tool_rate", "tokens_per_task", "tasks")


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def output(as_json: bool) -> Iterator[Callable[[Any, str], None]]:
    """Keep standard output for the result alone, whatever a library prints meanwhile."""
    stdout = sys.stdout

    def show(result: Any, text: str) -> None:
        if is_first_rank():
            print(json.dumps(result) if as_json else printable(text), file=stdout)

    with redirect_stdout(sys.stderr):
        yield show


def printable(text: str) -> str:
    """Text from models and tasks must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def table(columns: Mapping[str, Mapping[str, Any]]) -> str:
    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    rows = [["", *columns], *([name, *(cell(scores[name]) for scores in columns.values())] for name in MEASURES)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return "\n".join(row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) for row in rows)
