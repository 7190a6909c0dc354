"""The toy world as the plug-in `generator=toy`. Your own generator may declare anything that this one does."""

from collections.abc import Iterator, Mapping
from random import Random

from playground.agent.episode import Episode, Hint
from playground.config.schema import Config, Family
from playground.data.script import Script
from playground.tasks import Grader, Task
from playground.toy import tasks, text
from playground.toy.lessons import draw_lesson
from playground.toy.solver import NO_FLAWS, demonstration_script, plain_script


class ToyWorld:
    """Makes tasks, and declares their levels, scripts, lessons and text. `data/generator.py` says what each is for."""

    hardest = tasks.HARDEST
    is_genuine = staticmethod(tasks.is_genuine)

    def __call__(self, seed: int, family: str, difficulty: int) -> Task:
        return tasks.make_task(family, difficulty, seed)

    def levels(self, config: Config) -> Mapping[Family, int]:
        return config.toy.levels

    def script(self, task: Task) -> Script | None:
        return plain_script(task) if tasks.is_toy(task) else None

    def demonstration(self, seed: int, rng: Random, flawless: bool, config: Config) -> tuple[Task, Script]:
        task = tasks.training_task(config.toy.demonstrated, seed)
        return task, demonstration_script(task, NO_FLAWS if flawless else config.toy.flaws, rng)

    def lessons(self, episode: Episode, rng: Random) -> list[Hint]:
        lesson = draw_lesson(episode, rng)
        return [lesson] if lesson else []

    def text(self, seed: int) -> Iterator[str]:
        return text.source_files(seed)

    def transcripts(self, seed: int, grader: Grader) -> Iterator[str]:
        return text.transcripts(seed, grader)


generator = ToyWorld()
