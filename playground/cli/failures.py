"""How every command ends when it cannot finish: one message, one exit status and no traceback."""

import errno
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from playground.common.errors import InputError, Stopped
from playground.common.launcher import tell_launcher
from playground.common.memory import explain_out_of_memory
from playground.common.terminal import printable

FAILED, BAD_INPUT, INTERRUPTED, STOPPED = 1, 2, 128 + signal.SIGINT, 128 + signal.SIGTERM
LOST_RANK = re.compile("Connection (closed|reset)|Broken pipe|remote process exited")
RANK_DIED = "another rank has died. Launch the run again to resume from its last checkpoint."


@contextmanager
def plain_failures() -> Iterator[None]:
    """What is not known here is a bug, ours or a plug-in's, and keeps its traceback."""
    try:
        yield
    except BaseException as error:
        if ending := _ending(error):
            _exit(*ending)
        if isinstance(error, Exception):
            tell_launcher(traceback.format_exc().rstrip())
        raise


def _ending(error: BaseException) -> tuple[int, str] | None:
    if _follows_interrupt(error):
        return INTERRUPTED, ""
    if advice := explain_out_of_memory(error):
        return FAILED, advice
    match error:
        case Stopped():
            return STOPPED, ""
        case InputError():
            return BAD_INPUT, str(error)
        case OSError() if error.filename or not hasattr(error, "__notes__"):  # a note marks a plug-in's own
            return BAD_INPUT, _explain(error)
        case FloatingPointError():
            return FAILED, str(error)
        case RuntimeError(__context__=OSError(errno=errno.ELOOP) as loop):  # from `Path.resolve`, before Python 3.13
            return BAD_INPUT, _explain(loop)
        case RuntimeError() if _is_sandbox_failure(error):
            cure = "Check the free space in TMPDIR, the free memory and the limit on processes, and run it again"
            return BAD_INPUT, f"{error}. This is the grader's failure, so it was not scored. {cure}."
        case RuntimeError() if LOST_RANK.search(str(error)):
            return FAILED, RANK_DIED
    return None


def _follows_interrupt(error: BaseException | None) -> bool:
    """Libraries turn Ctrl-C into exits and errors of their own, above all while they are being imported."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _is_sandbox_failure(error: RuntimeError) -> bool:
    from playground.sandbox import SandboxError

    return isinstance(error, SandboxError)


def _explain(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    suspects = "path, its permissions and the free space" if place else "permissions and the free space"
    cure = f"Check the {'connection' if isinstance(error, ConnectionError | TimeoutError) else suspects}."
    problem = (error.strerror or str(error) or type(error).__name__).rstrip(".")
    return place + " ".join(" ".join([f"{problem}.", *getattr(error, "__notes__", [cure])]).split())


def _exit(status: int, message: str) -> NoReturn:
    line = message and printable(f"Error: {message}")
    sys.stderr.write(line and f"{line}\n")  # in one piece, since ranks share the terminal
    tell_launcher(line or "The run was asked to stop.", is_bad_input=status == BAD_INPUT, is_cause=message != RANK_DIED)
    if "WORLD_SIZE" in os.environ:  # a tidy exit would wait for ranks that may be stuck in a collective
        sys.stderr.flush()
        os._exit(status)
    try:
        sys.stdout.flush()
    except OSError:  # it is what failed, and Python would complain again at exit
        with suppress(OSError):
            sys.stdout.close()
    sys.exit(status)
