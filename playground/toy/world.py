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
    """Heeding a note's exception is hard to learn, so it is shown without carelessness, and in place of short tasks."""
    task, flaws = training_task(config.toy.demonstrated, seed), NO_FLAWS if flawless else config.toy.flaws
    hardest = config.toy.demonstrated.get("refactor", 0)
    if task.family == "refactor" and hardest >= 5:
        if task.difficulty >= 5:  # from this level on, it goes on from a note
            flaws = flaws.model_copy(update={"careless": 0})
        elif config.agent.overflow == "summarize" and not flawless and rng.random() < 0.6:  # start at a late note
            task = training_task({"refactor": hardest}, seed, turn=hardest - 1)
            script, taken = plain_script(task), hardest - rng.choice([3, 4])
            return task.model_copy(update={"prompt": script.note(taken)}), Script(script.steps[taken:])
    return task, demonstration_script(task, flaws, rng)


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
