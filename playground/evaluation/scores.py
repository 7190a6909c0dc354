"""Held-out scores as `summary.json` holds them, and how sure each one is."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt

from playground.evaluation.estimates import wilson

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(ge=0, le=1)]


def percent(value: float) -> str:
    """Whole percents, except where they would turn "nearly all" into "all", or "a few" into "none"."""
    return f"{value:.1%}" if 0 < min(value, 1 - value) <= 0.005 else f"{value:.0%}"


@dataclass(frozen=True)
class Proportion:
    """A share of some tasks."""

    value: float
    tasks: int
    measured: tuple[float, float] | None = None
    """The interval that the evaluation gave, which knows how many samples each task had."""

    @property
    def interval(self) -> tuple[float, float]:
        return self.measured or wilson(self.value, self.tasks)


class Estimate(BaseModel):
    value: Rate
    interval: tuple[Rate, Rate]


class Scores(BaseModel):
    """One evaluation. docs/runs.md says what each measure means."""

    success: Rate | None = None
    success_greedy: Rate | None = None
    long_task_success: Rate | None = None
    bad_tool_rate: Rate | None = None
    tokens_per_task: float | None = None
    input_tokens_per_task: Amount | None = None
    turns_per_task: Amount | None = None
    cost_per_task: Amount | None = None
    pass_at_k: dict[str, Estimate] = {}
    tasks: NonNegativeInt = 0
    long_tasks: NonNegativeInt = 0
    endpoint_errors: NonNegativeInt = 0
    environment_errors: NonNegativeInt = 0
    failures: dict[str, Rate] = {}
    note_truth: dict[str, Rate] = {}
    families: dict[str, "Scores"] = {}

    def value(self, metric: str) -> float | None:
        """The score that goes with one of RL's metrics, if there is one."""
        kind, _, field = metric.partition("/")
        return self.note_truth.get(field) if kind == "note_truth" else getattr(self, metric, None)

    def share(self, measure: str) -> Proportion | None:
        value, tasks = getattr(self, measure), self.long_tasks if measure == "long_task_success" else self.tasks
        estimate = self.pass_at_k.get("1") if measure == "success" else None
        return (
            Proportion(value, tasks, estimate.interval if estimate else None) if value is not None and tasks else None
        )


class Evaluations(BaseModel):
    before_rl: Scores | None = None
    after_rl: Scores | None = None
    long_task_baselines: dict[str, Rate | None] = {}


class Pretraining(BaseModel):
    """Or the warm start."""

    val_loss: float | None = None


class Summary(BaseModel):
    seconds: float | None = None
    trained_on_eval_tasks: bool = False
    pretrain: Pretraining = Pretraining()
    warm_start: Pretraining = Pretraining()
    eval: Evaluations = Evaluations()
