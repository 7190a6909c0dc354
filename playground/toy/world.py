"""The toy world as the plug-in `generator=toy`. Your own generator may declare anything that this one does."""

from random import Random

from playground.agent.episode import Episode, Hint
from playground.config import Config
from playground.config.plugins.generators import task_generator
from playground.data.script import Script
from playground.tasks import Task
from playground.toy.lessons import draw_lesson
from playground.toy.solver import NO_FLAWS, demonstration_script, plain_script
from playground.toy.tasks import HARDEST, is_genuine, is_toy, make_task, training_task
from playground.toy.text import source_files, transcripts


def demonstration(seed: int, rng: Random, flawless: bool, config: Config) -> tuple[Task, Script]:
    task = training_task(config.toy.demonstrated, seed)
    return task, demonstration_script(task, NO_FLAWS if flawless else config.toy.flaws, rng)


def lessons(episode: Episode, rng: Random) -> list[Hint]:
    lesson = draw_lesson(episode, rng)
    return [lesson] if lesson else []


@task_generator(
    levels=lambda config: config.toy.levels,
    hardest=HARDEST,
    script=lambda task: plain_script(task) if is_toy(task) else None,
    demonstration=demonstration,
    lessons=lessons,
    text=source_files,
    transcripts=transcripts,
)
def generator(seed: int, family: str, difficulty: int) -> Task:
    return make_task(family, difficulty, seed)


vars(generator)["is_genuine"] = is_genuine  # `evaluation/consent.py` asks this of built-in generators alone
