"""A loss term, and the built-in ones. `module.py` adds them up, and `feedback.py` has the term of text feedback.

A term is a plain function, ours or a plug-in. Unless `@loss_term` says otherwise, it takes the (N, V)
log-probabilities at N trained tokens with their columns, gives N values, and is averaged over the step's tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, TypeVar

from pydantic import validate_call
from torch import Tensor

from playground import objectives
from playground.common.errors import InputError
from playground.config import Config
from playground.config.plugins import Loaded, declaring, load_all
from playground.config.schema import RLConfig
from playground.model.transformer import Trace, Transformer
from playground.train.columns import Columns
from playground.train.scoring import Measure, Scorer, Values, of_targets

Reads = Literal["logprobs", "trace"]
Covers = Literal["trained", "hinted"]
Denominator = Literal["tokens", "hinted_tokens", "sequences"]
Column = Literal["tokens", "sampled_logprobs", "reference_logprobs", "routes", "teacher_logprobs"]
Function = TypeVar("Function")


@dataclass(frozen=True)
class Term:
    """A loss function, with what it declares."""

    function: Loaded
    reads: Reads = "logprobs"
    """`trace` is the whole forward pass, in place of log-probabilities. Such a term gives its own sum."""
    covers: Covers = "trained"
    """The column that marks its tokens."""
    averaged_over: Denominator = "tokens"
    """One of `count`'s. It is taken over all ranks and micro-batches, so no way of splitting a step can change it."""
    needs: Column = "tokens"
    """A column without which a batch does not have this term."""

    @classmethod
    def of(cls, function: Loaded) -> Self:
        return cls(function, **function.declaration("term") or {})

    def applies_to(self, batch: Columns) -> bool:
        return getattr(batch, self.covers) is not None and getattr(batch, self.needs) is not None

    def at_tokens(self, logprobs: Tensor, columns: Columns) -> Tensor:
        """(N, V) -> (N,), checked."""
        if not len(columns):  # a micro-batch of padding has no columns to read, but must still reach the backward pass
            return logprobs.sum(-1)
        values = self.function(logprobs, columns)
        if not isinstance(values, Tensor) or values.shape != (len(columns),):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise self.function.error(f"gave {found}, and not one value for each of the {len(columns)} tokens")
        if logprobs.requires_grad and not values.requires_grad:
            problem = "gave values with no gradient, which would teach nothing"
            raise self.function.error(f"{problem}. Compute them from `logprobs`")
        return values


@validate_call
def loss_term(
    *,
    reads: Reads = "logprobs",
    covers: Covers = "trained",
    averaged_over: Denominator = "tokens",
    needs: Column = "tokens",
) -> Callable[[Function], Function]:
    """A decorator with which a loss declares the fields of its `Term`."""
    return declaring({"term": {"reads": reads, "covers": covers, "averaged_over": averaged_over, "needs": needs}})


def columns_needed(config: Config) -> set[str]:
    """The columns that RL's listed terms ask for."""
    terms = map(Term.of, load_all(config, "rl.losses").values())
    return {column for term in terms for column in (term.covers, term.needs)}


def evaluate_terms(
    terms: dict[str, Term], scorer: Scorer, model: Transformer, trace: Trace, batch: Columns, diagnostics: Measure
) -> Values:
    """Each term's values on one forward pass. Terms that cover the same tokens share their logits."""
    values: Values = {}
    for covers in dict.fromkeys(term.covers for term in terms.values()):
        sharing = {name: term for name, term in terms.items() if term.reads == "logprobs" and term.covers == covers}
        measure = partial(_at_tokens, sharing, diagnostics if covers == "trained" else None)
        values |= scorer.measure(model, trace, batch, getattr(batch, covers), measure)
    return values | {name: term.function(trace, batch) for name, term in terms.items() if term.reads == "trace"}


def _at_tokens(terms: dict[str, Term], diagnostics: Measure | None, logprobs: Tensor, columns: Columns) -> Values:
    values = {name: term.at_tokens(logprobs, columns) for name, term in terms.items()}
    return values | (diagnostics(logprobs.detach(), columns) if diagnostics else {})


def count(sequences: list[Columns]) -> dict[str, int]:
    """This rank's part of the step's denominators, and of its size."""
    return {
        "tokens": sum(int(sequence.trained.sum()) for sequence in sequences),
        "hinted_tokens": sum(int(sequence.hinted.sum()) for sequence in sequences if sequence.hinted is not None),
        "sequences": len(sequences),
        "input_tokens": sum(map(len, sequences)),
    }


def next_token_loss(logprobs: Tensor, columns: Columns) -> Tensor:
    """−log π(target)"""
    return -columns.weights * of_targets(logprobs, columns)


def policy_loss(logprobs: Tensor, columns: Columns, config: Config) -> Tensor:
    """−w·min(ρ·A, clip(ρ)·A), with the advantage A.

    ρ = π/π_old is how far this step's updates have moved the policy. w = π_old/μ corrects for a stale sampler μ.
    """
    if columns.sampled_logprobs is None:
        raise InputError("policy_loss needs sampled tokens, so it belongs under rl.losses alone.")
    own, rl = of_targets(logprobs, columns), config.rl
    old = old_logprobs(own, columns, rl)
    clipped = objectives.clipped_policy_loss(own, old, columns.weights, rl.clip_low, rl.clip_high)
    return correction(old, columns, rl) * clipped


@loss_term(needs="reference_logprobs")
def reference_kl(logprobs: Tensor, columns: Columns, config: Config) -> Tensor:
    """KL(π ‖ π_ref), estimated at the sampled tokens, each weighted by π/μ. π_ref is the model that began RL."""
    assert columns.reference_logprobs is not None
    own = of_targets(logprobs, columns)
    return correction(own, columns, config.rl) * objectives.reference_kl_loss(own, columns.reference_logprobs)


def old_logprobs(own: Tensor, columns: Columns, rl: RLConfig) -> Tensor:
    """log π_old, of the weights that began the step. Without staleness they are μ, and with one update they are π."""
    known = columns.old_logprobs if rl.staleness else columns.sampled_logprobs
    return own.detach() if known is None else known


def correction(logprobs: Tensor, columns: Columns, rl: RLConfig) -> Tensor | float:
    """The importance weight from the policy μ that sampled to the one with these log-probabilities."""
    if not rl.is_off_policy or rl.correction == "off" or columns.sampled_logprobs is None:
        return 1.0
    return objectives.importance_weights(logprobs, columns.sampled_logprobs, rl.max_ratio, rl.correction == "mask")


@loss_term(reads="trace", averaged_over="sequences")
def balance_loss(trace: Trace, columns: Columns) -> Tensor:
    """How unevenly each sequence uses the experts. `model/moe.py` has the formula."""
    return trace.balance


def sampling_diagnostics(logprobs: Tensor, columns: Columns, rl: RLConfig) -> Values:
    """What RL only logs at each token: the policy's entropy, and how far it is from the one that sampled."""
    if columns.sampled_logprobs is None:
        return {}
    own = of_targets(logprobs, columns)
    old = old_logprobs(own, columns, rl)
    return {
        "entropy": objectives.entropy(logprobs),
        "logprob_gap": (own - columns.sampled_logprobs).abs(),
        "clip_fraction": objectives.is_clipped(own, old, columns.weights, rl.clip_low, rl.clip_high),
        "capped_fraction": (old - columns.sampled_logprobs).exp() > rl.max_ratio,
    }
