"""Compiles tests so that the guard sees what they compare: `a == b` becomes `checked(noted(a) == noted(b))`."""

from __future__ import annotations

import ast
from types import CodeType

NOTED, CHECKED, ASSERTED = "@noted", "@checked", "@asserted"  # built-in names that no source code can spell


def compile_tests(source: bytes, path: str) -> CodeType:
    try:
        return compile(Rewriter().visit(ast.parse(source, path)), path, "exec", dont_inherit=True)
    except RecursionError:  # the compiler takes deeper expressions from text than from a tree
        return compile(source, path, "exec", dont_inherit=True)


class Rewriter(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node  # the inherited method is slow, and tests are mostly constants

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(node.test, ast.Call) and isinstance(name := node.test.func, ast.Name) and name.id == CHECKED:
            name.id = ASSERTED
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if all(isinstance(operator, (ast.Is, ast.IsNot)) for operator in node.ops):
            return node
        node.left, node.comparators = noted(node.left), list(map(noted, node.comparators))
        return call(CHECKED, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """`assertEqual`, `assert_allclose` and their like compare out of our sight."""
        self.generic_visit(node)
        if not getattr(node.func, "attr", getattr(node.func, "id", "")).startswith("assert"):
            return node
        node.args = list(map(noted, node.args))
        return call(CHECKED, node)


def noted(node: ast.expr) -> ast.expr:
    if isinstance(node, (ast.Constant, ast.Starred)):
        return node
    if isinstance(node, ast.BinOp):  # as in `abs(result - 0.5) < 1e-6`
        node.left, node.right = noted(node.left), noted(node.right)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "abs":
        node.args = list(map(noted, node.args))
    return call(NOTED, node)


def call(name: str, argument: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), argument)
    return ast.copy_location(ast.Call(function, [argument], []), argument)
