"""A task's reference solution, seen as the difference from its workspace."""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from playground.factory.syntax import NOT_PYTHON, Definition, Function, parse_quietly
from playground.tasks import Task

Names = tuple[str, ...]  # of a definition, after those of the classes around it


@dataclass(frozen=True)
class Edit:
    """One file, before and after the solution. A new file was empty before."""

    path: str
    old: str
    new: str

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py") and parse(self.new) is not None

    def changed(self) -> Iterator[tuple[Names, Definition, list[Definition]]]:
        """Each Python definition that is new or different, with what had its name before."""
        before: dict[Names, list[Definition]] = {}
        for names, node in definitions(parse(self.old)):
            before.setdefault(names, []).append(node)
        for names, node in definitions(parse(self.new) if self.is_python else None):
            if code_of(node) not in map(code_of, before.get(names, [])):
                yield names, node, before.get(names, [])


def edits(task: Task) -> list[Edit]:
    workspace = task.workspace()
    return [
        Edit(path, old if isinstance(old := workspace.get(path), str) else "", new)
        for path, new in task.solution.items()
        if new is not None and new != workspace.get(path)
    ]


def with_bodies(task: Task, body: str) -> dict[str, str]:
    """The solution's Python files, with `body` in each function that it writes. Empty if it writes none."""
    files = {}
    for edit in edits(task):
        lines = {node.lineno for _, node, _ in edit.changed() if isinstance(node, Function)}
        if lines:
            tree = parse.__wrapped__(edit.new)  # a copy of our own
            assert tree
            for _, node in definitions(tree):
                if node.lineno in lines:  # a constructor may return nothing, and the tests must get past it
                    node.body = parse_quietly("pass" if node.name == "__init__" else body).body
            files[edit.path] = ast.unparse(tree) + "\n"
    return files


@functools.lru_cache(maxsize=64)
def parse(source: str) -> ast.Module | None:
    """The tree without its docstrings, or None if this is not Python. It is shared, so leave it unchanged."""
    try:
        tree = parse_quietly(source)
    except NOT_PYTHON:
        return None
    for node in ast.walk(tree):
        if isinstance(node, Definition) and ast.get_docstring(node, clean=False) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return tree


def definitions(node: ast.AST | None, outer: Names = ()) -> Iterator[tuple[Names, Definition]]:
    """Functions, classes and methods, but nothing that lies inside a function."""
    for child in ast.iter_child_nodes(node) if node else ():
        if isinstance(child, Definition):
            yield (*outer, child.name), child
        if not isinstance(child, Function | ast.expr):
            yield from definitions(child, (*outer, child.name) if isinstance(child, ast.ClassDef) else outer)


@functools.lru_cache(maxsize=4096)
def code_of(node: ast.AST) -> str:
    return ast.unparse(node)
