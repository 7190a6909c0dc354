"""YAML as plain data, with the line of each key. Scalars follow YAML 1.2 rather than PyYAML's 1.1.

So 010 is ten and 1e-3 is a number, while 1:30, dates, `no` and `off` are text. A switch still accepts those words.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import read_text

Places = dict[str, str]  # dotted key -> where it was set

TAG = "tag:yaml.org,2002:"
BOOLEANS = {"true": True, "false": False}
DIGITS = r"[0-9][0-9_]*+"
SCALARS: dict[str, tuple[str, Callable[[str], Any]]] = {  # the first spelling that matches says what a bare word is
    "null": ("~|null|Null|NULL|", lambda _: None),
    "bool": ("true|True|TRUE|false|False|FALSE", lambda text: BOOLEANS[text.lower()]),
    "int": (rf"[-+]?({DIGITS}|0x[0-9a-fA-F_]+|0b[01_]+)", lambda text: int(text, 0 if re.search("[xb]", text) else 10)),
    "float": (rf"[-+]?({DIGITS}\.?[0-9_]*+|\.{DIGITS})([eE][-+]?[0-9]+)?", float),
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (without those of YAML 1.1)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either version would take for something else."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\x85" in value else style)  # or it reads back as a space


for _name, (_spelling, _) in SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(TAG + _name, re.compile(rf"({_spelling})\Z"), None)


def read_yaml(path: Path, what: str) -> tuple[dict[str, Any], Places]:
    """The keys of a user's file. `what` names it in errors."""
    text = read_text(path, f"{what} file", limits.CONFIG_MB)
    tree, places = _Reader(lambda line: f"{path}, line {line + 1}").read(text)
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: a {what} is made of `key: value` lines.")
    return tree or {}, places


def read_value(text: str, place: str) -> Any:
    """The value of an override."""
    value, _ = _Reader(lambda _: place, "Write a list as [a,b], and put other text in quotes").read(text)
    is_cut_short = isinstance(value, str) and text.strip().startswith(f"{value} #")  # a command line has no comments
    return text.strip() if is_cut_short else value


def write_yaml(tree: Mapping[str, Any]) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


class _Reader:
    """Walks the nodes rather than PyYAML's values, because only nodes know their lines and their duplicates."""

    def __init__(self, place: Callable[[int], str], cure: str = "Check its indentation, quotes and brackets") -> None:
        self.place, self.cure = place, cure
        self.room = limits.CONFIG_MB * limits.MB  # an alias uses it up again, each time that it is followed

    def read(self, text: str) -> tuple[Any, Places]:
        try:
            root = yaml.compose(text, _Loader)
        except yaml.MarkedYAMLError as error:
            line, problem = error.problem_mark.line if error.problem_mark else 0, error.problem
        except yaml.reader.ReaderError as error:
            line, problem = text.count("\n", 0, error.position), error.reason
        except ValueError:  # an escape such as "\UFFFFFFFF"
            line, problem = 0, "an escape names no character"
        except RecursionError:
            raise self.too_deep(0) from None
        else:
            return self.value(root, "", 0) if root else (None, {})
        cure = "Replace its no-break spaces with plain ones" if "\xa0" in text else self.cure
        raise self.fault(line, f"not valid YAML: {problem}. {cure}")

    def value(self, node: yaml.Node, prefix: str, depth: int) -> tuple[Any, Places]:
        line = node.start_mark.line
        self.room -= 1 + len(prefix) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self.room < 0:
            problem = f"with its aliases and keys written out, this is larger than the limit of {limits.CONFIG_MB} MB"
            raise self.fault(line, f"{problem}. Use fewer aliases")
        if max(depth, prefix.count(".")) > limits.NESTING:
            raise self.too_deep(line)
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, prefix, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            items = [self.value(item, f"{prefix}{number}.", depth + 1) for number, item in enumerate(node.value)]
            return [item for item, _ in items], {key: place for _, places in items for key, place in places.items()}
        if (kind := node.tag.removeprefix(TAG)) == "str":
            return node.value, {}
        try:
            return SCALARS[kind][1](node.value.replace("_", "")), {}
        except (KeyError, ValueError):
            raise self.fault(line, f"cannot read {node.value!r:.60} as {kind:.60}. Write a plain value") from None

    def mapping(self, node: yaml.MappingNode, prefix: str, depth: int) -> tuple[dict[str, Any], Places]:
        tree: dict[str, Any] = {}
        places: Places = {}
        merged: dict[str, Any] = {}  # by `<<: *anchor`
        leaves: set[str] = set()  # `a.b: 1` and `a: {b: 2}` set the same one
        for key_node, value_node in node.value:
            name, line = key_node.value, key_node.start_mark.line
            if not isinstance(name, str):
                raise self.fault(line, "a key is a word, and not a list or a mapping. Check the brackets")
            if name == "<<":
                for part in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self.fault(line, "<< merges `key: value` lines. Give it the *anchor of some")
                    values, inner = self.value(part, prefix, depth)
                    merged |= {key: value for key, value in values.items() if key not in merged}
                    places |= {key: place for key, place in inner.items() if key not in places}
                continue
            value, inner = self.value(value_node, f"{prefix}{name}.", depth)
            new = flatten({name: value})
            if twice := [name] if name in tree else [key for key in new if key in leaves]:
                raise self.fault(line, f"{prefix}{twice[0]} is set twice. Keep one")
            tree[name] = value
            leaves.update(new)
            places |= {prefix + name: self.place(line)} | inner
        return {key: value for key, value in merged.items() if key not in tree} | tree, places

    def too_deep(self, line: int) -> InputError:
        problem = f"this is nested too deeply: the limit is {limits.NESTING} levels"
        return self.fault(line, f"{problem}. Flatten it, and let no alias stand inside its own anchor")

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"{self.place(line)}: {message}.")
