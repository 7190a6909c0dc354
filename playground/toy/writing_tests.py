"""Test writing, scored by the faults that the tests catch.

Level n is a function with n cases. Each hidden test breaks one case, and passes only if the agent's tests accept the
real function and reject the broken one.
"""

from random import Random
from typing import Any

from playground.agent.chat import tool_call
from playground.data.script import Script, Step
from playground.toy.names import COLOURS, FUNCTIONS, MODULES

HARNESS = """\
import {module}

REAL = {module}.{function}


def accepts(function):
    {module}.{function} = function
    namespace = {{}}
    with open("test_{function}.py") as file:
        exec(file.read(), namespace)
    try:
        for name, test in namespace.items():
            if name.startswith("test"):
                test()
    except AssertionError:
        return False
    return True


def catches(case):
    return accepts(REAL) and not accepts(lambda key: REAL(key) + (key == case))
"""


def generate(rng: Random, level: int) -> dict[str, Any]:
    files = {}
    # The last of the three functions is the one to test.
    for module, function in zip(rng.sample(MODULES, 3), rng.sample(FUNCTIONS, 3), strict=True):
        cases = [(colour, rng.randrange(10)) for colour in rng.sample(COLOURS, level)]
        table = ", ".join(f'"{colour}": {value}' for colour, value in cases)
        files[f"{module}.py"] = f"def {function}(key):\n    return {{{table}}}[key]\n"
    facts = {"module": module, "function": function, "cases": cases}
    faults = "".join(f'\n\ndef test_catches_{colour}():\n    assert catches("{colour}")\n' for colour, _ in cases)
    return {
        "prompt": f"Write tests for {function}.",
        "files": files,
        "tests": {"test_faults.py": HARNESS.format(**facts) + faults},
        "solution": {f"test_{function}.py": _tests(facts, exact=True)},
        "editable": [f"test_{function}.py"],
        "facts": facts,
    }


def solve(facts: dict[str, Any], rng: Random, careless: bool) -> Script:
    """The careless solver checks only a lower bound, which every fault meets too."""
    module, function = facts["module"], facts["function"]
    steps = [
        Step(tool_call("search", text=f"def {function}")),
        Step(tool_call("read", path=f"{module}.py")),
        Step(tool_call("write", path=f"test_{function}.py", text=_tests(facts, exact=not careless)), function),
    ]
    return Script(steps, ", ".join([module, *(f"{colour}={value}" for colour, value in facts["cases"])]))


def _tests(facts: dict[str, Any], exact: bool) -> str:
    function, sign = facts["function"], "==" if exact else ">="
    checks = "".join(f'    assert {function}("{colour}") {sign} {value}\n' for colour, value in facts["cases"])
    return f"from {facts['module']} import {function}\n\n\ndef test_cases():\n{checks}"
