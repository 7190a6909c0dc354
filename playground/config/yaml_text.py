"""YAML 1.2 as plain data, with the line of each key.

So 010 is ten and 1e-3 is a number, while 1:30, dates, `no` and `off` are text. A switch still accepts those words.
"""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeRepresenter, ScalarNode, SequenceNode, VersionedResolver
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import read_text

Places = dict[str, str]  # dotted key -> where it was set

TAG = "tag:yaml.org,2002:"
# Dates, .inf, .nan, 0o17 and stray signs such as = and -_ have types in YAML, but are text in a config.
ALWAYS_TEXT = re.compile(r"\d{4}-|[-+]?(\.[iInN_]|_|0o)|[=<!&*]")
# What no version of YAML takes for anything but text.
PLAIN_WORD = re.compile(r"(?!(y|n|yes|no|on|off)\Z)[a-z/][\w./-]*", re.IGNORECASE)


class _Resolver(VersionedResolver):
    processing_version = (1, 2)  # whatever a file's %YAML line says

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_text = kind is ScalarNode and ALWAYS_TEXT.match(value)
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)


class _Representer(SafeRepresenter):
    """Writes values that YAML 1.1 reads the same, since other tools open a run's config."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        if tag == f"{TAG}float" and "." not in value:
            value = value.replace("e", ".0e")
        needs_quotes = tag == f"{TAG}str" and not PLAIN_WORD.fullmatch(value)
        return super().represent_scalar(tag, value, '"' if needs_quotes else style, anchor)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Representer = _Resolver, _Representer
    yaml.default_flow_style = yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.composer.warn_double_anchors = False  # YAML lets a name be used again
    yaml.width = limits.MB  # no line is folded
    return yaml


def read_yaml(path: Path, what: str) -> tuple[dict[str, Any], Places]:
    """The keys of a user's file. `what` names it in errors."""
    text = read_text(path, f"{what} file", limits.CONFIG_MB)
    reader = _Reader(lambda line: f"{path}, line {line + 1}", "Check its indentation, quotes and brackets")
    tree = reader.read(text)
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: a {what} is made of `key: value` lines.")
    return tree or {}, reader.places


def read_value(text: str, place: str) -> Any:
    """The value of an override."""
    value = _Reader(lambda _: place, "Write a list as [a,b], and put other text in quotes").read(text)
    is_cut_short = isinstance(value, str) and text.strip().startswith(f"{value} #")  # a command line has no comments
    return text.strip() if is_cut_short else value


def write_yaml(tree: Mapping[str, Any]) -> str:
    _yaml().dump(tree, text := io.StringIO())
    return text.getvalue()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


class _Reader:
    """Builds the data from the library's nodes, since it bounds no alias and takes no dotted key for a nested one."""

    def __init__(self, place: Callable[[int], str], cure: str) -> None:
        self.place, self.cure, self.yaml = place, cure, _yaml()
        self.places: Places = {}
        self.room = limits.CONFIG_MB * limits.MB  # an alias uses it up again, each time that it is followed

    def read(self, text: str) -> Any:
        try:
            root = self.yaml.compose(text)
        except MarkedYAMLError as error:
            line, problem = error.problem_mark.line if error.problem_mark else 0, error.problem
        except ReaderError as error:
            line, problem = text.count("\n", 0, error.position), error.reason
        except (ValueError, OverflowError, AssertionError):  # such as "\UFFFFFFFF" and %YAML 1.9
            line, problem = 0, "an escape names no character, or %YAML no version"
        except RecursionError:
            raise self.too_deep(0) from None
        else:
            return root and self.value(root, "", 0)
        cure = "Replace its no-break spaces with plain ones" if "\xa0" in text else self.cure
        raise self.fault(line, f"not valid YAML: {problem}. {cure}")

    def value(self, node: Node, prefix: str, depth: int) -> Any:
        line = node.start_mark.line
        self.room -= 1 + len(prefix) + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self.room < 0:
            problem = f"with its aliases and keys written out, this is larger than the limit of {limits.CONFIG_MB} MB"
            raise self.fault(line, f"{problem}. Use fewer aliases")
        if max(depth, prefix.count(".")) > limits.NESTING:
            raise self.too_deep(line)
        if isinstance(node, MappingNode):
            return self.mapping(node, prefix, depth + 1)
        if isinstance(node, SequenceNode):
            return [self.value(item, f"{prefix}{number}.", depth + 1) for number, item in enumerate(node.value)]
        kind = str(node.tag).removeprefix(TAG)
        if kind in ("str", "null", "bool", "int", "float"):
            with suppress(LookupError, ValueError):
                return self.yaml.constructor.construct_document(node)
        raise self.fault(line, f"cannot read {node.value!r:.60} as {kind:.60}. Write a plain value")

    def mapping(self, node: MappingNode, prefix: str, depth: int) -> dict[str, Any]:
        merges = [value for key, value in node.value if key.value == "<<"]
        parts = [part for each in merges for part in (each.value if isinstance(each, SequenceNode) else [each])]
        merged: dict[str, Any] = {}
        for part in reversed(parts):  # the first wins, and the mapping's own keys win over all
            if not isinstance(part, MappingNode):
                raise self.fault(node.start_mark.line, "<< merges `key: value` lines. Give it the *anchor of some")
            values = self.value(part, prefix, depth)
            merged = values | {key: value for key, value in merged.items() if key not in values}

        tree: dict[str, Any] = {}
        leaves: set[str] = set()  # `a.b: 1` and `a: {b: 2}` set the same one
        for key, value in node.value:
            name, line = key.value, key.start_mark.line
            if not isinstance(name, str):
                raise self.fault(line, "a key is a word, and not a list or a mapping. Check the brackets")
            if name != "<<":
                self.places[prefix + name] = self.place(line)
                entry = {name: self.value(value, f"{prefix}{name}.", depth)}
                if twice := [name] if name in tree else [leaf for leaf in flatten(entry) if leaf in leaves]:
                    raise self.fault(line, f"{prefix}{twice[0]} is set twice. Keep one")
                tree |= entry
                leaves.update(flatten(entry))
        return {key: value for key, value in merged.items() if key not in tree} | tree

    def too_deep(self, line: int) -> InputError:
        problem = f"this is nested too deeply: the limit is {limits.NESTING} levels"
        return self.fault(line, f"{problem}. Flatten it, and let no alias stand inside its own anchor")

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"{self.place(line)}: {message}.")
