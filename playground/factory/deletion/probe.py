"""Runs in the sandbox: plain pytest in a new interpreter, reporting each test's outcome and what it calls.

The interpreter is the repository's, which may be old and lack `coverage`. Knowing the calls is enough to pick a
feature, and a trace function that never follows lines finds them at little cost.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Generator
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType
from typing import Any

PATH = ".probe/probe.py"  # where the caller puts this file. pytest does not look in hidden folders


def prepare() -> Callable:
    return launch


def launch(request: dict, report: int) -> None:
    """A fork would keep the worker's hash seed, and so hide the tests that depend on it."""
    os.set_inheritable(report, True)
    command = [sys.executable, PATH, str(report), request["order"], *request["arguments"]]
    os.execve(sys.executable, command, {**os.environ, "PYTHONHASHSEED": str(request["hash_seed"])})


def main(report: str, order: str, *arguments: str) -> None:
    import pytest

    root = f"{Path.cwd()}/"

    def record(test: str, **facts: Any) -> None:
        os.write(int(report), json.dumps({"test": test, **facts}).encode() + b"\n")

    class Probe:
        outcome = "missing"

        def pytest_collectreport(self, report: pytest.CollectReport) -> None:
            if report.failed:
                record(report.nodeid, outcome="error")

        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
            if order == "backwards":
                items.reverse()

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
            called: set[tuple[str, int]] = set()

            def trace(frame: FrameType, event: str, argument: object) -> None:
                code = frame.f_code
                if code.co_filename.startswith(root) and code.co_name != "<module>":
                    called.add((code.co_filename[len(root) :], code.co_firstlineno))

            self.outcome = "missing"
            record(item.nodeid, outcome="running")
            if (doctest := getattr(item, "dtest", None)) and item.nodeid.partition("::")[0].endswith(".py"):
                record(item.nodeid, module=doctest.globs.get("__name__"), docstring=doctest.docstring)
            for install in (threading.settrace, sys.settrace):
                install(trace if order == "forwards" else None)
            yield
            sys.settrace(None)
            record(item.nodeid, outcome=self.outcome, calls=sorted(called.copy()))

        def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
            if self.outcome != "failed" and (report.when == "call" or not report.passed):
                self.outcome = report.outcome

    options = [
        "--verbosity=-1",
        "--color=no",
        "--tb=short",
        "--continue-on-collection-errors",
        f"--rootdir={root}",
        "-c",
        "pytest.ini",
    ]
    pytest.main([*options, *arguments], plugins=[Probe()])

    places = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    loaded = {name: getattr(module, "__file__", "") for name, module in sys.modules.copy().items() if "." not in name}
    ours = [name for name, file in loaded.items() if str(file).startswith(root) and name != "__main__"]
    record("", installed=[name for name in ours if PathFinder.find_spec(name, places)])


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # a thread that a test left behind must not look like a hang
