"""What was released still works.

public.txt lists the names that we offer on purpose, with the commands and config keys. Add a line by hand.
released-1.txt lists every name that commit 0ed9552 defined, under its module there. It never changes.
"""

import inspect
import subprocess
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import MethodType
from typing import get_args
from unittest import mock

import pytest
from pydantic import BaseModel
from typer.main import get_command

from playground import Config
from playground.cli import app
from playground.compat import OldMember
from playground.compat.table import FORWARDED

HERE = Path(__file__).parent
# The inner parts of parsers that a library has replaced.
REPLACED = (
    "playground.files.BYTE_ORDER_MARKS",
    *(f"playground.config.yaml_text.{name}" for name in ("BOOLEANS", "DIGITS", "SCALARS")),
    *(f"playground.factory.leaks.unpack.{name}" for name in ("OFFSET_DELTA", "NAMED_DELTA", "number", "inflate")),
)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("playground")


def arguments(value):
    """None for what cannot be called."""
    if not (is_ours(value) and (inspect.isroutine(value) or inspect.isclass(value)) and callable(value)):
        return None
    if inspect.isclass(value) and issubclass(value, Exception | str) and not issubclass(value, Enum):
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


def settings():
    return dict([*commands(get_command(app)), *config_keys(Config)])


def find(name):
    """As `from owner import leaf` does: an attribute before a submodule."""
    owner, _, leaf = name.replace(":", ".").rpartition(".")
    try:
        found = getattr(holder := resolve_name(owner), leaf)
    except AttributeError:
        return import_module(name)
    is_method = isinstance(inspect.getattr_static(holder, leaf, None), OldMember) and inspect.isfunction(found)
    return MethodType(found, holder) if is_method else found  # whatever it calls `self`


def current(names):
    found = settings()
    for name in names:
        if name.startswith("playground."):
            try:
                found[name] = arguments(find(name))
            except (AttributeError, ImportError):
                continue
    return found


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
    stored = read((HERE / "public.txt").read_text())
    assert broken(stored, current(stored)) == []


def test_every_released_name_imports_by_its_old_path_and_takes_its_old_arguments():
    stored = read((HERE / "released-1.txt").read_text())
    stored = {name: words for name, words in stored.items() if not name.startswith(REPLACED)}
    assert broken(stored, current(stored)) == []


def test_every_command_and_key_is_listed():
    stored = read((HERE / "public.txt").read_text())
    assert [spell(name, words) for name, words in settings().items() if stored.get(name, ...) != words] == []


def test_an_old_name_is_the_new_object():
    from playground.factory.toy import navigation
    from playground.stages.rl import RL

    from playground import plugins

    assert RL is resolve_name("playground.train.rl:RL")
    assert plugins.Loaded is resolve_name("playground.config.plugins:Loaded")
    assert navigation.solve is resolve_name("playground.toy.navigation:solve")
    with pytest.raises(ImportError, match="nonsense"):
        from playground.stages.rl import nonsense  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import playground.stages.nonsense  # noqa: F401


def test_a_star_import_from_an_old_path_gives_its_names():
    scope = {}
    for module in ("seeds", "explore", "agent.loop", "stages.teacher"):
        exec(f"from playground.{module} import *", scope)
    assert {"seed_at", "probe", "load_metrics", "play", "Window", "Teacher", "find_hinted_turns"} <= scope.keys()


def test_an_old_module_is_an_attribute_of_its_parent():
    code = (
        "import playground.model; playground.errors.InputError, playground.stages.rl.RL, playground.model.router.Router"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_patching_an_old_path_patches_the_new_home(monkeypatch):
    limits, before = import_module("playground.common.limits"), resolve_name("playground.common.limits:NESTING")
    with mock.patch("playground.limits.NESTING", 3):
        assert limits.NESTING == 3
    with monkeypatch.context() as patch:
        assert before == limits.NESTING
        patch.setattr("playground.limits.NESTING", 4)
        assert limits.NESTING == 4
    assert before == limits.NESTING


def test_every_row_of_the_table_leads_somewhere():
    homes = [
        f"playground.{home}" for old, new in FORWARDED.items() if ":" in new or ":" not in old for home in new.split()
    ]
    assert set(homes) <= current(homes).keys()


@pytest.mark.parametrize(
    ("imported", "unloaded"),
    [
        ("playground.errors, playground.tasks, playground.config.plugin", ("torch",)),
        (
            "playground.recipe",
            ("playground.factory", "playground.study", "playground.toy"),
        ),
    ],
)
def test_importing_loads_no_more_than_it_must(imported, unloaded):
    code = f"import sys, {imported}; print(*(name for name in sys.modules if name.startswith({unloaded})))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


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
