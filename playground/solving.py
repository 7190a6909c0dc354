"""The `solve` command: the agent works on a copy of a repository, and what it changed comes back as a diff."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from playground.agent.coding import CodingEnvironment
from playground.agent.episode import Episode
from playground.agent.loop import Environment
from playground.agent.rollout import open_grader
from playground.errors import InputError
from playground.eval_command import policy_config
from playground.policies import open_player
from playground.tasks import Task
from playground.tasks.checkout import Checkout

DEFAULTS = ["environment=coding", "agent.tools=[shell]", "sandbox.timeout=120"]


@dataclass(frozen=True)
class Solution:
    diff: str
    changed: list[str]
    episode: Episode
    """Its `ending` is None if Ctrl-C stopped it."""
    cost: float | None


def solve(
    model: str | Path,
    repo: str | Path,
    instruction: str,
    overrides: Sequence[str] = (),
    *,
    include: Sequence[str] = (),
    temperature: float = 0.0,
    show: Callable[[Episode], None] = lambda _: None,
) -> Solution:
    """Play one episode on a copy of `repo`, and `show` it as it grows. After Ctrl-C it returns the work so far."""
    if not instruction.strip():
        raise InputError("The instruction is empty. Say what the agent should do.")
    checkout = Checkout.read(repo, include)
    config, _ = policy_config(model, overrides, DEFAULTS, roomy=True)
    task = Task(id="solve", prompt=instruction.encode(errors="replace").decode(), files=dict(checkout.files))
    seen: list[tuple[Episode, Environment]] = []

    def watch(episode: Episode, environment: Environment) -> None:
        seen[:] = [(episode, environment)]
        show(episode)

    with open_grader(config, trusted=False) as grader:
        grader.check([])
        try:
            open_player(model, config, grader).play([task], temperature, config.seed, score=False, watch=watch)
        except KeyboardInterrupt:
            if not seen:
                raise
        ((episode, environment),) = seen
        diff, changed = checkout.diff(dict(cast(CodingEnvironment, environment).files))
    return Solution(diff, changed, episode, config.eval.cost(episode.input_tokens, episode.sampled_tokens))
