"""Splits a module into the pieces that can be deleted one by one."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from playground.factory.syntax import Function, bound_name, parse_quietly

Chain = tuple[str, ...]  # a.b.c


@dataclass(frozen=True, eq=False)
class ModulePiece:
    """A top-level function or class, a method, one imported name, one entry of `__all__`, or another statement."""

    path: str
    kind: Literal["definition", "method", "import", "export", "statement"]
    name: str
    """What it binds or exports: `f`, `Class.method`, or nothing. A statement has a piece for each name."""
    node: ast.stmt

    def __str__(self) -> str:
        return f"{self.path}::{self.name}"

    @property
    def is_code(self) -> bool:
        return self.kind in ("definition", "method")

    @property
    def is_private(self) -> bool:
        return self.name.rpartition(".")[2].startswith("_")

    @property
    def lines(self) -> range:
        first = min(node.lineno for node in [self.node, *getattr(self.node, "decorator_list", [])])
        return range(first, (self.node.end_lineno or first) + 1)


def split(path: str, content: str | bytes) -> list[ModulePiece]:
    """Raises one of NOT_PYTHON for what this interpreter cannot parse."""
    return list(_pieces(path, parse_quietly(content).body))


def _pieces(path: str, body: list[ast.stmt]) -> Iterator[ModulePiece]:
    for node in body:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield ModulePiece(path, "definition", node.name, node)
            case ast.ClassDef():
                yield ModulePiece(path, "definition", node.name, node)
                methods = [member for member in node.body if isinstance(member, Function)]
                yield from (ModulePiece(path, "method", f"{node.name}.{method.name}", method) for method in methods)
            case ast.Import() | ast.ImportFrom():
                yield from (ModulePiece(path, "import", bound_name(alias), node) for alias in node.names)
            case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
                yield ModulePiece(path, "statement", "", node)
            case ast.If():
                yield from _pieces(path, node.body + node.orelse)
            case ast.Try():
                handled = [statement for handler in node.handlers for statement in handler.body]
                yield from _pieces(path, node.body + handled + node.orelse + node.finalbody)
            case _ if "__all__" in (names := _assigned(node)):
                entries = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
                yield from (ModulePiece(path, "export", entry, node) for entry in entries if isinstance(entry, str))
            case _:
                yield from (ModulePiece(path, "statement", name, node) for name in names or [""])


def by_path(pieces: Iterable[ModulePiece]) -> dict[str, list[ModulePiece]]:
    groups: dict[str, list[ModulePiece]] = {}
    for piece in sorted(pieces, key=lambda piece: piece.path):
        groups.setdefault(piece.path, []).append(piece)
    return groups


def _assigned(node: ast.AST) -> list[str]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, ast.Store) else []
    inner = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.comprehension)]
    return list(dict.fromkeys(name for child in inner for name in _assigned(child)))


def chains(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[Chain]:
    """The dotted names that `node` reads from its module. A class's methods are pieces of their own, and left out."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name | ast.Attribute) and (chain := _chain(node)):
        if chain[0] not in local and not (len(chain) == 1 and isinstance(node.ctx, ast.Store)):
            yield chain
        return
    if isinstance(node, Function | ast.Lambda):  # its decorators and defaults do not see its locals, but its body does
        body = node.body if isinstance(node.body, list) else [node.body]
        inner = local | {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)} | set(_assigned(node))
        yield from (chain for statement in body for chain in chains(statement, inner))
        children = [child for child in children if child not in body]
    elif isinstance(node, ast.ClassDef) and not local:
        children = [child for child in children if not isinstance(child, Function)]
    yield from (chain for child in children for chain in chains(child, local))


def _chain(node: ast.expr) -> Chain:
    if isinstance(node, ast.Attribute) and (start := _chain(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()
