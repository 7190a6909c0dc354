"""Training under a stock `Trainer`, on batches from the user's own dataloader. The recipe uses none of this."""

import math
import sys
from typing import Any

import torch
from lightning import LightningModule

from playground.common.errors import InputError
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.train.batches.forms import FORMS, IGNORED, to_sequences
from playground.train.stage import Stage, Work

__all__ = ["FORMS", "IGNORED", "OwnBatches", "StockTrainerHooks", "to_sequences"]

PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16"}  # Lightning's name -> ours


class OwnBatches(Stage):
    """A stage with no data of its own. It takes the `pretrain` keys."""

    name = "pretrain"

    def work(self, model: Transformer, step: int) -> Work:
        raise InputError(f"This ComposerModule has no stage. Give `Trainer.fit` a dataloader of {FORMS}.")


class StockTrainerHooks(LightningModule):
    """The hooks with which `ComposerModule` takes its device, precision and schedule from the `Trainer`."""

    model: Transformer
    stage: Stage
    world: World

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if trainer.world_size != self.world.size:  # DDP would never see this module's backward passes
            raise InputError(
                "A stock Trainer must have devices=1. For several, launch `playground run` with accelerate."
            )
        if trainer.precision not in PRECISIONS:
            raise InputError(f"precision={trainer.precision!r} is not supported. Use {' or '.join(PRECISIONS)}.")
        if isinstance(self.stage, OwnBatches):
            self.world = World(trainer.strategy.root_device, PRECISIONS[trainer.precision])
            self.stage = OwnBatches(self.stage.config, self.world)

    def on_train_start(self) -> None:
        if isinstance(self.stage, OwnBatches):
            steps = self.trainer.estimated_stepping_batches
            level = {"steps": sys.maxsize, "warmup": 0, "decay": 0}  # with no end in sight, the rate stays level
            schedule = {"steps": int(steps)} if 0 < steps < math.inf else level
            self.stage.settings = self.stage.settings.model_copy(update=schedule)

    def validation_step(self, batch: Any) -> None:
        sequences = to_sequences(batch, self.model.architecture.vocab_size)
        logprobs = torch.cat([torch.empty(0), *self.stage.scorer.logprobs(self.model, sequences)])
        if len(logprobs):
            self.log("val_loss", -logprobs.mean(), prog_bar=True, batch_size=len(logprobs))
