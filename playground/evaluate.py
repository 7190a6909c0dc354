"""Scores on held-out tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Any

from playground.agent.episode import Episode
from playground.agent.rollout import Agent
from playground.factory.demonstrations import scripted_episode
from playground.model.transformer import Transformer
from playground.seeds import seed_at
from playground.tasks import Task

Scores = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """Each task played twice: at temperature 1, and greedily."""

    sampled: list[Episode]
    greedy: list[Episode]
    long: set[str]
    """The ids of the tasks whose scripted solution overflows the context."""

    def scores(self) -> Scores:
        families = sorted({episode.family for episode in self.sampled})
        return self._measures(*families) | {"families": {family: self._measures(family) for family in families}}

    def _measures(self, *families: str) -> Scores:
        sampled = [episode for episode in self.sampled if episode.family in families]
        greedy = [episode for episode in self.greedy if episode.family in families]
        long = [episode for episode in greedy if episode.task_id in self.long]
        return {
            "success": mean([episode.solved for episode in sampled]),
            "success_greedy": mean([episode.solved for episode in greedy]),
            "long_task_success": mean([episode.solved for episode in long]),
            "bad_tool_rate": mean([episode.called_missing_tool for episode in sampled]),
            "tokens_per_task": mean([episode.sampled_tokens for episode in sampled]),
            "tasks": len(sampled),
            "long_tasks": len(long),
        }


class Evaluator:
    """Each rank plays its share of the tasks, and the first rank gets all the episodes."""

    def __init__(self, agent: Agent, tasks: Sequence[Task]) -> None:
        self.agent, self.world, self.tasks = agent, agent.world, agent.world.share(tasks)
        self.long_tasks = [task for task in self.tasks if is_long(task, agent)]

    def evaluate(self, model: Transformer) -> Evaluation:
        sampled, greedy = (self._play(self.agent, model, self.tasks, temperature) for temperature in (1.0, 0.0))
        return Evaluation(sampled, greedy, set(self.world.gather([task.id for task in self.long_tasks])))

    def long_task_success(self, model: Transformer, overflow: str) -> float | None:
        """Greedy success on the long tasks under another value of `agent.overflow`."""
        episodes = self._play(self.agent.with_limits(overflow=overflow), model, self.long_tasks, 0.0)
        return mean([episode.solved for episode in episodes])

    def _play(self, agent: Agent, model: Transformer, tasks: Sequence[Task], temperature: float) -> list[Episode]:
        seeds = [seed_at(agent.config.seed, "eval", task.id) for task in tasks]
        episodes = agent.rollouts(model, tasks, seeds, temperature)
        return self.world.gather([episode.without_routes() for episode in episodes])


def is_long(task: Task, agent: Agent) -> bool:
    """Whether the task's scripted solution, played in one piece, takes more tokens than the context holds."""
    episode = scripted_episode(agent.without_limits(), task, Random(0))
    return episode is not None and len(episode.segments[0].tokens) > agent.config.agent.context


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
