"""Players: our own model and a remote endpoint, behind one way to play whole tasks through the agent loop.

A `Policy` writes one turn, an `Engine` writes turns for many episodes at once, and a `Player` drives either.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from threading import Event
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from playground.agent.chat import Chat, byte_chat
from playground.agent.episode import Episode, Reply, Request
from playground.agent.loop import Environment, Policy, Watch, begin, play, take_turns
from playground.agent.rollout import Agent, Report
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.config import Config
from playground.evaluation.caps import warn_of_long_context
from playground.model.sampler import sample
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.runs.models import Source, check_vocabulary
from playground.tasks import Files, Grader, Task


class Round(NamedTuple):
    """Episodes that are played together: a task and a seed for each."""

    tasks: Sequence[Task]
    temperature: float
    seeds: Sequence[int]


class Player(ABC):
    """Plays tasks with the config's environment, tools and caps. It samples with `eval.top_p`."""

    agent: Agent
    scripted: Agent
    """The agent that measures scripted solutions against this policy's context."""

    def play(
        self,
        tasks: Sequence[Task],
        temperature: float = 1.0,
        seed: int | Sequence[int] = 0,
        score: bool = True,
        watch: Watch | None = None,
        report: Report | None = None,
    ) -> list[Episode]:
        """An episode for each task, in order. `seed` is one for them all, or one for each.

        An episode that the endpoint or the environment broke off has an `error`, and no outcome. An endpoint that has
        never answered is an InputError.
        """
        seeds = [seed_at(seed, index) for index in range(len(tasks))] if isinstance(seed, int) else seed
        return self._play(tasks, seeds, temperature, score, watch, report)

    def attempt(self, task: Task, temperature: float = 0.0, seed: int = 0) -> Files:
        """The files that one unscored episode leaves in a coding environment."""
        seen: list[Environment] = []
        (episode,) = self.play([task], temperature, seed, False, lambda _, environment: seen.append(environment))
        if episode.error:
            raise InputError(episode.error)
        if (files := getattr(seen[-1], "files", None)) is None:
            raise InputError("environment: it has no `files`, so the agent's work cannot be read. Use `coding`.")
        return dict(files)

    @abstractmethod
    def _play(
        self,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool,
        watch: Watch | None,
        report: Report | None,
    ) -> list[Episode]: ...


class LocalPlayer(Player):
    """Our own model, through `Agent.rollouts`."""

    def __init__(self, agent: Agent, model: Transformer) -> None:
        self.agent, self.scripted, self.model = agent, agent, model

    def _play(
        self,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool,
        watch: Watch | None,
        report: Report | None,
    ) -> list[Episode]:
        rollouts = partial(self.agent.rollouts, report=report) if report else self.agent.rollouts
        if (top_p := self.agent.config.eval.top_p) < 1:
            rollouts = partial(rollouts, top_p=top_p)
        episodes = rollouts(self.model, tasks, seeds, temperature, score, watch)
        return [episode.without_routes() for episode in episodes]


class RemotePlayer(Player):
    """An endpoint, with a thread for each episode."""

    def __init__(self, model: str, config: Config, grader: Grader) -> None:
        from playground.agent.remote.endpoint import Endpoint  # the client takes a second to import
        from playground.agent.remote.window import BYTES_PER_TOKEN, RemoteWindow

        self.endpoint = Endpoint(model, config.remote)
        self.window = partial(RemoteWindow, config=config, redact=self.endpoint.redact)
        # We do not have the model's tokenizer, so scripts are measured in bytes.
        self.agent = Agent(config, byte_chat(), grader)
        self.scripted = self.agent.with_limits(context=BYTES_PER_TOKEN * config.agent.context)

    def _play(
        self,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        temperature: float,
        score: bool,
        watch: Watch | None,
        report: Report | None,
    ) -> list[Episode]:
        abandoned, top_p = Event(), self.agent.config.eval.top_p

        def look(episode: Episode, environment: Environment) -> None:
            if abandoned.is_set():
                raise InterruptedError
            if watch:
                watch(episode, environment)

        def play_one(index: int, task: Task, seed: int) -> Episode:
            if abandoned.is_set():
                raise InterruptedError
            environment, more_tools = self.agent.equip(task, seed)
            with self.agent.closing(environment):
                episode, tools = begin(task, environment, more_tools)
                loop = take_turns(self.window(episode, tools=tools), environment, look)
                play(loop, partial(self.endpoint.ask, temperature=temperature, seed=seed, top_p=top_p))
                if score and (outcome := self.agent.score(episode, environment).outcome):
                    outcome.info = self.endpoint.redact(outcome.info)  # it quotes the changed files
            if report and episode.outcome and not abandoned.is_set():
                report(index, episode)
            return episode

        self.agent.load_plugins()
        # Unlike an executor's, this pool's threads do not make Ctrl-C wait for a reply.
        with ThreadPool(self.agent.config.remote.concurrency) as pool:
            try:
                played = pool.imap(lambda each: play_one(*each), zip(range(len(tasks)), tasks, seeds, strict=True))
                console = Console(stderr=True)
                quiet = len(tasks) < 2 or not console.is_terminal
                episodes = list(track(played, "Playing", len(tasks), console=console, transient=True, disable=quiet))
            except BaseException:
                abandoned.set()
                self.agent.close()
                raise
        if not self.endpoint.has_answered and (error := next((e.error for e in episodes if e.error), None)):
            raise InputError(error)
        return episodes


def open_player(model: str | Path, config: Config, grader: Grader, world: World | None = None) -> Player:
    """`model` is a MODEL or, with `remote.url`, a name at that endpoint. `default_caps` suggests its caps."""
    if config.remote.url:
        return RemotePlayer(str(model), config, grader)
    source = Source.find(model)
    architecture, tokenizer = source.architecture(), source.tokenizer()
    check_vocabulary(architecture, tokenizer, model)
    world = world or World.launched(config, architecture)
    agent = Agent(config, Chat(tokenizer), grader, world)
    warn_of_long_context(agent, architecture)
    return LocalPlayer(agent, source.load(world, config.model.parts))


def model_policy(model: Transformer, chat: Chat, temperature: float = 0.0, seed: int = 0) -> Policy:
    """Our model as a policy that answers at once, to mix with a script. For many episodes, use `Agent.rollouts`."""

    def reply(request: Request) -> Reply:
        turn_seed = seed_at(seed, len(request.episode.turns))
        (completion,) = sample(model, [request.context], request.max_tokens, temperature, chat.stops, turn_seed)
        return Reply(completion.tokens, completion.logprobs, completion.routes)

    return reply
