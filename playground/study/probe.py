"""Playing one episode with a trained model, and trying a hint on one of its turns."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from playground.agent.chat import Chat
from playground.agent.episode import Episode, ToolCall
from playground.agent.hints import Hint
from playground.agent.rollout import Agent
from playground.common.errors import InputError
from playground.config.loading import Overrides, key_of, one_by_one
from playground.evaluation.stored import grader_for, stored_config, stored_tasks
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.report.episodes import ShownEpisode
from playground.report.views import render
from playground.runs.models import Source, load_model
from playground.tasks import Task

Model = Transformer | str | Path


def rollout(
    model: Model, task: Task | str | int, overrides: Overrides = (), temperature: float = 1.0, seed: int = 0
) -> ShownEpisode:
    """Play and score one episode, under the config of the model's run and any `overrides`.

    `task` is a `Task`, or the id or the index of one of that run's held-out tasks.
    """
    model, source, chat = _open(model)
    config = stored_config(source, overrides)
    if not isinstance(task, Task):
        task = _held_out(stored_tasks(config, source.run, set(map(key_of, one_by_one(overrides)))), task)
    with grader_for(config, [task], model.architecture) as grader:
        agent = Agent(config, chat, grader, World(model.device))
        agent.warn_of_long_prompts([task])
        (episode,) = agent.rollouts(model, [task], [seed], temperature)
    return ShownEpisode(**vars(episode.without_routes()))


@dataclass(frozen=True)
class Probe:
    """What a hint does to one turn. Each list has an entry for each of the turn's tokens."""

    hint: str
    pieces: list[str]
    before: list[float]
    """The token's probability without the hint."""
    after: list[float]
    kl: list[float]
    """From the model without the hint to the model with it, over the whole vocabulary: the feedback loss."""
    favoured: list[tuple[str, float, float]]
    """The token that gains most from the hint here, with its probability before and after."""
    gain: float
    """As `teacher_gain`: the rise in the log-odds of `better`, or else the fall in this turn's log-probability."""

    def _repr_html_(self) -> str:
        return render("probe.html.jinja", probe=self)


@torch.no_grad()
def probe(model: Model, episode: Episode, turn: int, hint: str, better: str | ToolCall | None = None) -> Probe:
    """Put `hint` before the episode's turn number `turn`, as training would, and compare the two predictions."""
    if not (isinstance(episode, Episode) and isinstance(hint, str)):
        raise InputError("`probe` takes one episode, such as episodes[0], the number of a turn, and the hint's text.")
    transformer, _, chat = _open(model)
    chosen = episode.turns[Hint(turn, hint).within(episode).turn]
    context, tokens = episode.context(chosen), episode.tokens(chosen)
    if max(context + tokens) >= transformer.architecture.vocab_size or chat.read(tokens)[0] != chosen.text:
        raise InputError("This episode was played with another tokenizer than this model's. Play one with `rollout`.")

    def predictions(ids: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """(T, V) log-probabilities without the hint and with it, and the rise in that of `ids`."""
        lines = (
            torch.tensor([start + ids], device=transformer.device) for start in (context, chat.hinted(context, hint))
        )
        p, q = (transformer(line)[0, -len(ids) - 1 : -1].float().log_softmax(-1).cpu() for line in lines)
        return p, q, (q - p)[range(len(ids)), ids].sum()

    log_p, log_q, rise = predictions(tokens)
    p, q, places = log_p.exp(), log_q.exp(), range(len(tokens))
    favoured = (q - p).argmax(-1).tolist()
    return Probe(
        hint=hint,
        pieces=[chat.decode([token]) for token in tokens],
        before=p[places, tokens].tolist(),
        after=q[places, tokens].tolist(),
        kl=(p * (log_p - log_q)).sum(-1).tolist(),
        favoured=[(chat.decode([best]), p[i, best].item(), q[i, best].item()) for i, best in enumerate(favoured)],
        gain=((0 if better is None else predictions(chat.write(better))[2]) - rise).item(),
    )


def _open(model: Model) -> tuple[Transformer, Source, Chat]:
    loaded = load_model(model) if isinstance(model, str | Path) else model
    if not isinstance(source := getattr(loaded, "source", None), Source):
        raise InputError("This model does not know its tokenizer. Pass a run folder, or what `load_model` returns.")
    return loaded, source, Chat(source.tokenizer())


def _held_out(tasks: list[Task], wanted: str | int) -> Task:
    for index, task in enumerate(tasks):
        if wanted in (task.id, index, index - len(tasks)):
            return task
    raise InputError(f"{wanted!r:.60} is not the id or index of one of the {len(tasks)} held-out tasks. Pass a Task.")
