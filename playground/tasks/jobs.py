"""The grader's jobs in the sandbox, and whose fault it is when one of them breaks down.

Whatever a broken machine does to a job, the code in it can do too. So a job's ending never makes a SandboxError.
It only leads to a trial with none of that code: if the trial fails the fault is ours, and if not the job runs again.
"""

import secrets
import sys
import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from playground import sandbox
from playground.common.errors import InputError
from playground.sandbox import Limits, Result, Sandbox, SandboxError
from playground.tasks.runner_spec import RunnerSpec
from playground.tasks.runners.command import CANNOT_START, NOT_FOUND
from playground.tasks.runners.report import read_report
from playground.tasks.shell import SHELL
from playground.tasks.verdict import Verdict, judge

RUNNERS = Path(__file__).parent / "runners"
CRASHED = 1  # the status of a job whose runner raised. Failing tests leave it at 0

Contents = dict[str, bytes]
Tested = tuple[Result, Verdict]  # how a job ended, and what its report says


class Jobs:
    """Thread-safe. It keeps a sandbox for each interpreter and runner."""

    def __init__(self, may_run_unisolated: bool, workers: int) -> None:
        self.may_run_unisolated, self.workers = may_run_unisolated, workers
        self._isolated: bool | None = None
        self._sandboxes: dict[tuple[str, str], Sandbox] = {}
        self._closed = False
        self._lock = threading.RLock()

    def test(self, python: str, runner: str, files: Contents, plan: RunnerSpec, limits: Limits) -> Tested:
        result, verdict = self._test(python, runner, files, plan, limits)
        if result.status != CRASHED:
            return result, verdict
        self.try_tests(python, runner, limits.memory_mb)
        return self._test(python, runner, files, plan, limits)

    def execute(
        self, python: str, files: Contents, arguments: list[str], limits: Limits, collect: str, needs: list[str] | None
    ) -> Result:
        """`needs` are the programs of a test command, whose standard output is its report. An agent's has None."""
        job = python, files, arguments, limits, collect, needs is not None
        result = self._execute(*job)
        if not (result.status == CANNOT_START or (result.status == NOT_FOUND and needs)):
            return result
        self.try_programs(python, needs or [], limits.memory_mb)
        return self._execute(*job)

    def try_tests(self, python: str, runner: str, memory_mb: int) -> None:
        """Raise SandboxError unless an empty test passes."""
        files = {"test_it.py": b"def test_it(): pass"}
        _, verdict = self._test(python, runner, files, RunnerSpec(list(files)), Limits(memory_mb=memory_mb))
        if not verdict.solved:
            raise SandboxError(f"An empty test did not pass in {memory_mb} MB: {verdict.output}")

    def try_programs(self, python: str, programs: Sequence[str], memory_mb: int) -> None:
        """Raise SandboxError unless the shell starts, and finds each of `programs`."""
        for program in programs or ["true"]:
            arguments = [SHELL, "-c", f"command -v {program} || exit {NOT_FOUND}"]
            result = self._execute(python, {}, arguments, Limits(memory_mb=memory_mb))
            if result.status == NOT_FOUND:
                raise SandboxError(f"The task's command needs {program!r}, which the sandbox lacks")
            if result.status:
                raise SandboxError(f"{SHELL} ended with status {result.status}: {result.output.strip()}")

    def try_machine(self) -> None:
        """Raise SandboxError if nothing at all can be graded, whatever the task."""
        self.try_tests(sys.executable, "plain", Limits.memory_mb)

    def isolate(self) -> bool:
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

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for each in self._sandboxes.values():
                each.close()

    def _test(self, python: str, runner: str, files: Contents, spec: RunnerSpec, limits: Limits) -> Tested:
        key = secrets.token_bytes(16)
        result = self._sandbox(python, runner).run(files, vars(spec) | {"key": key}, limits)
        return result, judge(result, spec.wanted, spec.listed, read_report(result.report, key))

    def _execute(
        self,
        python: str,
        files: Contents,
        arguments: list[str],
        limits: Limits,
        collect: str = "",
        stdout_is_report: bool = False,
    ) -> Result:
        request = {"arguments": arguments, "memory_mb": limits.memory_mb, "stdout_is_report": stdout_is_report}
        return self._sandbox(python, "command").run(files, request, replace(limits, may_reserve=True), collect)

    def _sandbox(self, python: str, runner: str) -> Sandbox:
        with self._lock:
            if self._closed:  # a thread that is still at work after Ctrl-C must start nothing
                raise SandboxError("The grader is closed.")
            if (python, runner) not in self._sandboxes:
                self._sandboxes[python, runner] = Sandbox(
                    RUNNERS / f"{runner}.py",
                    python=python,
                    isolated=self.isolate(),
                    workers=self.workers,
                    software=sandbox.toolchains() if runner == "command" else (),
                )
            return self._sandboxes[python, runner]
