"""From packed columns to values at each token: for the losses, the teacher, the reference and validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from playground.config.schema import ParallelConfig
from playground.model.transformer import Trace, Transformer
from playground.parallel import World
from playground.parallel.context import ContextGroup
from playground.parallel.sharding import inference
from playground.train.columns import Columns, pack

Values = dict[str, Tensor]
Measure = Callable[[Tensor, Columns], Values]  # (N, V) log-probabilities and the columns of N tokens -> (N, …) each


def of_targets(distributions: Tensor, columns: Columns) -> Tensor:
    """Each target's own log-probability: (N, V) -> (N,)."""
    return distributions.gather(-1, columns.targets[:, None])[:, 0]


@dataclass(frozen=True)
class Scorer:
    """Runs a model over sequences in micro-batches, and makes logits only at the tokens that count."""

    world: World
    settings: ParallelConfig
    temperature: float = 1.0
    """The one that the tokens were sampled at."""

    def micro_batches(self, sequences: list[Columns], context: ContextGroup) -> tuple[list[Columns], int]:
        """This rank's micro-batches, and how many of them hold anything.

        A forward pass is a collective, so a rank that has fewer than the others adds empty ones.
        """
        batches = pack(context.pool(sequences), self.settings.micro_batch_tokens * context.size, context.chunks)
        missing = int(self.world.max(torch.tensor(len(batches)))) - len(batches)
        padding = [Columns.empty(context.chunks)] * missing
        return [batch.map(context.split) for batch in batches + padding], len(batches)

    def measure(self, model: Transformer, trace: Trace, batch: Columns, chosen: Tensor, measure: Measure) -> Values:
        """`measure` at the chosen tokens. Their logits exist for one chunk at a time, in the backward pass too."""

        def on_chunk(hidden: Tensor, columns: Columns) -> Values:
            logits = model.head(hidden).float()
            if self.temperature != 1:
                logits = logits / self.temperature
            return measure(logits.log_softmax(-1), columns)

        size = self.settings.logit_tokens
        hidden = trace.hidden[chosen].split(size)
        columns = batch.map(lambda column: column[chosen]).split(size)
        call = partial(checkpoint, on_chunk, use_reentrant=False) if len(hidden) > 1 else on_chunk
        chunks = [call(*chunk) for chunk in zip(hidden, columns, strict=True)]
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}

    @torch.no_grad()
    def score(
        self, model: Transformer, sequences: Sequence[Columns], measure: Measure, replay: bool = False
    ) -> list[Values]:
        """For each sequence, `measure` at its trained tokens. Without `replay`, the model chooses its own experts."""
        inputs = [sequence if replay else replace(sequence, routes=None) for sequence in sequences]
        batches, filled = self.micro_batches(inputs, ContextGroup())
        results: dict[int, Values] = {}
        with inference(model, keep_gathered=False), self.world.autocast():
            for number, batch in enumerate(batch.to(model.device) for batch in batches):
                read = partial(self.measure, model, batch=batch, chosen=batch.trained, measure=measure)
                columns = batch.tokens, batch.positions, batch.segments, batch.routes
                values = model(*columns, read=read if number < filled else lambda _: {})
                values = {name: value.cpu() for name, value in values.items()}
                owners = batch.segments[batch.trained].cpu()
                for index in batch.segments[batch.segments >= 0].unique().tolist():
                    results[index] = {name: value[owners == index] for name, value in values.items()}
        return [results[index] for index in range(len(sequences))]

    def logprobs(self, model: Transformer, sequences: Sequence[Columns], replay: bool = False) -> list[Tensor]:
        """For each sequence, the log-probabilities of its trained targets."""
        scored = self.score(model, sequences, lambda q, columns: {"logprob": of_targets(q, columns)}, replay)
        return [values["logprob"] for values in scored]
