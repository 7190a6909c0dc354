"""Keeps released programs working: an import hook serves the old module paths and names in `table.FORWARDED`.

An old name is the same object as the new one, and is imported only when it is used.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from playground.compat.table import FORWARDED

PREFIX = "playground."
MODULES = {PREFIX + old.partition(":")[0] for old in FORWARDED}


def install() -> None:
    sys.meta_path.insert(0, Finder())


class Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        if name.removeprefix(PREFIX) in FORWARDED:  # the module has gone, so an empty one stands in
            return ModuleSpec(name, Loader(name, ""), is_package=True)
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = Loader(name, spec.origin)
        return spec


class Loader(SourceFileLoader):
    """Runs the module's file if it has one, and then adds the old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        here = self.name.removeprefix(PREFIX)
        vars(module)["__getattr__"] = partial(_old_name, here)
        for old, new in FORWARDED.items():
            owner, _, member = old.removeprefix(f"{here}:").partition(".")
            if old.startswith(f"{here}:") and member:
                setattr(getattr(module, owner), member, OldMember(new))


class OldMember:
    """A class's attribute that has been renamed, or whose code has moved to `retired`."""

    def __init__(self, new: str) -> None:
        self.new = new

    def __get__(self, instance: Any, owner: type) -> Any:
        if ":" in self.new:
            return resolve_name(PREFIX + self.new).__get__(instance, owner)
        return getattr(owner if instance is None else instance, self.new)


def _old_name(module: str, name: str) -> Any:
    if new := FORWARDED.get(f"{module}:{name}"):
        return resolve_name(PREFIX + new)
    homes = [PREFIX + home for home in FORWARDED.get(module, "").split()]
    if name == "__all__" and homes:  # for `import *`
        return [each for home in homes for each in vars(import_module(home)) if not each.startswith("_")]
    for home in map(import_module, homes):
        if not name.startswith("__") and hasattr(home, name):
            return getattr(home, name)
    raise AttributeError(f"module {PREFIX + module!r} has no attribute {name!r}")
