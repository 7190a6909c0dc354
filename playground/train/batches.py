"""Training under a stock `Trainer`, on batches from the user's own dataloader. The recipe uses none of this."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from playground.common.errors import InputError
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.train.columns import Columns
from playground.train.stage import Stage, Work

PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16"}  # Lightning's name -> ours
IGNORED = -100  # the label that PyTorch and transformers leave out of a loss
FORMS = "(B, T) token ids, a pair of inputs and targets, a dict with input_ids, or a list of Columns"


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


def to_sequences(batch: Any, vocab_size: int) -> list[Columns]:
    """A batch in any of the `FORMS`, as columns. `labels` are as in transformers, and a pair's targets are shifted."""
    match batch:
        case [Columns(), *_]:
            return list(batch)
        case Mapping() if "input_ids" in batch:
            ids = _ids(batch["input_ids"])
            real = _ids(batch.get("attention_mask", torch.ones_like(ids))).bool()
            rows = [
                (row[mask], labels[mask])
                for row, labels, mask in zip(ids, _ids(batch.get("labels", ids)), real, strict=True)
            ]
            pairs = [(row[:-1], labels[1:]) for row, labels in rows]
        case [Tensor(ndim=2) as inputs, Tensor(ndim=2) as targets] if inputs.shape == targets.shape:
            pairs = list(zip(_ids(inputs), _ids(targets), strict=True))
        case [Tensor(ndim=2) as ids] | (Tensor() as ids):
            pairs = [(row[:-1], row[1:]) for row in _ids(ids)]
        case _:
            raise InputError(f"A batch must be {FORMS}, not {batch!r:.80}.")
    return [_sequence(tokens, targets, vocab_size) for tokens, targets in pairs if len(tokens)]


def _ids(values: Any) -> Tensor:
    if not isinstance(values, Tensor) or values.ndim != 2 or values.is_floating_point():
        raise InputError(f"A batch must hold (B, T) tensors of integers, not {values!r:.80}.")
    return values.long().cpu()


def _sequence(tokens: Tensor, targets: Tensor, vocab_size: int) -> Columns:
    trained = targets != IGNORED
    ids = torch.cat([tokens, targets[trained]])
    if len(outside := ids[(ids < 0) | (ids >= vocab_size)]):
        raise InputError(f"Token id {outside[0]} is outside the model's vocabulary, 0 to {vocab_size - 1}.")
    positions = torch.arange(len(tokens))
    return Columns(tokens, targets * trained, positions, torch.zeros_like(tokens), trained, trained.float())
