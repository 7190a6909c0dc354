"""The curriculum: RL plays tasks with mixed outcomes more often, and harder ones once a level is mastered.

Tasks are drawn from pools. A pool is a task of a file, or a level of a generator. The state changes only in `update`,
which every rank calls with the same results, so all ranks draw alike.
"""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, combinations, islice
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from playground.agent.episode import Episode
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.config.plugins.generators import declared_levels
from playground.data.generated import draw_training
from playground.data.supply import TaskSupply
from playground.tasks import Task
from playground.tasks.deletions import can_combine, expand, features, is_deletion, shrink

log = logging.getLogger(__name__)

Combine = Callable[[Task, Task], Task | None]
PAIRS_TRIED = 4  # in one step, since each try runs the tests


class GroupResult(NamedTuple):
    """How many of a group's episodes were solved."""

    pool: str
    solved: int
    episodes: int


class PassRate(BaseModel):
    """A moving average over a pool's episodes."""

    rate: float
    episodes: int


class CurriculumState(BaseModel):
    """What a checkpoint keeps of the curriculum."""

    records: dict[str, PassRate] = {}
    """By pool."""
    hardest: dict[str, int] = {}
    """The level that each generated family has been raised to."""
    tried: list[tuple[str, str]] = []
    """The pairs of tasks that have been combined, with or without success."""
    created: list[tuple[str, dict[str, Any]]] = []
    """Each new task, after its parent's id."""
    set_aside: list[str] = []


class Curriculum(ABC):
    """Selects among the pools. A subclass says what they are, and creates new ones."""

    def __init__(self, supply: TaskSupply, state: CurriculumState) -> None:
        self.supply, self.state, self.config = supply, state, supply.config
        self.settings = supply.config.curriculum
        self._odds: tuple[list[str], list[float]] | None = None  # the pools and their cumulative weights

    def draw(self, index: int) -> Task:
        """The run's `index`-th task."""
        if self.settings.mode == "off":
            task = self.supply.draw(index)
            if task.id not in self.state.set_aside:
                return task
        if self._odds is None:
            pools = [pool for pool in self.pools() if pool not in self.state.set_aside]
            if not pools:
                raise InputError("The monitor has set every task aside. Mend the tasks, or change monitor.action.")
            self._odds = pools, list(accumulate(map(self.weight, pools)))
        rng = Random(seed_at(self.config.seed, "curriculum", index))
        (pool,) = rng.choices(self._odds[0], cum_weights=self._odds[1])
        return self._task(pool, rng.getrandbits(63))

    def weight(self, pool: str) -> float:
        """The chance 1 − p^G − (1 − p)^G that a group has mixed outcomes. An untried pool counts as p = ½."""
        p = self.state.records[pool].rate if pool in self.state.records else 0.5
        size = self.config.rl.group_size
        return max(1 - p**size - (1 - p) ** size, self.settings.floor)

    def update(self, results: Iterable[GroupResult], set_aside: Iterable[str] = ()) -> None:
        """Move the pass rates by one step's results."""
        self._odds = None
        self.state.set_aside += sorted(set(set_aside) - set(self.state.set_aside))
        if self.settings.mode == "off":
            return
        for pool, solved, episodes in results:
            record = self.state.records.setdefault(pool, PassRate(rate=0, episodes=0))
            record.episodes += episodes
            share = max(episodes / record.episodes, min(episodes / self.settings.memory, 1))  # a plain mean at first
            record.rate += share * (solved / episodes - record.rate)
        if self.settings.mode == "create":
            self._create()

    def is_mastered(self, pools: Iterable[str]) -> bool:
        records = [self.state.records[pool] for pool in pools if pool in self.state.records]
        enough = sum(record.episodes for record in records) >= self.settings.memory
        return enough and fmean(record.rate for record in records) >= self.settings.mastered

    @abstractmethod
    def pools(self) -> list[str]: ...

    @abstractmethod
    def pool_of(self, episode: Episode) -> str: ...

    @abstractmethod
    def _task(self, pool: str, seed: int) -> Task: ...

    @abstractmethod
    def _create(self) -> None: ...


