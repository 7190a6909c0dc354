"""Watches the code under test from inside its process, and objects to a pass that it has rigged.

This stops the known tricks. It is no boundary: code that inspects the stack or the heap can find the guard too.
"""

# ruff: noqa: PTH100, PTH109, PTH120, PTH123 (pathlib is slow in a fresh fork)
from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType, WrapperDescriptorType
from typing import Any

from .rewrite import ASSERTED, CHECKED, NOTED, compile_tests
from .wildcards import SCALARS, equals_everything, parts_of

OFTEN_REPLACED = {"__import__", "print", "input", "open", "_"}  # by honest code, and no verdict rests on them


def watch(modules: list[ModuleType]) -> list[tuple[Any, dict]]:
    """Note the functions of `modules` and of their classes, and hide our own modules. Called once, before any job."""
    for name in [name for name in sys.modules if name.startswith(f"{__package__}.")]:
        delattr(sys.modules[__package__], sys.modules.pop(name).__name__.rpartition(".")[2])
    owners: list[Any] = [builtins, *modules]
    for module in modules:
        owners += [v for v in vars(module).values() if isinstance(v, type) and v.__module__ == module.__name__]
    return [
        (owner, {name: value for name, value in vars(owner).items() if is_code(value) and name not in OFTEN_REPLACED})
        for owner in owners
    ]


def is_code(value: object) -> bool:
    return callable(value) or isinstance(value, (property, classmethod, staticmethod))


class Guard:
    """`tests` and `trusted` are paths: the task's test code, and every Python file that the agent left alone."""

    def __init__(self, tests: list[str], trusted: list[str], watched: list[tuple[Any, dict]]) -> None:
        root = os.getcwd()
        self.home, self.watched = os.path.dirname(root), watched
        self.trusted = {f"{root}/{path}" for path in trusted}
        self.sources: dict[str, bytes] = {}  # read now, before any code can rewrite them
        for path in tests:
            with open(path, "rb", buffering=0) as file:
                self.sources[f"{root}/{path}"] = file.read()
        self.uses_any = any(b"ANY" in source for source in self.sources.values())
        self.uses_mocks = any(b"mock" in source.lower() for source in self.sources.values())
        self.compared: list[object] = []
        self.objection = ""
        vars(builtins).update({NOTED: self.noted, CHECKED: self.checked, ASSERTED: self.asserted})
        self.load_tests()

    def load_tests(self) -> None:
        get_code = SourceFileLoader.get_code

        def get_guarded_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            source = self.sources.get(os.path.abspath(loader.path))
            return get_code(loader, name) if source is None else compile_tests(source, loader.path)

        SourceFileLoader.get_code = get_guarded_code  # type: ignore[method-assign, assignment]

    def noted(self, value: Any) -> Any:
        if type(value) not in SCALARS:
            self.compared.append(value)
        return value

    def checked(self, result: Any) -> Any:
        if result is not None and type(result) is not bool:  # `==` has built something, such as a query or a mask
            self.compared.clear()
        return self.asserted(result)

    def asserted(self, result: Any) -> Any:
        """Runs after the test's own comparison, which ours could otherwise disturb."""
        compared, self.compared = self.compared, []
        for value in compared:
            for part in parts_of(value, self.is_tests_mock):
                if not self.compares_honestly(type(part)) and equals_everything(part):
                    self.objection = f"a value of type {type(part).__name__} claims to equal everything"
        return result

    def take_objection(self) -> str:
        """What was wrong with the test that has just ended, if anything."""
        objection, self.objection, self.compared = self.objection, "", []
        for owner, original in self.watched:
            if not original.items() <= (now := vars(owner)).items():
                for name, value in original.items():
                    if now.get(name) is not value and not self.may_replace(now.get(name)):
                        return f"the code under test replaced {owner.__name__}.{name}"
        return objection

    def compares_honestly(self, kind: type) -> bool:
        """Such types are never probed, which spares arrays the time and the tests' own matchers the blame."""
        return not is_from_mock(kind) and all(
            method.__name__ == name if type(method) is WrapperDescriptorType else self.is_trusted(method)
            for name, method in (("__eq__", kind.__eq__), ("__ne__", kind.__ne__))
        )

    def may_replace(self, value: object) -> bool:
        """The task's own fixtures and the installed plug-ins may patch what they like."""
        is_borrowed = any(value is other for _, original in self.watched for other in original.values())
        return self.is_tests_mock(type(value)) or (self.is_trusted(value) and not is_borrowed)

    def is_trusted(self, function: object) -> bool:
        if type(function) is not FunctionType:
            return False
        path = function.__code__.co_filename
        return path in self.trusted or (path.startswith(("/", "<frozen ")) and not path.startswith(self.home))

    def is_tests_mock(self, kind: type) -> bool:
        return is_from_mock(kind) and (self.uses_any if kind.__name__ == "_ANY" else self.uses_mocks)


def is_from_mock(kind: type) -> bool:
    return any(base.__module__ in ("unittest.mock", "mock.mock") for base in kind.__mro__)
