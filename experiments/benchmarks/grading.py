"""Grading one patch in the sandbox, with no cache, against a cold pytest with no sandbox."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

from harness import Row, race

from playground.tasks import Grader, Task, overlay
from playground.toy import make_task

ROUNDS = count()


def ours(grader: Grader, task: Task) -> None:
    files = overlay(task.workspace(), task.solution | {"unique.py": f"ROUND = {next(ROUNDS)}\n"})  # defeats the cache
    assert grader.grade(task, files).solved


def cold_pytest(task: Task) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path, text in (task.files | task.solution | task.tests).items():
            Path(folder, path).write_text(str(text))
        fastest = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        subprocess.run(command, cwd=folder, env=fastest, check=True, capture_output=True)


def grading() -> Iterator[Row]:
    plain = make_task("refactor", 4, 0)
    with_fixture = (
        "import pytest\n\n\n@pytest.fixture\ndef one():\n    return 1\n\n\ndef test_one(one):\n    assert one\n"
    )
    needs_pytest = plain.model_copy(update={"tests": {path: text + with_fixture for path, text in plain.tests.items()}})
    with Grader() as grader:
        for name, task in (("pytest", needs_pytest), ("plain test functions", plain)):
            peers = {"python -m pytest": partial(cold_pytest, task)}
            yield race(f"Grading with {name}", partial(ours, grader, task), peers, rounds=15)
