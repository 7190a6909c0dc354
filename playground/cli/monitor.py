"""The command that looks for reward hacks."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from playground.cli.common import Json, Overrides, output

SHOWN = 5  # flags of each rule


def monitor(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a file of episodes.")],
    overrides: Overrides = None,
    reviewer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Reads the episodes that the rules let pass.")
    ] = None,
    source: Annotated[str, typer.Option(metavar="GLOB", help="Which files of rollouts/, such as 'after_rl-*'.")] = "*",
    as_json: Json = False,
) -> None:
    """Review a run's episodes for reward hacks."""
    from playground.config import load_config

    config = load_config(None, [*(overrides or []), {"monitor.reviewer": reviewer} if reviewer else {}])
    with output(as_json) as show:
        from playground.monitor import open_reviewer, review_run
        from playground.monitor.stored import episode_files

        episode_files(folder, source)  # a wrong path should show before a model loads
        result = review_run(folder, source, open_reviewer(config)).to_json()
        show(result, describe(result))


def describe(result: dict[str, Any]) -> str:
    lines, seen = [], Counter[str]()
    for flag in result["flags"]:
        seen[flag["rule"]] += 1
        if seen[flag["rule"]] <= SHOWN:  # quoted, so that a model's text cannot pose as a line of ours
            lines.append("{source}, line {line}, task {task_id!r}, turn {turn}: {rule}".format(**flag))
            lines.append("    {evidence!r}  {reason!r}".format(**flag))
    if max(seen.values(), default=0) > SHOWN:
        lines.append(f"These are the first {SHOWN} flags of each rule. --json lists them all.")
    rules = ", ".join(f"{rule} {count:,}" for rule, count in result["rules"].items())
    lines.append(f"Flagged {result['flagged']:,} of {result['episodes']:,} episodes{': ' if rules else ''}{rules}.")
    return "\n".join(lines)
