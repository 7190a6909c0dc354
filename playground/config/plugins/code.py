"""Whether a plug-in has been edited: hashes of the user's code. Installed code is left out.

A run compares `code_hash`, which covers only what the plug-in uses, so that the file may move and gain other things.
A study also compares `files_hash`, which covers the same files whole: it can train again where a run can only refuse.
"""

import ast
import dis
import hashlib
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from playground.common.parsing import parse_python
from playground.common.shipped import PACKAGE
from playground.config.plugin_names import Plugin

OURS = str(PACKAGE)
INSTALLED = (OURS, "<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
CONSTANT = bool | int | float | str | None


def code_hash(target: Any) -> str:
    """`A+B`. A is of the user's functions that `target` reaches and the values bound into it, B of what they read."""
    reached: dict[int, Any] = {}
    functions = _hash(_parts(target, reached))
    definitions = {text for function in filter(_is_users, reached.values()) for text in _definitions(function)}
    return f"{functions}+{_hash(sorted(definitions))}"


def first_format(version: Any) -> Any:
    """A plug-in's version, or a list of them, as the first release stored it: with `A` for `A+B`."""
    if isinstance(version, list):
        return [first_format(each) for each in version]
    return re.sub(r"(, code \w+)\+\w+$", r"\1", version) if isinstance(version, str) else version


def files_hash(plugin: Plugin) -> str | None:
    """A hash of a user's plug-in's file and of the neighbours that it imports. A module must have been imported."""
    home = plugin.home or ""
    scope = {"__file__": home} if home.endswith(".py") else getattr(sys.modules.get(home), "__dict__", {})
    file = scope.get("__file__")
    if not file or (file != home and file.startswith(INSTALLED)):
        return None
    return _hash(path.read_bytes().hex() for path in _files(scope))


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:12]


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, CONSTANT):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        if _is_users(value):
            with suppress(OSError):  # the plain interpreter keeps no source
                yield from (line.rstrip() for line in inspect.getsource(value).splitlines())
        for part in _reached(value):
            yield from _parts(part, seen)


def _reached(value: Any) -> list[Any]:
    """Lists and dicts count only as arguments. Elsewhere they tend to be logs, which change as the run goes on."""
    match value:
        case tuple():
            return list(value)
        case partial():
            return [value.func, *map(_frozen, [*value.args, *value.keywords, *value.keywords.values()])]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case FunctionType() if _is_users(value):
            named = [value.__globals__.get(name) for name in _names(value.__code__)]
            helpers = [each for each in named if inspect.isfunction(each) or inspect.isclass(each)]
            enclosed = inspect.getclosurevars(value).nonlocals.values()
            return [value.__defaults__, *vars(value).values(), *enclosed, *helpers]
        case type():
            members = [item for owner in filter(_has_users_method, value.__mro__) for item in vars(owner).items()]
            return [member for name, member in members if inspect.isfunction(member) or not name.startswith("_")]
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # an installed decorator, such as torch.no_grad
        return [wrapped]
    return [type(value), *vars(value).values()] if callable(value) and _reached(type(value)) else []


def _is_users(value: Any) -> bool:
    return isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(INSTALLED)


def _has_users_method(owner: type) -> bool:
    members = (member.fget if isinstance(member, property) else member for member in vars(owner).values())
    return any(
        _is_users(inspect.unwrap(member)) for member in members if isinstance(member, FunctionType | staticmethod)
    )


def _frozen(value: Any) -> Any:
    return tuple(value.items()) if isinstance(value, dict) else tuple(value) if isinstance(value, list) else value


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _definitions(function: FunctionType) -> Iterator[str]:
    """The source of the top-level definitions that `function` reads, and of those that they read in turn.

    Values would not do: a log grows as the run goes on, and a key or a path is another on the next machine.
    """
    scope, wanted = function.__globals__, _reads(function.__code__)
    if scope.get("__file__", "").startswith(INSTALLED):  # a method that a dataclass has generated
        return
    if not (files := _files(scope)):  # a notebook has only values
        constants = [name for name in wanted if name in scope and isinstance(scope[name], CONSTANT | tuple)]
        yield from (f"{name} = {list(_parts(scope[name], {}))}" for name in constants)
        return
    if "<locals>" not in function.__qualname__:
        wanted.add(function.__qualname__.partition(".")[0])  # a method reads its class
    own = _statements(files[0])
    left = {statement: text for file in files for statement, text in _statements(file).items()}

    def is_read(statement: ast.stmt) -> bool:  # only a neighbour's names can be read as `module.name`
        return any(name in wanted or (f".{name}" in wanted and statement not in own) for name in _sets(statement))

    while statement := next(filter(is_read, left), None):
        wanted |= _reads(compile(ast.Module([statement], []), "<plug-in>", "exec"))
        yield left.pop(statement)


def _reads(code: CodeType) -> set[str]:
    """The global names that `code` reads and does not set, and its attributes, each with a dot in front."""
    steps = list(dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    names -= {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    names |= {f".{step.argval}" for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")}
    return names.union(*(_reads(each) for each in code.co_consts if isinstance(each, CodeType)))


def _sets(statement: ast.stmt) -> list[str]:
    """The names that a statement defines or changes."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.ImportFrom(names=aliases):
            return [alias.asname for alias in aliases if alias.asname]
        case ast.Assign(targets=targets):
            return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _statements(file: Path) -> dict[ast.stmt, str]:
    """A module's own statements, those under `if`, `try` and the like too, each with its text."""
    linecache.checkcache(str(file))  # this leaves a plug-in's own file as it was imported
    return _parse("".join(linecache.getlines(str(file))))


@lru_cache
def _parse(source: str) -> dict[ast.stmt, str]:
    lines = [line.rstrip() for line in source.split("\n")]
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # in a neighbour that is never really imported
        nodes.append(parse_python(source))
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)
    return {node: "\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in nodes if isinstance(node, ast.stmt)}


def _files(scope: dict[str, Any]) -> list[Path]:
    """The file of the module with these globals, and then the neighbours that it imports, directly or not."""
    file, package = Path(scope.get("__file__", "")).resolve(), scope.get("__package__")
    if not file.is_file():
        return []
    files, root = [file], file.parents[len(package.split(".")) if package else 0]
    for file in files:
        for path in _imported(file, root):
            if path.is_file() and path not in files and not path.is_relative_to(PACKAGE.resolve()):
                files.append(path)
    return files


def _imported(file: Path, root: Path) -> Iterator[Path]:
    """Each file that one of `file`'s imports could mean."""
    for node in (node for statement in _statements(file) for node in ast.walk(statement)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                at = file.parents[level - 1] if level else root
                for part in filter(None, f"{module}.{alias.name}".split(".")):
                    at /= part
                    yield from (at.with_suffix(".py"), at / "__init__.py")
