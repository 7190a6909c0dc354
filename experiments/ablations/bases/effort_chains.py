"""Navigation tasks that say how hard they are, so that a policy can choose how much effort to spend on each."""

from collections.abc import Iterator
from random import Random

from playground import Task, tool_call
from playground.agent.coding import CodingEnvironment
from playground.agent.episode import ToolCall
from playground.toy import make_task, navigation

FILES = {"easy": 1, "hard": 6}
GUESSES, CHECKS = 0.3, 0.5


def tasks(seed: int, index: int) -> Task:
    family = list(FILES)[index % len(FILES)]
    task = make_task("navigation", FILES[family], seed)
    return task.model_copy(update={"family": family, "prompt": f"{task.prompt} This is {family}."})


class Chains(CodingEnvironment):
    """The script plants a way to save tokens at a loss, and one to save them for free, on easy and hard tasks alike."""

    script: Iterator[ToolCall] | None = None

    def demonstrate(self, rng: Random) -> ToolCall:
        self.script = self.script or iter(self.calls(rng))
        return next(self.script)

    def calls(self, rng: Random) -> list[ToolCall]:
        if rng.random() < GUESSES:
            return [tool_call("finish", message=str(rng.randrange(10)))]
        facts = self.task.info["toy"]
        *searches, answer = (step.call for step in navigation.solve(facts, rng, careless=False).steps)
        needless = [tool_call("read", path=f"{facts['modules'][-1]}.py")] if rng.random() < CHECKS else []
        return [*searches, *needless, answer]
