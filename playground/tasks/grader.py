"""Runs a task's tests on an agent's files, in the sandbox."""

import re
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from playground import sandbox
from playground.errors import InputError
from playground.sandbox import Limits, Result, Sandbox, SandboxError
from playground.tasks.cache import Cache
from playground.tasks.lint import Finding, Linter
from playground.tasks.runners import plain
from playground.tasks.shell import MAX_COMMAND_BYTES, SHELL, WORTH_KEEPING, ShellResult, shell_result
from playground.tasks.task import HARNESS, Task
from playground.tasks.verdict import Verdict, judge
from playground.tasks.workspace import Files, clean_path, digest, folders_of, overlay, to_bytes

FINAL_MESSAGE = "final_message.txt"
RUNNERS = Path(__file__).parent / "runners"


class Grader:
    """Thread-safe. `python` and `timeout` override each task's own.

    Where code cannot be isolated, it runs only with `allow_unisolated` (the user's consent) or `trusted` (the toy
    world, whose model is too small to do harm).
    """

    def __init__(
        self,
        *,
        allow_unisolated: bool = False,
        trusted: bool = False,
        python: str | Path | None = None,
        timeout: float | None = None,
        memory_mb: int = Limits.memory_mb,
        workers: int = 2,
    ) -> None:
        self.may_run_unisolated = allow_unisolated or trusted
        self.python, self.timeout, self.memory_mb, self.workers = python, timeout, memory_mb, workers
        self._isolated: bool | None = None
        self._sandboxes: dict[tuple[str, str], Sandbox] = {}
        self._linter = Linter(workers)
        self._verdicts: Cache[Verdict] = Cache()
        self._lock = threading.RLock()

    def check(self, tasks: Iterable[Task]) -> None:
        """Raise InputError now if grading any of `tasks` would fail later."""
        self._isolate()
        for python, task in {self._interpreter(task): task for task in tasks}.items():
            runner = "plain" if python == sys.executable else "with_pytest"  # our own has pytest, so spare the import
            try:
                files = {"test_it.py": b"def test_it(): pass"}
                result = self._sandbox(python, runner).run(files, ["test_it.py"], Limits(memory_mb=self.memory_mb))
                if not (verdict := judge(result, [], listed=False)).solved:
                    raise SandboxError(f"An empty test did not pass in {self.memory_mb} MB: {verdict.output}")
            except SandboxError as error:
                cure = "Install pytest in that environment, or name another `python`"
                raise InputError(f"Task {task.id!r}: {python} cannot run tests. {error}. {cure}.") from None

    def grade(self, task: Task, files: Files, message: str = "") -> Verdict:
        """Judge the agent's `files` and final `message` by the task's own tests."""
        graded = overlay(task.with_edits(checked(files)), {**task.tests, FINAL_MESSAGE: message})
        if listed := task.fail_to_pass + task.pass_to_pass:
            named = {node.partition("::")[0] for node in listed}
            present = {*graded, *(folder for path in graded for folder in folders_of(path))}
            return self._test(task, graded, sorted(named & present), listed, listed=True)
        # A file that defines tests must report some. One that is only named like a test file may hold helpers.
        sources = {path: text for path, text in sorted(task.tests.items()) if path.endswith(".py")}
        sources = {path: text for path, text in sources.items() if not HARNESS.fullmatch(path)}
        defining = [path for path, text in sources.items() if re.search(r"^(async )?def test", text, re.MULTILINE)]
        paths = [path for path, text in sources.items() if plain.is_test_file(path) or "def test" in text]
        return self._test(task, graded, paths, defining)

    def run_tests(self, task: Task, files: Files) -> Verdict:
        """Run whatever tests the workspace itself holds. The task's hidden tests play no part."""
        return self._test(task, checked(files), None)

    def shell(self, task: Task, files: Files, command: str) -> ShellResult:
        """Run a shell command on a fresh copy of `files`, within the task's time limit."""
        files = checked(files)
        if "\0" in command or len(to_bytes(command)) > MAX_COMMAND_BYTES:
            return ShellResult("the command is too long, or holds a null character", 126, files, timed_out=False)
        arguments = [SHELL, "-c", command.encode(errors="replace").decode()]
        return shell_result(self._execute(task, files, arguments, WORTH_KEEPING), files)

    def lint(self, files: Files) -> list[Finding]:
        """ruff's findings in the Python files among `files`, by path and line."""
        return self._linter.lint(files)

    def close(self) -> None:
        with self._lock:
            for each in [*self._sandboxes.values(), self._linter.sandbox]:
                each.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _test(
        self, task: Task, files: Files, paths: list[str] | None, wanted: Sequence[str] = (), listed: bool = False
    ) -> Verdict:
        """Run the tests in `paths`, or with None those that pytest would find."""
        python = self._interpreter(task)
        if task.command:
            raise InputError(f"Task {task.id!r}: `command` is not supported yet. Give the task pytest tests instead.")
        limits = self._limits(task)
        key = digest(files, repr((python, limits.seconds, paths, wanted, listed)))
        if (verdict := self._verdicts.get(key)) is None:
            result = self._run(python, {path: to_bytes(content) for path, content in files.items()}, paths, limits)
            verdict = judge(result, wanted, listed)
            if not result.exceeded and result.status != -signal.SIGKILL:  # those may be the machine's doing
                self._verdicts.put(key, verdict)
        return replace(verdict, tests=dict(verdict.tests))

    def _run(self, python: str, files: dict[str, bytes], paths: list[str] | None, limits: Limits) -> Result:
        if (test_files := plain.test_files(files, paths)) is not None:
            result = self._sandbox(python, "plain").run(files, test_files, limits)
            if result.status != plain.NEEDS_PYTEST:
                return result
        return self._sandbox(python, "with_pytest").run(files, paths, limits)

    def _execute(self, task: Task, files: Files, arguments: list[str], collect: str) -> Result:
        request = {"arguments": arguments, "memory_mb": self.memory_mb, "stdout_is_report": False}
        contents = {path: to_bytes(content) for path, content in files.items()}
        limits = replace(self._limits(task), may_reserve=True)
        return self._sandbox(self._interpreter(task), "command").run(contents, request, limits, collect)

    def _limits(self, task: Task) -> Limits:
        return Limits(seconds=self.timeout or task.timeout or Limits.seconds, memory_mb=self.memory_mb)

    def _interpreter(self, task: Task) -> str:
        if not (python := self.python or task.python):
            return sys.executable
        if not (found := shutil.which(python)):
            raise InputError(f"Task {task.id!r}: no interpreter {str(python)!r}. Set `python` to one that has pytest.")
        return str(Path(found).absolute())

    def _sandbox(self, python: str, runner: str) -> Sandbox:
        with self._lock:
            if (python, runner) not in self._sandboxes:
                self._sandboxes[python, runner] = Sandbox(
                    RUNNERS / f"{runner}.py",
                    python=python,
                    isolated=self._isolate(),
                    workers=self.workers,
                    software=sandbox.toolchains() if runner == "command" else (),
                )
            return self._sandboxes[python, runner]

    def _isolate(self) -> bool:
        with self._lock:
            if self._isolated is None:
                if problem := sandbox.isolation_problem():
                    fact = f"This machine cannot isolate model-written code: {problem}."
                    if not self.may_run_unisolated:
                        cure = "To run it with access to your files and network, set sandbox.allow_unisolated=true."
                        raise InputError(f"{fact} {cure}")
                    warnings.warn(f"{fact} It runs under resource limits alone.", stacklevel=1)
                self._isolated = not problem
            return self._isolated


def checked(files: Files) -> Files:
    """`files` with clean paths. The agent's tools refuse bad ones, so a ValueError here is the caller's mistake."""
    files = {clean_path(path): content for path, content in files.items()}
    for path in files:
        if "/" in path and not files.keys().isdisjoint(folders_of(path)):
            raise ValueError(f"a folder of {path!r} is also a file")
    return files
