"""Runs a command as a developer would from the top of the workspace, with the task's interpreter as `python`."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from .common import explain, import_roots

REPORT_FILE = ".junit.xml"
CANNOT_START, NOT_FOUND = 126, 127  # a shell's statuses


def prepare() -> Callable:
    return main


def main(request: dict, report: int) -> None:
    try:
        start(request, report)
    except (OSError, MemoryError) as error:
        print(explain(error), file=sys.stderr)
        os._exit(CANNOT_START)


def start(request: dict, report: int) -> None:
    home = Path.cwd().parent
    name_interpreter(home / "bin")
    os.environ["PYTHONPATH"] = os.pathsep.join(import_roots())
    os.environ["JUNIT_XML"] = str(Path(REPORT_FILE).absolute())
    os.environ["GIT_CONFIG_NOSYSTEM"] = "1"  # git stops at settings that it may not read
    # The JVM ignores HOME and TMPDIR, and would size its heap and its threads for the whole machine.
    os.environ["JAVA_TOOL_OPTIONS"] = (
        f"-Xmx{request['memory_mb'] // 2}m -XX:ActiveProcessorCount=1 -XX:-UsePerfData"
        f' -Djava.io.tmpdir="{home}" -Duser.home="{home}"'
    )
    if request["stdout_is_report"]:
        os.dup2(report, 1)
    os.close(report)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `yes | head` would inherit that
    os.execvp(request["arguments"][0], request["arguments"])


def name_interpreter(folder: Path) -> None:
    """The interpreter's own folder leads PATH, but may hold no `python`, or another version under that name."""
    for name in ("python", "python3"):
        found = shutil.which(name)
        if not (found and Path(found).parent == Path(sys.executable).parent and Path(found).samefile(sys.executable)):
            folder.mkdir(exist_ok=True)
            (folder / name).touch(0o755)
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    if folder.exists():
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
