"""Keeps released programs working: an import hook serves the old module paths and names in `table.FORWARDED`.

An old name is the same object as the new one, and is imported only when it is used.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from playground.compat.table import FORWARDED

PREFIX = "playground."
OLD_MODULES = {PREFIX + old for old in FORWARDED if ":" not in old}
MODULES = {PREFIX + old.partition(":")[0] for old in FORWARDED} | {old.rpartition(".")[0] for old in OLD_MODULES}


def install() -> None:
    sys.meta_path.insert(0, Finder())


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        if name in OLD_MODULES:  # the module has gone, so an empty one stands in
            return ModuleSpec(name, Loader(name, ""), is_package=True)
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


class Loader(SourceFileLoader):
    """Runs the module's file if it has one, and then adds the old names."""

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if self.path else OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        here = self.name.removeprefix(PREFIX)
        vars(module)["__getattr__"] = partial(old_name, self.name)
        for old, new in FORWARDED.items():
            owner, _, member = old.removeprefix(f"{here}:").partition(".")
            if old.startswith(f"{here}:") and member:
                setattr(getattr(module, owner), member, OldMember(new))


class OldModule(ModuleType):
    """Stands in for a module that has moved. Setting one of its names, as a patch does, sets it at its new home.

    A patch finds no such name in this module's own dict, so it ends by deleting it. That brings back the old value.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__replaced__: dict[str, list[Any]] = defaultdict(list)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, OldModule):  # the import system's own
            super().__setattr__(name, value)
            return
        if hasattr(home := self._home_of(name), name):
            self.__replaced__[name].append(getattr(home, name))
        setattr(home, name, value)

    def __delattr__(self, name: str) -> None:
        if replaced := self.__replaced__[name]:
            setattr(self._home_of(name), name, replaced.pop())
        else:
            delattr(self._home_of(name), name)

    def _home_of(self, name: str) -> ModuleType:
        homes = _homes(self.__name__)
        return next((home for home in homes if hasattr(home, name)), homes[0])

    def __dir__(self) -> list[str]:
        return _public_names(self.__name__)


class OldMember:
    """A class's attribute that has been renamed, or whose code has moved to `retired`."""

    def __init__(self, new: str) -> None:
        self.new = new

    def __get__(self, instance: Any, owner: type) -> Any:
        if ":" in self.new:
            return resolve_name(PREFIX + self.new).__get__(instance, owner)
        return getattr(owner if instance is None else instance, self.new)


def old_name(module: str, name: str) -> Any:
    """What a released `module` had under `name`."""
    if new := FORWARDED.get(f"{module.removeprefix(PREFIX)}:{name}"):
        return resolve_name(PREFIX + new)
    if f"{module}.{name}" in OLD_MODULES:
        return import_module(f"{module}.{name}")
    if name == "__all__":  # for `import *`
        return _public_names(module)
    for home in [] if name.startswith("__") else _homes(module):
        if hasattr(home, name):
            return getattr(home, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _homes(module: str) -> list[ModuleType]:
    return [import_module(PREFIX + home) for home in FORWARDED.get(module.removeprefix(PREFIX), "").split()]


def _public_names(module: str) -> list[str]:
    names = set()
    for each in [import_module(module), *_homes(module)]:
        prefix = f"{each.__name__.removeprefix(PREFIX)}:"
        names |= {*vars(each), *(old.removeprefix(prefix) for old in FORWARDED if old.startswith(prefix))}
    return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))
