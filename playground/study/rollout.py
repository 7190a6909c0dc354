"""Playing episodes with a trained model, from a notebook."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Reply, Request, ToolCall
from playground.agent.rollout import Agent
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.config.loading import Overrides, key_of, one_by_one
from playground.evaluation.caps import warn_of_long_prompts
from playground.evaluation.consent import grader_for
from playground.evaluation.stored import stored_config, stored_tasks
from playground.model.sampler import Sampler
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.report.episodes import Episodes, ShownEpisode
from playground.runs.models import Source, load_model
from playground.tasks import Task
from playground.toy.trained import trained_toy

Model = Transformer | str | Path | None
"""None is the demo's model after RL: the user's own, or else the package's."""
Wanted = Task | str | int


def rollout(
    model: Model,
    task: Wanted,
    overrides: Overrides = (),
    temperature: float = 1.0,
    seed: int = 0,
    *,
    forced: Mapping[int, str | ToolCall] | None = None,
) -> ShownEpisode:
    """Play and score one episode, under the config of the model's run and any `overrides`.

    `task` is a `Task`, or the id or the index of one of that run's held-out tasks.
    `forced` has turns to write in the model's place, by their number from 0: calls, messages or notes.
    """
    if not forced:
        return rollouts(model, [task], overrides, temperature, seed)[0]
    if not (isinstance(forced, Mapping) and all(isinstance(number, int) and number >= 0 for number in forced)):
        raise InputError(f"`forced` maps turn numbers from 0 to turns, as in {{0: tool_call('list')}}: {forced!r:.60}")
    with _ready(model, [task], overrides) as (transformer, agent, tasks):
        sampler, stop = Sampler(transformer), agent.chat.stops

        def policy(request: Request) -> Reply:
            if (number := len(request.episode.turns)) in forced:
                return Reply(agent.chat.write(forced[number], request.context)[: request.max_tokens])
            own = seed_at(seed, number)  # as in `Agent.rollouts`, so the turns before a forced one stay as they were
            sampler.submit(
                0, request.context, max_new_tokens=request.max_tokens, temperature=temperature, stop=stop, seed=own
            )
            while not (done := sampler.tick()):
                pass
            return Reply(done[0].tokens, done[0].logprobs)

        return _shown(agent.play(tasks[0], policy, seed=seed))


def rollouts(
    model: Model, tasks: Iterable[Wanted], overrides: Overrides = (), temperature: float = 1.0, seed: int = 0
) -> Episodes:
    """`rollout` for many tasks in one batch, with the seeds `seed`, `seed` + 1 and so on. Repeat a task for a group."""
    if isinstance(tasks, Wanted):
        raise InputError("`rollouts` takes a list of tasks. For one task, call `rollout`.")
    with _ready(model, tasks, overrides) as (transformer, agent, found):
        return Episodes(map(_shown, agent.rollouts(transformer, found, range(seed, seed + len(found)), temperature)))


def open_model(model: Model) -> tuple[Transformer, Source, Chat]:
    """The model, where it came from, and its chat format."""
    model = trained_toy().after_rl if model is None else model
    loaded = load_model(model) if isinstance(model, str | Path) else model
    if not isinstance(source := getattr(loaded, "source", None), Source):
        raise InputError("This model does not know its tokenizer. Pass a run folder, or what `load_model` returns.")
    return loaded, source, Chat(source.tokenizer())


@contextmanager
def _ready(
    model: Model, wanted: Iterable[Wanted], overrides: Overrides
) -> Iterator[tuple[Transformer, Agent, list[Task]]]:
    transformer, source, chat = open_model(model)
    config = stored_config(source, overrides)
    held_out = cache(lambda: stored_tasks(config, source.run, set(map(key_of, one_by_one(overrides)))))
    tasks = [task if isinstance(task, Task) else _held_out(held_out(), task) for task in wanted]
    with grader_for(config, tasks, transformer.architecture) as grader:
        agent = Agent(config, chat, grader, World(transformer.device))
        warn_of_long_prompts(agent, tasks)
        with closing(agent):
            yield transformer, agent, tasks


def _shown(episode: Episode) -> ShownEpisode:
    return ShownEpisode(**vars(episode.without_routes()))


def _held_out(tasks: list[Task], wanted: str | int) -> Task:
    for index, task in enumerate(tasks):
        if wanted in (task.id, index, index - len(tasks)):
            return task
    raise InputError(f"{wanted!r:.60} is not the id or index of one of the {len(tasks)} held-out tasks. Pass a Task.")
