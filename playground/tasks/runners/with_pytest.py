"""Runs pytest, already imported, and records each outcome as it happens."""

from __future__ import annotations

import contextlib
import doctest  # noqa: F401 (it must be there to be watched)
import functools
import inspect
import io
import os
import re
import sys
import tempfile
import traceback
import unittest
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from .common import enter_workspace, explain
from .guard import watch
from .report import Report
from .settings import Settings, installed_plugins

# Rewritten assertions would cost time, and put shortened addresses and temporary paths into messages.
OPTIONS = ["--assert=plain", "--capture=no", "--tb=no", "-q", "--maxfail=0", "--continue-on-collection-errors"]
# The modules that run a test and decide its outcome. Their names vary with pytest's version.
DECISIVE = re.compile(
    r"pytest|pluggy\._(callers|hooks|manager)|unittest(\.case)?|doctest|math"
    r"|_pytest\.(approx|doctest|nodes|python|python_api|raises|reports|runner|unittest)"
)
STARTS_A_TEST = ("__call__", "run", "_callTestMethod")  # a TestCase that awaits its tests overrides one


def prepare() -> Callable:
    plugins = installed_plugins()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "pytest.ini").touch()  # a dry run, for the imports that pytest puts off
        Path(folder, "test__warm_up.py").write_text("def test_it(): assert False")
        pytest.main([*OPTIONS, "--import-mode=importlib", folder], plugins=[Settings(plugins, [folder])])
    watched = watch([module for name, module in sys.modules.items() if DECISIVE.fullmatch(name)])
    return functools.partial(main, plugins=plugins, watched=watched)


def main(request: dict, descriptor: int, plugins: list, watched: list) -> None:
    paths, report, root = request["paths"], Report(descriptor, request, watched), Path.cwd()
    (root.parent / "pytest.ini").write_text("")  # ends pytest's upward search for settings
    tempfile.tempdir = None
    folders = {Path(path).parent for path in (root.rglob("test_*.py") if paths is None else paths)}
    enter_workspace({str(folder) for folder in folders if not (folder / "__init__.py").exists()})
    places = [f"--rootdir={root}", f"--confcutdir={root}", f"--basetemp={root.parent / 'pytest'}"]
    targets = [f"./{path}" for path in paths or []]
    required = request["wanted"] if request["listed"] else [] if paths is None else [""]
    ours = [Settings(plugins, targets, required), Recorder(report)]
    sys.stdout = io.StringIO()  # pytest's own account, with its durations, goes to the stream that it finds at start
    pytest.main([*OPTIONS, *places, *targets], plugins=ours)


class Recorder:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.stdout = sys.stdout
        self.process = os.getpid()
        self.called: set[str] = set()
        self.subtests: dict[str, bool] = {}  # for each test that has some, whether one passed
        self.error: BaseException | None = None

    def pytest_sessionstart(self) -> None:
        sys.stdout = self.stdout

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo) -> None:
        print(f"pytest stopped: {explain(excinfo.value)}")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.report.record(report.nodeid, "skipped")

    def pytest_exception_interact(self, call: pytest.CallInfo, report: Any) -> None:
        if report.when == "collect" and call.excinfo:
            error = call.excinfo.value
            wrapped = isinstance(error, pytest.Collector.CollectError) and error.__cause__
            self.report.record(report.nodeid, "error", wrapped or error)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            self.report.record(item.nodeid, "missing")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo) -> Generator[None, Any, None]:
        """A plug-in may run the test in a fork. Then the report is all that comes back, so it carries what we saw."""
        report = (yield).get_result()
        self.error = call.excinfo.value if call.excinfo else None
        report.was_evaded = (report.skipped and self.is_agents(self.error)) or is_never_started(item)
        if call.when == "teardown" and self.report.guard and os.getpid() != self.process:
            report.objection = self.report.guard.take_objection()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A test has passed only once its teardown has. It may skip subtests of its own accord, but not all."""
        test, is_subtest = report.nodeid, hasattr(report, "context")
        if report.failed:
            self.report.record(test, "failed" if report.when == "call" else "error", self.error)
        elif getattr(report, "was_evaded", False) or (report.skipped and not is_subtest):
            self.report.record(test, "skipped")
        elif is_subtest:
            self.subtests[test] = self.subtests.get(test, False) or report.passed
        elif report.when == "call" and report.passed:  # a plug-in may have other outcomes, such as "rerun"
            self.called.add(test)
        elif report.when == "teardown" and test in self.called:
            outcome = "passed" if self.subtests.get(test, True) else "skipped"
            self.report.record(test, outcome, objection=getattr(report, "objection", ""))

    def is_agents(self, error: BaseException | None) -> bool:
        """Whether `error`, or the one that it stands in for, was raised through code that the agent wrote."""
        if error is None or (guard := self.report.guard) is None:
            return False
        frames = traceback.walk_tb(error.__traceback__)
        return not all(guard.origins.trusts(frame.f_code) for frame, _ in frames) or self.is_agents(error.__context__)


def is_never_started(item: Any) -> bool:
    """A plain TestCase calls a coroutine or a generator, drops what it gets, and reports a pass."""
    kind: Any = getattr(item, "cls", None)
    if not (kind and issubclass(kind, unittest.TestCase)):
        return False
    is_plain = all(getattr(kind, name) is getattr(unittest.TestCase, name) for name in STARTS_A_TEST)
    is_lazy = inspect.isgeneratorfunction(item.obj) or inspect.isasyncgenfunction(item.obj)
    return is_plain and (is_lazy or inspect.iscoroutinefunction(item.obj))
