"""Runs an untouched repository's tests, to learn which pass every time and what each of them runs."""

import json
import math
import re
import shutil
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from playground.common.errors import InputError
from playground.factory.deletion import probe
from playground.factory.deletion.features import Coverage
from playground.factory.deletion.hiding import file_of
from playground.factory.deletion.pieces import ModulePiece
from playground.factory.deletion.repository import Repository, is_test_support, without_by_products
from playground.factory.deletion.settings import Settings
from playground.sandbox import Limits, Sandbox, isolation_problem
from playground.tasks import Files, Grader, Task
from playground.tasks.grader import contents_of
from playground.tasks.workspace import digest, folders_of

GRADINGS = 3  # of the untouched repository, after its two runs under plain pytest
TIME_MARGIN = 5  # a task's time limit, as a multiple of what its tests took


@dataclass(frozen=True)
class Survey:
    repository: Repository
    coverage: Coverage
    flaky: list[str]
    failing: list[str]
    installed: list[str]
    """The packages of which the interpreter has a copy of its own."""


@dataclass
class PytestRun:
    """One run of plain pytest."""

    output: str
    tests: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """All that the probe said of each test."""
    installed: list[str] = field(default_factory=list)

    def outcome(self, test: str) -> str:
        return self.tests.get(test, {}).get("outcome", "missing")


class Prober:
    def __init__(self, folder: Path, sandbox: Sandbox, limits: Limits) -> None:
        self.folder, self.sandbox, self.limits = folder, sandbox, limits

    def run(self, files: Files, arguments: list[str], order: str = "forwards") -> PytestRun:
        everything = contents_of(files) | {probe.PATH: Path(probe.__file__).read_bytes()}
        request = {"order": order, "arguments": arguments, "hash_seed": 1 if order == "forwards" else 2}
        result = self.sandbox.run(everything, request, self.limits)
        run = PytestRun(result.output.replace(f"{result.folder}/work/", ""))
        for line in result.report.split(b"\n")[:-1]:
            facts = json.loads(line)
            run.tests[facts["test"]] |= facts
        run.installed = run.tests.pop("", {}).get("installed", [])
        running = next((f"in {test}" for test in run.tests if run.outcome(test) == "running"), None)
        where = running or "outside any test"
        if result.exceeded == "time":
            cure = "Fix or deselect what hangs, or allow more time, as with sandbox.timeout=600"
            raise InputError(f"{self.folder}: its tests timed out after {self.limits.seconds:g} s, {where}. {cure}.")
        if result.exceeded or running:
            problem = f"passed the sandbox's {result.exceeded} limit" if result.exceeded else "ended the interpreter"
            raise InputError(f"{self.folder}: its tests {problem}, {where}. Fix that, or deselect it in addopts.")
        return run

    def discover(self, files: Files) -> tuple[Files, PytestRun]:
        """The files with settings that this interpreter's pytest accepts, and their first run."""
        settings = Settings.read(files)
        while not (run := self.run(settings.written_to(files), [])).tests:
            if (fewer := settings.without_missing_plugins(run.output)) != settings:
                settings = fewer
            elif "--doctest-modules" not in settings.options and any(">>> " in str(text) for text in files.values()):
                settings = replace(settings, options=[*settings.options, "--doctest-modules"])
            else:
                break
        return settings.written_to(files), run


