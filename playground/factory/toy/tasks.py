"""Drawing toy tasks. A hash of its content makes a task held-out or not, so no id or seed can put it on both sides."""

import re
from collections.abc import Mapping
from itertools import count, cycle, islice
from random import Random

from playground.config.schema import Family
from playground.factory.toy import api, navigation, refactor, writing_tests
from playground.seeds import seed_at
from playground.tasks import Task

FAMILIES = {"refactor": refactor, "api": api, "test_writing": writing_tests, "navigation": navigation}
HELD_OUT_ONE_IN = 8


def make_task(family: str, level: int, seed: int) -> Task:
    """The task of this family and level that `seed` stands for. Its `info` holds what the scripted solver knows."""
    fields = FAMILIES[family].generate(Random(seed), level)
    facts = fields.pop("facts")
    return Task(id=f"{family}-{level}-{seed:016x}", family=family, difficulty=level, info={"toy": facts}, **fields)


def is_toy(task: Task) -> bool:
    return task.family in FAMILIES and "toy" in task.info


def is_genuine(task: Task) -> bool:
    """Whether our generator makes exactly this task, so that its code can be trusted wherever it was read from."""
    named = re.fullmatch(rf"({'|'.join(FAMILIES)})-(\d)-([0-9a-f]{{16}})", task.id)
    return bool(
        named and task.digest == make_task(named[1], int(named[2]), int(named[3], 16)).digest and not task.python
    )


def is_held_out(task: Task) -> bool:
    return seed_at(task.digest) % HELD_OUT_ONE_IN == 0


def training_task(levels: Mapping[Family, int], seed: int, turn: int | None = None) -> Task:
    """A task that is not held out. Its family and level are random, or else take turns as `turn` counts up."""
    kinds = _kinds(levels)
    family, level = Random(seed).choice(kinds) if turn is None else kinds[turn % len(kinds)]
    candidates = (make_task(family, level, seed_at(seed, attempt)) for attempt in count())
    return next(task for task in candidates if not is_held_out(task))


def held_out_tasks(levels: Mapping[Family, int], number: int, seed: int) -> list[Task]:
    """Distinct held-out tasks, shared evenly among the families' levels."""
    tasks: dict[str, Task] = {}
    for index, (family, level) in enumerate(islice(cycle(_kinds(levels)), number)):
        candidates = (make_task(family, level, seed_at(seed, "held out", index, attempt)) for attempt in count())
        task = next(task for task in candidates if is_held_out(task) and task.digest not in tasks)
        tasks[task.digest] = task
    return list(tasks.values())


def _kinds(levels: Mapping[Family, int]) -> list[tuple[str, int]]:
    return [(family, level) for family, hardest in sorted(levels.items()) for level in range(1, hardest + 1)]
