"""Codebase navigation: follow a constant from file to file until it has a value, and report that value.

Level n crosses n files. Every file also defines a decoy.
"""

from random import Random
from typing import Any

from playground.agent.chat import tool_call
from playground.data.script import Script, Step
from playground.tasks import FINAL_MESSAGE
from playground.toy.names import CONSTANTS, MODULES

TEST = """\
import {module}


def test_answer():
    with open("{file}") as answer:
        assert answer.read().strip() == str({module}.{constant})
"""


def generate(rng: Random, level: int) -> dict[str, Any]:
    modules, names = rng.sample(MODULES, level), rng.sample(CONSTANTS, 2 * level)
    chain, decoys = names[:level], names[level:]
    value, *wrong = rng.sample(range(10), level + 1)
    files = {}
    for hop, module in enumerate(modules):
        is_last = hop == level - 1
        source = value if is_last else f"{modules[hop + 1]}.{chain[hop + 1]}"
        lines = rng.sample([f"{chain[hop]} = {source}\n", f"{decoys[hop]} = {wrong[hop]}\n"], 2)
        files[f"{module}.py"] = ("" if is_last else f"import {modules[hop + 1]}\n\n") + "".join(lines)
    return {
        "prompt": f"Find the value of {chain[0]}.",
        "files": files,
        "tests": {"test_answer.py": TEST.format(module=modules[0], constant=chain[0], file=FINAL_MESSAGE)},
        "editable": [],
        "facts": {"chain": chain, "modules": modules, "value": value},
    }


def solve(facts: dict[str, Any], rng: Random, careless: bool) -> Script:
    """The careless solver stops one file early, and guesses."""
    chain, modules = facts["chain"], facts["modules"]
    steps = [Step(tool_call("search", text=f"{name} ="), module) for name, module in zip(chain, modules, strict=True)]
    answer = facts["value"]
    if careless:
        steps, answer = steps[:-1], rng.randrange(10)
    return Script([*steps, Step(tool_call("finish", message=str(answer)))], chain[-1])
