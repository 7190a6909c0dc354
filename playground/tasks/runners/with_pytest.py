"""Runs pytest, already imported, and records each outcome as it happens."""

from __future__ import annotations

import contextlib
import doctest  # noqa: F401 (it brings unittest, and both must be there to be watched)
import functools
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Generator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .common import enter_workspace, explain
from .guard import watch
from .report import Report

# Rewritten assertions would cost time, and put shortened addresses and temporary paths into messages.
OPTIONS = ["--assert=plain", "--capture=no", "--tb=no", "-q", "--maxfail=0", "--continue-on-collection-errors"]
# The modules that run a test and decide its outcome. Their names vary with pytest's version.
DECISIVE = re.compile(
    r"pytest|pluggy\._(callers|hooks|manager)|unittest(\.case)?|doctest|math"
    r"|_pytest\.(approx|doctest|nodes|python|python_api|raises|reports|runner|unittest)"
)


def prepare() -> Callable:
    # Installed plug-ins are found once, here. Later the search would be slow, and would include the workspace.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    points = {point.value: point for dist in metadata.distributions() for point in dist.entry_points}
    plugins = [point.load() for point in points.values() if point.group == "pytest11"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "pytest.ini").touch()  # a dry run, for the imports that pytest puts off
        Path(folder, "test__warm_up.py").write_text("def test_it(): assert False")
        pytest.main([*OPTIONS, "--import-mode=importlib", folder], plugins=plugins)
    watched = watch([module for name, module in sys.modules.items() if DECISIVE.fullmatch(name)])
    return functools.partial(main, plugins=plugins, watched=watched)


def main(request: dict, descriptor: int, plugins: list[ModuleType], watched: list) -> None:
    paths, report, root = request["paths"], Report(descriptor, request, watched), Path.cwd()
    (root.parent / "pytest.ini").write_text("")  # ends pytest's upward search for settings
    tempfile.tempdir = None
    folders = {Path(path).parent for path in (root.rglob("test_*.py") if paths is None else paths)}
    enter_workspace({str(folder) for folder in folders if not (folder / "__init__.py").exists()})
    places = [f"--rootdir={root}", f"--confcutdir={root}", f"--basetemp={root.parent / 'pytest'}"]
    recorder = Recorder(report)
    sys.stdout = io.StringIO()  # pytest's own account, with its durations, goes to the stream that it finds at start
    pytest.main([*OPTIONS, *places, *(f"./{path}" for path in paths or [])], plugins=[*plugins, recorder])


class Recorder:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.stdout = sys.stdout
        self.called: set[str] = set()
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
    def pytest_runtest_makereport(self, call: pytest.CallInfo) -> Generator[None, Any, None]:
        yield
        self.error = call.excinfo.value if call.excinfo else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A test has passed only once its teardown has."""
        if report.failed:
            self.report.record(report.nodeid, "failed" if report.when == "call" else "error", self.error)
        elif report.skipped and not hasattr(report, "context"):  # skipping one subtest does not skip the test
            self.report.record(report.nodeid, "skipped")
        elif report.when == "call":
            self.called.add(report.nodeid)
        elif report.when == "teardown" and report.nodeid in self.called:
            self.report.record(report.nodeid, "passed")
