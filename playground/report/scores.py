"""Held-out scores as `summary.json` holds them, and how sure each one is."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt

Rate = Annotated[float, Field(ge=0, le=1)]
Z_95 = 1.959964


def percent(value: float) -> str:
    """Whole percents, except where they would turn "nearly all" into "all", or "a few" into "none"."""
    return f"{value:.1%}" if 0 < min(value, 1 - value) <= 0.005 else f"{value:.0%}"


@dataclass(frozen=True)
class Share:
    """A share of some tasks."""

    value: float
    tasks: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval. Unlike the normal one, it keeps a width at 0 and at 1."""
        p, w = self.value, Z_95**2 / self.tasks
        centre, half = (p + w / 2) / (1 + w), math.sqrt(w * p * (1 - p) + w**2 / 4) / (1 + w)
        return max(min(centre - half, p), 0.0), min(max(centre + half, p), 1.0)  # rounding must not leave p outside


class Scores(BaseModel):
    success: Rate | None = None
    success_greedy: Rate | None = None
    long_task_success: Rate | None = None
    bad_tool_rate: Rate | None = None
    tokens_per_task: float | None = None
    tasks: NonNegativeInt = 0
    long_tasks: NonNegativeInt = 0
    families: dict[str, "Scores"] = {}

    def share(self, measure: str) -> Share | None:
        value, tasks = getattr(self, measure), self.long_tasks if measure == "long_task_success" else self.tasks
        return Share(value, tasks) if value is not None and tasks else None


class Evaluations(BaseModel):
    before_rl: Scores | None = None
    after_rl: Scores | None = None
    long_task_baselines: dict[str, Rate | None] = {}


class Pretraining(BaseModel):
    val_loss: float | None = None


class Summary(BaseModel):
    seconds: float | None = None
    trained_on_eval_tasks: bool = False
    pretrain: Pretraining = Pretraining()
    eval: Evaluations = Evaluations()
