"""Making and drawing toy tasks."""

import re
from collections.abc import Mapping
from functools import partial
from random import Random

from playground.config.schema import Family
from playground.data.generated import draw_held_out, draw_training
from playground.data.generator import level_in_turn
from playground.tasks import Task
from playground.toy import api, navigation, refactor, writing_tests

FAMILIES = {"refactor": refactor, "api": api, "test_writing": writing_tests, "navigation": navigation}
HARDEST = {"refactor": 15, "api": 8, "test_writing": 8, "navigation": 8}  # beyond these, the word lists run out


def make_task(family: str, level: int, seed: int) -> Task:
    """The task of this family and level that `seed` stands for. Its `info` holds what the scripted solver knows."""
    fields = FAMILIES[family].generate(Random(seed), level)
    facts = fields.pop("facts")
    return Task(id=f"{family}-{level}-{seed:016x}", family=family, difficulty=level, info={"toy": facts}, **fields)


def is_toy(task: Task) -> bool:
    """Whether our scripted solver knows how to play the task."""
    return task.family in FAMILIES and "toy" in task.info


def is_genuine(task: Task) -> bool:
    """Whether our generator makes exactly this task, so that its code can be trusted wherever it was read from."""
    named = re.fullmatch(rf"({'|'.join(FAMILIES)})-(\d\d?)-([0-9a-f]{{16}})", task.id)
    if not named or not 1 <= int(named[2]) <= HARDEST[named[1]] or task.python or task.command:
        return False
    return task.digest == make_task(named[1], int(named[2]), int(named[3], 16)).digest


def training_task(levels: Mapping[Family, int], seed: int, turn: int | None = None) -> Task:
    """A task that is not held out. Its family and level are random, or else take turns as `turn` counts up."""
    turn = Random(seed).randrange(sum(levels.values())) if turn is None else turn
    return draw_training(partial(_in_turn, levels), seed, turn)


def held_out_tasks(levels: Mapping[Family, int], number: int, seed: int) -> list[Task]:
    """Distinct held-out tasks, shared evenly among the families' levels."""
    return draw_held_out(partial(_in_turn, levels), number, seed)


def _in_turn(levels: Mapping[Family, int], seed: int, index: int) -> Task:
    return make_task(*level_in_turn(levels, index), seed)