class LevelCurriculum(Curriculum):
    """The curriculum over a generator. When a family's hardest level is mastered, the next one opens."""

    def __init__(self, supply: TaskSupply, state: CurriculumState) -> None:
        super().__init__(supply, state)
        state.hardest = state.hardest or dict(supply.levels) or {"": supply.rl_levels}
        self.ceilings = declared_levels(supply.generator, "hardest")
        if self.settings.mode != "off" and "difficulty" not in supply.generator.wants:
            raise supply.generator.error("has no `difficulty` parameter, so the curriculum has nothing to choose")

    def pools(self) -> list[str]:
        return [f"{family}/{i + 1}" for family, hardest in sorted(self.state.hardest.items()) for i in range(hardest)]

    def pool_of(self, episode: Episode) -> str:
        return f"{episode.family if self.supply.levels else ''}/{episode.difficulty}"

    def _task(self, pool: str, seed: int) -> Task:
        family, _, level = pool.rpartition("/")
        return draw_training(partial(self.supply.generate, difficulty=int(level), family=family), seed, seed)

    def _create(self) -> None:
        for family, level in self.state.hardest.items():
            has_next = level < min(self.ceilings.get(family, level + 1), self.settings.hardest)
            if has_next and self.is_mastered([f"{family}/{level}"]):
                self.state.hardest[family] += 1


class FileCurriculum(Curriculum):
    """The curriculum over a task file. When a difficulty is mastered, its tasks are combined with other solved ones."""

    def __init__(self, supply: TaskSupply, state: CurriculumState, combine: Combine) -> None:
        super().__init__(supply, state)
        self.combine = combine
        self.tasks = {task.id: task for task in supply.training}
        for parent, fields in state.created:
            self.tasks[fields["id"]] = expand(fields, self.tasks[parent])
        if self.settings.mode == "create" and not any(map(is_deletion, supply.training)):
            log.warning("Only tasks from `tasks make` can be combined, so the curriculum will select and not create.")

    def pools(self) -> list[str]:
        return list(self.tasks)

    def pool_of(self, episode: Episode) -> str:
        return episode.task_id

    def _task(self, pool: str, seed: int) -> Task:
        return self.tasks[pool]

    def _create(self) -> None:
        """At most one new task in a step."""
        for first, second in islice(self._untried_pairs(), PAIRS_TRIED):
            self.state.tried.append((first, second))
            task = self.combine(self.tasks[first], self.tasks[second])
            if task and task.id not in self.tasks and not features(task) & self.supply.held_out_features:
                self.state.created.append((first, shrink(task, self.tasks[first])))
                self.tasks[task.id] = task
                return

    def _untried_pairs(self) -> Iterator[tuple[str, str]]:
        """Pairs of mastered tasks, the hardest first."""
        by_level = defaultdict(list)
        for name in sorted(self.state.records.keys() - set(self.state.set_aside)):
            by_level[self.tasks[name].difficulty].append(name)
        deleted: dict[str, set[tuple[str, str]]] = {}
        for level, names in sorted(by_level.items(), reverse=True):
            if level < self.settings.hardest and self.is_mastered(names):
                solved = (name for name in names if self.state.records[name].rate >= self.settings.mastered)
                deleted |= {name: features(self.tasks[name]) for name in solved}
        tried = set(self.state.tried)
        return (
            (a, b) for a, b in combinations(deleted, 2) if (a, b) not in tried and can_combine(deleted[a], deleted[b])
        )


def open_curriculum(supply: TaskSupply, combine: Combine, state: CurriculumState | None = None) -> Curriculum:
    """The curriculum that suits the run's tasks."""
    state = state or CurriculumState()
    return FileCurriculum(supply, state, combine) if supply.training else LevelCurriculum(supply, state)
