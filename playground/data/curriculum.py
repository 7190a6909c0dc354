"""Which task RL plays next: those with mixed outcomes more often, and harder ones once a level is mastered.

The state changes only in `update`, which every rank calls with the same results, so all ranks draw alike.
"""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, combinations, islice
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from playground import toy
from playground.agent.episode import Episode
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.data.generated import draw_training
from playground.data.supply import TaskSupply, features
from playground.factory.deletion import is_deletion
from playground.tasks import Task
from playground.toy.tasks import HARDEST

log = logging.getLogger(__name__)

Combine = Callable[[Task, Task], Task | None]
PAIRS_TRIED = 4  # in one step, since each try runs the tests


class Played(NamedTuple):
    """How one group went."""

    pool: str
    solved: int
    episodes: int


class Record(BaseModel):
    rate: float
    """A moving average of the pass rate."""
    episodes: int


class CurriculumState(BaseModel):
    records: dict[str, Record] = {}
    """By pool. A pool is a task of a file, or a level of a generator."""
    hardest: dict[str, int] = {}
    """The level that each generated family has been raised to."""
    tried: list[tuple[str, str]] = []
    """The pairs of tasks that have been combined, with or without success."""
    created: list[tuple[str, dict[str, Any]]] = []
    """Each new task with its parent's id. A file that is the same as the parent's is stored as `true`."""
    set_aside: list[str] = []


class Curriculum(ABC):
    def __init__(self, supply: TaskSupply, state: CurriculumState) -> None:
        self.supply, self.state, self.config = supply, state, supply.config
        self.settings = supply.config.curriculum
        self._odds: tuple[list[str], list[float]] | None = None

    @abstractmethod
    def pools(self) -> list[str]: ...

    @abstractmethod
    def pool_of(self, episode: Episode) -> str: ...

    @abstractmethod
    def _task(self, pool: str, seed: int) -> Task: ...

    @abstractmethod
    def _create(self) -> None: ...

    def draw(self, index: int) -> Task:
        if self.settings.mode == "off" and (task := self.supply.draw(index)).id not in self.state.set_aside:
            return task
        if self._odds is None:
            pools = [pool for pool in self.pools() if pool not in self.state.set_aside]
            if not pools:
                raise InputError("The monitor has set every task aside. Mend the tasks, or change monitor.action.")
            self._odds = pools, list(accumulate(map(self.weight, pools)))
        rng = Random(seed_at(self.config.seed, "curriculum", index))
        return self._task(rng.choices(self._odds[0], cum_weights=self._odds[1])[0], rng.getrandbits(63))

    def weight(self, pool: str) -> float:
        """The chance 1 − p^G − (1 − p)^G that a group has mixed outcomes. An untried pool counts as p = ½."""
        p = self.state.records[pool].rate if pool in self.state.records else 0.5
        size = self.config.rl.group_size
        return max(1 - p**size - (1 - p) ** size, self.settings.floor)

    def update(self, results: Iterable[Played], set_aside: Iterable[str] = ()) -> None:
        state, self._odds = self.state, None
        state.set_aside += sorted(set(set_aside) - set(state.set_aside))
        if self.settings.mode == "off":
            return
        for pool, solved, episodes in results:
            record = state.records.setdefault(pool, Record(rate=0, episodes=0))
            record.episodes += episodes
            share = max(episodes / record.episodes, min(episodes / self.settings.memory, 1))  # a plain mean at first
            record.rate += share * (solved / episodes - record.rate)
        if self.settings.mode == "create":
            self._create()

    def is_mastered(self, pools: Iterable[str]) -> bool:
        records = [self.state.records[pool] for pool in pools if pool in self.state.records]
        enough = sum(record.episodes for record in records) >= self.settings.memory
        return enough and fmean(record.rate for record in records) >= self.settings.mastered


