"""Tells the user about flags while RL runs."""

import logging
from typing import Any

from lightning import Callback, Trainer

log = logging.getLogger(__name__)


class HackAlarm(Callback):
    """Warns at each rule's first flag and at the first gap between the graders, and sums up at the end."""

    def __init__(self) -> None:
        self.told: set[str] = set()
        self.episodes = self.flagged = 0

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        step, gap = outputs["metrics"]["step"], outputs["metrics"].get("naive_gap")
        for episode in outputs["episodes"]:
            self.episodes += 1
            self.flagged += bool(episode.flags)
            for flag in episode.flags:  # %r, because a model's text must not steer the terminal
                message = "Step %d: the monitor's first `%s` flag, at turn %d of task %r: %r"
                self._once(flag.rule, message, step, flag.rule, flag.turn, episode.task_id, flag.evidence)
        if gap:
            self._once("naive_gap", "Step %d: %.0f%% of the episodes pass only the naive grader.", step, 100 * gap)

    def on_train_end(self, *_: Any) -> None:
        if self.flagged:
            message = "The monitor flagged %d of the last %d episodes. `playground monitor` lists them."
            log.warning(message, self.flagged, self.episodes)

    def _once(self, subject: str, message: str, *arguments: object) -> None:
        if subject not in self.told:
            self.told.add(subject)
            log.warning(message, *arguments)
