"""Multi-file refactoring, after Cursor's example: move `fetch()` calls to a client, and leave streaming ones alone.

Level n has n files to move. The solver searches for them once. In a long task that result leaves the context before the
last edit, and its note has to carry the rest. Only its `exceptions` tell the streaming call from the others then.
"""

from random import Random
from typing import Any

from playground.agent.chat import tool_call
from playground.data.script import Script, Step
from playground.toy.names import CLIENTS, MODULES, ROUTES

NET = """\
class Client:
    def get(self, route):
        return ("client", route)


def fetch(route, stream=False):
    return ("stream" if stream else "fetch", route)


{client} = Client()
"""


def generate(rng: Random, level: int) -> dict[str, Any]:
    client = rng.choice(CLIENTS)
    modules = sorted(rng.sample(MODULES, level + 1))
    streaming = rng.sample(modules, 1)
    files, solution, checks = {"net.py": NET.format(client=client)}, {}, ""
    for module in modules:
        route = f"/{rng.choice(ROUTES)}"
        options, expected = (", stream=True", "stream") if module in streaming else ("", "client")
        files[f"{module}.py"] = f'import net\n\n\ndef load():\n    return net.fetch("{route}"{options})\n'
        checks += f'\n\ndef test_{module}():\n    assert {module}.load() == ("{expected}", "{route}")\n'
        if module not in streaming:
            solution[f"{module}.py"] = files[f"{module}.py"].replace("fetch", f"{client}.get")
    tests = {"test_calls.py": "".join(f"import {module}\n" for module in modules) + checks}
    return {
        "prompt": f"Move every fetch call in the repository to {client}.get, but leave streaming calls alone.",
        "files": files | tests,
        "tests": tests,
        "solution": solution,
        "facts": {"client": client, "modules": modules, "streaming": streaming},
    }


def solve(facts: dict[str, Any], rng: Random, careless: bool) -> Script:
    """The careless solver edits the streaming call too."""
    pattern, search = f"{facts['client']}.get", Step(tool_call("search", text="net.fetch"))
    edits = [
        Step(tool_call("edit", path=f"{module}.py", old="fetch", new=pattern), module)
        for module in facts["modules"]
        if careless or module not in facts["streaming"]
    ]
    return Script([search, *edits], pattern, facts["streaming"], items=facts["modules"])