def survey(folder: Path, files: Files, grader: Grader) -> Survey:
    """Raises InputError if the tests hang, or if none of them passes and runs the repository's code."""
    python = _interpreter(grader)
    grader.check([Task(id=folder.resolve().name, prompt="")])
    limits = Limits(seconds=grader.timeout or Limits.seconds, memory_mb=grader.memory_mb)
    with Sandbox(Path(probe.__file__), python=python, isolated=not isolation_problem(), workers=1) as sandbox:
        prober, start = Prober(folder, sandbox, limits), time.monotonic()
        workspace, first = prober.discover(without_by_products(files))
        minutes = math.ceil(TIME_MARGIN * (time.monotonic() - start) / 60)
        doctests = _move_doctests(first)
        _require_a_pass(folder, first)
        everything = workspace | doctests
        found = [test for test in first.tests if "::" in test and isinstance(everything.get(file_of(test)), str)]
        tests = {path: everything[path] for path in sorted(set(map(file_of, found)))}
        second = prober.run(everything, [f"./{path}" for path in tests], "backwards")

    repository = Repository(
        folder.resolve().name,
        digest(files),
        workspace,
        tests,
        packages=[],
        passing=found,
        python=python if grader.python else None,
        timeout=60.0 * minutes if minutes > 1 else None,
    )
    whole = Task(id="all", prompt="", files=workspace, tests=tests, pass_to_pass=found, timeout=repository.timeout)
    verdicts = [grader.grade(whole, workspace, f"run {n}") for n in range(GRADINGS)]  # the message defeats its cache
    outcomes = {test: {first.outcome(test), second.outcome(test), *(v.tests[test] for v in verdicts)} for test in found}
    passing = [test for test in found if outcomes[test] == {"passed"}]
    flaky = [test for test in found if "passed" in outcomes[test] and len(outcomes[test]) > 1]
    failing = [
        t for t in first.tests if first.outcome(t) in ("failed", "error") and "passed" not in outcomes.get(t, ())
    ]
    if not passing:
        problem = f"no test passes every time. The grader's last run said:\n{verdicts[-1].output}\n"
        raise InputError(f"{folder}: {problem}Tasks need tests that pass in any order, and on every run.")

    calls = {test: [call for call in first.tests[test]["calls"] if call[0] in workspace] for test in passing}
    run = {path for called in calls.values() for path, _ in called if not repository.is_test(path)}
    repository = replace(repository, packages=sorted({_package(path, workspace) for path in run}), passing=passing)
    if not run:
        cure = "If it is not at the top or in src/, name its folder under `pythonpath` in pytest's settings"
        raise InputError(f"{folder}: its tests call none of its Python code, so no feature can be picked. {cure}.")
    names = {Path(package).stem for package in repository.packages}
    return Survey(repository, _coverage(repository, calls), flaky, failing, sorted(names.intersection(first.installed)))


def _interpreter(grader: Grader) -> str:
    if not (found := shutil.which(grader.python or sys.executable)):
        raise InputError(f"{grader.python}: no such interpreter. Give --python one that has pytest.")
    return str(Path(found).absolute())


def _move_doctests(run: PytestRun) -> Files:
    """Give each doctest in the source a file of its own, since it must outlive its function and be out of reach."""
    files: Files = {}
    for test in [test for test, facts in run.tests.items() if "docstring" in facts]:
        source, _, name = test.partition("::")
        if not is_test_support(source):
            facts = run.tests.pop(test)
            path = Path(source).with_name("test_" + re.sub(r"[^\w.]", "_", name) + ".txt")
            scope = f">>> globals().update(vars(__import__('importlib').import_module({facts['module']!r})))"
            files[path.as_posix()] = f"{scope}\n\n{facts['docstring']}\n"
            run.tests[f"{path.as_posix()}::{path.name}"] = facts
    return files


def _require_a_pass(folder: Path, run: PytestRun) -> None:
    if any(run.outcome(test) == "passed" for test in run.tests):
        return
    if not run.tests and "no tests ran" in run.output and "ERROR" not in run.output:
        raise InputError(f"{folder}: pytest finds no tests here. Add some, or check `testpaths` in its settings.")
    errors = re.findall(r"^(?:E  +|ERROR: (?!usage)|.*: error: |(?=[\w.]+Error: ))(.+)", run.output, re.MULTILINE)
    said = "; ".join(list(dict.fromkeys(errors))[:3] or run.output.strip().split("\n")[-1:])[:500]
    cure = "If they need other packages, or another pytest, give --python an interpreter that has them"
    raise InputError(f"{folder}: its tests fail, and not one passes. pytest says: {said}. {cure}.")


def _package(path: str, files: Files) -> str:
    """The outermost package that holds a module, or else the module."""
    return [path, *(folder for folder in folders_of(path) if f"{folder}/__init__.py" in files)][-1]


def _coverage(repository: Repository, calls: dict[str, list[tuple[str, int]]]) -> Coverage:
    owners: dict[tuple[str, int], list[ModulePiece]] = defaultdict(list)
    for piece in repository.graph:
        for line in piece.lines if piece.is_code else ():
            owners[piece.path, line].append(piece)
    coverage: dict[ModulePiece, set[str]] = defaultdict(set)
    for test, called in calls.items():
        for piece in (piece for path, line in called for piece in owners[path, line]):
            coverage[piece].add(test)
    return dict(coverage)
