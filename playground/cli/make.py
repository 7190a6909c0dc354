"""The command that makes tasks from a repository."""

from pathlib import Path
from typing import Annotated

import typer

from playground.cli.common import Json, Overrides, Url, output, with_url
from playground.common.errors import InputError


def make(
    repo: Annotated[Path, typer.Option(metavar="DIR", help="A repository with pytest tests. It is only read.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The task file. One that exists is added to.")],
    count: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many tasks from this repository it should hold.")
    ] = 20,
    overrides: Overrides = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="An interpreter that has pytest and the dependencies. Default: ours."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="SEED", help="Decides which features are tried first. Default: the config key."),
    ] = None,
    as_json: Json = False,
    policy: Annotated[
        str | None, typer.Option(metavar="MODEL", help="An agent that does the deleting, in place of a rule.")
    ] = None,
    url: Url = None,
) -> None:
    """Make tasks by deleting tested features from a repository.

    Run it again to resume.
    """
    from playground.config import load_config
    from playground.factory.deletion import make_tasks
    from playground.tasks import Grader

    config = load_config(None, overrides := with_url(overrides, url))
    if config.remote.url and not policy:
        raise InputError("An endpoint needs a model's name. Give it as --policy.")
    settings = config.sandbox.model_dump()
    settings["python"] = python or config.sandbox.python
    with output(as_json) as show, Grader(**settings) as grader:
        play = None
        if policy:
            from playground.evaluation.solve import open_deleter

            play = open_deleter(policy, repo, overrides, grader)
        made = make_tasks(repo, count, out, grader, seed=config.seed if seed is None else seed, play=play)
        ids = [task.id for task in made.tasks]
        result = vars(made) | {"out": str(out), "count": len(ids), "tasks": ids}
        show(result, f"{out} holds {len(ids)} tasks from {repo}, of which {made.resumed} were there already.")
