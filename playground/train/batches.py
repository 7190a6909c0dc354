"""A user's own batches, from their own dataloader, as sequences for the training step."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from playground.common.errors import InputError
from playground.model.transformer import Transformer
from playground.train.columns import Columns
from playground.train.stage import Stage, Work

IGNORED = -100  # the label that PyTorch and transformers leave out of a loss
FORMS = "(B, T) token ids, a pair of inputs and targets, a dict with input_ids, or a list of Columns"


class OwnBatches(Stage):
    """Takes the `pretrain` keys, and has no data of its own."""

    name = "pretrain"

    def work(self, model: Transformer, step: int) -> Work:
        raise InputError(f"This ComposerModule has no stage. Give `Trainer.fit` a dataloader of {FORMS}.")


def to_sequences(batch: Any, vocab_size: int) -> list[Columns]:
    """`labels` are as transformers has them, unshifted. A pair's targets are already shifted."""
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
