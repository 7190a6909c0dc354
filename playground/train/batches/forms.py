"""A batch of the user's own, as columns. What a collator says about its tokens is honoured or refused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from playground.common.errors import InputError
from playground.train.columns import Columns

IGNORED = -100  # the label that PyTorch and transformers leave out of a loss
FORMS = "(B, T) token ids, a pair of inputs and targets, a dict with input_ids, or a list of Columns"
PER_TOKEN = ("input_ids", "labels", "shift_labels", "attention_mask", "position_ids", "seq_idx")
OFFSETS = re.compile("cu_seq_?lens(_[qk])?")  # where each sequence starts, in the flattened rows
HARMLESS = re.compile("special_tokens_mask|offset_mapping|max_seq_?len(_[qk])?")
SHAPES_THE_LOSS = re.compile("mask|weight|seq_?len")


def to_sequences(batch: Any, vocab_size: int) -> list[Columns]:
    """A batch in any of the `FORMS`, as columns. `labels` are as in transformers, and a pair's targets are shifted."""
    match batch:
        case [Columns(), *_]:
            return list(batch)
        case Mapping() if "input_ids" in batch:
            pairs = list(_collated({key: value for key, value in batch.items() if value is not None}))
        case [Tensor(ndim=2) as inputs, Tensor(ndim=2) as targets] if inputs.shape == targets.shape:
            pairs = list(zip(_ids(inputs), _ids(targets), strict=True))
        case [Tensor(ndim=2) as ids] | (Tensor() as ids):
            pairs = [(row[:-1], row[1:]) for row in _ids(ids)]
        case _:
            raise InputError(f"A batch must be {FORMS}, not {batch!r:.80}.")
    return [_sequence(tokens, targets, vocab_size) for tokens, targets in pairs if len(tokens)]


def _collated(batch: dict[str, Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """The inputs and targets of each sequence in a transformers batch, whose rows may be padded or packed."""
    _refuse_unread(batch)
    shape = _ids(batch.get("input_ids"), "input_ids").shape
    columns = {key: _column(batch[key], key, shape) for key in PER_TOKEN if key in batch}
    columns["row"] = torch.arange(shape[0]).repeat_interleave(shape[1])
    for key in filter(OFFSETS.fullmatch, batch):
        columns[key] = _owners(batch[key], key, shape.numel())
    if "attention_mask" in columns:
        columns = {key: column[columns["attention_mask"] != 0] for key, column in columns.items()}

    ids, starts = columns["input_ids"], _starts(columns)
    targets = columns.get("shift_labels", columns.get("labels", ids))
    for tokens, labels in zip(ids.tensor_split(starts), targets.tensor_split(starts), strict=True):
        yield (tokens, labels) if "shift_labels" in columns else (tokens[:-1], labels[1:])


def _starts(columns: dict[str, Tensor]) -> Tensor:
    """Where each sequence but the first starts: a column that numbers the sequences changes, or positions restart."""
    numbering = [key for key in columns if key in ("row", "seq_idx", "attention_mask") or OFFSETS.fullmatch(key)]
    is_start = torch.stack([columns[key].diff() != 0 for key in numbering]).any(0)
    if "position_ids" in columns:
        steps = columns["position_ids"].diff()
        is_start |= steps < 1
        if (steps[~is_start] > 1).any():  # a gap within a sequence to some models, and a new sequence to others
            raise InputError("A batch's position_ids skip ahead. Count each sequence's tokens one by one.")
    return is_start.nonzero()[:, 0] + 1


def _refuse_unread(batch: dict[str, Any]) -> None:
    """Notes on whole examples, such as their ids, may come along."""
    for key, value in batch.items():
        if key in PER_TOKEN or OFFSETS.fullmatch(key) or HARMLESS.fullmatch(key):
            continue
        if key == "token_type_ids" and not torch.as_tensor(value).any():  # many tokenizers add these zeros
            continue
        if getattr(value, "ndim", 0) > 1 or SHAPES_THE_LOSS.search(key):
            cure = f"Remove it. Labels of {IGNORED} leave tokens out, and position_ids that restart part sequences"
            raise InputError(f"A batch's {key} would have no effect. {cure}.")


def _column(values: Any, key: str, shape: torch.Size) -> Tensor:
    """One value for each token, with the rows end to end."""
    column = _ids(values, key)
    if key == "position_ids" and len(column) == 1:  # one row may stand for all
        column = column.expand(shape[0], -1)
    if column.shape != shape:
        raise InputError(f"A batch's {key} must have the shape of input_ids, {(*shape,)}, not {(*column.shape,)}.")
    return column.flatten()


def _owners(values: Any, key: str, tokens: int) -> Tensor:
    """The number of each token's sequence, from the sequences' cumulative lengths."""
    offsets = torch.as_tensor(values).squeeze().long().cpu()
    if offsets.ndim != 1 or offsets[:1].tolist() != [0] or offsets[-1] != tokens or (offsets.diff() < 0).any():
        raise InputError(f"A batch's {key} must rise from 0 to its {tokens} tokens, padding too, not {values!r:.80}.")
    return torch.repeat_interleave(offsets.diff())


def _ids(values: Any, key: str = "token ids") -> Tensor:
    if not isinstance(values, Tensor) or values.ndim != 2 or values.is_floating_point():
        found = f"{values.dtype} of shape {(*values.shape,)}" if isinstance(values, Tensor) else f"{values!r:.80}"
        raise InputError(f"A batch's {key} must be a (B, T) tensor of integers, not {found}.")
    return values.long().cpu()


def _sequence(tokens: Tensor, targets: Tensor, vocab_size: int) -> Columns:
    trained = targets != IGNORED
    ids = torch.cat([tokens, targets[trained]])
    if len(outside := ids[(ids < 0) | (ids >= vocab_size)]):
        raise InputError(f"Token id {outside[0]} is outside the model's vocabulary, 0 to {vocab_size - 1}.")
    positions = torch.arange(len(tokens))
    return Columns(tokens, targets * trained, positions, torch.zeros_like(tokens), trained, trained.float())
