"""Tells the tests' own use of `unittest.mock` from that of the code under test."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from types import WrapperDescriptorType


class Mocks:
    """Goes by the tests' syntax, so that a word in a comment excuses nothing. They are parsed only on demand."""

    def __init__(self, sources: Iterable[bytes]) -> None:
        self.sources = sources
        self.found: dict[str, set[str]] = {}

    def is_tests_own(self, kind: type) -> bool:
        """Whether such a value is left alone. A probe would show up among a mock's recorded calls."""
        if not is_from_mock(kind) or issubclass(kind, (list, tuple)):  # a record of calls can hold anything
            return False
        if kind.__name__ == "_ANY":
            return "read" in self.uses("ANY")
        return all(is_default(kind, name) or self.uses(name) for name in ("__eq__", "__ne__"))

    def is_tests_patch(self, name: str, value: object) -> bool:
        return is_from_mock(type(value)) and "set" in self.uses(name)

    def uses(self, name: str) -> set[str]:
        if name not in self.found:
            self.found[name] = {use for text in self.sources if name.encode() in text for use in uses_in(text, name)}
        return self.found[name]


def uses_in(source: bytes, name: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == name:
            yield "set" if isinstance(node.ctx, ast.Store) else "read"
        elif isinstance(node, ast.ImportFrom) and "mock" in (node.module or ""):
            yield from ("read" for alias in node.names if alias.name in (name, "*"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.split(".")[-1] == name:
            yield "set"  # as in `patch("math.sqrt")`
        elif isinstance(node, ast.keyword) and node.arg == name:
            yield "set"


def is_from_mock(kind: type) -> bool:
    return any(base.__module__ in ("unittest.mock", "mock.mock") for base in kind.__mro__)


def is_default(kind: type, name: str) -> bool:
    """Whether a comparison is as the library made it. A configured one lies in a class of that mock's own."""
    method = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
    if type(method) is WrapperDescriptorType:
        return method.__name__ == name
    if not is_from_mock(type(method)):
        return False
    if type(method).__name__ == "MagicProxy":  # it has not been used yet
        return True
    effect = getattr(getattr(method, "side_effect", None), "__qualname__", "")
    is_unset = getattr(getattr(method, "_mock_return_value", None), "name", None) == "DEFAULT"
    return is_unset and effect == f"_get_{name.strip('_')}.<locals>.{name}"
