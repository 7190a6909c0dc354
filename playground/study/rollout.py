"""Playing one episode with a trained model, from a notebook."""

from pathlib import Path

from playground.agent.chat import Chat
from playground.agent.rollout import Agent
from playground.common.errors import InputError
from playground.config.loading import Overrides, key_of, one_by_one
from playground.evaluation.caps import warn_of_long_prompts
from playground.evaluation.consent import grader_for
from playground.evaluation.stored import stored_config, stored_tasks
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.report.episodes import ShownEpisode
from playground.runs.models import Source, load_model
from playground.tasks import Task

Model = Transformer | str | Path


def rollout(
    model: Model, task: Task | str | int, overrides: Overrides = (), temperature: float = 1.0, seed: int = 0
) -> ShownEpisode:
    """Play and score one episode, under the config of the model's run and any `overrides`.

    `task` is a `Task`, or the id or the index of one of that run's held-out tasks.
    """
    model, source, chat = open_model(model)
    config = stored_config(source, overrides)
    if not isinstance(task, Task):
        task = _held_out(stored_tasks(config, source.run, set(map(key_of, one_by_one(overrides)))), task)
    with grader_for(config, [task], model.architecture) as grader:
        agent = Agent(config, chat, grader, World(model.device))
        warn_of_long_prompts(agent, [task])
        (episode,) = agent.rollouts(model, [task], [seed], temperature)
    return ShownEpisode(**vars(episode.without_routes()))


def open_model(model: Model) -> tuple[Transformer, Source, Chat]:
    """The model, where it came from, and its chat format."""
    loaded = load_model(model) if isinstance(model, str | Path) else model
    if not isinstance(source := getattr(loaded, "source", None), Source):
        raise InputError("This model does not know its tokenizer. Pass a run folder, or what `load_model` returns.")
    return loaded, source, Chat(source.tokenizer())


def _held_out(tasks: list[Task], wanted: str | int) -> Task:
    for index, task in enumerate(tasks):
        if wanted in (task.id, index, index - len(tasks)):
            return task
    raise InputError(f"{wanted!r:.60} is not the id or index of one of the {len(tasks)} held-out tasks. Pass a Task.")
