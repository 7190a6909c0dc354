"""YAML files, `extends` and `key=value` overrides, merged into one checked `Config`."""

import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from playground.config.plugin import KINDS, SPELLING, Plugin
from playground.config.schema import Config
from playground.errors import InputError
from playground.files import read_text

Key = tuple[str, ...]
Settings = dict[Key, tuple[Any, str]]  # key -> (value, where it was set)
Overrides = Sequence[str | Mapping[str, Any]] | Mapping[str, Any]

BOOLEANS = {"true": True, "false": False}  # `off` and `yes` stay words, which a key that is a switch still accepts
PATH_KEYS = {
    ("pretrain", "corpus"),
    ("warm_start", "demonstrations"),
    ("rl", "tasks"),
    ("eval", "tasks"),
    ("model", "source"),
}
SECRET_NAME = re.compile(r"((?:key|token(?!s)|secret|passw|auth|credential)\w*\W*?[=:]).+", re.IGNORECASE | re.DOTALL)
SECRET_VALUE = re.compile(r"\b(sk-|hf_)[\w-]{8,}")


def load_config(path: str | Path | None = None, overrides: Overrides = (), *, trust: bool = True) -> Config:
    """The defaults, then the file and whatever it `extends`, then the overrides.

    An override is text, such as "rl.steps=10", or a dict, such as {"rl.advantage": my_function}. A key that ends in +
    adds to a list. Without `trust`, the plug-ins that the file names can never be imported, and its `remote` keys are
    ignored, since they say where code and a key are sent.
    """
    layers = [] if path is None else list(_read_layers(Path(path)))
    if not trust:
        layers = [{key: value for key, value in layer.items() if _plain(key)[0] != "remote"} for layer in layers]
        layers = [_map_plugins(layer, _seal) for layer in layers]
    first_override = len(layers)
    layers += [_read_override(each) if isinstance(each, str) else _read_dict(each) for each in one_by_one(overrides)]
    tree, settings = Config().model_dump(), []
    for layer in layers:
        for key, (value, place) in layer.items():
            _assign(tree, key, value, place)
            settings.append((_plain(key), value, place))
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        message = "\n".join(_explain(fault, settings) for fault in error.errors())
        raise InputError(SECRET_VALUE.sub("...", message)) from None
    _mark_chosen(config, layers, first_override)
    return config


def _mark_chosen(config: Config, layers: list[Settings], first_override: int) -> None:
    """Leave as set only the model's keys that are overrides, or come with its source or later. A dump chooses none."""
    source = max((i for i, layer in enumerate(layers) if ("model", "source") in layer), default=0)
    later = layers[min(source, first_override) :]
    named = [{name for key in layer if key[0] == "model" for name in key[1:2]} for layer in later]
    marked = config.model.model_fields_set
    marked &= {name for names in named if names != marked for name in names}


def one_by_one(overrides: Overrides) -> list[str | Mapping[str, Any]]:
    """The same overrides, with a dict of its own for each key of a dict."""
    single: list[str | Mapping[str, Any]] = []
    for each in [overrides] if isinstance(overrides, str | Mapping) else overrides:
        single += [each] if isinstance(each, str) else [{key: value} for key, value in flatten(each).items()]
    return single


def key_of(override: str | Mapping[str, Any]) -> str:
    """The key that one of `one_by_one`'s sets."""
    return override.partition("=")[0].strip() if isinstance(override, str) else next(iter(override))


def dump_config(config: Config) -> str:
    """YAML that `load_config` reads back as the same config."""
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 1e-3 for a string, because it has no decimal point. This loader takes it for a float."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # no key takes a date
_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: BOOLEANS.get(node.value.lower(), node.value))
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d[eE][-+]?\d+$"), None)


@contextmanager
def open_yaml(path: Path, what: str) -> Iterator[tuple[_Loader, yaml.MappingNode | None]]:
    """The root node of a user's file, and the loader that makes values of its nodes. An empty file has no root."""
    try:
        loader = _Loader(read_text(path, f"{what} file"))
        root = loader.get_single_node()
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: a {what} is made of `key: value` lines.")
        yield loader, root
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}.") from None


def read_value(text: str) -> Any:
    return yaml.load(text, _Loader)


