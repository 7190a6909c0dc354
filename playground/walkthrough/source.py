"""Quoting the library's code, so that a notebook never holds a copy of it."""

import ast
from dataclasses import dataclass
from textwrap import dedent

from playground.common.errors import InputError
from playground.common.parsing import parse_python
from playground.common.shipped import PACKAGE


@dataclass(frozen=True, repr=False)
class Excerpt:
    """Some code, which displays itself in a notebook."""

    code: str

    def __repr__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f'<div style="font-size: 12px">\n\n````python\n{self.code}\n````\n\n</div>'  # so that 120 columns fit


def show_source(file: str, *names: str, start: str = "", end: str = "") -> Excerpt:
    """Functions, classes or methods of one of the package's files: `show_source("model/moe.py", "Router.balance")`.

    `start` and `end` cut each down to the lines from the first that holds the one to the next that holds the other.
    """
    if not (PACKAGE / file).is_file():
        raise InputError(f"The package has no file {file!r}. Give a path such as 'model/moe.py'.")
    text = (PACKAGE / file).read_text(encoding="utf-8")
    found, parts = _definitions(parse_python(text)), []
    for name in names:
        if name not in found:
            raise InputError(f"{file} does not define {name!r}. It has {', '.join(found)}.")
        lines = text.split("\n")[found[name].lineno - 1 : found[name].end_lineno]
        lines = lines[_first_with(start, lines, name) :]
        lines = lines[: _first_with(end, lines, name) + 1] if end else lines
        parts.append(f"# playground/{file}: {name}\n" + dedent("\n".join(lines)))
    return Excerpt("\n\n".join(parts) if names else text.strip())


def _definitions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[prefix + node.name] = node
        if isinstance(node, ast.ClassDef):
            found |= _definitions(node, f"{prefix}{node.name}.")
    return found


def _first_with(words: str, lines: list[str], name: str) -> int:
    for index, line in enumerate(lines):
        if words in line:
            return index
    raise InputError(f"No line of {name} holds {words!r}. Leave out `start` and `end` to see all of it.")
