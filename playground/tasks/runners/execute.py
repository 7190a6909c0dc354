"""Runs a command, with its standard output as the report."""

from __future__ import annotations

import os
from collections.abc import Callable


def prepare() -> Callable:
    return main


def main(command: list[str], report: int) -> None:
    os.dup2(report, 1)
    os.execvp(command[0], command)
