"""Which tasks a run trains on and which it holds out: from task files, or else from the generator."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from random import Random

from playground.agent.rollout import uses_grader
from playground.common.seeds import seed_at
from playground.config import Config
from playground.config.plugins import Loaded, load
from playground.data.generated import Generate, content, draw_held_out, draw_training
from playground.factory.deletion import is_deletion
from playground.tasks import Task, load_tasks

log = logging.getLogger(__name__)

HELD_OUT_ONE_IN = 5


def features(task: Task) -> set[tuple[str, str]]:
    """What a task from `tasks make` has had deleted, as (repository, name)."""
    return {(task.info["digest"], name) for name in task.info["feature"]} if is_deletion(task) else set()


class TaskSupply:
    """Reads the task files at once, so that a fault in one shows before any training."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.is_coding = uses_grader(config)
        self.training = load_tasks(config.rl.tasks, coding=self.is_coding) if config.rl.tasks else []
        self._held_out = load_tasks(config.eval.tasks, coding=self.is_coding) if config.eval.tasks else None
        self.from_files = self.training + (self._held_out or [])
        self.overlaps = False  # whether RL has nothing to train on but the evaluation's tasks
        if config.rl.tasks:
            self._split(config.rl.tasks)
        self._order: tuple[int, list[Task]] = (-1, [])

    @cached_property
    def held_out(self) -> list[Task]:
        if self._held_out is not None:
            return self._held_out
        generate = self._in_turn(self.config.curriculum.eval_levels)
        return draw_held_out(generate, self.config.eval.count, self.config.seed)

    @property
    def held_out_features(self) -> set[tuple[str, str]]:
        return {feature for task in self._held_out or [] for feature in features(task)}

    @property
    def rl_levels(self) -> int:
        return self.config.curriculum.rl_levels or self.config.curriculum.levels

    def draw(self, index: int) -> Task:
        """The run's `index`-th training task. A file is walked through in a new order each time round."""
        if not self.training:
            generate = self._in_turn(range(1, self.rl_levels + 1))
            return draw_training(generate, seed_at(self.config.seed, "rl task", index), index)
        epoch, place = divmod(index, len(self.training))
        if self._order[0] != epoch:
            rng = Random(seed_at(self.config.seed, "rl order", epoch))
            self._order = (epoch, rng.sample(self.training, len(self.training)))
        return self._order[1][place]

    def sample(self, seed: int) -> Task:
        """A training task at random."""
        return Random(seed).choice(self.training) if self.training else draw_training(self.generate, seed, seed)

    @cached_property
    def generator(self) -> Loaded:
        return load(self.config, "generator")

    def generate(self, seed: int, index: int, difficulty: int | None = None) -> Task:
        """Left to themselves, the first `curriculum.levels` difficulties take turns."""
        difficulty = difficulty or 1 + index % self.config.curriculum.levels
        if not isinstance(task := self.generator(seed, index=index, difficulty=difficulty), Task):
            raise self.generator.fault(f"gave {task!r:.60}")
        return task.model_copy(update={"difficulty": difficulty}) if "difficulty" in self.generator.wants else task

    def _in_turn(self, levels: Sequence[int]) -> Generate:
        return lambda seed, index: self.generate(seed, index, levels[index % len(levels)] if levels else None)

    def _split(self, path: Path) -> None:
        given = self._held_out is not None
        if self._held_out is None:
            self._held_out = [task for task in self.training if seed_at(task.id) % HELD_OUT_ONE_IN == 0]
        digests = {content(task) for task in self._held_out}  # a copy under another id is held out too
        held_out_features = self.held_out_features
        rest = [task for task in self.training if content(task) not in digests]
        if rest := [task for task in rest if not features(task) & held_out_features]:
            self.training = rest
            if {repo for task in rest for repo, _ in features(task)} & {repo for repo, _ in held_out_features}:
                log.warning(
                    "The held-out tasks come from a repository that RL trains on, so the agent can read their answers "
                    "in its training workspaces. For a clean score, make eval.tasks from another repository."
                )
        elif given:
            self.overlaps = True
            log.warning(
                "Every task in %s overlaps one in eval.tasks, so the scores are NOT held-out scores.",
                path,
            )
        else:
            log.warning("%s has too few tasks to hold any out, so there will be no scores. Set eval.tasks.", path)
            self._held_out = []
