"""The terms of the loss at each token. A term exists wherever a batch has the columns for it."""

from torch import Tensor

from playground.config import Config
from playground.objectives import clipped_policy_loss, entropy, reference_kl_loss, reverse_kl
from playground.stages.columns import Columns
from playground.stages.scoring import Values, of_targets

# What each term is averaged over. The count is taken over all ranks and micro-batches, so no split can change a step.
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
    """The other terms are only logged."""
    return {
        "next_token_loss": 1.0,
        "policy_loss": 1.0,
        "reference_kl": config.rl.kl_weight,
        "feedback_kl": config.feedback.weight,
        "balance_loss": config.balance.loss_weight,
    }


def at_trained_tokens(distributions: Tensor, columns: Columns, config: Config) -> Values:
    logprobs = of_targets(distributions, columns)
    if (sampled := columns.sampled_logprobs) is None:
        return {"next_token_loss": -columns.weights * logprobs}
    terms = {
        "policy_loss": clipped_policy_loss(logprobs, sampled, columns.weights, config.rl.clip_low, config.rl.clip_high),
        "entropy": entropy(distributions.detach()),
        "logprob_gap": (logprobs.detach() - sampled).abs(),
    }
    if columns.reference_logprobs is not None:
        terms["reference_kl"] = reference_kl_loss(logprobs, columns.reference_logprobs)
    return terms


def at_hinted_tokens(distributions: Tensor, columns: Columns) -> Values:
    assert columns.teacher_ids is not None and columns.teacher_logprobs is not None
    return {"feedback_kl": reverse_kl(distributions, columns.teacher_ids, columns.teacher_logprobs)}
