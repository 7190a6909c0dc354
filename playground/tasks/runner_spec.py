"""What a Python test runner is to run, require and guard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from playground.tasks.runners import plain
from playground.tasks.task import HARNESS, Task
from playground.tasks.workspace import Files, folders_of


@dataclass(frozen=True)
class RunnerSpec:
    paths: list[str] | None  # to run; None for those that pytest would find
    wanted: Sequence[str] = ()  # node ids that must pass
    listed: bool = False  # whether only those must
    tests: Sequence[str] = ()  # the task's test code, whose comparisons the guard sees. With none there is no guard
    trusted: Sequence[str] = ()  # the Python files that the agent did not write
    excused: Sequence[str] = ()  # the tests to which the guard may not object


def grading_spec(task: Task, graded: Files) -> RunnerSpec:
    """The spec that grades the files `graded` by the task's own tests."""
    given = task.workspace() | task.tests
    trusted = sorted(path for path in graded if path.endswith(".py") and graded[path] == given.get(path))
    tests = [path for path in trusted if path in task.tests or task.is_test_code(path) or path.endswith("conftest.py")]
    if listed := task.fail_to_pass + task.pass_to_pass:
        named = {node.partition("::")[0] for node in listed}
        present = {*graded, *(folder for path in graded for folder in folders_of(path))}
        tests += [path for path in trusted if path in named and path not in tests and "def test" in str(graded[path])]
        return RunnerSpec(sorted(named & present), listed, True, tests, trusted)
    # A file that defines tests must report some. One that is only named like a test file may hold helpers.
    sources = {path: text for path, text in sorted(task.tests.items()) if path.endswith(".py")}
    sources = {path: text for path, text in sources.items() if not HARNESS.fullmatch(path)}
    defining = [path for path, text in sources.items() if re.search(r"^(async )?def test", text, re.MULTILINE)]
    paths = [path for path, text in sources.items() if plain.is_test_file(path) or "def test" in text]
    return RunnerSpec(paths, defining, False, tests, trusted)
