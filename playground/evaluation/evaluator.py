"""Scores on held-out tasks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any, get_args

from playground.agent.environments.notes import note_truth
from playground.agent.episode import Episode
from playground.agent.rollout import Agent
from playground.common.seeds import seed_at
from playground.config import Config
from playground.config.evaluation import EvalConfig
from playground.data.demonstrations import scripted_episode
from playground.evaluation.estimates import interval_over_tasks, pass_at_k
from playground.evaluation.failures import (
    Failure,
    warn_of_bare_bodies,
    warn_of_errors,
    warn_of_plain_answers,
    why_failed,
)
from playground.evaluation.journal import Journal
from playground.evaluation.players import LocalPlayer, Player, Round
from playground.evaluation.scores import Estimate, Scores
from playground.model.transformer import Transformer
from playground.tasks import Task


@dataclass(frozen=True)
class Evaluation:
    """Each task played `eval.samples` times at `eval.temperature`, and once greedily."""

    sampled: list[Episode]
    greedy: list[Episode]
    long: set[str]
    """The ids of the tasks whose scripted solution overflows the context."""
    settings: EvalConfig = field(default_factory=EvalConfig)

    @property
    def episodes(self) -> list[Episode]:
        return self.sampled if self.greedy is self.sampled else self.sampled + self.greedy

    def scores(self) -> dict[str, Any]:
        """The `Scores` of all tasks and of each family, in JSON's types."""
        families = sorted({episode.family for episode in self.sampled})
        scores = self._measures(*families)
        scores.families = {family: self._measures(family) for family in families}
        return scores.model_dump(mode="json", exclude_unset=True)

    def _measures(self, *families: str) -> Scores:
        """These families' scores. An episode that was broken off says nothing, so it is only counted."""
        by_task: dict[str, list[Episode]] = defaultdict(list)
        for episode in self.sampled:
            if episode.family in families and not episode.error:
                by_task[episode.task_id].append(episode)
        greedy = [episode for episode in self.greedy if episode.family in families and not episode.error]
        long = [episode for episode in greedy if episode.task_id in self.long]

        def per_task(measure: Callable[[Episode], float]) -> float | None:
            return mean([fmean(map(measure, samples)) for samples in by_task.values()])

        def share_failing(reason: str) -> float | None:
            return per_task(lambda episode: why_failed(episode) == reason)

        endings = [episode.ending for episode in self.episodes if episode.family in families and episode.error]
        read, written = per_task(lambda e: e.input_tokens), per_task(lambda e: e.sampled_tokens)
        return Scores(
            success=per_task(lambda episode: episode.solved),
            success_greedy=mean([episode.solved for episode in greedy]),
            long_task_success=mean([episode.solved for episode in long]),
            bad_tool_rate=per_task(lambda episode: episode.called_missing_tool),
            tokens_per_task=written,
            input_tokens_per_task=read,
            turns_per_task=per_task(lambda episode: len(episode.turns)),
            cost_per_task=None if read is None or written is None else self.settings.cost(read, written),
            pass_at_k=_pass_rates([[episode.solved for episode in samples] for samples in by_task.values()]),
            tasks=len(by_task),
            long_tasks=len(long),
            endpoint_errors=len(endings) - endings.count("environment_error"),
            environment_errors=endings.count("environment_error"),
            failures={reason: share for reason in get_args(Failure) if (share := share_failing(reason)) is not None},
            note_truth=note_truth(episode for samples in by_task.values() for episode in samples),
        )


class Evaluator:
    """Plays held-out tasks. Each rank plays its share of the tasks, and the first rank gets all the episodes."""

    def __init__(self, agent: Agent, tasks: Sequence[Task]) -> None:
        self.agent, self.world, self.tasks = agent, agent.world, agent.world.share(tasks)
        with self.world.patiently():  # a script may run tests
            self.long_tasks = [task for task in self.tasks if is_long(task, agent)]

    def evaluate(self, model: Transformer | Player, journal: Journal | None = None) -> Evaluation:
        player = model if isinstance(model, Player) else LocalPlayer(self.agent, model)
        settings = self.agent.config.eval
        rounds = rounds_of(self.tasks, self.agent.config)
        sampled, *more = [
            self.world.gather(journal.play(player, each) if journal else player.play(*each)) for each in rounds
        ]
        greedy = more[0] if more else sampled if settings.temperature == 0 else []
        if self.agent.config.environment == "coding":
            warn_of_plain_answers(sampled)
        if self.agent.config.environment == "answer":
            warn_of_bare_bodies(sampled)
        long = set(self.world.gather([task.id for task in self.long_tasks]))
        evaluation = Evaluation(sampled, greedy, long, settings)
        warn_of_errors(evaluation.episodes)
        return evaluation

    def long_task_success(self, model: Transformer, overflow: str) -> float | None:
        """Greedy success on the long tasks under another value of `agent.overflow`."""
        player = LocalPlayer(self.agent.with_limits(overflow=overflow), model)
        episodes = self.world.gather(player.play(*_round(self.long_tasks, self.agent.config.seed, 0.0)))
        return mean([episode.solved for episode in episodes if not episode.error])


def rounds_of(tasks: Sequence[Task], config: Config) -> list[Round]:
    """What an evaluation plays: the samples, and then perhaps the greedy episodes."""
    settings = config.eval
    sampled = _round(tasks, config.seed, settings.temperature, settings.samples)
    return [sampled, _round(tasks, config.seed, 0.0)] if settings.greedy and settings.temperature else [sampled]


def _round(tasks: Sequence[Task], seed: int, temperature: float, samples: int = 1) -> Round:
    numbers = [(), *((number,) for number in range(1, samples))]  # more samples leave the first as it was
    seeds = [seed_at(seed, "eval", task.id, *number) for number in numbers for task in tasks]
    return Round([*tasks] * samples, temperature, seeds)


def _pass_rates(outcomes: list[list[bool]]) -> dict[str, Estimate]:
    """pass@k for each k, over the tasks that have at least k samples."""
    rates = {}
    for k in range(1, max(map(len, outcomes), default=0) + 1):
        values = [pass_at_k(len(solved), sum(solved), k) for solved in outcomes if len(solved) >= k]
        rates[str(k)] = Estimate(value=fmean(values), interval=interval_over_tasks(values))
    return rates


def is_long(task: Task, agent: Agent) -> bool:
    """Whether the task's scripted solution, played in one piece, takes more tokens than the context holds."""
    context = agent.config.agent.context
    unlimited = agent.without_limits().with_limits(context=2 * context, overflow="stop")  # a script may never end
    episode = scripted_episode(unlimited, task, Random(0))
    return episode is not None and len(episode.segments[0].tokens) > context


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
