"""Edits modules with libcst, which keeps every byte that it is not asked to change."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from playground.common.parsing import parsing
from playground.factory.deletion.features import Rejected
from playground.factory.deletion.pieces import ModulePiece
from playground.tasks.workspace import from_bytes, to_bytes

Import = cst.Import | cst.ImportFrom


def delete(content: str | bytes, pieces: Iterable[ModulePiece]) -> str | bytes:
    """A module without these of its `pieces`."""
    return _apply(content, Deleter(pieces))


def guard(content: str | bytes, pieces: Iterable[ModulePiece], attributes: set[str]) -> str | bytes:
    """A test module that imports without the feature, so that only the tests which use it fail.

    The imports among `pieces`, and `attributes` such as the `f` of `package.f`, give None where they are missing.
    """
    return _apply(content, Guard(pieces, attributes))


def _apply(content: str | bytes, editor: "Editor") -> str | bytes:
    try:
        module, editor.positions = _parse(content)
    except cst.ParserSyntaxError as error:
        raise Rejected("libcst cannot parse a module", error.message) from None
    return from_bytes(module.visit(editor).bytes)


@lru_cache(maxsize=64)
def _parse(content: str | bytes) -> tuple[cst.Module, Mapping[cst.CSTNode, CodeRange]]:
    wrapper = MetadataWrapper(cst.parse_module(to_bytes(content)), unsafe_skip_copy=True)
    return wrapper.module, wrapper.resolve(PositionProvider)


class Editor(cst.CSTTransformer):
    """Finds pieces by their first line."""

    positions: Mapping[cst.CSTNode, CodeRange]

    def __init__(self, pieces: Iterable[ModulePiece]) -> None:
        super().__init__()
        self.whole: set[int] = set()
        self.names: dict[int, set[str]] = {}  # to take out of an import or of `__all__`
        for piece in pieces:
            if piece.kind in ("import", "export"):
                self.names.setdefault(piece.node.lineno, set()).add(piece.name)
            else:
                self.whole.add(piece.node.lineno)

    def line(self, node: cst.CSTNode) -> int:
        return self.positions[node].start.line

    def holds_piece(self, node: cst.CSTNode) -> bool:
        span = self.positions[node]
        return any(span.start.line <= line <= span.end.line for line in (*self.whole, *self.names))


class Deleter(Editor):
    def on_visit(self, node: cst.CSTNode) -> bool:
        return (
            self.holds_piece(node)
            if isinstance(node, cst.BaseStatement)
            else not isinstance(node, cst.BaseSmallStatement)
        )

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.BaseStatement | cst.BaseSmallStatement):
            if self.line(original_node) in self.whole or _is_emptied(updated_node):
                return cst.RemoveFromParent()
            if isinstance(original_node, cst.BaseSmallStatement) and (
                names := self.names.get(self.line(original_node))
            ):
                return _without(updated_node, names) or cst.RemoveFromParent()
        return updated_node


class Guard(Editor):
    def __init__(self, pieces: Iterable[ModulePiece], attributes: set[str]) -> None:
        super().__init__(pieces)
        self.attributes = attributes
        self.function_bodies: set[cst.CSTNode] = set()

    def on_visit(self, node: cst.CSTNode) -> bool:
        """Only what is read while the module is imported matters, and what is in a `try` has its guard."""
        if isinstance(node, cst.FunctionDef):
            self.function_bodies.add(node.body)
        if isinstance(node, cst.BaseStatement):
            return not isinstance(node, cst.Try) and (
                isinstance(node, cst.SimpleStatementLine) or self.holds_piece(node)
            )
        return node not in self.function_bodies and not isinstance(
            node, Import | cst.AssignTarget | cst.Del | cst.AugAssign
        )

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.BaseExpression:
        if (name := updated_node.attr.value) not in self.attributes:
            return updated_node
        arguments = [updated_node.value, cst.SimpleString(f'"{name}"'), cst.Name("None")]
        return cst.Call(cst.Name("getattr"), [cst.Arg(argument) for argument in arguments])

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.BaseStatement | cst.FlattenSentinel[cst.BaseStatement]:
        node, *others = updated_node.body
        if others or not isinstance(node, cst.ImportFrom) or isinstance(node.names, cst.ImportStar):
            return updated_node
        names = self.names.get(self.line(original_node), set())
        guards = [_guarded(node, alias) for alias in node.names if _name(alias) in names]
        if rest := _without(node, names):
            return cst.FlattenSentinel([updated_node.with_changes(body=[rest]), *guards])
        return cst.FlattenSentinel([guards[0].with_changes(leading_lines=updated_node.leading_lines), *guards[1:]])


def _guarded(node: cst.ImportFrom, alias: cst.ImportAlias) -> cst.BaseStatement:
    alone = node.with_changes(names=[alias.with_changes(comma=cst.MaybeSentinel.DEFAULT)], lpar=None, rpar=None)
    statement = cst.Module([]).code_for_node(alone)
    return cst.parse_statement(f"try:\n    {statement}\nexcept ImportError:\n    {_name(alias)} = None\n")


def _is_emptied(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Try) and node.finalbody:
        return False
    return isinstance(node, cst.If | cst.Try) and not node.body.body and not node.orelse


def _without(node: Any, names: set[str]) -> Any:
    """An import or an assignment to `__all__`, less `names`. None if no import is left."""
    if isinstance(node, Import):
        kept = node.names if isinstance(node.names, cst.ImportStar) else _kept(node.names, names)
        return node.with_changes(names=kept) if kept else None
    return node.visit(Unlister(names))


class Unlister(cst.CSTTransformer):
    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self.names = names

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if not isinstance(updated_node, cst.List | cst.Tuple):
            return updated_node
        kept = _kept(updated_node.elements, self.names)
        if isinstance(updated_node, cst.Tuple) and not kept:
            return cst.Tuple([])
        return updated_node.with_changes(elements=kept)


def _kept(items: Sequence[Any], names: set[str]) -> list[Any]:
    """The last item's comma holds the space before the closing bracket, so the new last item inherits it."""
    kept = [item for item in items if _name(item) not in names]
    return [*kept[:-1], kept[-1].with_changes(comma=items[-1].comma)] if kept else []


def _name(item: cst.ImportAlias | cst.BaseElement) -> object:
    if isinstance(item, cst.ImportAlias):
        return item.evaluated_alias or item.evaluated_name.partition(".")[0]
    with parsing():  # libcst asks Python for a string's value
        return item.value.evaluated_value if isinstance(item.value, cst.SimpleString) else None
