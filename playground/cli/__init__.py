"""The verbs: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import logging
import os
import re
import signal
import sys

import typer

from playground.cli import export, make, models, monitor, solve
from playground.cli.ablate import ablate
from playground.cli.common import is_first_rank
from playground.cli.models import evaluate
from playground.cli.runs import plan, report, run, tokenize
from playground.cli.tasks import app as tasks_app
from playground.cli.tasks import grade  # noqa: F401
from playground.errors import InputError, Stopped
from playground.sandbox import SandboxError
from playground.terminal import LogHandler, printable

app = typer.Typer(
    help="The training recipe behind Cursor's Composer 2.5, as a research playground.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (run, ablate, report, tokenize, plan, export.export, monitor.monitor, models.compare, solve.solve):
    app.command()(command)
app.command("eval")(evaluate)
tasks_app.command()(make.make)
app.add_typer(tasks_app, name="tasks")


def main() -> None:
    logger = logging.getLogger("playground")
    logger.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    logger.handlers = [LogHandler()]
    try:
        app(prog_name="playground")
    except InputError as error:
        _exit(2, f"Error: {error}")
    except SandboxError as error:
        cure = "Check the free space in TMPDIR, the free memory and the limit on processes, and run the command again"
        _exit(2, f"Error: {error}. This is the grader's failure, so it was not scored. {cure}.")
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
    sys.stderr.write(message and printable(message) + "\n")  # in one piece, since ranks share the terminal
    if "WORLD_SIZE" in os.environ:  # a tidy exit would wait for ranks that may be stuck in a collective
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
