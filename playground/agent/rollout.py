"""Playing many episodes at once with our own model: one model call per tick advances them all."""

import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Self, cast

from playground.agent.chat import Chat
from playground.agent.coding import CodingEnvironment
from playground.agent.episode import Episode
from playground.agent.loop import Environment, Loop, Policy, Reply, Request, agent_loop, play
from playground.config.schema import AgentConfig, Config
from playground.model.sampler import Sampler, sample
from playground.model.transformer import Transformer
from playground.objectives import length_cost
from playground.parallel import World
from playground.parallel.sharding import inference
from playground.seeds import seed_at
from playground.tasks import Grader, Task

log = logging.getLogger(__name__)

IDLE = -1  # the key of the dummy token that a rank with nothing to do feeds


def open_grader(config: Config, trusted: bool) -> Grader:
    return Grader(trusted=trusted, **config.sandbox.model_dump())


def model_policy(model: Transformer, chat: Chat, temperature: float = 0.0, seed: int = 0) -> Policy:
    """Our model as a policy that answers at once, to mix with a script. For many episodes, use `Agent.rollouts`."""

    def reply(request: Request) -> Reply:
        turn_seed = seed_at(seed, len(request.episode.turns))
        (completion,) = sample(model, [request.context], request.max_tokens, temperature, [chat.stop], turn_seed)
        return Reply(completion.tokens, completion.logprobs, completion.routes)

    return reply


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
            log.warning(message, len(ids), ids[0], max(lengths.values()), context)

    def start(self, task: Task) -> tuple[Environment, Loop]:
        environment = CodingEnvironment(task, self.grader)
        return environment, agent_loop(task, environment, self.chat, self.config.agent)

    def play(self, task: Task, policy: Policy, *, score: bool = True) -> Episode:
        """One episode with a policy that answers at once, such as a script."""
        environment, loop = self.start(task)
        episode = play(loop, policy)
        return self.score(episode, environment) if score else episode

    def score(self, episode: Episode, environment: Environment) -> Episode:
        """R = Σ weight·term − length·C(x), where x counts sampled tokens and, at a discount, tool output."""
        weights = self.config.reward
        episode.outcome = environment.judge(episode)
        tokens = episode.sampled_tokens + weights.tool_output * sum(turn.result_tokens for turn in episode.turns)
        earned = sum(getattr(weights, name) * value for name, value in episode.outcome.terms.items())
        episode.reward = earned - weights.length * length_cost(tokens, weights.length_k, weights.length_q)
        return episode

    def rollouts(
        self, model: Transformer, tasks: Sequence[Task], seeds: Sequence[int], temperature: float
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
                scored[index] = graders.submit(self.score, stop.value, environment)
            else:
                sampler.submit(
                    index,
                    request.context,
                    max_new_tokens=request.max_tokens,
                    temperature=temperature,
                    stop=[self.chat.stop],
                    seed=seed_at(seeds[index], len(request.episode.turns)),
                )

        graders = ThreadPoolExecutor(self.config.sandbox.workers)  # grading overlaps sampling
        with graders, self.world.autocast(), inference(model, keep_gathered=True):
            sampler = Sampler(model, self.config.parallel.micro_batch_tokens)
            while self.world.any(bool(waiting or playing)):  # a model call is a collective, so ranks tick together
                while waiting and len(playing) < self.config.parallel.rollouts:
                    index = waiting.popleft()
                    playing[index] = self.start(tasks[index])
                    advance(index, None)
                if not sampler.busy:
                    sampler.submit(IDLE, [0], max_new_tokens=1)
                for key, completion in sampler.tick().items():
                    if key != IDLE:
                        advance(cast(int, key), Reply(completion.tokens, completion.logprobs, completion.routes))
        return [scored[index].result() for index in range(len(tasks))]
