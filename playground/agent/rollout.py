"""Rollouts: episodes played under a config's environment, tools and rewards, one at a time or many at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import MethodType
from typing import Self

from playground.agent.chat import Chat
from playground.agent.engine import Sampling
from playground.agent.engines.dispatcher import Dispatcher, DispatcherHolder, Generate, Grade, Pending
from playground.agent.environments.lifetime import OpenEnvironments
from playground.agent.episode import Episode, Outcome, Reply, Request
from playground.agent.loop import Environment, EnvironmentLost, Loop, Policy, Watch, agent_loop, play
from playground.agent.tools import SLOTS, Tool, as_method
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.common.timeline import Timeline
from playground.config.plugins import Loaded, load, load_all
from playground.config.schema import AgentConfig, Config
from playground.model.kernels.cores import sparing_cores
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.tasks import Grader, Task

Report = Callable[[int, Episode], None]
"""Called with an episode's index as soon as the episode has been judged, from any thread."""


@dataclass(frozen=True)
class Agent:
    """Everything that an episode needs besides a task and a policy."""

    config: Config
    chat: Chat
    grader: Grader
    world: World = field(default_factory=World)
    environments: OpenEnvironments = field(default_factory=OpenEnvironments, repr=False, compare=False, kw_only=True)

    def rollouts(
        self,
        model: Transformer,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool = True,
        watch: Watch | None = None,
        report: Report | None = None,
        top_p: float = 1.0,
    ) -> list[Episode]:
        """One episode for each task, sampled by the engine. Each depends on its seed, and not on the others."""
        try:
            return self.dispatcher.wait(self.launch(model, tasks, seeds, temperature, score, watch, report, top_p))
        except BaseException:
            self.close()
            raise

    def launch(
        self,
        model: Transformer,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool = True,
        watch: Watch | None = None,
        report: Report | None = None,
        top_p: float = 1.0,
    ) -> list[Pending]:
        """Begin `rollouts`. With an outside engine they go on while the caller trains. `rl.staleness` calls this."""

        def attempt(index: int, generate: Generate) -> Grade:
            def policy(request: Request) -> Reply:
                seed = seed_at(seeds[index], len(request.episode.turns))
                sampling = Sampling(request.max_tokens, temperature, self.chat.stops, seed, top_p)
                return generate(request.context, sampling)

            with SLOTS.get():  # making an environment may be as costly as a tool
                environment, loop = self.start(tasks[index], watch, seeds[index])
            try:
                return partial(grade, index, play(loop, policy), environment)
            except BaseException:
                self.environments.close(environment)
                raise

        def grade(index: int, episode: Episode, environment: Environment) -> Episode:
            with self.closing(environment):
                episode = self.score(episode, environment) if score else episode
            if report and episode.outcome and not dispatcher.closed.is_set():  # or closing may have failed its tests
                report(index, episode)
            return episode

        dispatcher = self.dispatcher
        self.load_plugins()
        with sparing_cores(self.config.sandbox.workers if score and uses_grader(self.config) else 0, model):
            return dispatcher.launch(model, [partial(attempt, index) for index in range(len(tasks))])

    def play(self, task: Task, policy: Policy, *, score: bool = True, seed: int = 0) -> Episode:
        """One episode with a policy that answers at once, such as a script."""
        environment, loop = self.start(task, seed=seed)
        with self.closing(environment):
            episode = play(loop, policy)
            return self.score(episode, environment) if score else episode

    def start(self, task: Task, watch: Watch | None = None, seed: int = 0) -> tuple[Environment, Loop]:
        """A fresh environment, and the loop of an episode in it."""
        environment, tools = self.equip(task, seed)
        return environment, agent_loop(task, environment, self.chat, self.config.agent, tools, watch)

    def equip(self, task: Task, seed: int = 0) -> tuple[Environment, dict[str, Tool]]:
        """A fresh environment, and `agent.tools` bound to it."""
        environment = self.environment(task, grader=self.grader, seed=seed)
        if not (isinstance(getattr(environment, "tools", None), Mapping) and hasattr(environment, "judge")):
            raise self.environment.error("gives no object with `tools`, a dict of functions, and `judge(episode)`")
        self.environments.add(environment)
        return environment, {name: MethodType(tool, environment) for name, tool in self.tools.items()}

    @contextmanager
    def closing(self, environment: Environment) -> Iterator[None]:
        """Close an environment from `start` or `equip` as the block ends."""
        try:
            yield
        finally:
            self.environments.close(environment)

    def score(self, episode: Episode, environment: Environment) -> Episode:
        """The episode with its environment's verdict, and its reward: the sum of `reward.terms`."""
        if episode.error:
            return episode
        try:
            outcome = environment.judge(episode)
        except EnvironmentLost as lost:
            lost.record(episode)
            return episode
        if not isinstance(outcome, Outcome):
            raise self.environment.error(f"judged with {outcome!r:.60}, and not an Outcome(solved, terms)")
        episode.outcome = outcome.plain()
        for name, term in self.reward_terms.items():
            if name in outcome.terms:
                problem = f"the environment already has a term called {name}"
                raise InputError(f"reward.terms: {problem}. Rename {term.plugin}.")
            episode.rewards[name] = term.number(term(episode, environment))
        episode.reward = sum(episode.rewards.values(), 0.0)
        return episode

    def close(self) -> None:
        """Drop the episodes in play, and close their environments and the engine. Later rollouts get a new one."""
        try:
            self._holder.close()
        finally:
            self.environments.close_all()

    def with_limits(self, **changes: object) -> Self:
        """The same agent, with the same engine, under other `agent.*` keys."""
        limits = AgentConfig.model_validate(self.config.agent.model_dump() | changes)
        agent = replace(self, config=self.config.model_copy(update={"agent": limits}))
        vars(agent)["_holder"] = self._holder
        return agent

    def without_limits(self) -> Self:
        caps = ("context", "max_turns", "max_turn_tokens", "max_episode_tokens")
        return self.with_limits(**dict.fromkeys(caps, 10**9))

    def load_plugins(self) -> None:
        """Comes before the episodes' threads, of which one could find a file that another has half imported."""
        _ = self.environment, self.tools, self.reward_terms

    @cached_property
    def environment(self) -> Loaded:
        return load(self.config, "environment")

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {name: as_method(plugin) for name, plugin in load_all(self.config, "agent.tools").items()}

    @cached_property
    def reward_terms(self) -> dict[str, Loaded]:
        return load_all(self.config, "reward.terms")

    @property
    def dispatcher(self) -> Dispatcher:
        """The engine, and the episodes' threads."""
        return self._holder.get()

    @property
    def timeline(self) -> Timeline:
        return self._holder.timeline

    @cached_property
    def _holder(self) -> DispatcherHolder:
        return DispatcherHolder(self.config, self.world)


def uses_grader(config: Config) -> bool:
    """Whether the environment runs code. If not, its tasks need no tests, and the machine no sandbox."""
    return "grader" in load(config, "environment").wants
