"""public.txt holds the public Python names, commands, flags and config keys. It may grow, and never shrink.

After adding something, extend it: python tests/formats/test_public.py
"""

import inspect
import sys
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel
from typer.main import get_command

from playground import Config
from playground.cli import app

STORED = Path(__file__).with_name("public.txt")
HEADER = """\
# What programs may rely on. test_public.py checks and extends this file.
# An argument that ends in = has a default, and those after * are passed by name.
"""
PACKAGES = [
    "",
    ".config",
    ".explore",
    ".factory.deletion",
    ".factory.toy",
    ".model.huggingface",
    ".monitor",
    ".muon",
    ".objectives",
    ".parallel",
    ".report",
    ".sandbox",
    ".tasks",
]
# Beside each package's `__all__`: what the docs import, and what functions return and plug-ins are given.
OTHERS = {
    "agent.coding": ["CodingEnvironment"],
    "agent.episode": ["ToolCall", "Turn"],
    "agent.loop": ["play"],
    "agent.rollout": ["Agent"],
    "factory.check": ["check_task"],
    "model.sampler": ["Completion"],
    "model.transformer": ["Transformer"],
    "policies": ["Player"],
    "solving": ["Solution"],
    "stages.columns": ["Columns"],
}


def python_names():
    packages = {f"playground{name}": import_module(f"playground{name}").__all__ for name in PACKAGES}
    seen = []
    for module, names in (packages | {f"playground.{name}": names for name, names in OTHERS.items()}).items():
        for name in sorted(names):
            value = getattr(import_module(module), name)
            yield f"{module}.{name}", arguments(value)
            if inspect.isclass(value) and value not in seen:
                seen.append(value)
                yield from ((f"{module}.{name}.{member}", arguments(each)) for member, each in members(value))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("playground")


def members(owner):
    """Methods and properties. Fields show as the class's arguments."""
    kinds = property | cached_property | classmethod | staticmethod
    found = {name: value for base in filter(is_ours, reversed(owner.__mro__)) for name, value in vars(base).items()}
    for name, value in sorted(found.items()):
        if not name.startswith(("_", "model_")) and (inspect.isfunction(value) or isinstance(value, kinds)):
            yield name, getattr(owner, name)


def arguments(value):
    """None for what cannot be called."""
    if not (is_ours(value) and (inspect.isroutine(value) or inspect.isclass(value)) and callable(value)):
        return None
    if inspect.isclass(value) and issubclass(value, Exception):
        return None
    spelt = []
    for name, each in inspect.signature(value).parameters.items():
        if each.kind == each.KEYWORD_ONLY and not any(word.startswith("*") for word in spelt):
            spelt.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        spelt.append(stars + name + "=" * (each.default is not each.empty))
    return [word for word in spelt if word != "self"]


def commands(command, name="playground"):
    if hasattr(command, "commands"):
        for word, inner in sorted(command.commands.items()):
            yield from commands(inner, f"{name} {word}")
        return
    positional = [each for each in command.params if each.param_type_name == "argument"]
    flags = [
        flag + "=" * (not each.required) for each in command.params if each not in positional for flag in each.opts
    ]
    yield name, [*(each.name + "=" * (not each.required) for each in positional), "*", *sorted(flags)]


def config_keys(section, prefix=""):
    for name, field in section.model_fields.items():
        yield f"key {prefix}{name}", None
        for inner in sections_in(field.annotation):
            yield from config_keys(inner, f"{prefix}{name}.")


def sections_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for inner in get_args(annotation) for section in sections_in(inner)]


def current():
    return dict([*commands(get_command(app)), *config_keys(Config), *python_names()])


def spell(name, words):
    return name if words is None else f"{name}({', '.join(words)})"


def read(text):
    lines = (line.removesuffix(")").partition("(") for line in text.splitlines() if not line.startswith("#"))
    return {name: words.replace(",", " ").split() if bracket else None for name, bracket, words in lines}


def still_accepts(old, new):
    """Whether every call that fitted the `old` arguments fits the `new`."""

    def in_order(words):
        return [word.rstrip("=") for word in words[: next((i for i, w in enumerate(words) if "*" in w), None)]]

    def required(words):
        return {word for word in words if not word.endswith("=") and "*" not in word}

    kept = {word.rstrip("=") for word in old} - {"*"} <= {word.rstrip("=") for word in new}
    return kept and in_order(new)[: len(in_order(old))] == in_order(old) and required(new) <= required(old)


def broken(stored, now):
    return [
        f"{spell(name, old)} is {f'now {spell(name, now[name])}' if name in now else 'gone'}"
        for name, old in stored.items()
        if name not in now or (old is not None and (now[name] is None or not still_accepts(old, now[name])))
    ]


def test_nothing_public_is_removed_or_renamed():
    assert broken(read(STORED.read_text()), current()) == []


def test_all_that_is_public_is_listed():
    stored = read(STORED.read_text())
    added = [spell(name, words) for name, words in current().items() if stored.get(name, ...) != words]
    assert added == [], "Extend the list: python tests/formats/test_public.py"


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("f(a, b=, *, c=)", False),
        ("f(a=, b=, d=, *, e=, c=)", False),
        ("f(a, b=, c=)", False),
        ("g(a, b=, *, c=)", True),
        ("f", True),
        ("f(a, b=)", True),
        ("f(a, b=, *, d=)", True),
        ("f(a, b, *, c=)", True),
        ("f(a, d=, b=, *, c=)", True),
        ("f(a, *, b=, c=)", True),
        ("f(a, b=, *, c=, d)", True),
    ],
)
def test_a_break_is_told_from_an_addition(now, breaks):
    assert bool(broken(read("f(a, b=, *, c=)"), read(now))) == breaks


if __name__ == "__main__":
    if faults := broken(read(STORED.read_text()), current()):
        sys.exit("\n".join(["These would break released programs, so the list is unchanged:", *faults]))
    STORED.write_text(HEADER + "".join(spell(*entry) + "\n" for entry in current().items()))
