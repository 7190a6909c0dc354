"""Drawing tasks from a generator. A hash of its content makes a task held-out or not, whatever its id or seed."""

import json
from collections.abc import Callable, Iterator

from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.tasks import Task

HELD_OUT_ONE_IN = 8
ATTEMPTS = 1000

Generate = Callable[[int, int], Task]  # a seed and the task's index -> a task


def content(task: Task) -> str:
    """What makes two tasks the same. One with no files or tests is defined by its `info` too."""
    is_coding = task.files or task.repo or task.tests
    return task.digest if is_coding else task.digest + json.dumps(task.info, sort_keys=True, default=repr)


def is_held_out(task: Task) -> bool:
    return seed_at(content(task)) % HELD_OUT_ONE_IN == 0


def draw_training(generate: Generate, seed: int, index: int) -> Task:
    """The first task from this seed that is not held out."""
    for task in _candidates(generate, index, seed):
        if not is_held_out(task):
            return task
    raise InputError("generator: every task that it makes is held out. Make its tasks vary with the seed.")


def draw_held_out(generate: Generate, number: int, seed: int) -> list[Task]:
    """Distinct held-out tasks, and fewer than `number` if the generator runs out."""
    tasks: dict[str, Task] = {}
    for index in range(number):
        candidates = filter(is_held_out, _candidates(generate, index, seed, "held out", index))
        if new := next((task for task in candidates if content(task) not in tasks), None):
            tasks[content(new)] = new
    if len({task.id for task in tasks.values()}) < len(tasks):
        raise InputError("generator: it gives different tasks the same id. Put the seed in the id.")
    return list(tasks.values())


def _candidates(generate: Generate, index: int, *position: int | str) -> Iterator[Task]:
    return (generate(seed_at(*position, attempt), index) for attempt in range(ATTEMPTS))
