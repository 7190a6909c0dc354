"""Policy-gradient losses. π is the policy, μ the policy that sampled, and sg stops the gradient."""

import torch
from torch import Tensor


def clipped_policy_loss(logprobs: Tensor, sampled: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """PPO's loss with DAPO's two bounds: −min(ρ·A, clip(ρ, 1 − low, 1 + high)·A), where ρ = π/π_old.

    On-policy ρ = 1, and the gradient is REINFORCE's −A·∇log π.
    """
    ratio = (logprobs - sampled).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - low, 1 + high) * advantages)


def importance_weights(logprobs: Tensor, sampled: Tensor, cap: float, mask: bool = False) -> Tensor:
    """sg(π/μ), which turns a mean over μ's tokens into one over π's. Above `cap` it is `cap`, or with `mask` 0.

    The cap bounds the variance, at the price of a bias.
    """
    ratio = (logprobs - sampled).detach().exp()
    return ratio.masked_fill(ratio > cap, 0.0 if mask else cap)


def is_clipped(logprobs: Tensor, sampled: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """Where `clipped_policy_loss` has no gradient: ρ has passed its bound in the direction of the advantage."""
    ratio = (logprobs - sampled).exp()
    return (ratio > 1 + high) & (advantages > 0) | (ratio < 1 - low) & (advantages < 0)


def reference_kl_loss(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The KL to the reference model. Its value is k1 = log π − log π_ref, and its gradient is sg(k1)·∇log π.

    Over tokens drawn from π these average to KL(π‖π_ref) and to its gradient. k1's own gradient, ∇log π, averages
    to zero and would pull nowhere. A token's effect on the KL of later tokens is left out.
    """
    k1 = (logprobs - reference).detach()
    return k1 * (logprobs - logprobs.detach()).exp()


def entropy(log_distribution: Tensor) -> Tensor:
    """The entropy −Σ p·log p over the last dimension, in nats."""
    return -(log_distribution.exp() * log_distribution).sum(-1)
