"""The verbs: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import logging

import typer

from playground.cli import models, runs, solve
from playground.cli.ablate import ablate
from playground.cli.common import is_first_rank
from playground.cli.failures import plain_failures
from playground.cli.models import evaluate
from playground.cli.runs import experiments, plan, report, run, tokenize
from playground.cli.tasks import app as tasks_app
from playground.cli.tasks import grade  # noqa: F401
from playground.common.launcher import end_with_launcher
from playground.common.terminal import LogHandler

app = typer.Typer(
    help="The training recipe behind Cursor's Composer 2.5, as a research playground.",
    epilog="Every command takes --json. Exit status 2 means bad input or a file that cannot be read or written.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)
app.command("eval")(evaluate)
for command in (ablate, solve.solve, report, runs.monitor, models.compare, models.export, tokenize, plan, experiments):
    app.command()(command)
app.command()(models.vllm)
app.add_typer(tasks_app, name="tasks")


def main() -> None:
    end_with_launcher()
    logger = logging.getLogger("playground")
    logger.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    logger.handlers = [LogHandler()]
    with plain_failures():
        app(prog_name="playground")
