"""How well a run's draft head guesses, at the end of a stage."""

from contextlib import closing, nullcontext
from pathlib import Path

from playground import Config
from playground.config.schema import StageName
from playground.data.supply import TaskSupply
from playground.evaluation.consent import grader_for
from playground.evaluation.players import open_player
from playground.model.draft.head import without_head
from playground.runs.folder import RunFolder

DRAFT_TOKENS = 4


def tokens_per_pass(folder: Path, config: Config, stage: StageName, head: bool = True) -> float:
    """On the held-out tasks, each played once at temperature 1. Without the `head`, lookup does all the guessing."""
    config = config.model_copy(update={"agent": config.agent.model_copy(update={"draft_tokens": DRAFT_TOKENS})})
    checkpoint = RunFolder(folder).checkpoint(stage, getattr(config, stage).steps)
    tasks = TaskSupply(config).held_out
    with grader_for(config, tasks, config.model.architecture) as grader:
        player = open_player(checkpoint, config, grader)
        with closing(player.agent), nullcontext() if head else without_head(player.model):
            player.play(tasks, seed=config.seed, score=False)
            return player.agent.dispatcher.engine.metrics["tokens_per_pass"]
