"""The parts of a Python file that can hold code without running it: strings, docstrings and `if False:`."""

import ast
import functools
import textwrap

from playground.factory.syntax import NOT_PYTHON, parse_quietly


@functools.lru_cache(maxsize=64)
def split_inert(source: str) -> tuple[str, list[str]]:
    """`source` with its dead branches emptied, and the text of each of those and of each string."""
    try:
        tree = parse_quietly(source)
    except NOT_PYTHON:
        return source, []
    lines, inert = source.split("\n"), []
    for node in ast.walk(tree):
        match node:
            case ast.Constant(str(text)):
                inert.append(text)
            case ast.If(ast.Constant(value), body) | ast.While(ast.Constant(value), body) if not value:
                span = slice(node.test.end_lineno, body[-1].end_lineno)
                if any(dead := lines[span]):  # not if it is on one line, or inside another
                    inert.append("\n".join(dead))
                    margin = lines[body[0].lineno - 1][: body[0].col_offset]
                    lines[span] = [margin + "pass", *[""] * (len(dead) - 1)]
    return "\n".join(lines), list(map(textwrap.dedent, inert))
