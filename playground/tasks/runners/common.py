"""What the two test runners share, so that they see the same modules and say the same things."""

# ruff: noqa: PTH100, PTH109, PTH112, PTH113, PTH123, PTH208 (pathlib is slow in a fresh fork)
from __future__ import annotations

import os
import sys
from linecache import getline

# A workspace file cannot stand in for these: pytest, and what every interpreter has loaded before it reads a file.
RESERVED = {"pytest", "_pytest", "pluggy", "os", "io", "abc", "codecs", "encodings", "site", "stat", "__main__"}
RESERVED.update(sys.builtin_module_names)


def import_roots() -> list[str]:
    return [os.getcwd(), *([os.path.abspath("src")] if os.path.isdir("src") else [])]


def enter_workspace(test_folders: set[str]) -> set[str]:
    """Make imports work as under `python -m pytest` in a new process. Returns the workspace's top-level modules."""
    roots = import_roots()
    sys.path[:0] = roots
    os.environ["PYTHONPATH"] = os.pathsep.join(roots)
    sys.stdin = open(os.devnull, "w")  # noqa: SIM115 (reading it raises OSError, as under pytest)
    names = {
        name[:-3] if name.endswith(".py") else name
        for folder in {*roots, *test_folders}
        for name in os.listdir(folder)
        if name.endswith(".py") or ("." not in name and os.path.isfile(f"{folder}/{name}/__init__.py"))
    } - RESERVED
    if not names.isdisjoint(sys.modules):  # what the worker has loaded must not hide the workspace's own
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]
    return names


def explain(error: BaseException) -> str:
    """One line: the error's message, or for a bare `assert` its source."""
    try:
        message = " ".join(str(error)[:1000].split())
    except Exception:
        message = ""
    if not message and isinstance(error, AssertionError) and (trace := error.__traceback__):
        while trace.tb_next:
            trace = trace.tb_next
        if source := getline(trace.tb_frame.f_code.co_filename, trace.tb_lineno).strip():
            return source[max(source.find("assert "), 0) :]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
