"""Next-token training on demonstrations, which a script plays through the real agent loop."""

from dataclasses import replace
from random import Random

from playground.agent.chat import Chat
from playground.agent.episode import Episode, Segment
from playground.agent.hints import Hint
from playground.agent.rollout import Agent
from playground.factory.toy import training_task
from playground.factory.toy.lessons import draw_lesson
from playground.factory.toy.solver import NO_FLAWS, demonstration_script
from playground.model.transformer import Transformer
from playground.seeds import seed_at
from playground.stages.columns import episode_sequences
from playground.stages.stage import Stage, Work


class WarmStart(Stage):
    name = "warm_start"

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent.config, agent.world)
        self.agent = agent

    def work(self, model: Transformer, step: int) -> Work:
        indices = self.world.share(range(self.config.warm_start.episodes))
        episodes = [self.demonstration(seed_at(self.config.seed, self.name, step, index)) for index in indices]
        return Work([sequence for episode in episodes for sequence in episode_sequences(episode).values()])

    def demonstration(self, seed: int) -> Episode:
        rng, toy, chat = Random(seed), self.config.toy, self.agent.chat
        task = training_task(toy.demonstrated, rng.getrandbits(63))
        is_lesson = rng.random() < self.config.warm_start.lessons
        script = demonstration_script(task, NO_FLAWS if is_lesson else toy.flaws, rng)
        episode = self.agent.play(task, script.policy(chat), score=False)
        lesson = draw_lesson(episode, rng) if is_lesson else None
        return ending_in(lesson, episode, chat) if lesson else episode


def ending_in(lesson: Hint, episode: Episode, chat: Chat) -> Episode:
    """The episode up to the lesson's turn, then its hint, placed as the teacher will see it, and the better turn."""
    assert lesson.better is not None
    turn = episode.turns[lesson.turn]
    context, tokens = chat.hinted(episode.context(turn), lesson.text), chat.write(lesson.better)
    text, call = chat.read(tokens)
    taught = replace(turn, start=len(context), end=len(context) + len(tokens), text=text, call=call)
    segments = [*episode.segments[: turn.segment], Segment(context + tokens)]
    return replace(episode, segments=segments, turns=[*episode.turns[: lesson.turn], taught])
