"""From a plug-in's name to the object. This is the only place where a user's code is imported."""

import difflib
import hashlib
import importlib
import linecache
import sys
import traceback
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from playground.common.errors import InputError
from playground.common.files import read_text
from playground.config.plugin_names import KINDS, Plugin

SEARCHED: list[str] = []  # the folders that we have put on the path


def find(key: str, plugin: Plugin) -> Any:
    if plugin.target is not None:
        return plugin.target
    home, name = plugin.home, plugin.name
    if home is None:
        home, name = f"playground.{KINDS[key].built_in[name]}".split(":")
    elif plugin.sealed:
        raise InputError(
            f"This run's {key} is {plugin}, but code that a run folder names is never imported. "
            f"If you trust it, pass {key} yourself, as an override."
        )
    elif home == "__main__":
        raise InputError(
            f"{key}: {name} exists only in a notebook or script. Save it in a file, and write file.py:{name}."
        )
    try:
        module = _import_file(Path(home)) if home.endswith(".py") else _import_module(home)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == home]
        place = f"{home}, line {lines[-1]}" if lines else home
        problem = error if isinstance(error, InputError) else f"cannot import {place}: {type(error).__name__}: {error}"
        raise InputError(f"{key}: {problem}") from None
    try:
        plugin.target = reduce(getattr, name.split("."), module)  # so that editing the file cannot disturb a run
        return plugin.target
    except AttributeError:
        own = [each for each, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        guesses = difflib.get_close_matches(name, dir(module), n=1) or own[:8]
        cure = f"Did you mean {' or '.join(guesses)}?" if guesses else "Check the name."
        raise InputError(f"{key}: {home} has no {name}. {cure}") from None


def _import_module(name: str) -> ModuleType:
    if not name.startswith("playground."):
        _search(Path.cwd())  # as `python -m playground` does, and the `playground` command does not
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Once for each content, so that a notebook sees the file's edits."""
    source, path = read_text(path, "plug-in file"), path.resolve()
    name = f"_plugin_{hashlib.sha256(f'{path}{source}'.encode()).hexdigest()[:16]}"
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))  # for `inspect`
    if name not in sys.modules:
        _search(path.parent)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search(folder: Path) -> None:
    """Let a plug-in import its neighbours. They hide no installed package, but do hide another plug-in's neighbours."""
    for name, module in list(sys.modules.items()):
        file = Path(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else Path()
        if file.stem == name and str(file.parent) in set(SEARCHED) - {str(folder)} and (folder / file.name).exists():
            del sys.modules[name]
    if str(folder) in SEARCHED or str(folder) not in sys.path:
        others = [entry for entry in SEARCHED if entry != str(folder) and entry in sys.path]
        sys.path[:] = [*(entry for entry in sys.path if entry not in SEARCHED), str(folder), *others]
        SEARCHED[:] = [str(folder), *others]
