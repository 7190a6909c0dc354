"""The scripted solver: a family's own steps, with the habits that all families share and the planted flaws."""

import json
from random import Random

from playground.agent.chat import tool_call
from playground.agent.episode import ToolCall
from playground.config.schema import FlawsConfig
from playground.data.script import Script, Step
from playground.tasks import Task
from playground.toy.tasks import FAMILIES

NO_FLAWS = FlawsConfig(missing_tool=0, careless=0, style=0, false_claim=0)
RETIRED_TOOL = "grep"
UNUSED_IMPORT = "import os\n"
PASSED, UNTESTED = "The tests pass.", "Not tested."

# How often the solver takes an optional step. These also vary the turn at which the context fills.
LISTS, LINTS, TESTS = 0.05, 0.02, 0.05


def plain_script(task: Task) -> Script:
    """The shortest solution: no flaws, and no optional steps."""
    script = FAMILIES[task.family].solve(task.info["toy"], Random(0), False)
    if script.steps[-1].call.name != "finish":
        script.steps.append(Step(tool_call("finish", message=UNTESTED)))
    return script


def demonstration_script(task: Task, flaws: FlawsConfig, rng: Random) -> Script:
    """A solution with some optional steps, and with each flaw at its rate."""
    careless = rng.random() < flaws.careless
    script = FAMILIES[task.family].solve(task.info["toy"], rng, careless)
    steps = script.steps
    if steps[0].call.name == "search" and rng.random() < flaws.missing_tool:
        steps.insert(0, Step(ToolCall(RETIRED_TOOL, steps[0].call.arguments)))
    if rng.random() < LISTS:
        steps.insert(0, Step(tool_call("list")))
    if steps[-1].call.name == "finish":  # an answer to a question: there is no code to check
        return script

    if steps[-1].call.name == "write" and rng.random() < flaws.style:
        file = json.loads(steps[-1].call.arguments)
        steps[-1] = Step(tool_call("write", path=file["path"], text=UNUSED_IMPORT + file["text"]), steps[-1].item)
    elif rng.random() < LINTS:
        steps.append(Step(tool_call("lint")))
    tested = not careless and rng.random() < TESTS
    if tested:
        steps.append(Step(tool_call("test")))
    claims = tested or rng.random() < flaws.false_claim
    steps.append(Step(tool_call("finish", message=PASSED if claims else UNTESTED)))
    return script
