"""A model's next-token distributions on packed columns: for the losses, the teacher, the reference and validation."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from playground.model.transformer import Transformer
from playground.stages.columns import Columns, pack


def log_distributions(model: Transformer, hidden: Tensor, temperature: float) -> Tensor:
    """(N, H) -> (N, V) in fp32, at the temperature that the tokens were sampled at."""
    logits = model.head(hidden).float()
    return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


def of_targets(distributions: Tensor, targets: Tensor) -> Tensor:
    """(N, V) and (N,) -> (N,)"""
    return distributions.gather(-1, targets[:, None])[:, 0]


@torch.no_grad()
def score(
    model: Transformer, sequences: Sequence[Columns], temperature: float, micro_batch_tokens: int
) -> Iterator[tuple[int, Tensor]]:
    """Each sequence's index, and its log-probabilities (trained targets, V). Only one micro-batch is held at a time."""
    for batch in pack(sequences, micro_batch_tokens):
        batch = batch.to(model.head.weight.device)
        hidden = model.decoder(batch.tokens, batch.positions, batch.segments, batch.routes).hidden
        distributions = log_distributions(model, hidden[batch.trained], temperature).cpu()
        indices, counts = batch.segments[batch.trained].unique_consecutive(return_counts=True)
        yield from zip(indices.tolist(), distributions.split(counts.tolist()), strict=True)
