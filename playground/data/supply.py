"""Which tasks a run trains on and which it holds out: from task files, or else from the generator."""

import logging
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from random import Random

from playground.agent.rollout import uses_grader
from playground.common.seeds import seed_at
from playground.config import Config
from playground.config.plugins import Loaded, load
from playground.config.plugins.generators import declared_levels
from playground.data.generated import Generate, content, draw_held_out, draw_training
from playground.data.generator import level_in_turn
from playground.tasks import Snapshots, Task, load_tasks
from playground.tasks.deletions import features

log = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 5  # of a task file


class TaskSupply:
    """A run's training and held-out tasks. Files are read at once, so that a fault in one shows before any training."""

    def __init__(self, config: Config, snapshots: Snapshots | None = None) -> None:
        self.config, self.snapshots = config, snapshots or Snapshots()
        self.is_coding = uses_grader(config)
        read = partial(load_tasks, coding=self.is_coding, snapshots=self.snapshots)
        self.training = read(config.rl.tasks) if config.rl.tasks else []
        self._held_out = read(config.eval.tasks) if config.eval.tasks else None
        self.from_files = self.training + (self._held_out or [])
        self.overlaps = False  # whether RL has nothing to train on but the evaluation's tasks
        if config.rl.tasks:
            self._split(config.rl.tasks)
        self._epoch, self._order = -1, self.training

    def draw(self, index: int) -> Task:
        """The run's `index`-th training task. A file is walked through in a new order in each epoch."""
        if not self.training:
            generate = self._in_turn(range(1, self.rl_levels + 1))
            return draw_training(generate, seed_at(self.config.seed, "rl task", index), index)
        epoch, place = divmod(index, len(self.training))
        if epoch != self._epoch:
            rng = Random(seed_at(self.config.seed, "rl order", epoch))
            self._epoch, self._order = epoch, rng.sample(self.training, len(self.training))
        return self._order[place]

    def sample(self, seed: int) -> Task:
        """A training task at random."""
        return Random(seed).choice(self.training) if self.training else draw_training(self.generate, seed, seed)

    def generate(self, seed: int, index: int, difficulty: int | None = None, family: str | None = None) -> Task:
        """A task from the generator. Left open, its `levels` take turns, or else the first `curriculum.levels` do."""
        if self.levels and not family:
            family, difficulty = level_in_turn(self.levels, index)
        chosen: dict[str, object] = {"family": family} if self.levels else {}
        if "difficulty" in self.generator.wants:
            chosen["difficulty"] = difficulty or 1 + index % self.config.curriculum.levels
        task = self.generator(seed, index=index, **chosen)
        if not isinstance(task, Task):
            raise self.generator.error(f"gave {task!r:.60}")
        return task.model_copy(update=chosen).sharing(self.snapshots)

    @cached_property
    def held_out(self) -> list[Task]:
        if self._held_out is not None:
            return self._held_out
        generate = self._in_turn(self.config.curriculum.eval_levels)
        return draw_held_out(generate, self.config.eval.count, self.config.seed)

    @property
    def held_out_features(self) -> set[tuple[str, str]]:
        return {feature for task in self._held_out or [] for feature in features(task)}

    @cached_property
    def generator(self) -> Loaded:
        return load(self.config, "generator")

    @cached_property
    def levels(self) -> dict[str, int]:
        """The hardest level of each family, if the generator declares families."""
        return declared_levels(self.generator)

    @property
    def rl_levels(self) -> int:
        """The hardest level as RL begins, for a generator with no families."""
        return self.config.curriculum.rl_levels or self.config.curriculum.levels

    def _in_turn(self, levels: Sequence[int]) -> Generate:
        return lambda seed, index: self.generate(seed, index, levels[index % len(levels)] if levels else None)

    def _split(self, path: Path) -> None:
        """Take the held-out tasks out of the training file, with their copies and whatever shares their features."""
        is_given = self._held_out is not None
        if self._held_out is None:
            self._held_out = [task for task in self.training if seed_at(task.id) % HELD_OUT_ONE_IN == 0]
        contents, deleted = set(map(content, self._held_out)), self.held_out_features
        rest = [task for task in self.training if content(task) not in contents and not features(task) & deleted]
        if rest:
            self.training = rest
            if {repo for task in rest for repo, _ in features(task)} & {repo for repo, _ in deleted}:
                log.warning(
                    "The held-out tasks come from a repository that RL trains on, so the agent can read their answers "
                    "in its training workspaces. For a clean score, make eval.tasks from another repository."
                )
        elif is_given:
            self.overlaps = True
            log.warning("Every task in %s overlaps one in eval.tasks, so the scores are NOT held-out scores.", path)
        else:
            log.warning("%s has too few tasks to hold any out, so there will be no scores. Set eval.tasks.", path)
            self._held_out = []
