"""Describes a feature by its names, signatures and docstrings, and never by its code."""

import ast
import copy
from itertools import groupby

from playground.factory.deletion.features import Feature
from playground.factory.deletion.graph import Graph
from playground.factory.deletion.pieces import ModulePiece
from playground.factory.syntax import Definition


def rebuilding_prompt(feature: Feature, graph: Graph) -> str:
    parts = ["Implement this missing feature, and keep everything else working. Hidden tests will check both."]
    for (path, owner), pieces in groupby(feature.described, lambda piece: (piece.path, piece.name.rpartition(".")[0])):
        outlines = [ast.unparse(_outline(piece.node)) for piece in pieces if isinstance(piece.node, Definition)]
        place = f"In the class `{owner}` in `{path}`" if owner else f"In `{path}`"
        parts.append(f"{place}:\n\n```python\n" + "\n\n\n".join(outlines) + "\n```")
    source = [piece for piece in feature.dependents if piece.path in graph.sources]
    source.sort(key=lambda piece: (piece.path, piece.node.lineno, piece.name))
    duties: dict[tuple[str, str], dict[str, None]] = {}
    for piece in source:
        if duty := _duty(piece, graph):
            duties.setdefault((piece.path, duty), {})[f"`{piece.name}`"] = None
    if duties:
        lines = [f"- `{path}` must {duty.format(', '.join(names))}." for (path, duty), names in duties.items()]
        parts.append("Also:\n\n" + "\n".join(lines))
    return "\n\n".join(parts)


def removal_prompt(feature: Feature) -> str:
    listed = "\n".join(dict.fromkeys(f"- `{piece.name}` in `{piece.path}`" for piece in feature.described))
    return (
        f"Remove this feature from the repository:\n\n{listed}\n\n"
        "Remove its imports, aliases and entries in `__all__` too, and the private helpers that only it uses. "
        "Leave no copy of its code, not even in a comment. Everything else must still import and work. "
        "Leave the tests alone: those of the feature are meant to fail."
    )


def _outline(node: Definition) -> Definition:
    """The signature and docstring, and for a class its public and special methods, fields and constants."""
    outline = copy.copy(node)
    outline.body = node.body[:1] if ast.get_docstring(node) else []
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            if isinstance(member, Definition) and _is_public(member.name):
                outline.body.append(_outline(member))
            elif isinstance(member, ast.Assign | ast.AnnAssign):
                targets = member.targets if isinstance(member, ast.Assign) else [member.target]
                if any(_is_public(ast.unparse(target)) for target in targets):
                    outline.body.append(_without_code(member))
    outline.body = outline.body or [ast.Expr(ast.Constant(...))]
    return outline


def _is_public(name: str) -> bool:
    return not name.startswith("_") or name.endswith("__")


def _without_code(assignment: ast.stmt) -> ast.stmt:
    assignment = copy.deepcopy(assignment)
    for node in ast.walk(assignment):
        if isinstance(node, ast.Lambda):
            node.body = ast.Constant(...)
    return assignment


def _duty(piece: ModulePiece, graph: Graph) -> str | None:
    """What a module has lost besides definitions, where others could notice. `{}` stands for the names."""
    is_shared = any(user.path != piece.path or user.kind == "export" for user in graph.users[piece])
    match piece.kind:
        case "export":
            return "list {} in `__all__`"
        case "import" if is_shared or (piece.path.endswith("__init__.py") and not piece.is_private):
            return "re-export {}"
        case "statement" if piece.name and (is_shared or not piece.is_private):
            return f"define {{}}, in terms of {_used(piece, graph)}"
        case "statement" if not piece.name and not isinstance(piece.node, ast.If):
            return f"set up or register {_used(piece, graph)} when it is imported"
    return None


def _used(piece: ModulePiece, graph: Graph) -> str:
    names = sorted({used.name for used in graph.uses[piece] if used.kind != "import"})
    return " and ".join(f"`{name}`" for name in names) or "the feature"
