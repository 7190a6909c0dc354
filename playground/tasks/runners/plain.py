"""Calls plain test functions directly, several times faster than a warm pytest.

It must give pytest's verdict, so at any sign of a feature that it lacks it steps aside: before running, in
`test_files`, or while running, by exiting with NEEDS_PYTEST.
"""

# ruff: noqa: PTH100, PTH109, PTH118, PTH120 (pathlib is slow in a fresh fork)
from __future__ import annotations

import builtins
import functools
import importlib.util
import math
import os
import re
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from .common import enter_workspace
from .guard import watch
from .report import Report
from .rewrite import compile_tests

NEEDS_PYTEST = 86
TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
SIMPLE_PATH = re.compile(r"(tests?/)?\w+\.py")
SPECIAL_FILE = re.compile(r"(.*/)?(conftest\.py|\.?pytest.*|pyproject\.toml|tox\.ini|setup\.cfg|test[^/]*\.txt)")
SPECIAL_NAME = re.compile(r"Test|pytest|set[uU]p|tear[dD]own|__test__|__getattr__")
# Modules that behave alike with and without pytest.
NEUTRAL = {"__future__", "abc", "ast", "bisect", "collections", "copy", "dataclasses", "enum", "functools", "heapq"}
NEUTRAL |= {"importlib", "itertools", "json", "math", "operator", "os", "pathlib", "re", "string", "sys", "types"}
NEUTRAL |= {"typing"}
NOT_A_PLAIN_CALL = 0x20 | 0x80 | 0x200  # the code flags of generators and coroutines


def is_test_file(path: str) -> bool:
    return bool(TEST_FILE.fullmatch(path))


def test_files(files: dict[str, bytes], paths: list[str] | None) -> list[str] | None:
    """The files to run, in pytest's order, or None if this workspace needs pytest. Called outside the sandbox."""
    if paths == []:
        return paths
    if paths is None:  # even with no file named like a test, settings may name others
        paths = sorted(filter(is_test_file, files), key=lambda path: path.split("/"))
    simple = (
        not any(SPECIAL_FILE.fullmatch(path) or b"pytest" in content for path, content in files.items())
        and all(SIMPLE_PATH.fullmatch(path) for path in paths)
        and not any(os.path.join(os.path.dirname(path), "__init__.py") in files for path in paths)
        and "__init__.py" not in files
    )
    return paths if simple else None


def prepare() -> Callable:
    warnings.simplefilter("ignore")  # pytest keeps them out of the output too
    compile_tests(b"def f(): assert f() == 1", "")  # the first compilation sets up much that children can then share
    return functools.partial(main, watched=watch([math]))


def main(request: dict, descriptor: int, watched: list) -> None:
    paths, report = request["paths"], Report(descriptor, request, watched)
    watch_imports(enter_workspace({os.path.dirname(path) or "." for path in paths}))
    tests: dict[str, Callable] = {}
    for path in paths:
        try:
            module = import_file(os.path.abspath(path))
        except Exception as error:
            report.record(path, "error", error)
        except BaseException:
            step_aside()
        else:
            try:
                tests.update({f"{path}::{name}": test for name, test in collect(module).items()})
            except Exception:  # some object raised on being looked at
                step_aside()
    for name in tests:
        report.record(name, "missing")
    for name, test in tests.items():
        try:
            if test() is not None:
                step_aside()
        except Exception as error:
            report.record(name, "failed", error)
        except BaseException:
            step_aside()
        else:
            report.record(name, "passed")
    if "unittest" in sys.modules:  # reached through importlib, perhaps for SkipTest
        step_aside()


def step_aside() -> NoReturn:
    os._exit(NEEDS_PYTEST)


def watch_imports(own: set[str]) -> None:
    """Step aside when the workspace imports an installed module that is not known to be neutral."""
    real_import, known, root = builtins.__import__, own | NEUTRAL, os.getcwd()

    def watched(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
        top = name.partition(".")[0]
        if level == 0 and top not in known and (globals or {}).get("__file__", root).startswith(root):
            spec = importlib.util.find_spec(top)
            if spec and spec.origin:  # a folder with no __init__.py has none
                step_aside()
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = watched


def import_file(path: str) -> ModuleType:
    folder, name = os.path.split(path)
    if sys.path[0] != folder:
        sys.path.insert(0, folder)
    module = importlib.import_module(name[:-3])
    if getattr(module, "__file__", None) != path:
        step_aside()
    return module


def collect(module: ModuleType) -> dict[str, Callable]:
    tests: dict[str, Callable] = {}
    for name, value in vars(module).items():
        if SPECIAL_NAME.match(name) or hasattr(value, "__test__"):
            step_aside()
        if name.startswith("test") and callable(value):
            code = value.__code__ if type(value) is FunctionType and not vars(value) else step_aside()
            if code.co_argcount or code.co_kwonlyargcount or code.co_flags & NOT_A_PLAIN_CALL:
                step_aside()
            tests[name] = value
    return tests