class Levels(Curriculum):
    """Over a generator. When a family's hardest level is mastered, the next one opens."""

    def __init__(self, supply: TaskSupply, state: CurriculumState) -> None:
        super().__init__(supply, state)
        self.is_toy = self.config.generator == "toy"
        first = {str(family): level for family, level in self.config.toy.levels.items() if level}
        state.hardest = state.hardest or (first if self.is_toy else {"": supply.rl_levels})
        if self.settings.mode != "off" and not (self.is_toy or "difficulty" in supply.generator.wants):
            raise supply.generator.fault("has no `difficulty` parameter, so the curriculum has nothing to choose")

    def pools(self) -> list[str]:
        return [f"{family}/{i + 1}" for family, hardest in sorted(self.state.hardest.items()) for i in range(hardest)]

    def pool_of(self, episode: Episode) -> str:
        return f"{episode.family if self.is_toy else ''}/{episode.difficulty}"

    def _task(self, pool: str, seed: int) -> Task:
        family, level = pool.split("/")
        if self.is_toy:
            return draw_training(lambda seed, _: toy.make_task(family, int(level), seed), seed, 0)
        return draw_training(partial(self.supply.generate, difficulty=int(level)), seed, seed)

    def _create(self) -> None:
        for family, level in self.state.hardest.items():
            has_next = level < min(HARDEST.get(family, level + 1), self.settings.hardest)
            if has_next and self.is_mastered([f"{family}/{level}"]):
                self.state.hardest[family] += 1


class Files(Curriculum):
    """Over a task file. When a difficulty is mastered, its tasks are combined with other solved ones."""

    def __init__(self, supply: TaskSupply, state: CurriculumState, combine: Combine) -> None:
        super().__init__(supply, state)
        self.combine, self.tasks = combine, {task.id: task for task in supply.training}
        for parent, fields in state.created:
            self.tasks[fields["id"]] = _expand(fields, self.tasks[parent])
        if self.settings.mode == "create" and not any(map(is_deletion, supply.training)):
            log.warning("Only tasks from `tasks make` can be combined, so the curriculum will select and not create.")

    def pools(self) -> list[str]:
        return list(self.tasks)

    def pool_of(self, episode: Episode) -> str:
        return episode.task_id

    def _task(self, pool: str, seed: int) -> Task:
        return self.tasks[pool]

    def _create(self) -> None:
        """At most one new task in a step, from the hardest pair that is untried."""
        levels = defaultdict(list)
        for name in self.state.records.keys() - set(self.state.set_aside):
            levels[self.tasks[name].difficulty].append(name)
        mastered = [level for level in sorted(levels, reverse=True) if self.is_mastered(sorted(levels[level]))]
        solved = [
            name
            for level in mastered
            for name in sorted(levels[level])
            if self.state.records[name].rate >= self.settings.mastered and level < self.settings.hardest
        ]
        tried, parts = set(self.state.tried), {name: features(self.tasks[name]) for name in solved}
        pairs = ((a, b) for a, b in combinations(solved, 2) if (a, b) not in tried and _both_add(parts[a], parts[b]))
        for first, second in islice(pairs, PAIRS_TRIED):
            self.state.tried.append((first, second))
            task = self.combine(self.tasks[first], self.tasks[second])
            if task and task.id not in self.tasks and not features(task) & self.supply.held_out_features:
                self.state.created.append((first, _shrink(task, self.tasks[first])))
                self.tasks[task.id] = task
                return


def _both_add(first: set[tuple[str, str]], second: set[tuple[str, str]]) -> bool:
    """Whether they are features of one repository, and neither holds the other."""
    return bool(first - second and second - first) and len({repository for repository, _ in first | second}) == 1


def _shrink(task: Task, parent: Task) -> dict[str, Any]:
    fields, old = task.model_dump(mode="json"), parent.model_dump(mode="json")
    for key in ("files", "tests"):
        fields[key] = {path: old[key].get(path, False) == text or text for path, text in fields[key].items()}
    return fields


def _expand(fields: dict[str, Any], parent: Task) -> Task:
    old = parent.model_dump(mode="json")
    whole = {
        key: {path: old[key][path] if x is True else x for path, x in fields[key].items()} for key in ("files", "tests")
    }
    return Task(**fields | whole | {"python": parent.python})  # a checkpoint never chooses a program to start


def open_curriculum(supply: TaskSupply, combine: Combine, state: CurriculumState | None = None) -> Curriculum:
    state = state or CurriculumState()
    return Files(supply, state, combine) if supply.training else Levels(supply, state)
