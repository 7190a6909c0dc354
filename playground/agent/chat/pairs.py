"""Calls that a template spells one argument at a time: as XML tags, or as Python's keyword arguments."""

import ast
import html
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from playground.agent.chat.calls import NOT_PROSE, CallFormat, Tools, loosely
from playground.agent.chat.signatures import argument_types
from playground.agent.chat.template import KEY, NAME, VALUE
from playground.agent.episode import ToolCall
from playground.common import limits
from playground.common.parsing import parsing

WORD = r"[\w.-]++"
OTHER_KEY, NUMBER = "slot_other", 73591
AWKWARD = "a\n\"b\" 'c' \\ <&>"  # shows how a template escapes text
JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

Spell = Callable[..., str]
"""Gives the text of a turn that calls NAME once for each of its arguments, which are dicts."""


class PairFormat(CallFormat):
    """The name, and then each key with its value. The patterns come from calls that the template is made to spell."""

    def __new__(cls, spell: Spell) -> "PairFormat":
        return object.__new__(cls)

    def __init__(self, spell: Spell) -> None:
        self.example = spell({KEY: VALUE})
        *_, self.before, rest = self.example.split(NAME)
        self.between, assign, _ = re.split(f"{KEY}|{VALUE}", rest)
        self._unescape = _unescaper(spell, assign)
        self._is_typed = spell({KEY: NUMBER}) != spell({KEY: str(NUMBER)})

        # A model may leave out a line that only wraps the call.
        opener = f"{loosely(self.opener)}|^{loosely(self.opener.splitlines()[-1])}" if self.opener else r"\A"
        self._start = re.compile(rf"(?:{opener}){NOT_PROSE}\s*+(?P<name>{WORD})?", re.MULTILINE)
        self._first = re.compile(rf"\s*{loosely(self.between)}\s*")
        self._empty = re.compile(rf"\s*(?:{_endings(spell, {}, NAME)})")
        assigns = "|".join(loosely(_between(spell({KEY: value}), KEY, str(value))) for value in (VALUE, NUMBER))
        self._text = _pair(spell, VALUE, assigns, is_escaped="\\\\" in spell({KEY: "\\"}))
        self._other = _pair(spell, NUMBER, assigns, is_escaped=False)

    @property
    def usage(self) -> str:
        return self.example.replace(NAME, "NAME").replace(KEY, "KEY").replace(VALUE, "VALUE")

    def fill(self, call: ToolCall) -> tuple[str, dict[str, str]]:
        """Only for arguments that are no JSON object, and so have no spelling. The template spells the others."""
        return self.example.partition(KEY)[0] + VALUE, {NAME: call.name, VALUE: call.arguments}

    def read(self, text: str, tools: Tools | None = None) -> ToolCall | None:
        if not (start := self._start.search(text)):
            return None
        name = start["name"] or ""
        if self._empty.match(text, start.end()):
            return ToolCall(name)
        arguments, found = {}, self._first.match(text, start.end())
        if not (found or self.opener):  # with nothing to mark a call, this is a message
            return None
        while found:
            at = found.end()
            if not (found := self._text.match(text, at) or self._other.match(text, at)):
                break
            key, value = found["key"], found["value"]
            if found.re is self._text:
                value = self._unescape(value)
            if not self._is_typed:
                value = _as_declared(value, argument_types(tools[name], key) if tools and name in tools else {"string"})
            elif found.re is not self._text:
                value = _literal(value)
            arguments[key] = value
            if found["more"] is None:
                return ToolCall(name, json.dumps(arguments, ensure_ascii=False))
        return ToolCall(name, f"(unreadable) {text[start.end() :][: limits.CALL_CHARACTERS]}")


def _between(text: str, first: str, second: str) -> str:
    return text.partition(first)[2].partition(second)[0]


def _endings(spell: Spell, arguments: dict[str, Any], last: str) -> str:
    """A pattern for what follows `last` in a call: the turn's calls end, or another begins."""
    ending = spell(arguments).rpartition(last)[2]
    onward = spell(arguments, {}).removeprefix(spell(arguments).removesuffix(ending)).partition(NAME)[0]
    patterns = [loosely(ending) or r"\Z"]
    if onward.strip():
        patterns.append(rf"{loosely(onward)}\s*{WORD}")
    return "|".join(patterns)


def _pair(spell: Spell, value: Any, assigns: str, is_escaped: bool) -> re.Pattern[str]:
    """A pattern for a key and a value of this type. White space is the value's, but for what the template adds."""
    text = spell({KEY: value, OTHER_KEY: value})
    assign, onward = _between(text, KEY, str(value)), _between(text, str(value), OTHER_KEY)
    lead, trail = assign.removeprefix(assign.rstrip()), onward.removesuffix(onward.lstrip())
    content = r"(?:\\.|[^\\])*?" if is_escaped else ".*?"
    more = rf"{loosely(onward) or re.escape(trail)}\s*(?={WORD}\s*(?:{assigns}))"
    return re.compile(
        rf"(?P<key>{WORD})\s*{loosely(assign)}(?:{re.escape(lead)})?+(?P<value>{content})(?:{re.escape(trail)})?"
        rf"(?:(?P<more>{more})|{_endings(spell, {KEY: value}, str(value))})",
        re.DOTALL,
    )


def _unescaper(spell: Spell, assign: str) -> Callable[[str], Any]:
    """What undoes the template's escaping of text."""
    before, _, after = spell({KEY: VALUE}).partition(VALUE)
    shown, quote = spell({KEY: AWKWARD}).removeprefix(before).removesuffix(after), assign[-1:]
    ways: list[Callable[[str], Any]] = [str, html.unescape, lambda text: _literal(f"{quote}{text}{quote}", text)]
    return next((way for way in ways if way(shown) == AWKWARD), str)


def _literal(text: str, otherwise: str | None = None) -> Any:
    """The value that `text` is in JSON or in Python, which is how templates print True and None."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), parsing():
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return text if otherwise is None else otherwise


def _as_declared(text: str, types: set[str | None]) -> Any:
    """7 may be a number or a file's whole text. Only the tool's signature can tell."""
    if types == {"string"}:
        return text
    value = _literal(text)
    kind = JSON_TYPES.get(type(value))
    is_declared = kind in types or (kind == "integer" and "number" in types)
    return value if kind and (is_declared or "string" not in types) else text
