"""Task files: JSON Lines, one task a line."""

import difflib
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import json_line, open_text, write_text
from playground.common.json_lines import blaming, numbered_lines, parse_object
from playground.common.parsing import parse_python
from playground.tasks.copies import check_copies
from playground.tasks.runners.plain import TEST_FILE
from playground.tasks.task import FORMAT, Snapshots, Task
from playground.tasks.workspace import folders_of, to_bytes

# A `repo` may lie anywhere else. Its files may be sent to an endpoint.
PRIVATE = ("~/.ssh", "~/.aws", "~/.gnupg", "~/.kube", "~/.config", "~/.cache/huggingface/token")
SYSTEM = ("/etc", "/proc", "/sys")
MAY_HOLD_A_REPO = ("~/.config",)


def load_tasks(path: str | Path, *, coding: bool = True, snapshots: Snapshots | None = None) -> list[Task]:
    """The tasks in a file, with `repo` and `python` made absolute. Nothing that the file names is run.

    Without `coding` they are for an environment of the user's own, and need only an id and a prompt.
    Each `repo` is read now, unless `snapshots` has it already.
    """
    if Path(path).is_dir():
        from playground.agent.environments.harbor.tasks import load_folders  # Harbor is an extra

        return load_folders(Path(path), coding)
    snapshots = snapshots or Snapshots()
    tasks: list[Task] = []
    lines: dict[str, int] = {}
    with open_text(path, "task file") as text:
        if next(islice(numbered_lines(text, path), limits.TASKS, None), None):
            raise InputError(f"{path}: this holds more than the limit of {limits.TASKS:,} tasks. Split it.")
        text.seek(0)
        for number, line in numbered_lines(text, path):
            with blaming(path, number):
                task = locate(parse(line, coding), Path(path)).sharing(snapshots)
                if task.repo:
                    snapshots.of(task.repo, task.include)
                if coding:
                    check_tests(task)
                if lines.setdefault(task.id, number) != number:
                    raise ValueError(f"the id {task.id!r} is already on line {lines[task.id]}. Give each task its own")
            tasks.append(task)
    if not tasks:
        raise InputError(f"{path}: this task file is empty. Write one JSON object per line.")
    check_copies(tasks, Path(path))
    return tasks


def save_tasks(tasks: Iterable[Task], path: str | Path) -> None:
    lines = []
    for task in tasks:
        fields = task.model_dump(exclude_defaults=True)
        if task.repo:  # relative, so that the two can move together
            fields["repo"] = os.path.relpath(task.repo.resolve(), Path(path).parent.resolve())
        if task.python and "/" in task.python:
            fields["python"] = str(Path(task.python).absolute())
        lines.append(
            json_line(
                {"id": task.id, "prompt": task.prompt, "files": {}, "tests": {}} | fields | {"format": task.format}
            )
        )
    write_text(Path(path), "".join(lines))


def parse(line: str, coding: bool = True) -> Task:
    fields = parse_object(line)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", version := str(fields.get("format"))) and float(version) > FORMAT:
        raise ValueError(f"this task has format {version}, and we read up to {FORMAT}. Upgrade composer-playground")
    for name in fields:
        if name not in Task.model_fields:
            close = difflib.get_close_matches(name.lower(), Task.model_fields, n=1)
            cure = f"Did you mean {close[0]!r}? If not, move" if close else "Move"
            raise ValueError(f"unknown field {name!r}. {cure} it under 'info'")
        if name in ("timeout", "difficulty", "format") and isinstance(fields[name], bool):  # pydantic would read 1
            raise ValueError(f"in {name!r}, it should be a number, not true or false")
    if re.search(r"[\ud800-\udfff]", str(fields.get("prompt"))):  # no tokenizer takes it
        raise ValueError("in 'prompt', an escape from \\ud800 to \\udfff is half a character. Remove it")
    fields = {name: value for name, value in fields.items() if value is not None}  # tables export gaps as null
    missing = [repr(name) for name in ("id", "prompt", *["tests"] * coding) if name not in fields]
    missing += ["'files' or 'repo'"] if coding and fields.keys().isdisjoint({"files", "repo"}) else []
    if missing:
        needed = "id, prompt, tests, and files or repo" if coding else "id and prompt"
        raise ValueError(f"missing {' and '.join(missing)}. A task needs {needed}")
    try:
        task = Task(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = repr(first["loc"][0]) + "".join(f"[{key!r}]" for key in first["loc"][1:])
        raise ValueError(
            f"in {where}, {first['msg'].removeprefix('Value error, ').replace('Input', 'it', 1)}"
        ) from None
    if task.include and not task.repo:
        raise ValueError("'include' names files of a 'repo', and this task has none. Remove it")
    if coding and not (task.tests or task.fail_to_pass or task.pass_to_pass or task.command):
        raise ValueError("'tests' is empty, so nothing could solve this task. Add a test file")
    return task


def check_tests(task: Task) -> None:
    """Refuse a task that no answer could solve."""
    if task.command:
        return
    listed = [node.partition("::")[0] for node in task.fail_to_pass + task.pass_to_pass]
    if not listed and not any(re.search(r"def test|class Test|TestCase", text) for text in task.tests.values()):
        raise ValueError("'tests' defines no test. Put its checks in a function such as `def test_it():`")
    if unknown := [path for path in listed if path not in task.tests]:
        files = {*task.workspace(), *task.tests, *task.solution}
        if missing := sorted(set(unknown) - files - {folder for path in files for folder in folders_of(path)}):
            raise ValueError(f"a required test is in {missing[0]!r}, but the task has no such file. Check the name")
    for path, text in task.tests.items():
        if TEST_FILE.fullmatch(path) and not task.python:  # another interpreter may know newer syntax
            try:
                parse_python(to_bytes(text))
            except SyntaxError as error:
                raise ValueError(f"line {error.lineno} of {path!r} is not valid Python: {error.msg}") from None
            except (RecursionError, MemoryError):  # how Python's parser gives up
                raise ValueError(f"{path!r} is nested too deeply for Python. Flatten it") from None


def locate(task: Task, file: Path) -> Task:
    """Resolve the paths that are relative to the task file."""
    update: dict[str, Any] = {}
    if task.python and "/" in task.python:
        folder, name = os.path.split(task.python)
        update["python"] = str(_resolve(folder, file) / name)  # a venv's python is a link, and must stay one
    if task.repo:
        repo = update["repo"] = _resolve(task.repo, file)
        if not repo.is_dir():
            raise ValueError(f"the repo {str(repo)!r} is not a folder. Give its path relative to the task file")
        for name in PRIVATE + SYSTEM:
            lies_in = repo.is_relative_to(private := _resolve(name, file)) and name not in MAY_HOLD_A_REPO
            if lies_in or (private.is_relative_to(repo) and os.path.exists(private)):  # noqa: PTH110 (it never raises)
                raise ValueError(f"the repo {str(repo)!r} would show {name} to the agent. Give it a folder of its own")
        if file.resolve().is_relative_to(repo):  # it holds the hidden tests and the solution
            update["files"] = {**task.files, file.resolve().relative_to(repo).as_posix(): None}
    return task.model_copy(update=update) if update else task


def _resolve(path: str | Path, file: Path) -> Path:
    """pathlib's own methods raise for an unknown user and for a loop of links."""
    return Path(os.path.realpath(file.parent / os.path.expanduser(path)))  # noqa: PTH111
