"""Playing many episodes at once with our own model: one model call per tick advances them all."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MethodType
from typing import Self, cast

import torch

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Outcome
from playground.agent.loop import Environment, Loop, Policy, Reply, Request, Watch, agent_loop, play
from playground.agent.tools import Tool, as_method
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.common.threads import thread_pool
from playground.config.plugins import Loaded, load, load_all
from playground.config.schema import AgentConfig, Config
from playground.model.architecture import Architecture
from playground.model.sampler import Sampler, sample
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.parallel.costs import count_parameters
from playground.parallel.sharding import inference
from playground.tasks import Grader, Task

log = logging.getLogger(__name__)

IDLE = -1  # the key of the dummy token that a rank with nothing to do feeds
HARMLESS_PARAMETERS = 20_000_000
SMALL_HIDDEN = 128


def open_grader(config: Config, trusted: bool) -> Grader:
    return Grader(trusted=trusted, **config.sandbox.model_dump())


def is_harmless(architecture: Architecture) -> bool:
    """Whether a model is too small to do harm on toy tasks, so that its code may run where nothing can be isolated."""
    return count_parameters(architecture)[0] <= HARMLESS_PARAMETERS


def uses_grader(config: Config) -> bool:
    """Whether the environment runs code. If not, its tasks need no tests, and the machine no sandbox."""
    return "grader" in load(config, "environment").wants


def demonstrates(config: Config) -> bool:
    """Whether the environment has a script of its own."""
    return load(config, "environment").attribute("demonstrate") is not None


def model_policy(model: Transformer, chat: Chat, temperature: float = 0.0, seed: int = 0) -> Policy:
    """Our model as a policy that answers at once, to mix with a script. For many episodes, use `Agent.rollouts`."""

    def reply(request: Request) -> Reply:
        turn_seed = seed_at(seed, len(request.episode.turns))
        (completion,) = sample(model, [request.context], request.max_tokens, temperature, [chat.stop], turn_seed)
        return Reply(completion.tokens, completion.logprobs, completion.routes)

    return reply


def _as_it_is(episode: Episode, environment: Environment) -> Episode:
    return episode


@contextmanager
def _sparing_cores(cores: int, model: Transformer) -> Iterator[None]:
    """A small model samples no faster on more threads, and far slower when a test takes the core of one of them."""
    threads = torch.get_num_threads()
    spares = cores and threads > 1 and model.device.type == "cpu" and model.architecture.hidden <= SMALL_HIDDEN
    if spares:
        torch.set_num_threads(max(threads - cores, 1))
    try:
        yield
    finally:
        if spares:
            torch.set_num_threads(threads)


@dataclass(frozen=True)
class Agent:
    """Everything that an episode needs besides a task and a policy."""

    config: Config
    chat: Chat
    grader: Grader
    world: World = field(default_factory=World)

    def with_limits(self, **changes: object) -> Self:
        """The same agent under other `agent.*` keys."""
        limits = AgentConfig.model_validate(self.config.agent.model_dump() | changes)
        return replace(self, config=self.config.model_copy(update={"agent": limits}))

    def without_limits(self) -> Self:
        caps = ("context", "max_turns", "max_turn_tokens", "max_episode_tokens")
        return self.with_limits(**dict.fromkeys(caps, 10**9))

    def warn_of_long_prompts(self, tasks: Sequence[Task]) -> None:
        context = self.config.agent.context
        lengths = {task.id: len(self.chat.opening(task.prompt) + self.chat.header) for task in tasks}
        if ids := [name for name, length in lengths.items() if length >= context]:
            message = "%d tasks, such as %r, cannot be played: prompts of up to %d tokens fill agent.context=%d."
            log.warning(f"{message} They count as failed. Raise it.", len(ids), ids[0], max(lengths.values()), context)

    def warn_of_long_context(self, architecture: Architecture) -> None:
        if (positions := architecture.max_positions) and (context := self.config.agent.context) > positions:
            log.warning("agent.context=%d is above the %d positions that the model has. Lower it.", context, positions)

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
    def uses_grader(self) -> bool:
        return uses_grader(self.config)

    @property
    def demonstrates(self) -> bool:
        return demonstrates(self.config)

    def equip(self, task: Task) -> tuple[Environment, dict[str, Tool]]:
        """A fresh environment, and `agent.tools` bound to it."""
        environment = self.environment(task, grader=self.grader)
        if not (isinstance(getattr(environment, "tools", None), Mapping) and hasattr(environment, "judge")):
            raise self.environment.fault("gives no object with `tools`, a dict of functions, and `judge(episode)`")
        return environment, {name: MethodType(tool, environment) for name, tool in self.tools.items()}

    def start(self, task: Task, watch: Watch | None = None) -> tuple[Environment, Loop]:
        environment, tools = self.equip(task)
        return environment, agent_loop(task, environment, self.chat, self.config.agent, tools, watch)

    def play(self, task: Task, policy: Policy, *, score: bool = True) -> Episode:
        """One episode with a policy that answers at once, such as a script."""
        environment, loop = self.start(task)
        episode = play(loop, policy)
        return self.score(episode, environment) if score else episode

    def score(self, episode: Episode, environment: Environment) -> Episode:
        """The environment judges the episode, and the reward is the sum of `reward.terms`."""
        episode.outcome = environment.judge(episode)
        if not isinstance(episode.outcome, Outcome):
            raise self.environment.fault(f"judged with {episode.outcome!r:.60}, and not an Outcome(solved, terms)")
        episode.outcome = episode.outcome.plain()
        for name, term in self.reward_terms.items():
            if name in episode.outcome.terms:
                raise InputError(
                    f"reward.terms: the environment already has a term called {name}. Rename {term.plugin}."
                )
            episode.rewards[name] = term.number(term(episode, environment))
        episode.reward = sum(episode.rewards.values(), 0.0)
        return episode

    def rollouts(
        self,
        model: Transformer,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool = True,
        watch: Watch | None = None,
    ) -> list[Episode]:
        """One scored episode for each task. What it samples depends on its seed, and not on the other episodes."""
        waiting = deque(range(len(tasks)))
        playing: dict[int, tuple[Environment, Loop]] = {}
        scored: dict[int, Future[Episode]] = {}

        def advance(index: int, reply: Reply | None) -> None:
            environment, loop = playing[index]
            try:
                request = next(loop) if reply is None else loop.send(reply)
            except StopIteration as stop:
                del playing[index]
                sampler.release(index)
                scored[index] = graders.submit(self.score if score else _as_it_is, stop.value, environment)
            else:
                sampler.submit(
                    index,
                    request.context,
                    max_new_tokens=request.max_tokens,
                    temperature=temperature,
                    stop=[self.chat.stop],
                    seed=seed_at(seeds[index], len(request.episode.turns)),
                )

        workers = self.config.sandbox.workers
        with (
            _sparing_cores(workers if score and self.uses_grader else 0, model),
            thread_pool(workers) as graders,  # grading overlaps sampling
            self.world.autocast(),
            inference(model, keep_gathered=True),
        ):
            sampler = Sampler(model, self.config.parallel.micro_batch_tokens)
            while self.world.any(bool(waiting or playing)):  # a model call is a collective, so ranks tick together
                while waiting and len(playing) < self.config.parallel.rollouts:
                    index = waiting.popleft()
                    playing[index] = self.start(tasks[index], watch)
                    advance(index, None)
                if not sampler.busy:
                    sampler.submit(IDLE, [0], max_new_tokens=1)
                for key, completion in sampler.tick().items():
                    if key != IDLE:
                        advance(cast(int, key), Reply(completion.tokens, completion.logprobs, completion.routes))
        return [scored[index].result() for index in range(len(tasks))]
