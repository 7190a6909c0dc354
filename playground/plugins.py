"""The one door through which every plug-in comes, ours and the user's: import it, check it, bind its arguments."""

import difflib
import hashlib
import importlib
import inspect
import linecache
import math
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from playground.config import Config
from playground.config.plugin import KINDS, Plugin
from playground.errors import InputError
from playground.files import read_text

INSTALLED = (str(Path(__file__).parent), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


class Loaded:
    """A plug-in with its arguments bound. Call it with all that its kind offers, and it gets what it asks for."""

    def __init__(self, key: str, plugin: Plugin, config: Config | None = None) -> None:
        self.key, self.plugin, self.kind = key, plugin, KINDS[key]
        self.name = plugin.label
        self.target = found = _find(key, plugin)
        if not callable(found) and self.kind.arguments:
            raise self.fault(f"is a {type(found).__name__}, which cannot be called")
        self.function: Callable[..., Any] = found if callable(found) else lambda: found  # a ready-made callback or logger

        signature, self.arguments = inspect.signature(self.function), plugin.arguments
        free = list(signature.parameters.values())[len(self.kind.arguments) :]
        asked = {p.name for p in free} - self.arguments.keys() - set(getattr(found, "keywords", ()))
        self.wants = asked & {*self.kind.offers}
        self.arguments |= {"config": config} if "config" in asked else {}
        bind = signature.bind_partial if key == "agent.tools" else signature.bind  # the policy gives the rest
        try:
            bind(*self.kind.arguments, **self.arguments, **dict.fromkeys(self.wants))
        except TypeError as error:
            raise self.fault(f"takes ({', '.join(signature.parameters)}): {error}") from None

    def __call__(self, *arguments: Any, **offers: Any) -> Any:
        return self.function(*arguments, **self.arguments, **{name: offers[name] for name in self.wants})

    def number(self, value: Any) -> float:
        """Something that the plug-in returned, which has to be a finite number."""
        if hasattr(value, "__float__") and math.isfinite(value):
            return float(value)
        raise self.fault(f"gave {value!r:.60}, where a finite number belongs")

    def fault(self, problem: str) -> InputError:
        kind = self.kind
        usage = f"{self.name}({', '.join(kind.arguments)}) -> {kind.returns}"
        extras = ", ".join([*kind.offers, "config"])
        return InputError(
            f"{self.key}: {self.plugin} {problem}. As {kind.what} it must work as {usage}. "
            f"It may also ask for {extras}, and take its own arguments as {self.name}(key=value)."
        )

    @property
    def version(self) -> str:
        """What a resumed run compares: the name, the arguments, and the code unless it is an installed package's."""
        if self.plugin.home is None:
            return str(self.plugin)
        code = hashlib.sha256("".join(_sources(self.target)).encode()).hexdigest()[:12]
        return f"{self.plugin.removeprefix(f'{self.plugin.home}:')}, code {code}"


def named(config: Config, key: str) -> tuple[Plugin, ...]:
    value: Any = reduce(getattr, key.split("."), config)
    return tuple(value) if isinstance(value, tuple | list) else () if value is None else (value,)


def load(config: Config, key: str) -> Loaded:
    (loaded,) = load_all(config, key).values()
    return loaded


def load_all(config: Config, key: str) -> dict[str, Loaded]:
    """By name, in the config's order. A name that comes again gets a number."""
    plugins: dict[str, Loaded] = {}
    for number, plugin in enumerate(named(config, key), 1):
        if not isinstance(plugin, Plugin):  # `model_copy` does not validate
            plugin = Plugin(plugin) if isinstance(plugin, str) else Plugin.of(plugin)
        loaded = Loaded(key, plugin, config)
        plugins[f"{loaded.name}_{number}" if loaded.name in plugins else loaded.name] = loaded
    return plugins


def versions(config: Config) -> dict[str, Any]:
    """Load every plug-in, so that a fault in one shows before any training. Returns each key's `version`s."""
    values = {}
    for key in KINDS:
        found = [loaded.version for loaded in load_all(config, key).values()]
        values[key] = found[0] if isinstance(reduce(getattr, key.split("."), config), str) else found
    return values


def _find(key: str, plugin: Plugin) -> Any:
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
        raise InputError(f"{key}: {name} belongs to a notebook or script. Save it in a file, and write file.py:{name}.")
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
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that it hides no installed package


def _sources(target: Callable[..., Any]) -> Iterator[str]:
    """A function's text and that of its attributes, such as `lessons`, or the text of a class's methods."""
    if isinstance(target, partial):
        yield repr({name: value for name, value in target.keywords.items() if isinstance(value, int | float | str)})
        target = target.func
    owners = (
        [target] if inspect.isfunction(target) else inspect.getmro(target if inspect.isclass(target) else type(target))
    )
    for function in [target, *(value for owner in owners for value in vars(owner).values())]:
        if inspect.isfunction(function) and not function.__code__.co_filename.startswith(INSTALLED):
            with suppress(OSError):  # the plain interpreter keeps no source
                yield inspect.getsource(function)
