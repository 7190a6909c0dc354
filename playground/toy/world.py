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

NOTED_LEVEL = 5  # from this level on, a refactoring outgrows the context and goes on from a note


def demonstration(seed: int, rng: Random, flawless: bool, config: Config) -> tuple[Task, Script]:
    """A task and its script. Heeding a note is hard to learn, so it is shown often, and never carelessly."""
    task, flaws = training_task(config.toy.demonstrated, seed), NO_FLAWS if flawless else config.toy.flaws
    hardest = config.toy.demonstrated.get("refactor", 0)
    if task.family == "refactor" and hardest >= NOTED_LEVEL:
        if task.difficulty >= NOTED_LEVEL:
            flaws = flaws.model_copy(update={"careless": 0})
        elif config.agent.overflow == "summarize" and not flawless and rng.random() < 0.6:
            return from_a_late_note(seed, hardest, rng)
    return task, demonstration_script(task, flaws, rng)


def from_a_late_note(seed: int, level: int, rng: Random) -> tuple[Task, Script]:
    """The last steps of a long refactoring, with the note as the prompt."""
    task = training_task({"refactor": level}, seed, turn=level - 1)
    script, taken = plain_script(task), level - rng.choice([3, 4])
    return task.model_copy(update={"prompt": script.note(taken)}), Script(script.steps[taken:])


def lessons(episode: Episode, rng: Random) -> list[Hint]:
    return [lesson] if (lesson := draw_lesson(episode, rng)) else []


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
