"""Reading other people's Python."""

import ast

from playground.common.parsing import parse_python
from playground.tasks.workspace import to_bytes

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)  # the last two are how the parser gives up


def parse_quietly(source: str | bytes) -> ast.Module:
    """Without warnings, such as of invalid escapes, which are the author's business. Raises one of NOT_PYTHON."""
    return parse_python(to_bytes(source))


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
