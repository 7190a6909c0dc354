"""A hash of what a plug-in does, by which a run notices that it has been edited."""

import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

OURS = str(Path(__file__).parents[2])
INSTALLED = (OURS, "<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
CONSTANT = bool | int | float | str | None


def code_hash(target: Any) -> str:
    """Of the user's functions that `target` reaches, and the constants bound into it. Installed code is left out."""
    return hashlib.sha256("\0".join(_parts(target, {})).encode(errors="replace")).hexdigest()[:12]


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
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
