"""The terms of the loss at each token. A term exists wherever a batch has the columns for it."""

from collections.abc import Mapping

from torch import Tensor

from playground.common.errors import InputError
from playground.config import Config
from playground.config.plugins import Loaded, load_all
from playground.objectives import clipped_policy_loss, entropy, reference_kl_loss, reverse_kl
from playground.train.columns import Columns
from playground.train.scoring import Values, of_targets

# What each term is averaged over. The count is taken over all ranks and micro-batches, so no split can change a step.
# A plug-in's loss is averaged over tokens.
AVERAGED_OVER = {
    "next_token_loss": "tokens",
    "policy_loss": "tokens",
    "reference_kl": "tokens",
    "feedback_kl": "hinted_tokens",
    "balance_loss": "sequences",
    "entropy": "tokens",
    "logprob_gap": "tokens",
}


def loss_weights(config: Config) -> dict[str, float]:
    """A plug-in's loss weighs 1, and the other terms are only logged."""
    return {
        "next_token_loss": 1.0,
        "policy_loss": 1.0,
        "reference_kl": config.rl.kl_weight,
        "feedback_kl": config.feedback.weight,
        "balance_loss": config.balance.loss_weight,
    }


def next_token_loss(logprobs: Tensor, columns: Columns) -> Tensor:
    return -columns.weights * of_targets(logprobs, columns)


def policy_loss(logprobs: Tensor, columns: Columns, config: Config) -> Tensor:
    if columns.sampled_logprobs is None:
        raise InputError("policy_loss needs sampled tokens, so it belongs under rl.losses alone.")
    own, rl = of_targets(logprobs, columns), config.rl
    return clipped_policy_loss(own, columns.sampled_logprobs, columns.weights, rl.clip_low, rl.clip_high)


def at_trained_tokens(
    distributions: Tensor, columns: Columns, config: Config, losses: Mapping[str, Loaded] | None = None
) -> Values:
    """The stage's `losses`, and what RL adds to them."""
    sampled = columns.sampled_logprobs
    if losses is None:
        losses = load_all(config, "pretrain.losses" if sampled is None else "rl.losses")
    terms = {name: _per_token(loss, distributions, columns) for name, loss in losses.items()}
    if sampled is not None:
        logprobs = of_targets(distributions, columns)
        terms |= {"entropy": entropy(distributions.detach()), "logprob_gap": (logprobs.detach() - sampled).abs()}
        if columns.reference_logprobs is not None:
            terms["reference_kl"] = reference_kl_loss(logprobs, columns.reference_logprobs)
    return terms


def at_hinted_tokens(distributions: Tensor, columns: Columns) -> Values:
    assert columns.teacher_ids is not None and columns.teacher_logprobs is not None
    return {"feedback_kl": reverse_kl(distributions, columns.teacher_ids, columns.teacher_logprobs)}


def _per_token(loss: Loaded, distributions: Tensor, columns: Columns) -> Tensor:
    if not len(columns):  # a micro-batch of padding has no columns to read, but must still reach the backward pass
        return distributions.sum(-1)
    values = loss(distributions, columns)
    if not isinstance(values, Tensor) or values.shape != (len(columns),):
        found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise loss.fault(f"gave {found}, and not one value for each of the {len(columns)} tokens")
    if distributions.requires_grad and not values.requires_grad:
        raise loss.fault("gave values with no gradient, which would teach nothing. Compute them from `logprobs`")
    return values
