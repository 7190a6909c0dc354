"""API integration: find a function somewhere in the repository and call it as its signature demands.

Level n has n keyword-only parameters.
"""

from random import Random
from typing import Any

from playground.agent.chat import tool_call
from playground.data.script import Script, Step
from playground.toy.names import FUNCTIONS, MODULES, PARAMETERS


def generate(rng: Random, level: int) -> dict[str, Any]:
    files, values = {}, rng.sample(range(10), level)
    # The last of the three services is the one to call. The others make the search necessary.
    for module, function in zip(rng.sample(MODULES, 3), rng.sample(FUNCTIONS, 3), strict=True):
        names = rng.sample(PARAMETERS, level)
        listed = ", ".join(names)
        files[f"{module}.py"] = f"SENT = []\n\n\ndef {function}(*, {listed}):\n    SENT.append([{listed}])\n"
    test = f"import app\nimport {module}\n\n\ndef test_run():\n    app.run()\n    assert {module}.SENT == [{values}]\n"
    facts = {"module": module, "function": function, "arguments": list(zip(names, values, strict=True))}
    return {
        "prompt": f"Make the app call {function}({', '.join(map(str, values))}), with the right keywords.",
        "files": files | {"app.py": "def run():\n    pass\n", "test_app.py": test},
        "tests": {"test_app.py": test},
        "solution": {"app.py": _app(facts, keywords=True)},
        "facts": facts,
    }


def solve(facts: dict[str, Any], rng: Random, careless: bool) -> Script:
    """The careless solver leaves out the keywords."""
    search = Step(tool_call("search", text=f"def {facts['function']}"))
    write = Step(tool_call("write", path="app.py", text=_app(facts, keywords=not careless)), "app")
    return Script([search, write], f"{facts['module']}, {_call(facts, keywords=True)}")


def _call(facts: dict[str, Any], keywords: bool) -> str:
    arguments = ", ".join(f"{name}={value}" if keywords else str(value) for name, value in facts["arguments"])
    return f"{facts['function']}({arguments})"


def _app(facts: dict[str, Any], keywords: bool) -> str:
    return f"from {facts['module']} import {facts['function']}\n\n\ndef run():\n    {_call(facts, keywords)}\n"
