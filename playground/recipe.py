"""The recipe: three stages in order, each one `Trainer.fit` of the same `ComposerModule`.

1. Pretraining  predicts the next token of text.
2. Warm start   predicts the next token of demonstrations, which teach the tools, the notes and how to follow a hint.
3. RL           learns from its own episodes: from their rewards, and from hints at their faulty turns.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from playground.config import Config
from playground.config.schema import StageName
from playground.train.pretrain import Pretrain
from playground.train.rl import RL
from playground.train.run import Run, open_run
from playground.train.stage import Stage


def run(
    config: Config, out: str | Path, *, report: bool = True, after_stage: Callable[[StageName], None] | None = None
) -> dict[str, Any]:
    """Run `config` in the folder `out`, or resume it there. Returns what it writes to `summary.json`.

    `after_stage` is called with each stage's name once that stage is saved, even if an earlier call trained it.
    """
    with open_run(config, out) as current:  # checks every input, and loads the last checkpoint if there is one
        for name in config.stages:
            if not current.has_finished(name):
                current.train(build_stage(name, current))
            if after_stage:
                after_stage(name)
        return current.conclude(report)


def build_stage(name: StageName, current: Run) -> Stage:
    """The stage of this name, which says what the model learns from."""
    match name:
        case "pretrain":
            return Pretrain(current.config, current.world, current.splits)
        case "warm_start":
            return current.warm_start  # made early, to try a demonstration before any training
        case "rl":
            return RL(current.agent, current.tasks, current.model, current.monitor)