def locate_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Overrides that were written in a file in `folder`, by dotted key and with their paths made absolute."""
    settings = {tuple(name.split(".")): (value, "") for name, value in flatten(values).items()}
    return {".".join(key): value for key, (value, _) in _locate_paths(settings, folder).items()}


def _read_layers(path: Path, extended_by: tuple[Path, ...] = ()) -> Iterator[Settings]:
    if path.resolve() in extended_by:
        raise InputError(f"{path}: this config extends itself. Remove the loop from `extends`.")
    with open_yaml(path, "config") as (loader, root):
        settings = _read_mapping(loader, root, (), path) if root else {}
    parents, place = settings.pop(("extends",), ([], ""))
    for parent in parents if isinstance(parents, list) else [parents]:
        if not isinstance(parent, str):
            raise InputError(f"{place}: `extends` takes a file name or a list of them.")
        yield from _read_layers(path.parent / parent, (*extended_by, path.resolve()))
    yield _locate_paths(settings, path.parent)


def _read_mapping(loader: _Loader, node: yaml.MappingNode, prefix: Key, path: Path) -> Settings:
    """Walk the nodes rather than the values, because only nodes know their lines and their duplicates."""
    settings: Settings = {}
    seen = set()
    for key_node, value_node in node.value:
        key = (*prefix, *str(key_node.value).split("."))
        place = f"{path}, line {key_node.start_mark.line + 1}"
        if key in seen or key in settings:
            raise InputError(f"{place}: {'.'.join(key)} is set twice. Keep one.")
        seen.add(key)
        if isinstance(value_node, yaml.MappingNode):
            settings |= _read_mapping(loader, value_node, key, path)
        else:
            settings[key] = (loader.construct_object(value_node, deep=True), place)
    return settings


def _read_override(override: str) -> Settings:
    name, equals, text = override.partition("=")
    key = tuple(name.strip().split("."))
    override = SECRET_VALUE.sub("...", SECRET_NAME.sub(r"\1...", override))  # as errors may show it
    if not (equals and all(key)):
        raise InputError(f"{override!r} is not an override. Write key=value, as in rl.steps=10.")
    try:
        is_path = (
            key in PATH_KEYS and text not in ("", "null") and not text.startswith("[{")
        )  # "2024" and "a #1.txt" are file names here
        value = text if is_path else read_value(text)
    except yaml.YAMLError:
        raise InputError(f"{override}: the value is not valid YAML. Write a list as [a,b].") from None
    values = flatten({".".join(key): value})
    return _locate_paths({tuple(name.split(".")): (value, override) for name, value in values.items()}, Path())


def _read_dict(values: Mapping[str, Any]) -> Settings:
    settings = {tuple(name.split(".")): (value, f"override {name}") for name, value in flatten(values).items()}
    return _locate_paths(settings, Path())


def _locate_paths(settings: Settings, folder: Path) -> Settings:
    """Make paths absolute. A relative one starts at the config's folder if it exists there, else at the current one."""

    def locate(value: Any) -> Any:
        if isinstance(value, list):  # a mix
            return [part | {"path": locate(part.get("path"))} if isinstance(part, dict) else part for part in value]
        if not isinstance(value, str | Path):
            return value
        path = Path(os.path.expanduser(value))  # noqa: PTH111 (unlike pathlib's, these two never raise)
        return next((str(found.resolve()) for found in (folder / path, path) if os.path.exists(found)), str(value))  # noqa: PTH110

    def locate_file(plugin: str) -> str:
        file, mark, rest = plugin.partition(".py:")
        return f"{locate(file.strip() + '.py')}:{rest}" if mark and SPELLING.fullmatch(f"f:{rest}") else plugin

    paths = {key: (locate(value), place) for key, (value, place) in settings.items() if key in PATH_KEYS}
    return _map_plugins(settings | paths, locate_file)


def _map_plugins(settings: Settings, function: Callable[[str], str]) -> Settings:
    def apply(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [apply(item) for item in value]
        return function(value) if type(value) is str else value

    plugins = {key: setting for key, setting in settings.items() if ".".join(_plain(key)) in KINDS}
    return settings | {key: (apply(value), place) for key, (value, place) in plugins.items()}


def _seal(name: str) -> Plugin:
    plugin = Plugin(name.strip())
    plugin.sealed = True
    return plugin


def _plain(key: Key) -> Key:
    return (*key[:-1], key[-1].removesuffix("+").rstrip())


def _assign(tree: dict[str, Any], key: Key, value: Any, place: str) -> None:
    *sections, last = _plain(key)
    for name in sections:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    if key[-1].endswith("+") and last in tree:
        if not isinstance(tree[last], list | tuple):
            raise InputError(f"{place}: {'.'.join(_plain(key))} is not a list, so + cannot add to it. Leave the + out.")
        value = [*tree[last], *(value if isinstance(value, list | tuple) else [value])]
    tree[last] = value


def _explain(fault: ErrorDetails, settings: list[tuple[Key, Any, str]]) -> str:
    """One line for one of pydantic's complaints: where the key was set, what is wrong and the cure."""
    location = tuple(str(part) for part in fault["loc"])
    related = [(key, place) for key, _, place in settings if key[: len(location)] == location[: len(key)]]
    key, place = related[-1] if related and location else (location, "config")
    if fault["type"] == "extra_forbidden":
        name, known = ".".join(key), flatten(Config().model_dump())
        guesses = difflib.get_close_matches(name, known, n=1) or [k for k in known if k.endswith(f".{key[-1]}")]
        cure = f"Did you mean {guesses[0]}?" if guesses else "docs/config.md lists the keys."
        return f"{place}: {name} is not a config key. {cure}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "plugin":
        return f"{place}: {'.'.join(key)}: {message}."
    if fault["type"] == "tuple_type":
        message = "Input should be a list in brackets, such as [a,b]"
    if fault["type"] == "value_error":  # a rule about several keys, so no one line is at fault
        return ": ".join(["config", *location, f"{message.rstrip('.')}."])
    return f"{place}: {'.'.join(location)}: {message}, not {fault['input']!r:.60}."
