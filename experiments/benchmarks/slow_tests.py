"""An environment whose one tool waits unevenly, and a model that has learnt to play it."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import shapes
from harness import DEVICE
from rl_step import prompt

from playground import ComposerModule, Config, Episode, Outcome, Task, load_config, tool_call
from playground.agent.chat import Chat
from playground.agent.episode import ToolCall
from playground.agent.rollout import Agent
from playground.model.huggingface.saving import save_pretrained
from playground.parallel import World
from playground.tasks import Grader
from playground.train.trainer import fit
from playground.train.warm_start import WarmStart

GROUPS, GROUP_SIZE, CALLS = 8, 4, 6
EPISODES = GROUPS * GROUP_SIZE
MEDIAN_WAIT, SIGMA = 0.1, 1.0  # log-normal: one call in a hundred takes ten times the median
CONTEXT = 512
FAILED, PASSED, DONE = "1 failed, 11 passed", "OK: no test is failing", "Done."

Waits = list[list[float]]  # (episodes, calls), in seconds
NO_WAITS: Waits = [[0.0] * CALLS] * EPISODES


def draw_waits(seed: int) -> Waits:
    rng = Random(seed)
    return [[rng.lognormvariate(math.log(MEDIAN_WAIT), SIGMA) for _ in range(CALLS)] for _ in range(EPISODES)]


class Suite:
    """One episode's tests, which pass at the last call. The paths that the policy chose set its reward."""

    def __init__(self, waits: list[float]) -> None:
        self.waits = waits
        self.paths: list[str] = []

    def run(self, path: str) -> tuple[float, str]:
        """How long the call has to wait, and its result."""
        self.paths.append(path)
        calls = min(len(self.paths), CALLS)
        return self.waits[calls - 1], PASSED if calls == CALLS else FAILED

    @property
    def reward(self) -> float:
        return sum(sum(path.encode()) for path in self.paths) / 100


class SlowTests:
    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self.tools = {"test": self.test}

    def test(self, path: str) -> str:
        seconds, result = self.suite.run(path)
        time.sleep(seconds)
        return result

    def judge(self, episode: Episode) -> Outcome:
        return Outcome(episode.finished, {"paths": self.suite.reward})

    def demonstrate(self, rng: Random) -> str | ToolCall:
        return DONE if len(self.suite.paths) == CALLS else tool_call("test", path=f"{rng.randrange(10)}.py")


def config_for(next_suite: Callable[[], Suite], settings: dict[str, Any]) -> Config:
    common = {
        "environment": lambda task: SlowTests(next_suite()),
        "generator": lambda seed: Task(id=str(seed), prompt=prompt(seed)),
        "precision": "fp32",
        "agent": {"context": CONTEXT, "max_episode_tokens": CONTEXT, "overflow": "stop"},
        "feedback.weight": 0,
        "reward.terms": ["outcome"],
    }
    return load_config(None, common | settings)


def teach(chat: Chat, folder: Path) -> None:
    """Fit the toy shape to demonstrations, and save it where both sides can load it."""
    config = config_for(lambda: Suite(NO_WAITS[0]), {"warm_start": {"steps": 100, "episodes": 4, "lessons": 0}})
    model = shapes.ours("toy")
    with Grader() as grader:
        fit(ComposerModule(model, WarmStart(Agent(config, chat, grader, World(DEVICE)))), [])
    save_pretrained(model, folder, generation={})
