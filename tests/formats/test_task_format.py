"""A task file of format 1, which every later release must open and grade. Never edit it: add another beside it."""

import json
import os
import sys
from pathlib import Path

import pytest

from playground import InputError
from playground.tasks import Grader, Task, load_tasks, overlay

STORED = Path(__file__).with_name("tasks_1.jsonl")
INCLUDING = STORED.with_name("tasks_1_include.jsonl")


def test_the_stored_tasks_use_every_field_and_keep_their_meaning():
    lines = STORED.read_bytes().splitlines() + INCLUDING.read_bytes().splitlines()
    assert {name for line in lines for name in json.loads(line)} == set(Task.model_fields)
    assert "todo.txt" in load_tasks(INCLUDING)[0].workspace()
    add, answer = load_tasks(STORED)
    assert add.workspace() == {
        "calc.py": "def add(a, b):\n    return a - b\n",
        "todo.txt": "Deleted by the solution.\n",
        "logo.bin": b"\xff\0",
        "name.txt": "café\r\n",
    }
    assert (add.timeout, add.family, add.difficulty, add.info) == (300, "arithmetic", 2, {"tags": ["tiny"]})
    assert add.may_edit("todo.txt") and not add.may_edit("name.txt")
    assert (answer.format, answer.family, answer.python) == (1, "coding", "python3")


def test_the_stored_tasks_are_graded_as_they_were(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with Grader(trusted=True) as grader:
        for task, share in zip(load_tasks(STORED), [0.5, 0], strict=True):
            assert grader.grade(task, task.workspace()).share_passed == share
            assert grader.grade(task, overlay(task.workspace(), task.solution)).solved


@pytest.mark.parametrize("version", [2, 1.5, "2"])
def test_a_newer_format_is_refused_before_its_fields_are_read(tmp_path, version):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"novelty": 1, "format": version}))
    with pytest.raises(InputError, match=f"line 1: this task has format {version}, and we read up to 1. Upgrade"):
        load_tasks(tmp_path / "tasks.jsonl")
